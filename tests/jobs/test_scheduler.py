import signal
import time
from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise

import pytest

import keylab
from keylab.experiments import timers as experiments
from keylab.experiments.timers import running
from keylab.jobs import timers
from keylab.servers.wire import tap
from tests.support import python, snapshot, wait_until

MS, DAY, AT_ONCE = timedelta(milliseconds=1), timedelta(days=1), timedelta(0)


def claim(clock):
    ticks = []
    wait_until(lambda: ticks.append(clock.claim()) or ticks[-1])
    return ticks[-1]


def test_several_workers_share_ticks_that_stay_on_the_grid(r):
    dues = []
    timers.Scheduler(r).every("beat", 20 * MS)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(
                running(timers.Scheduler(r.connect()), lambda name, due: dues.append(due))
            )
        wait_until(lambda: len(dues) >= 20)
    assert dues[0].utcoffset() == timedelta(0)
    assert all(
        later > earlier and (later - earlier) % (20 * MS) == timedelta(0)
        for earlier, later in pairwise(dues)
    )


def test_the_tick_of_a_killed_worker_runs_again(r):
    program = """
import sys, datetime, redis
from keylab.jobs import timers
r = redis.Redis(unix_socket_path=sys.argv[1])
clock = timers.Scheduler(r, lease=datetime.timedelta(seconds=0.3))
clock.run(lambda name, due: (print(due, flush=True), sys.stdin.read()))
"""
    clock = timers.Scheduler(r)
    clock.every("report", DAY, AT_ONCE)
    with python(program, r.process.socket_path, stdin=-1) as worker:
        due = worker.stdout.readline().strip()
        worker.send_signal(signal.SIGKILL)
    assert str(claim(clock).due) == due


def test_a_worker_whose_lease_ran_out_cannot_undo_its_successor(r):
    slow, successor = timers.Scheduler(r, lease=5 * MS), timers.Scheduler(r)
    slow.every("report", DAY, AT_ONCE)
    stale, current = claim(slow), claim(successor)
    for _ in ("while the successor works", "after it has finished"):
        before = snapshot(r)
        assert not slow.finish(stale)
        assert snapshot(r) == before
        successor.finish(current)
    assert r.zscore("timers:due", "report") == pytest.approx(
        (current.due + DAY).timestamp() * 1000, abs=0.5
    )


def test_missed_ticks_become_the_latest_one(r):
    clock = timers.Scheduler(r)
    clock.every("daily", DAY, AT_ONCE)
    start = int(r.zscore("timers:due", "daily")) - 3 * 86_400_000 - 1000
    r.zadd("timers:due", {"daily": start})
    r.hset("timers:tasks", "daily", f"86400000 {start}")
    dues = []
    clock.run_pending(lambda name, due: dues.append(round(due.timestamp() * 1000)))
    assert dues == [start + 3 * 86_400_000]


def test_a_handler_that_raises_does_not_stop_the_loop(r, caplog):
    calls = []
    clock = timers.Scheduler(r)
    clock.every("bad", 10 * MS)
    with running(clock, lambda name, due: (calls.append(due), 1 / 0)):
        wait_until(lambda: len(calls) >= 3)
    assert len(set(calls)) == len(calls)
    assert "ZeroDivisionError" in caplog.text


def test_cancel_wins_over_a_running_tick_and_every_keeps_the_phase(r):
    clock = timers.Scheduler(r)
    clock.every("task", DAY, AT_ONCE)
    clock.every("task", DAY)
    tick = clock.claim()
    clock.cancel("task")
    assert not clock.finish(tick)
    assert clock.interval("task") is None and not r.exists("timers:due", "timers:tasks")


def test_idle_it_sleeps_and_still_notices_an_earlier_task(r):
    worker, sent, ran = r.connect(), [], []
    timers.Scheduler(r).every("distant", DAY)
    with (
        tap(worker, lambda _: sent.append(time.monotonic())),
        running(timers.Scheduler(worker), lambda name, due: ran.append(name)),
    ):
        wait_until(lambda: len(sent) >= 6)
        assert sent[5] - sent[4] > 0.15
        timers.Scheduler(r).every("soon", DAY, AT_ONCE)
        wait_until(lambda: ran)
    assert ran == ["soon"]


def test_it_goes_by_the_servers_clock(r):
    clock = timers.Scheduler(r)
    clock.shard_prefixes(write=True)
    sent = keylab.trace(
        r, lambda: (clock.every("task", DAY, AT_ONCE), clock.run_pending(print))
    ).commands
    assert not [
        word for command in sent for word in command if word.isdigit() and int(word) > 10**9
    ]
    assert len(sent) == 4


def test_the_loop_outlasts_a_lost_connection(r, caplog):
    worker, ran = r.connect(retry=None), []
    clock = timers.Scheduler(worker)
    clock.every("task", DAY, AT_ONCE)
    pool = worker.connection_pool
    path, pool.connection_kwargs["path"] = (
        pool.connection_kwargs["path"],
        str(r.process.folder / "absent"),
    )
    pool.reset()
    with running(clock, lambda name, due: ran.append(name)):
        wait_until(lambda: "unavailable" in caplog.text)
        pool.connection_kwargs["path"] = path
        pool.reset()
        wait_until(lambda: ran)


@pytest.mark.parametrize("interval", [timedelta(0), -DAY, 5, timedelta.max])
def test_a_bad_interval_is_refused(r, interval):
    with pytest.raises((TypeError, ValueError), match="interval must"):
        timers.Scheduler(r).every("task", interval)
    assert r.dbsize() == 0


@pytest.mark.parametrize(
    ("layout", "runs_after_an_absence", "runs_with_two_workers"),
    [
        (timers.pitfalls.EveryListenerRuns, 0, 2),
        (timers.ExpiryTimers, 0, 1),
        (timers.Scheduler, 1, 1),
    ],
)
def test_lost_and_doubled_ticks(r, layout, runs_after_an_absence, runs_with_two_workers):
    workers, ran = [layout(r), layout(r)], []
    for task in ("before the workers first look", "after"):
        workers[0].every(task, DAY, AT_ONCE)
        wait_until(lambda task=task: not r.exists(f"expiry:timer:{task}"))
        for worker in workers:
            worker.run_pending(lambda name, due: ran.append(name))
        workers[0].cancel(task)
    assert ran.count("before the workers first look") == runs_after_an_absence
    assert ran.count("after") == runs_with_two_workers


def test_a_wait_cut_short_is_marked_and_not_dropped():
    curves = experiments.lateness([100_000], timers=40, wait=1.5)
    points = curves.table.set_index("series")
    assert points.at_least["ExpiryTimers"] and points.y["ExpiryTimers"] > 1.4e6
    assert points.delivered["ExpiryTimers"] < 20
    assert points.delivered["Scheduler"] == 40 and not points.at_least["Scheduler"]
    assert curves.plot().axes[0].get_legend().texts[0].get_text() == "not delivered by then"


def test_pitfall_notifications_are_off_by_default_and_del_sends_none():
    with keylab.server() as r:
        expiry, ran = timers.ExpiryTimers(r), []
        expiry.listen()
        expiry.every("unheard", DAY, AT_ONCE)
        wait_until(lambda: not r.exists(expiry.key("unheard")))
        r.config_set("notify-keyspace-events", "Ex")
        expiry.every("deleted", DAY)
        r.delete(expiry.key("deleted"))
        expiry.every("evicted", DAY)
        r.config_set("maxmemory-policy", "volatile-random", "maxmemory", 1)
        wait_until(lambda: not r.exists(expiry.key("evicted")))
        r.config_set("maxmemory", 0)
        expiry.every("heard", DAY, AT_ONCE)
        wait_until(lambda: not r.exists(expiry.key("heard")))
        expiry.run_pending(lambda name, due: ran.append(name))
        assert ran == ["heard"]


def test_a_handler_may_outlast_the_lease(r):
    lease, other, taken = 900 * MS, timers.Scheduler(r.connect()), []
    clock = timers.Scheduler(r, lease=lease)
    clock.every("slow", DAY, AT_ONCE)

    def slow(name, due):
        end = time.monotonic() + 1.5 * lease.total_seconds()
        wait_until(lambda: taken.append(other.claim()) or time.monotonic() > end)

    clock.run_pending(slow)
    assert len(taken) > 5 and not any(taken)


def test_run_pending_returns_though_a_task_is_always_due(r):
    clock, ran = timers.Scheduler(r), []
    clock.every("busy", MS, AT_ONCE)
    clock.run_pending(lambda name, due: (ran.append(name), time.sleep(0.003)))
    assert ran == ["busy", "busy"]


def test_ticks_run_at_maxmemory():
    with keylab.server() as r:
        clock = timers.Scheduler(r)
        clock.every("free some memory", DAY, AT_ONCE)
        r.config_set("maxmemory", 1)
        assert clock.finish(clock.claim())


def test_a_resent_finish_says_that_it_finished():
    def worker(r):
        return timers.Scheduler(r).finish(timers.Scheduler(r).claim())

    def setup(r):
        timers.Scheduler(r).every("report", DAY, AT_ONCE)

    assert keylab.explore(setup, [worker], lambda r, results: results == [True], resends=1).ok
