"""Redises that filled up, and healthy ones that look like them. All the data is invented."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from keylab.lab.loading import stream
from keylab.lab.memory import _used

DAY = 86_400
dice = random.Random(0)


def token():
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))


def ago(days):
    return time.time() - days * DAY


def ms_ago(days):
    return int(ago(days) * 1_000)


def leave_idle(r, names, days=30):
    with r.pipeline(transaction=False) as pipe:
        for name in names:
            pipe.dump(name)
        pairs = zip(names, pipe.execute(), strict=True)
    stream(r, (("RESTORE", n, 0, value, "REPLACE", "IDLETIME", days * DAY) for n, value in pairs))


def used(r):
    """With nothing left to free in the background, and no client's buffers."""
    while r.info("memory")["lazyfree_pending_objects"]:
        time.sleep(0.01)
    r.slowlog_reset()
    return _used(r)[0]


def url_of(r):
    return f"unix://{r.process.socket_path}"


def run_cures(r, found, rows="bytes_freed > 0"):
    """Run each printed command in a shell, and give the bytes that they freed."""
    before = used(r)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in dict.fromkeys(found.cleanups.query(rows).command):
        assert command in repr(found)
        environment = {**os.environ, "PATH": path, "REDIS_URL": url_of(r)}
        subprocess.run(["sh", "-c", command], env=environment, check=True)
    time.sleep(0.3)  # tables shrink on the server's timer
    return before - used(r)


def accounts(r, n=3_000):
    stream(r, (("HSET", f"account:{i}", "plan", "free", "seats", i % 9) for i in range(n)))


def stale_cache(r, n=1_500):
    names = [f"it's cache*:v{v}:{dice.getrandbits(128):032x}" for v in (1, 2, 3) for _ in range(n)]
    stream(r, (("SET", name, dice.randbytes(250).hex()) for name in names))
    leave_idle(r, names[: -n // 2])


def lost_ttls(r, n=4_000):
    names = [f"quote:{token()}" for _ in range(n)]
    stream(r, (("SET", name, "x" * 300, "EX", DAY) for name in names))
    leave_idle(r, names[: n * 3 // 4])
    r.set("quote:of:the:day", "x" * 300)  # another family, which a glob would take in
    leave_idle(r, ["quote:of:the:day"])


def abandoned_feature(r, n=3_000):
    names = [f"wishes:{i}" for i in range(n)]
    stream(r, (("HSET", name, "items", dice.randbytes(200).hex(), "n", 1) for name in names))
    leave_idle(r, names)


def namespace_set(r, n=20_000):
    names = [f"keyv:{token()}" for _ in range(n)]
    stream(r, (("SADD", "namespace:keyv", name) for name in names))
    stream(r, (("SET", name, "x" * 200, "EX", 3_600) for name in names[: n // 20]))


def tag_indexes(r, n=15_000):
    ids = [f"a1f_BLOCK_{dice.getrandbits(128):032X}" for _ in range(n)]
    stream(r, (("ZADD", f"zc:ti:a1f_CAT_{i % 12}", i, each) for i, each in enumerate(ids)))
    stream(r, (("HSET", f"zc:k:{each}", "d", "x") for each in ids[::7]))


def long_streams(r, n=1_500):
    start = ms_ago(70)
    ids = [f"{start + i * 70_000 * DAY // n}-0" for i in range(n)]
    entries = ((f"task:{t}:updates", each) for t in range(8) for each in ids)
    stream(r, (("XADD", *entry, "text", dice.randbytes(90).hex()) for entry in entries))


def long_history(r, n=20_000):
    stream(r, (("ZADD", f"seen:{i % 3}", ago(60 * i / n), token()) for i in range(n)))


def dormant_feeds(r, n=300):
    """Most of them are idle, and a few have a pinned member."""
    names = [f"feed:{i}" for i in range(n)]
    ages = (
        (name, i % 70 + (20 if k % 3 else 0)) for k, name in enumerate(names) for i in range(100)
    )
    stream(r, (("ZADD", name, ms_ago(days), token()) for name, days in ages))
    stream(r, (("ZADD", name, "inf", "pinned") for name in names[:3]))
    leave_idle(r, [name for k, name in enumerate(names) if k % 3], days=20)


def jobs_under_a_prefix(r, n=1_000):
    for i in range(n):
        fields = {"data": token() * 99, "opts": "{}", "timestamp": 1, "finishedOn": ms_ago(i / 25)}
        r.hset(f"acme:mail:{i}", mapping=fields)
        r.zadd("acme:mail:completed", {i: fields["finishedOn"]})
    leave_idle(r, [f"acme:mail:{i}" for i in range(20, n)], days=2)
    r.zadd("acme:course:completed", {"x": 1})
    r.set("acme:course:x", 1)


def never_acknowledged(r, n=40_000):
    stream(r, (("XADD", "orders", f"{i + 1}-0", "n", i) for i in range(n)))
    r.xgroup_create("orders", "billing", 0)
    while r.xreadgroup("billing", "one", {"orders": ">"}, count=5_000):
        pass
    r.xtrim("orders", n * 9 // 10)


def scripts(r, n=4_000):
    texts = (f"return '{dice.randbytes(200).hex()}'" for _ in range(n))
    stream(r, (("SCRIPT", "LOAD", text) for text in texts))


def dead_sidekiq_jobs(r, n=3_000):
    def job():
        return json.dumps({"class": "Mail", "args": [token() * 9], "jid": token()})

    stream(r, (("ZADD", "dead", ago(90 * i / n), job()) for i in range(n)))
    stream(r, (("ZADD", "retry", ago(20), job()) for _ in range(n // 5)))  # overdue, and waiting


def horizon_jobs(r, n=3_000):
    for i in range(n):
        status = ("completed", "failed", "pending")[i % 3]
        fields = {"status": status, f"{status}_at": ago(i % 50), "payload": token() * 20}
        r.hset(f"shop_horizon:{token()}", mapping=fields)


def real_bullmq(r, n=900):
    """Three in four finish or fail, most of them long ago. It gives a test of the rest."""
    import bullmq

    async def work():
        queue = bullmq.Queue("invoices", {"connection": url_of(r)})
        jobs = [{"name": "send", "data": {"ids": [token() for _ in range(100)]}} for _ in range(n)]
        done, finished = asyncio.Event(), []

        async def handle(job, _):
            finished.append(job.id)
            if len(finished) == n * 3 // 4:
                done.set()
            if len(finished) % 5 == 0:
                raise ValueError("declined")
            return "sent"

        await queue.addBulk(jobs[: n * 3 // 4])
        worker = bullmq.Worker("invoices", handle, {"connection": url_of(r)})
        await done.wait()
        await worker.close()
        await queue.addBulk(jobs[n * 3 // 4 :])
        await queue.add("later", {}, {"delay": 1_000 * DAY})
        await queue.close()
        return finished

    finished = asyncio.run(work())
    for job in finished[: len(finished) * 4 // 5]:
        r.hset(f"bull:invoices:{job}", "finishedOn", at := ms_ago(30))
        for state in ("completed", "failed"):
            r.zadd(f"bull:invoices:{state}", {job: at}, xx=True)
    waiting = [f"bull:invoices:{job}" for job in range(len(finished) + 1, n + 2)]
    for name in waiting:
        r.hset(name, "timestamp", ms_ago(30))
    leave_idle(r, waiting)
    return lambda: r.exists(*waiting) == len(waiting) == r.llen("bull:invoices:wait") + 1


def real_rq(r, n=300):
    import rq

    class Worker(rq.SimpleWorker):
        def subscribe(self):
            """Its thread for remote commands can take a minute to stop."""

    queue = rq.Queue(connection=r.connect())
    jobs = [queue.enqueue(len, dice.randbytes(3_000), result_ttl=-1) for _ in range(n)]
    Worker([queue], connection=r.connect()).work(
        burst=True, max_jobs=n * 3 // 4, logging_level="ERROR"
    )
    long_ago = f"{datetime.now(UTC) - timedelta(days=30):%Y-%m-%dT%H:%M:%S.%fZ}"
    for job in [*jobs[: n // 2], *jobs[n * 3 // 4 :]]:  # a job that is retried has ended before
        r.hset(job.key, "ended_at", long_ago)
    return lambda: len(queue.jobs) == n - n * 3 // 4


def real_celery(r, n=1_500, serializer="json"):
    import celery

    url = f"redis+socket://{r.process.socket_path}"
    app = celery.Celery(broker=url, backend=url)
    app.conf.update(result_expires=None, result_serializer=serializer)
    now, started = app.now(), []
    for i in range(n):
        app.now = lambda days=i % 30: now - timedelta(days=days + 0.5)
        result = {"rows": token() * 20, "date" if i % 4 else "date_done": "2020-01-01T00:00:00"}
        app.backend.store_result(task := token(), result, "SUCCESS" if i % 4 else "STARTED")
        started += [] if i % 4 else [f"celery-task-meta-{task}"]
    for i in range(n // 5):
        app.send_task("shop.send", [i], queue="mail", ignore_result=True)
    app.close()
    return lambda: r.exists(*started) == len(started) and r.llen("mail") == n // 5


def look_alikes(r, n=3_000):
    """Each of these is needed, and resembles one of the causes."""
    accounts(r, n)
    long_ago = ms_ago(30)
    stream(r, (("HSET", f"order:{i}", "lines", token() * 9) for i in range(n)))
    leave_idle(r, [f"order:{i}" for i in range(n * 9 // 10)])
    r.expire(f"order:{n - 1}", DAY)
    stream(r, (("SADD", f"account:{i % 9}:likes", dice.randrange(9 * n)) for i in range(5 * n)))
    scores = {
        "points": lambda: dice.randrange(2 * 10**9),
        "renewals": lambda: ago(dice.uniform(-300, 60)),
        "mail:delayed": lambda: ago(20),
    }
    stream(r, (("ZADD", name, at(), token()) for name, at in scores.items() for _ in range(n)))
    stream(r, (("GEOADD", "shops", -122 + dice.random(), 37 + i / n, i) for i in range(n)))
    stream(r, (("XADD", "backfill", f"{long_ago + i}-0", "x", token() * 3) for i in range(n)))
    r.xgroup_create("backfill", "slow", 0)
    r.xreadgroup("slow", "one", {"backfill": ">"}, count=500)
    stream(r, (("XADD", "ledger", f"{i + 1}-0", "x", token() * 3) for i in range(n)))
    members = [token() for _ in range(n)]  # all have a profile, and some a cached card
    stream(r, (("SADD", "staff", member) for member in members))
    stream(r, (("SET", f"profile:{member}", "x") for member in members))
    stream(r, (("SET", f"card:{member}", "x", "EX", DAY) for member in members[::5]))
    for name in ("queue:default", "thumbnails"):
        stream(r, (("RPUSH", name, json.dumps({"args": [token()] * 3})) for _ in range(n)))
    stream(r, (("HSET", f"acme:mail:{i}", "data", token() * 5) for i in range(n)))
    stream(r, (("RPUSH", "acme:mail:wait", i) for i in range(n)))
    leave_idle(r, ["queue:default", "acme:mail:wait", *(f"acme:mail:{i}" for i in range(n))])
    stream(r, (("SADD", "unsubscribed", f"reader{i}@example.com") for i in range(n)))
    r.mset({f"ratelimit:reader{i}@example.com": 1 for i in range(30)})
    stream(r, (("XADD", "imports", f"{long_ago + i}-0", "x", token()) for i in range(n * 3)))
    r.xgroup_create("imports", "workers", 0)
    for worker in range(16):  # each is working on what it was just given
        r.xreadgroup("workers", worker, {"imports": ">"}, count=500)
    idle = [f"post:{i}:replies" for i in range(n)]
    stream(r, (("SADD", name, token()) for name in idle))
    tenants = [f"{dice.randbytes(3).hex()}x" for _ in range(25)]
    lists = [f"mail.{tenant}" for tenant in tenants]
    jobs = [f"asynq:{{default}}:t:{token()}" for _ in range(n)]
    stream(r, (("RPUSH", name, token() * 99) for name in lists))
    stream(r, (("HSET", name, "msg", token()) for name in jobs))
    r.zadd("asynq:{default}:scheduled", {"x": ago(-90)})
    leave_idle(r, idle[9:] + lists + jobs)
    # These share one object on Redis 7.0, whose idle time says nothing of them.
    r.set("flag", 7)
    stream(r, (("SET", f"cache:seen:{i}", 7) for i in range(n)))
    leave_idle(r, ["flag"])


CAUSES = {
    stale_cache: "keys that never expire",
    lost_ttls: "keys that never expire",
    abandoned_feature: "a family that nothing uses",
    namespace_set: "an index of keys that are gone",
    tag_indexes: "an index of keys that are gone",
    long_streams: "nothing trims it",
    long_history: "nothing trims it",
    never_acknowledged: "never acknowledged",
    dormant_feeds: "nothing trims it",
    jobs_under_a_prefix: "finished jobs",
    scripts: "a script for each value",
    dead_sidekiq_jobs: "finished jobs",
    horizon_jobs: "finished jobs",
    real_bullmq: "finished jobs",
    real_rq: "finished jobs",
    real_celery: "finished jobs",
}
