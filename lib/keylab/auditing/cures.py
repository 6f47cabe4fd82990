"""The commands that an audit prints, and never runs.

Each is a Python script in a shell's here-document, so no name needs the shell's quoting. It works
in small steps, and checks the evidence again for each key, which may have changed since the audit.
"""

import textwrap

EARLIEST = 1_262_304_000  # the start of 2010: no smaller number is taken for a time
IN_HAND = 5_000  # pending entries for each consumer, which may be in work however old their ids
MOST_ARE_TIMES = 0.99  # of a sorted set's scores
CLOCK_SKEW = 60  # seconds by which a writer's clock may run ahead
# It finds the time in JSON, MessagePack and pickle alike, so that nothing is unpickled.
CELERY_DONE = (
    rb"(?s).{0,40}?status.{1,8}?(?:SUCCESS|FAILURE|REVOKED).*children.*date_done\W.{0,7}?"
    rb"(\d{4}-\d\d-\d\dT[\d:]{8}(\.\d{6})?([+-]\d\d:\d\d)?)"
)

START = """\
python3 - <<'END'
import os, re, time, redis
keep = {keep}  # seconds
old = time.time() - keep
r = redis.{connect}
{body}END"""
SINGLE = """Redis.from_url(os.environ["REDIS_URL"])
r.connection_pool.connection_kwargs["db"] = {db}"""
CLUSTER = 'RedisCluster.from_url(os.environ["REDIS_URL"])'
FOR_EACH_KEY = """\
for key in r.scan_iter({glob!r}, 500, {type!r}):
    if not re.fullmatch({regex!r}, key, re.S):
        continue
"""

UNUSED = """\
if (r.object("idletime", key) or 0) > keep and r.object("refcount", key) == 1:
    r.unlink(key)
"""
NEVER_EXPIRES = UNUSED.replace("if ", "if r.ttl(key) == -1 and ")
ACKNOWLEDGE = f"""\
first = [int(id.split(b"-")[0]) for id, _ in r.xrange(key, count=1)]
needed = []  # where each group's unfinished work starts
for group in r.xinfo_groups(key):
    needed.append(int(group["last-delivered-id"].split(b"-")[0]))
    start, later = b"-", group["pending"]
    while page := r.xpending_range(key, group["name"], start, "+", 1000):
        start, done = b"(" + page[-1]["message_id"], []
        for entry in page:
            at, later = int(entry["message_id"].split(b"-")[0]), later - 1
            left_behind = at < old * 1000 and later >= {IN_HAND} * group["consumers"]
            trimmed = not first or at < first[0]
            if left_behind or trimmed or entry["time_since_delivered"] > keep * 1000:
                done.append(entry["message_id"])
            else:
                needed[-1] = min(needed[-1], at)
        if done:
            r.xack(key, group["name"], *done)
"""
TRIM_STREAM = f"""{ACKNOWLEDGE}\
if first and first[0] > {EARLIEST} * {{unit}}:
    until = min([int(old * {{unit}}), *needed])
    while r.xtrim(key, minid=until, approximate=True, limit=1000):
        pass
    r.xtrim(key, minid=until, approximate=False)
"""
TRIM_SORTED_SET = f"""\
earliest, now = {EARLIEST} * {{unit}}, (time.time() + {CLOCK_SKEW}) * {{unit}}
are_times = r.zcount(key, earliest, now) >= {MOST_ARE_TIMES} * r.zcard(key)
if are_times and not r.zcount(key, now, "(inf"):
    while members := r.zrangebyscore(key, earliest, old * {{unit}}, start=0, num=500):
        r.zrem(key, *members)
"""
PRUNE = """\
links = {links!r}  # the text before and after a member in its key's name, and that key's pattern
for member in {members}:
    names = [a + member + b for a, b, fits in links if re.fullmatch(fits, a + member + b, re.S)]
    if names and not r.exists(*names):
        r.{remove}(key, member)
"""
FLUSH_SCRIPTS = 'r.script_flush("ASYNC")\n'

BULLMQ = """\
import asyncio, redis.asyncio
import bullmq  # pip install bullmq; it works on the keys of the Node.js library too
async def clean(key):
    base, state = key.decode().rsplit(":", 1)
    prefix, name = base.rsplit(":", 1)
    first = [f"{base}:{id.decode()}" for id in r.zrange(key, 0, 0)]
    if not all(r.type(job) == b"hash" and r.hget(job, "finishedOn") for job in first):
        return  # not a queue of BullMQ's
    kind = getattr(redis.asyncio, type(r).__name__)
    client = kind.from_url(os.environ["REDIS_URL"], decode_responses=True)
    if kind is redis.asyncio.Redis:
        client.connection_pool.connection_kwargs["db"] = r.get_connection_kwargs()["db"]
    queue = bullmq.Queue(name, {"connection": client, "prefix": prefix})
    while state == "completed" and await queue.clean(int(keep * 1000), 1000, state):
        pass
    for id, at in r.zscan_iter(key, count=500) if state == "failed" else ():
        # Cleaning a failed child would remove its waiting parent too.
        if at < old * 1000 and not r.hexists(f"{base}:{id.decode()}", "parentKey"):
            await queue.remove(id.decode(), {"removeChildren": False})
    await queue.close()
for key in r.scan_iter("*:*:*ed", 500, "zset"):
    if key.startswith(PREFIXES) and key.endswith((b":completed", b":failed")):
        asyncio.run(clean(key))
"""
RQ = """\
from datetime import timezone
from rq.job import Job
for key in r.scan_iter("rq:job:*", 500, "hash"):
    if r.hget(key, "status") in (b"finished", b"failed") and r.hget(key, "ended_at"):
        job = Job.fetch(key.decode().removeprefix("rq:job:"), connection=r)
        if job.ended_at.replace(tzinfo=timezone.utc).timestamp() < old and not job.dependent_ids:
            job.delete(remove_from_queue=False)
            r.unlink(f"rq:results:{job.id}")
"""
CELERY = f"""\
from datetime import datetime, timezone
for key in r.scan_iter("*celery-task-meta-*", 500, "string"):
    if done := re.match({CELERY_DONE!r}, r.get(key) or b""):
        at = datetime.fromisoformat(done[1].decode())
        if at.replace(tzinfo=at.tzinfo or timezone.utc).timestamp() < old:
            r.unlink(key)  # all that forget() does, with no need of your app
"""
HORIZON = """\
for key in r.scan_iter("*horizon:*", 500, "hash"):
    if (status := r.hget(key, "status")) in (b"completed", b"failed"):
        if float(r.hget(key, status + b"_at") or "inf") < old:
            r.unlink(key)
"""


def for_jobs(cure: str, prefixes: list[bytes]) -> str:
    """BullMQ's is held to the prefixes under which jobs were counted."""
    return cure.replace("PREFIXES", repr(tuple(prefixes)))


def for_each_key(glob: bytes, regex: bytes, kind: str, steps: str) -> str:
    return FOR_EACH_KEY.format(glob=glob, regex=regex, type=kind) + textwrap.indent(steps, "    ")


def command(body: str, keep: float, db: int, clustered: bool) -> str:
    connect = CLUSTER if clustered else SINGLE.format(db=db)
    return START.format(keep=f"{keep:.15g}", connect=connect, body=body)
