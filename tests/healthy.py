"""Keyspaces in which everything is needed, though it is old, idle or looks like a leak.

All the data is invented.
"""

import json
import time

from keylab.lab.layouts.loading import stream
from tests.keyspaces import DAY, Dice, ago, leave_idle, ms_ago


def followers(r, n=300):
    dice = Dice()
    ages = ((i, ago(dice.uniform(0, 900)), fan) for i in range(n) for fan in range(100))
    stream(r, (("ZADD", f"followers:{i}", int(at), fan) for i, at, fan in ages))


def ledgers(r, n=150):
    dice = Dice()
    for name in (f"account:{dice.token()}:events" for _ in range(n)):
        times = sorted(ms_ago(dice.uniform(0, 700)) for _ in range(100))
        stream(r, (("XADD", name, f"{at}-*", "deposited", dice.randrange(9_999)) for at in times))


def bans_and_notes(r, n=2_000):
    dice, bans = Dice(), [f"ban:ip:10.0.{i // 256}.{i % 256}" for i in range(n)]
    stream(r, (("SET", name, dice.token(), "EX", DAY // 2) for name in bans))
    notes = [f"patient:{i // 10}:session:{i}" for i in range(n)]
    stream(r, (("HSET", name, "notes", dice.token()) for name in notes))
    leave_idle(r, bans[::4] + notes[::2], 60)


def scores_that_are_no_ages(r, n=2_000):
    dice = Dice()
    scores = {
        "points": lambda: dice.randrange(2 * 10**9),
        "renewals": lambda: ago(dice.uniform(-300, 60)),
        "acme:mail:prioritized": lambda: dice.randrange(294, 418) << 32,  # as BullMQ stores them
    }
    stream(r, (("ZADD", k, at(), dice.token()) for k, at in scores.items() for _ in range(n)))
    stream(r, (("GEOADD", "shops", -122 + dice.random(), 37 + i / n, i) for i in range(n)))
    job = ("data", "{}", "opts", "{}", "timestamp", ms_ago(30))
    stream(r, (("HSET", f"acme:mail:{i}", *job) for i in range(n)))


def leaderboard(r, n=3_000):
    dice = Dice()
    players = [dice.token() for _ in range(n)]
    stream(r, (("ZADD", "leaderboard:by_score", dice.randrange(10**5), each) for each in players))
    stream(r, (("SET", f"online:{each}", "web", "EX", 600) for each in players[: n // 50]))


def idle_tags_of_live_entries(r, n=500):
    dice = Dice()
    ids = [f"69d_{dice.getrandbits(160):040X}" for _ in range(n)]
    stream(r, (("HSET", f"zc:k:{each}", "d", dice.randbytes(900), "m", 1) for each in ids))
    stream(r, (("SADD", f"zc:ti:69d_CAT_P_{i}", each) for i, each in enumerate(ids)))
    leave_idle(r, [f"zc:ti:69d_CAT_P_{i}" for i in range(n)], 10)


def rq_job(dice, status, **more):
    ended = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(ago(16)))
    return {"status": status, "ended_at": ended, "data": dice.randbytes(900), **more}


def recurring_rq_jobs(r, n=200):
    """As rq-scheduler leaves them between their runs."""
    dice = Dice()
    for i in range(n):
        r.hset(f"rq:job:invoice-{i}", mapping=rq_job(dice, "finished"))
        r.zadd("rq:scheduler:scheduled_jobs", {f"invoice-{i}": ago(-14)})


def finished_parents_of_waiting_rq_jobs(r, n=4_000):
    """There are more of them than a sample takes."""
    dice = Dice()
    with r.pipeline(transaction=False) as pipe:
        for parent in (dice.token() for _ in range(n)):
            pipe.hset(f"rq:job:{parent}", mapping=rq_job(dice, "finished"))
            child = rq_job(dice, "queued", dependency_ids=json.dumps([parent]))
            pipe.hset(f"rq:job:{dice.token()}", mapping=child)
        pipe.execute()


def children_of_a_waiting_flow(r, n=300):
    for i in range(n):
        fields = {"data": "x" * 900, "finishedOn": ms_ago(30), "parentKey": "bull:q:parent"}
        r.hset(f"bull:q:{i}", mapping=fields)
        r.zadd("bull:q:failed" if i % 2 else "bull:q:completed", {i: ms_ago(30)})
    r.sadd("bull:q:parent:dependencies", *(f"bull:q:{i}" for i in range(1, n, 2)))


def orders_beside_horizon(r, n=1_000):
    order = ("status", "completed", "completed_at", ago(90), "total", 1_999)
    stream(r, (("HSET", f"event_horizon:order:{i}", *order) for i in range(n)))


def streams_in_work(r, n=3_000):
    dice, start = Dice(), ms_ago(30)
    for name in ("backfill", "imports"):
        stream(r, (("XADD", name, f"{start + i}-0", "x", dice.token()) for i in range(n)))
        r.xgroup_create(name, "workers", 0)
    for worker in range(4):
        r.xreadgroup("workers", worker, {"imports": ">"}, count=500)


HEALTHY = [
    followers,
    ledgers,
    bans_and_notes,
    scores_that_are_no_ages,
    leaderboard,
    idle_tags_of_live_entries,
    recurring_rq_jobs,
    finished_parents_of_waiting_rq_jobs,
    children_of_a_waiting_flow,
    orders_beside_horizon,
    streams_in_work,
]
