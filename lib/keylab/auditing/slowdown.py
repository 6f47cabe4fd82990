"""What a higher encoding limit costs in server time, on a key that it would make compact."""

from collections.abc import Mapping
from typing import NamedTuple

from keylab.auditing.keys import Item
from keylab.auditing.pricing import Scales
from keylab.servers.single import server


class Slowdown(NamedTuple):
    command: str
    members: int
    before_us: float
    after_us: float

    @property
    def added_us(self) -> float:
        return self.after_us - self.before_us


def slowdown(item: Item, today: Mapping[str, str], raised: Mapping[str, str], program: str) -> Slowdown:
    members = list(item.value)
    out = []
    with server(binary=program) as r:
        s = Scales(r, program)
        for settings in (today, {**today, **raised}):
            s.configure(settings)
            r.flushall()
            s.store([item._replace(encoding="", cut=1)])
            r.config_resetstat()
            c = {"hash": "HGET", "zset": "ZSCORE", "set": "SISMEMBER"}[item.type]
            for i in range(100):
                r.execute_command(c, item.name, members[i * 7919 % len(members)])
            out.append(r.info("commandstats")["cmdstat_" + c.lower()]["usec_per_call"])
    return Slowdown(c, len(members), *out)
