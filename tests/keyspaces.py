"""What the audit's tests build their invented keyspaces with."""

import random
import time
import uuid

from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import _used

DAY = 86_400
LRU = {"maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}  # so that a dump has idle times


class Dice(random.Random):
    """Each keyspace makes its own, so its data does not depend on the order of the tests."""

    def __init__(self):
        super().__init__(0)

    def token(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))


def ago(days):
    return time.time() - days * DAY


def ms_ago(days):
    return int(ago(days) * 1_000)


def url_of(r):
    return f"unix://{r.process.socket_path}"


def leave_idle(r, names, days=30):
    with r.pipeline(transaction=False) as pipe:
        for name in names:
            pipe.dump(name)
        pairs = zip(names, pipe.execute(), strict=True)
    stream(r, (("RESTORE", n, 0, value, "REPLACE", "IDLETIME", days * DAY) for n, value in pairs))


def accounts(r, n=300):
    stream(r, (("HSET", f"account:{i}", "plan", "free", "seats", i % 9) for i in range(n)))


def freed_by(r, clean):
    """The bytes by which `clean` lowers the memory in use, without clients' buffers."""

    def used():
        while r.info("memory")["lazyfree_pending_objects"]:
            time.sleep(0.01)
        r.slowlog_reset()
        return _used(r)[0]

    before = used()
    clean()
    time.sleep(0.3)  # tables shrink on the server's timer
    return before - used()


def first_paragraph(found):
    return " ".join(found.summary.split("\n\n")[0].split())
