"""The explorer, on cases whose schedules can be counted by hand."""

import os
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from redis.backoff import NoBackoff
from redis.retry import Retry

import keylab
from keylab.jobs import activity, directory, reminders, sets, timers
from tests import pitfalls
from tests.racing import get_then_set, nothing, steps, total_is
from tests.support import utc


def pipelined(transaction):
    return lambda r: r.pipeline(transaction=transaction).incr("n").incr("n").execute()


def by_hand_multi(r):
    for command in (["MULTI"], ["INCR", "n"], ["INCR", "n"], ["EXEC"]):
        r.execute_command(*command)


@pytest.mark.parametrize(
    ("clients", "faults", "schedules"),
    [
        ([steps(2), steps(2)], {}, 6),  # 4! / (2! 2!)
        ([steps(2)] * 3, {}, 90),  # 6! / (2! 2! 2!)
        ([steps(1), steps(3)], {}, 4),
        ([pipelined(False)] * 2, {}, 6),  # a step for each command
        ([pipelined(True)] * 2, {}, 2),  # a step for the transaction
        ([by_hand_multi] * 2, {}, 2),
        ([steps(3)], {"crashes": 1}, 7),  # no crash, or one before or after each step
        ([steps(1)] * 2, {"crashes": 1}, 8),  # 2 orders, and for each client 1 before and 2 after
        (
            [steps(1)] * 2,
            {"crashes": 2},
            13,
        ),  # 2 orders × 2 × 2, 2 × 2 with one dead first, 1 with both
        ([steps(2)], {"resends": 1}, 3),
        ([steps(1)], {"resends": 2}, 3),
        ([steps(1)] * 2, {"resends": 1}, 8),  # 2, and 3 orders for each client's repeat
    ],
)
def test_counts(clients, faults, schedules):
    found = keylab.explore(nothing, clients, nothing, **faults)
    assert (found.ok, found.schedules) == (True, schedules)


def test_the_lost_update_is_told_drawn_and_replayed():
    found = keylab.explore(nothing, [get_then_set] * 2, total_is(2))
    assert (found.ok, found.failures, found.schedules) == (False, 4, 6)
    assert repr(found).splitlines() == [
        "4 of 6 schedules fail (a count, not a probability). The shortest found:",
        "  1. get_then_set 1  GET n  → nil",
        "  2. get_then_set 2  GET n  → nil   ◀ fatal",
        "  3. get_then_set 2  SET n 1  → OK",
        "  4. get_then_set 1  SET n 1  → OK",
        "     Broken: n is b'1'",
    ]
    assert repr(found.counterexample.replay()) == repr(found.counterexample)
    (axes,) = found.plot().axes
    assert [text.get_position()[0] for text in axes.texts] == [0, 1, 1, 0]
    assert ["fatal" in text.get_text() for text in axes.texts] == [False, True, False, False]


def with_watch(r):
    def attempt(pipeline):
        value = int(pipeline.get("n") or 0)
        pipeline.multi()
        pipeline.set("n", value + 1)

    r.transaction(attempt, "n")


def with_script(r):
    r.register_script("redis.call('SET', KEYS[1], (redis.call('GET', KEYS[1]) or 0) + 1)")(["n"])


def with_script_in_a_pipeline(r):
    pipeline = r.pipeline()
    r.register_script("return redis.call('INCR', KEYS[1])")(["n"], client=pipeline)
    pipeline.execute()


@pytest.mark.parametrize("options", [{}, {"protocol": 2, "decode_responses": True}])
@pytest.mark.parametrize("client", [with_watch, with_script, with_script_in_a_pipeline, steps(1)])
def test_correct_code_passes_and_doubles_on_a_resend(client, options, capfd):
    def at_most_two(r, results):
        assert 2 - len(results.crashed) <= int(r.get("n") or 0) <= 2

    assert keylab.explore(nothing, [client] * 2, at_most_two, crashes=1, **options).ok
    resent = keylab.explore(nothing, [client], total_is(1), resends=1, **options)
    assert "the reply is lost" in repr(resent.counterexample.replay())
    assert capfd.readouterr().err == ""


def test_a_script_is_one_step_also_on_first_use():
    assert keylab.explore(nothing, [with_script] * 2, total_is(2)).schedules == 2


def test_a_crash_after_the_step_hides_its_reply_and_runs_no_handler():
    seen = []

    def client(r):
        try:
            seen.append(r.incr("n"))
        except Exception:
            seen.append("handled")
        finally:
            r.set("cleaned", 1)
        return "done"

    def invariant(r, results):
        assert "handled" not in seen
        assert results == ([None] if results.crashed else ["done"])
        assert len(seen) == int(r.get("n") or 0) or r.exists("cleaned"), "it ran unseen"

    found = keylab.explore(lambda r: seen.clear(), [client], invariant, crashes=1)
    assert (found.failures, found.counterexample.failure) == (1, "it ran unseen")


def test_a_client_that_raises_is_reported_with_its_schedule():
    def reader(r):
        return int(r.get("n"))

    found = keylab.explore(nothing, [steps(1), reader], nothing)
    assert found.counterexample.failure.startswith("reader raised TypeError")
    assert [step.client for step in found.counterexample.steps] == ["reader"]


def test_tokens_and_timestamps_may_vary():
    def client(r):
        r.set(f"lock:{uuid.uuid4()}", time.time())
        r.ping()

    assert keylab.explore(nothing, [client] * 2, nothing).schedules == 6


def spins(r):
    while True:
        pass


def counts_for_ever(r):
    while r.incr("tries"):
        pass


calls = count()


@pytest.mark.parametrize(
    ("client", "message"),
    [
        (lambda r: (r.set("k", next(calls)), r.ping()), r"sent `SET k \d+`, .* `SET k \d+`"),
        (lambda r: [r.echo(i) for i in range(1 + next(calls) % 2)], "differently on replay"),
        (nothing, "nothing sent no command"),
        (spins, "spins blocks or loops"),
        (lambda r: threading.Event().wait(), "blocks or loops"),
        (counts_for_ever, "counts_for_ever seems to loop for ever"),
        (
            lambda r: (channel := r.pubsub(), channel.subscribe("x"), next(channel.listen())),
            "listens for messages",
        ),
        (lambda r: ThreadPoolExecutor().submit(r.ping).exception(), "another thread"),
    ],
)
def test_what_cannot_be_explored_is_a_clear_error(client, message):
    with pytest.raises(keylab.ExploreError, match=message):
        keylab.explore(
            nothing, [client, steps(2)], nothing, patience=0.5 if "blocks" in message else 10
        )


def test_it_runs_and_gives_up_outside_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(keylab.explore, nothing, [steps(1)] * 2, total_is(2)).result().ok
        error = pool.submit(keylab.explore, nothing, [spins], nothing, patience=0.3).exception()
    assert isinstance(error, keylab.ExploreError)


def test_a_bounded_search_is_never_ok():
    found = keylab.explore(nothing, [steps(2)] * 2, nothing, max_schedules=5)
    assert (found.ok, found.exhaustive, found.counterexample) == (False, False, None)
    assert "not exhaustive" in repr(found)
    assert keylab.explore(nothing, [steps(2)] * 2, nothing, max_schedules=6).ok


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
        impatient = r.connect(socket_timeout=0.2, retry=Retry(NoBackoff(), 100))
        pool = reminders.SortedSet(impatient)
        pool.visit("42", utc(2026, 1, 1))
        pool.claim_due(utc(2026, 1, 1))
        r.config_resetstat()
        process = r.info()["process_id"]
        os.kill(process, signal.SIGSTOP)
        threading.Timer(1, os.kill, (process, signal.SIGCONT)).start()
        assert pool.claim_due(utc(2026, 3, 1)) == ["42"]
        assert r.info("commandstats")["cmdstat_evalsha"]["calls"] >= 2


def test_an_object_made_in_setup_is_explored_as_each_clients_own():
    shared = {}

    def client(_):
        get_then_set(shared["r"])

    found = keylab.explore(lambda r: shared.update(r=r), [client] * 2, total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


def test_a_counterexample_that_depends_on_key_order_replays():
    def client(r):
        r.get(r.keys()[0])

    found = keylab.explore(lambda r: r.mset({"a": 1, "b": 1}), [client], total_is(1))
    assert all(found.counterexample.replay() for _ in range(5))
