import signal
from datetime import timedelta
from random import Random
from threading import Event, Thread
from types import SimpleNamespace

import pytest

import keylab
from keylab.jobs import timers
from keylab.jobs.timers.recommended import write_behind
from tests.support import python, utc, wait_until

MS = timedelta(milliseconds=1)

FLUSHER = """
import os, signal, sys, redis
from keylab.jobs import timers
class Dies(timers.LikesTable):
    def save(self, counts):
        if sys.argv[3] == "after the commit": super().save(counts)
        os.kill(os.getpid(), signal.SIGKILL)
timers.WriteBehind(redis.Redis(unix_socket_path=sys.argv[1]), Dies(sys.argv[2])).flush()
"""


def long_ago(r, table):
    return timers.WriteBehind(r, table, clock=lambda: utc(2020, 1, 1))


@pytest.mark.parametrize(
    ("moment", "counts"), [("before the commit", (0, 4)), ("after the commit", (3, 1))]
)
def test_a_killed_flusher_loses_and_doubles_nothing(r, tmp_path, moment, counts):
    table = timers.LikesTable(tmp_path / "likes.db")
    for _ in range(3):
        long_ago(r, table).like("42")
    with python(FLUSHER, r.process.socket_path, tmp_path / "likes.db", moment) as flusher:
        assert flusher.wait() == -signal.SIGKILL
    long_ago(r, table).like("42")
    likes = timers.WriteBehind(r, table)
    assert (likes.saved(42), likes.pending(42)) == counts
    likes.flush()
    assert (likes.saved(42), likes.pending(42)) == (4, 0)
    assert not r.exists("likes:counts", "likes:idle", "likes:batch")


def test_totals_are_exact_while_likes_and_two_flushers_run(r, tmp_path):
    def counters():
        return timers.WriteBehind(r.connect(), timers.LikesTable(tmp_path / "likes.db"), idle=MS)

    stop, likes, given = Event(), counters(), {}
    flushers = [Thread(target=counters().run, args=(stop, 2 * MS)) for _ in range(2)]
    [flusher.start() for flusher in flushers]
    try:
        for user in Random(0).choices([f"'; DROP TABLE likes; --{n}" for n in range(30)], k=600):
            likes.like(user)
            given[user] = given.get(user, 0) + 1
            assert likes.total(user) == given[user]
        wait_until(lambda: {user: likes.saved(user) for user in given} == given)
    finally:
        stop.set()
        [flusher.join() for flusher in flushers]


def test_a_flush_takes_every_batch_and_works_at_maxmemory(monkeypatch):
    monkeypatch.setattr(write_behind, "BATCH", 3)
    with keylab.server() as r:
        table = timers.LikesTable(":memory:")
        for user in range(10):
            long_ago(r, table).like(user)
        r.config_set("maxmemory", 1)
        timers.WriteBehind(r, table).flush()
    assert [table.read(str(user))[0] for user in range(10)] == [1] * 10


def test_a_table_of_ones_own_needs_only_save_and_read(r):
    sql = timers.LikesTable(":memory:")
    table = SimpleNamespace(save=sql.save, read=sql.read)
    long_ago(r, table).like("42")
    timers.WriteBehind(r, table).flush()
    assert timers.WriteBehind(r, table).counts("42") == (1, 0)


def test_a_table_that_stores_through_add_is_refused_at_once(r):
    class OwnAdd(timers.LikesTable):
        def add(self, counts, batch=None):
            raise NotImplementedError

    class OnlyRenamed(timers.LikesTable):
        pass

    sql = OnlyRenamed(":memory:")
    for table in (SimpleNamespace(add=sql.add, read=sql.read), OwnAdd(":memory:")):
        with pytest.raises(TypeError, match=r"needs a save\(counts\) method"):
            timers.WriteBehind(r, table)
    assert timers.WriteBehind(r, sql).total("42") == 0


def test_sql_keeps_counting_after_redis_is_emptied(r):
    table = timers.LikesTable(":memory:")
    for _ in range(2):
        long_ago(r, table).like("42")
        timers.WriteBehind(r, table).flush()
        r.flushall()
    assert timers.WriteBehind(r, table).total("42") == 2


@pytest.mark.parametrize(
    ("layout", "saved"), [(timers.ShadowKeys, 0), (timers.ShadowKeysWithSweep, 1)]
)
def test_only_a_sweep_saves_a_count_whose_notification_was_missed(r, layout, saved):
    likes = layout(r, timers.LikesTable(":memory:"), idle=MS)
    likes.like("42")
    wait_until(lambda: not r.exists(likes.shadow("42")))
    likes.flush()
    assert likes.saved("42") == saved
