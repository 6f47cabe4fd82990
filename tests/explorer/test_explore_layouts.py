"""The explorer on the jobs' own scenarios."""

import os
import signal
import threading

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

import keylab
from keylab.jobs import activity, directory, reminders, sets, timers
from tests import pitfalls
from tests.support import utc


@pytest.mark.parametrize(
    ("job", "layout", "scenario", "faults", "broken"),
    [
        (reminders, pitfalls.SremThenSadd, "one worker", {"crashes": 1}, "lost from the pool"),
        (reminders, pitfalls.SremThenSadd, "two workers", {}, "reminded 2 times"),
        (reminders, pitfalls.SremSaddInMulti, "convert during a sweep", {}, "is back"),
        (sets, pitfalls.WithoutMulti, "two comparisons", {}, "were called"),
        (activity, activity.FoundByKeys, "two likes", {"resends": 1}, "counted as 3"),
        (timers, timers.pitfalls.EveryListenerRuns, "two workers", {}, "ran 2 times"),
        (timers, timers.ExpiryTimers, "one worker", {"crashes": 1}, "never ran"),
        (
            timers,
            pitfalls.GetThenDel,
            "a like during a flush",
            {},
            "given: 2; in SQL and Redis together: 1",
        ),
        (timers, pitfalls.GetThenDel, "two flushers", {}, "together: 2"),
        (timers, timers.ShadowKeys, "one flusher", {"crashes": 1}, "together: 0"),
        (directory, directory.SeparateCalls, "a job change", {"crashes": 1}, "by_job says []"),
        (directory, directory.Pipelined, "two job changes", {}, "still lists"),
    ],
)
def test_it_finds_the_jobs_pitfalls(job, layout, scenario, faults, broken):
    assert broken in keylab.explore_layout(job, layout, scenario, **faults).counterexample.failure


def test_a_really_resent_claim_returns_its_users():
    """No simulation here: the server is paused past the client's timeout."""
    with keylab.server() as r:
        impatient = r.connect(
            socket_timeout=0.2, retry=Retry(NoBackoff(), 100), retry_on_error=[redis.TimeoutError]
        )
        pool = reminders.SortedSet(impatient)
        pool.visit("42", utc(2026, 1, 1))
        pool.claim_due(utc(2026, 1, 1))
        r.config_resetstat()
        process = r.info()["process_id"]
        os.kill(process, signal.SIGSTOP)
        threading.Timer(1, os.kill, (process, signal.SIGCONT)).start()
        assert pool.claim_due(utc(2026, 3, 1)) == ["42"]
        assert r.info("commandstats")["cmdstat_evalsha"]["calls"] >= 2


def test_expiries_reach_a_jobs_scenario():
    case = (timers, timers.WriteBehind, "a like during a flush")
    assert (
        keylab.explore_layout(*case, expiries=1).schedules > keylab.explore_layout(*case).schedules
    )
