"""Redises that filled up. All the data is invented."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from keylab.lab.layouts.loading import stream
from tests.keyspaces import DAY, Dice, ago, leave_idle, ms_ago


class Incident(NamedTuple):
    guilty: str  # the family's pattern
    lever: str  # what its row must advise
    pull: Callable[[], object] | None = None  # does that, if the row has a figure for it


def running(r, commands):
    return partial(stream, r, list(commands))


def young_leak(r, n=800):
    dice = Dice()
    stream(r, (("SET", f"sess:{dice.token()}", "x" * 200, "EX", DAY) for _ in range(100)))
    stream(r, (("SET", f"recs:{i % 99}:{ms_ago(0) + i}", dice.randbytes(2_000)) for i in range(n)))
    return Incident("recs:<n>:<n>", "SET with EX")


def stale_cache(r, n=500):
    dice = Dice()
    versions = [1] * (n + n // 5) + [2] * n + [3] * n
    names = [f"it's cache*:v{v}:{dice.getrandbits(128):032x}" for v in versions]
    stream(r, (("SET", name, dice.randbytes(250).hex()) for name in names))
    leave_idle(r, names[:-n])
    return Incident(
        "it's cache*:v1:<hex> with 1 sibling", "TTL", running(r, (("DEL", k) for k in names[:-n]))
    )


def lost_ttls(r, n=2_000):
    dice = Dice()
    names = [f"quote:{dice.token()}" for _ in range(n)]
    stream(r, (("SET", name, "x" * 600, "EX", DAY) for name in names))
    leave_idle(r, lost := names[: n * 3 // 4])
    return Incident("quote:<uuid>", "EXPIRE", running(r, (("DEL", name) for name in lost)))


def empty_sessions(r, n=3_000):
    dice, cookie = Dice(), json.dumps({"cookie": {"originalMaxAge": 604_800_000, "path": "/"}})
    stream(r, (("SET", f"sess:{dice.token()}", cookie, "EX", 6 * DAY) for _ in range(n)))
    return Incident("sess:<uuid>", "saveUninitialized")


def namespace_set(r, n=12_000):
    dice = Dice()
    names = [f"keyv:{dice.token()}" for _ in range(n)]
    stream(r, (("SADD", "namespace:keyv", name) for name in names))
    stream(r, (("SET", name, "x" * 200, "EX", 3_600) for name in names[: n // 5][::4]))
    gone = set(names) - set(names[: n // 5][::4])
    return Incident(
        "namespace:keyv", "SREM", running(r, (("SREM", "namespace:keyv", k) for k in gone))
    )


def tag_indexes(r, n=6_000):
    dice = Dice()
    tags = {f"a1f_BLOCK_{dice.getrandbits(128):032X}": f"zc:ti:a1f_CAT_{i % 12}" for i in range(n)}
    stream(r, (("SADD", tag, each) for each, tag in tags.items()))
    stream(r, (("HSET", f"zc:k:{each}", "d", "x") for each in list(tags)[::7]))
    gone = [each for index, each in enumerate(tags) if index % 7]
    prune = running(r, (("SREM", tags[each], each) for each in gone))
    return Incident("zc:ti:a1f_CAT_<n>", "backend_clean_cache", prune)


def long_streams(r, n=1_000):
    dice, names = Dice(), [f"task:{task}:updates" for task in range(6)]
    ids = [f"{ms_ago(70 * (1 - i / n))}-0" for i in range(n)]
    stream(
        r, (("XADD", name, at, "text", dice.randbytes(90).hex()) for name in names for at in ids)
    )
    trim = running(r, (("XTRIM", name, "MINID", ms_ago(7)) for name in names))
    return Incident("task:<n>:updates", "MINID", trim)


def long_history(r, n=9_000):
    dice = Dice()
    stream(r, (("ZADD", f"seen:{i % 3}", ago(60 * i / n), dice.token()) for i in range(n)))
    trim = running(r, (("ZREMRANGEBYSCORE", f"seen:{i}", 0, ago(7)) for i in range(3)))
    return Incident("seen:<n>", "ZREMRANGEBYSCORE", trim)


def never_acknowledged(r, n=10_000):
    stream(r, (("XADD", "orders", f"{i + 1}-0", "n", i) for i in range(n)))
    r.xgroup_create("orders", "billing", 0)
    r.xreadgroup("billing", "one", {"orders": ">"})
    return Incident("orders", "XACK", partial(r.xgroup_destroy, "orders", "billing"))


def backlog(r, n=3_000):
    dice = Dice()
    stream(r, (("RPUSH", "thumbnails", json.dumps({"args": [dice.token()] * 3})) for _ in range(n)))
    return Incident("thumbnails", "workers")


def one_growing_hash(r, n=6_000):
    dice = Dice()
    stream(r, (("HSET", "replies", dice.token(), 1) for _ in range(n)))
    return Incident("replies", "HDEL")


def dead_sidekiq_jobs(r, n=1_500):
    dice = Dice()

    def job():
        return json.dumps({"class": "Mail", "args": [dice.token() * 9], "jid": dice.token()})

    stream(r, (("ZADD", "dead", ago(90 * i / n), job()) for i in range(n)))
    stream(r, (("ZADD", "retry", ago(20), job()) for _ in range(n // 5)))  # overdue, and waiting
    return Incident("dead", "dead_max_jobs", partial(r.zremrangebyscore, "dead", 0, ago(7)))


def asynq_tasks_left_behind(r, n=2_500):
    dice = Dice()
    names = {task: f"asynq:{{default}}:t:{task}" for task in (dice.token() for _ in range(n))}
    stream(
        r, (("HSET", k, "msg", dice.randbytes(200), "state", "archived") for k in names.values())
    )
    kept, left = list(names)[: n // 5], list(names)[n // 5 :]
    r.zadd("asynq:{default}:archived", dict.fromkeys(kept, ago(20)))
    unlink = running(r, (("UNLINK", names[task]) for task in left))
    return Incident("asynq:{default}:t:<uuid>", "0.25", unlink)


def bullmq_events(r, n=3_000):
    dice = Dice()
    stream(r, (("XADD", "bull:render:events", "*", "data", dice.token() * 5) for _ in range(n)))
    return Incident("bull:render:events", "trimEvents")


QUESTIONS = [
    bullmq_events,
    young_leak,
    stale_cache,
    lost_ttls,
    empty_sessions,
    namespace_set,
    tag_indexes,
    long_streams,
    long_history,
    never_acknowledged,
    backlog,
    one_growing_hash,
    dead_sidekiq_jobs,
    asynq_tasks_left_behind,
]


def trimmed_while_pending(r, n=10_000):
    never_acknowledged(r, n)
    r.xtrim("orders", n // 10, approximate=False)
    gone = running(r, (("XACK", "orders", "billing", f"{i + 1}-0") for i in range(n * 9 // 10)))
    return Incident("orders", "XACK", gone)


def scripts(r, n=4_000):
    dice = Dice()
    stream(r, (("SCRIPT", "LOAD", f"return '{dice.randbytes(250).hex()}'") for _ in range(n)))
    return Incident("scripts", "ARGV", partial(r.script_flush, "SYNC"))


def horizon_jobs(r, n=1_500):
    dice, over = Dice(), []
    for i in range(n):
        status, name = ("completed", "failed", "pending")[i % 3], f"shop_horizon:{dice.token()}"
        at = ago(i % 50 + 0.5)
        r.hset(name, mapping={"status": status, f"{status}_at": at, "payload": dice.token() * 20})
        over += [name] if status != "pending" and at < ago(7) else []
    return Incident("shop_horizon:<uuid>", "config/horizon.php", partial(r.delete, *over))


CLEANUPS = [trimmed_while_pending, scripts, horizon_jobs]
