"""Redis goes back to a snapshot, comes back empty, or loses a key."""

from datetime import timedelta
from functools import partial
from random import Random

import pytest
import redis

import keylab
from keylab.experiments.timers import running
from keylab.jobs import reminders, timers
from keylab.jobs.timers.recommended import scheduler, write_behind
from tests.support import utc, wait_until

MS, DAY, AT_ONCE = timedelta(milliseconds=1), timedelta(days=1), timedelta(0)


def dump(r):
    return {key: r.dump(key) for key in r.scan_iter()}


def go_back(r, snapshot):
    pipeline = r.pipeline().flushall()
    for key, value in snapshot.items():
        pipeline.restore(key, 0, value)
    pipeline.execute()


def like(r, table, user, times=1, **options):
    past = timers.WriteBehind(r, table, clock=lambda: utc(2020, 1, 1), **options)
    for _ in range(times):
        past.like(user)


def test_real_restarts_from_one_snapshot_double_nothing():
    with keylab.server({"enable-debug-command": "yes"}) as r:
        table = timers.LikesTable(":memory:")
        likes = timers.WriteBehind(r, table)
        like(r, table, "a", 100)
        r.save()
        for _ in range(4):
            likes.flush()
            assert likes.counts("a") == (100, 0)
            r.execute_command("DEBUG", "RELOAD", "NOSAVE")
            assert r.hlen("likes:counts") == 1 and likes.total("a") == 100
        like(r, table, "a", 5)
        likes.flush()
        assert likes.counts("a") == (105, 0)


@pytest.mark.parametrize("start", ["empty", "sharded", "version 1"])
def test_wherever_the_snapshot_falls(r, monkeypatch, start):
    """Likes, snapshots, restarts and whole flushes also come between the steps of a flush."""

    def history(rng):
        r.flushall()
        table, given, snapshots = timers.LikesTable(":memory:"), [], []
        remembered = set()  # the likes that Redis has had since it last went back
        forgotten = set()
        if start == "version 1":
            r.set("likes:format", "timers.WriteBehind/1 shards=0")
            r.hset("likes:counts", "a", 2)
            r.zadd("likes:idle", {"a": 0})
            r.hset("likes:batch", "a", 1)
            r.hset("likes:stream", mapping={"id": "abc", "batch": 7})
            given += range(3)
            remembered.update(given)
        options = {"shards": 2} if start == "sharded" else {}
        likes = timers.WriteBehind(r, table, **options)
        snapshots.append((dump(r), set(remembered)))

        def step(chances):
            nonlocal remembered
            event = rng.choice(chances)
            if event == "like":
                like(r, table, "a", **options)
                remembered.add(len(given))
                given.append(len(given))
            elif event == "snapshot":
                snapshots.append((dump(r), set(remembered)))
            elif event == "restart":
                keys, kept = rng.choice(snapshots[-2:])
                go_back(r, keys)
                forgotten.update(remembered - kept)
                remembered = set(kept)
            elif event == "flush":
                likes.flush()
            assert likes.saved("a") <= len(given)

        events = ["like", "like", "like", "snapshot", "restart", "flush", "flush"]

        def interrupted(script, *args):
            step([*events, *[None] * 9])
            reply = script(*args)
            step([*events, *[None] * 9])
            return reply

        with monkeypatch.context() as patch:
            for name in ("READ_COUNTS", "RELEASE", "VERSION_1_BATCH"):
                patch.setattr(write_behind, name, partial(interrupted, getattr(write_behind, name)))
            for _ in range(10):
                step(events)
        total = likes.total("a")
        likes.flush()
        assert likes.counts("a") == (total, 0)
        assert len(given) - len(forgotten) <= total <= len(given)

    for seed in range(40):
        history(Random(seed))


@pytest.mark.parametrize(
    ("left_by", "counts", "idle", "batch", "stream", "in_sql"),
    [
        ("a flusher that died before its commit", 2, True, 5, True, False),
        ("a flusher that died after its commit", 2, True, 5, True, True),
        ("a first flush that was denied TIME", 2, True, 5, False, False),
        ("a first flush that was denied HDEL", 7, False, 7, False, False),
        ("a flush that was denied HSET", 7, False, 0, True, False),
    ],
)
def test_what_version_1_left(r, left_by, counts, idle, batch, stream, in_sql):
    table = timers.LikesTable(":memory:")
    r.set("likes:format", "timers.WriteBehind/1 shards=0")
    r.hset("likes:counts", "a", counts)
    if idle:
        r.zadd("likes:idle", {"a": 0})
    if batch:
        r.hset("likes:batch", "a", batch)
    if stream:
        r.hset("likes:stream", mapping={"id": "abc", "batch": 1769904000000000})
    if in_sql:
        table.add({"a": batch}, ("abc", 1769904000000000))
    snapshot = dump(r)
    for _ in range(2):
        go_back(r, snapshot)
        likes = timers.WriteBehind(r, table)
        assert likes.total("a") == 7
        likes.flush()
        assert likes.counts("a") == (7, 0)
        assert r.get("likes:format") == b"timers.WriteBehind/2 shards=0"
        assert not r.exists("likes:counts", "likes:idle", "likes:batch")


def test_the_flusher_goes_on_after_redis_is_emptied_and_after_sql_fails(r, caplog):
    table = timers.LikesTable(":memory:")
    likes = timers.WriteBehind(r.connect(), table, idle=MS)
    with running(likes, every=5 * MS):
        likes.like("a")
        wait_until(lambda: not r.exists("likes:counts"))
        r.flushall()
        save, table.save = table.save, lambda *args: 1 / 0
        likes.like("a")
        wait_until(lambda: "ZeroDivisionError" in caplog.text)
        table.save = save
        wait_until(lambda: likes.saved("a") == 2)


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize("lost", ["tasks", "due", "everything"])
def test_a_workers_own_task_goes_on_after_redis_loses_it(r, lost, shards):
    clock, ran = timers.Scheduler(r.connect(), poll=5 * MS, shards=shards), []
    clock.every("beat", 5 * MS)
    if lost == "everything":
        r.flushall()
    else:
        r.delete(clock.shard_of("beat") + lost)
    with running(clock, lambda name, due: ran.append(name)):
        wait_until(lambda: len(ran) >= 2)


def test_a_task_that_was_cancelled_elsewhere_stays_cancelled(r):
    clock = timers.Scheduler(r)
    clock.every("task", DAY, AT_ONCE)
    timers.Scheduler(r).cancel("task")
    assert clock.claim() is None and clock.interval("task") is None


def test_a_task_missing_from_its_hash_is_named_and_blocks_no_other(r, caplog):
    timers.Scheduler(r).every("healthy", DAY, AT_ONCE)
    r.zadd("timers:due", {"orphan": 0})
    assert timers.Scheduler(r).claim().name == "healthy"
    assert "lost the task 'orphan'" in caplog.text and "unavailable" not in caplog.text


def test_a_user_missing_from_the_give_up_times_blocks_no_other(r):
    pool = reminders.SortedSetWithLastSeen(r)
    for user in "ab":
        pool.visit(user, utc(2026, 1, 1))
    r.hdel(pool.prefix + "until", "a")
    assert pool.claim_due(utc(2026, 3, 1)) == ["a", "b"]


def test_a_denied_worker_says_so_and_resumes(r, caplog):
    r.execute_command("ACL", "SETUSER", "worker", "reset", "on", "nopass", "~*", "+@all", "-hset")
    timers.Scheduler(r).every("task", DAY, AT_ONCE)
    clock, ran = timers.Scheduler(r.connect(username="worker", password="any")), []
    with running(clock, lambda name, due: ran.append(name)):
        wait_until(lambda: "denies HSET" in caplog.text)
        r.execute_command("ACL", "SETUSER", "worker", "+hset")
        wait_until(lambda: ran)
    assert "unavailable" not in caplog.text


def test_a_tick_that_ends_during_an_outage_is_finished_after_it(r):
    worker, failures = r.connect(), []
    clock = timers.Scheduler(worker, lease=3000 * MS)
    clock.every("invoice", DAY, AT_ONCE)

    def unreachable(*args, **options):
        failures.append(args)
        if len(failures) == 2:
            del worker.execute_command
        raise redis.ConnectionError

    clock.run_pending(lambda name, due: setattr(worker, "execute_command", unreachable))
    assert len(failures) == 2
    assert r.zscore("timers:due", "invoice") / 1000 > r.time()[0] + 80_000


@pytest.mark.parametrize("next_write", ["every", "finish", "renew"])
def test_a_write_to_a_lost_queue_strands_no_task(r, next_write):
    clock, ran = timers.Scheduler(r), []
    clock.every("running", DAY, AT_ONCE)
    tick = clock.claim()
    clock.every("waiting", DAY, AT_ONCE)
    r.delete("timers:due")
    if next_write == "every":
        clock.every("added", DAY)
    elif next_write == "finish":
        assert clock.finish(tick)
    else:
        scheduler.RENEW(r, ["timers:due", "timers:tasks"], tick.name, tick.lease, 30_000)
    for _ in range(2):
        clock.run_pending(lambda name, due: ran.append(name))
    assert "waiting" in ran
    assert set(r.zrange("timers:due", 0, -1)) == set(r.hkeys("timers:tasks"))


def test_a_shard_that_lost_its_queue_is_mended_while_another_has_tasks(r):
    clock = timers.Scheduler(r, shards=2)
    clock.every("a", DAY, AT_ONCE)
    clock.every("d", DAY)
    assert clock.shard_of("a") != clock.shard_of("d")
    r.delete(clock.shard_of("a") + "due")
    wait_until(clock.claim)


@pytest.mark.parametrize("lost", [["tasks"], ["tasks", "due", "format"]])
def test_a_lost_task_is_added_again_though_the_first_try_fails(r, monkeypatch, lost):
    clock = timers.Scheduler(r)
    clock.every("task", DAY, AT_ONCE)
    r.delete(*("timers:" + name for name in lost))
    with monkeypatch.context() as outage, pytest.raises(ZeroDivisionError):
        outage.setattr(scheduler, "EVERY", lambda *args: 1 / 0)
        clock.claim()
    assert clock.claim().name == "task"
