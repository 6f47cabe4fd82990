"""What only asyncio clients can do: tasks, timeouts and a loop that is already running."""

import asyncio
import gc
import time
from contextlib import suppress
from functools import partial

import pytest
import redis
import redis.asyncio

import keylab
from tests.racing import get_then_set, nothing, noting, path, sending, steps, total_is

explore = partial(keylab.explore, max_tries=50)


@pytest.fixture(autouse=True)
def nothing_is_left_behind(caplog, recwarn):
    yield
    gc.collect(1)
    assert not caplog.get_records("call")
    assert not [each for each in recwarn if each.category is RuntimeWarning]


def gathering(*functions):
    async def client(r):
        return await asyncio.gather(*(function(r) for function in functions))

    return client


async def in_a_group(r):
    async with asyncio.TaskGroup() as group:
        for _ in range(2):
            group.create_task(get_then_set(r))


async def as_they_complete(r):
    for task in asyncio.as_completed([get_then_set(r), get_then_set(r)]):
        await task


async def never_joined(r):
    r.task = asyncio.create_task(get_then_set(r))
    await get_then_set(r)


@pytest.mark.parametrize(
    "client", [gathering(get_then_set, get_then_set), in_a_group, as_they_complete, never_joined]
)
def test_the_tasks_of_one_client_race(client):
    found = explore(nothing, [client], total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


def test_the_story_names_each_task():
    found = explore(nothing, [gathering(get_then_set, get_then_set)], total_is(2))
    assert repr(found.counterexample.replay()).splitlines()[:2] == [
        "  1. client, task 1  GET n  → nil",
        "  2. client, task 2  GET n  → nil   ◀ fatal",
    ]
    assert found.plot().axes[0].texts[1].get_text().startswith("2. task 2: GET n")


def test_tasks_interleave_with_other_clients_and_die_together():
    assert explore(nothing, [gathering(steps(2), steps(2)), steps(2)], total_is(6)).schedules == 90
    totals = set()

    def note_total(r, results):
        totals.add((int(r.get("n") or 0), results[0] is None))

    assert explore(nothing, [gathering(steps(1), steps(1))], note_total, crashes=1).ok
    assert totals == {(0, True), (1, True), (2, True), (2, False)}


def test_equal_reads_by_many_tasks_are_no_poll():
    found = explore(nothing, [gathering(*[sending(lambda r: r.get("k"))] * 4)], nothing)
    assert (found.ok, found.schedules, found.notes) == (True, 24, ())


@pytest.mark.parametrize("make_lock", [lambda r: asyncio.Lock(), lambda r: r.lock("lock")])
def test_a_lock_keeps_tasks_apart(make_lock):
    async def client(r):
        local = make_lock(r)

        async def add(r):
            async with local if isinstance(local, asyncio.Lock) else make_lock(r):
                await get_then_set(r)

        await gathering(add, add)(r)

    assert explore(nothing, [client], total_is(2)).ok


@pytest.mark.parametrize("pause", [0, 0.01, 3600])
def test_a_sleep_does_not_keep_tasks_apart(pause):
    async def later(r):
        await asyncio.sleep(pause)
        await get_then_set(r)

    assert explore(nothing, [gathering(get_then_set, later)], total_is(2)).failures


def test_work_in_a_thread_does_not_keep_tasks_apart():
    async def later(r):
        await asyncio.to_thread(time.sleep, 60)
        await get_then_set(r)

    assert explore(nothing, [gathering(get_then_set, later)], total_is(2)).failures == 4


@pytest.mark.parametrize(("interval", "ok"), [(10, True), (20, False)])
def test_a_heartbeat_keeps_a_key_if_it_comes_in_time(interval, ok):
    async def client(r):
        async def beat():
            while True:
                await asyncio.sleep(interval)
                await r.expire("lock", 15)

        await r.set("lock", 1, ex=15)
        heart = asyncio.create_task(beat())
        await asyncio.sleep(25)
        heart.cancel()
        assert await r.exists("lock")

    assert explore(nothing, [client], nothing).ok is ok


def test_a_task_that_only_sleeps_does_not_hold_up_the_others():
    async def client(r):
        work = asyncio.create_task(get_then_set(r))
        while not work.done():
            await asyncio.sleep(0.1)

    found = explore(nothing, [client], total_is(1))
    assert found.ok
    assert "only as many sleeps could end" in repr(found)


async def with_wait_for(work):
    return await asyncio.wait_for(work, 5)


async def with_timeout(work):
    async with asyncio.timeout(5):
        return await work


timeouts = pytest.mark.parametrize("within", [with_wait_for, with_timeout])


@timeouts
def test_a_reply_comes_too_late_only_with_resends(within):
    async def tries_again(r):
        try:
            await within(r.incr("n"))
        except TimeoutError:
            await r.incr("n")

    found = explore(nothing, [tries_again], total_is(1))
    assert found.ok
    assert "pass resends=1" in repr(found)
    found = explore(nothing, [tries_again], total_is(1), resends=1)
    assert (found.failures, found.schedules) == (2, 3)  # by redis-py's resend, and by its own


@timeouts
def test_a_timeout_ends_a_wait(within):
    async def waits(wait, r):
        with suppress(TimeoutError):
            return await within(wait(r))

    async def polls(r):
        while not await r.exists("q"):
            await asyncio.sleep(0.1)
        return True

    for wait in (lambda r: r.blpop("q"), polls):
        seen, clients = set(), [partial(waits, wait), sending(lambda r: r.rpush("q", 1))]
        assert explore(nothing, clients, noting(seen, bool), max_tries=100).ok
        assert seen == {True, False}


@timeouts
@pytest.mark.parametrize("ask", [lambda r: r.blpop("q"), lambda r: r.lpop("q")])
def test_a_loop_with_a_timeout_on_each_try_waits(within, ask):
    async def worker(r):
        while True:
            with suppress(TimeoutError):
                if await within(ask(r)):
                    return

    found = explore(
        nothing, [worker, sending(lambda r: r.rpush("q", 1))], lambda r, results: not r.exists("q")
    )
    assert found.ok


def test_a_task_wakes_another_that_is_blocked():
    async def pushes_later(r):
        for _ in range(3):
            await asyncio.sleep(1)
        await r.rpush("q", 1)

    assert explore(nothing, [gathering(sending(lambda r: r.blpop("q")), pushes_later)], nothing).ok


def test_an_error_in_any_task_fails_the_schedule():
    async def fails(r):
        await r.ping()
        raise KeyError("k")

    async def forgets(r):
        r.task = asyncio.create_task(fails(r))

    async def cancels_itself(r):
        await r.ping()
        raise asyncio.CancelledError

    for client in (forgets, gathering(fails, sending(lambda r: r.blpop("q")))):
        assert explore(nothing, [client], nothing).counterexample.failure.endswith("KeyError: 'k'")
    assert "raised CancelledError" in repr(explore(nothing, [cancels_itself], nothing))


def test_a_task_that_never_ends_is_a_clear_error():
    async def client(r):
        r.task = asyncio.create_task(asyncio.Event().wait())
        await r.ping()

    with pytest.raises(keylab.ExploreError, match="leaves a task"):
        explore(nothing, [client], nothing, patience=0.3)


def test_other_io_beside_a_pending_step_is_never_passed(r):
    async def later(own):
        async with redis.asyncio.Redis(unix_socket_path=path(r), protocol=2) as other:
            await other.ping()
        await get_then_set(own)

    found = explore(nothing, [gathering(get_then_set, later)], total_is(2))
    assert not found.ok
    assert "awaits other I/O" in found.limited


def bridges(r):
    async def work():
        await redis.asyncio.Redis(unix_socket_path=path(r), protocol=2).incr("n")

    asyncio.run(work())


async def uses_a_plain_client(r):
    redis.Redis(unix_socket_path=path(r), protocol=2).incr("n")


async def uses_a_bare_socket(r):
    reader, writer = await asyncio.open_unix_connection(path(r))
    writer.write(b"INCR n\r\n")
    await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    ("client", "message"),
    [
        (bridges, "mixes the two kinds"),
        (uses_a_plain_client, "mixes the two kinds"),
        (gathering(steps(1), uses_a_plain_client), "mixes the two kinds"),
        (uses_a_bare_socket, "could not be paused"),
        (lambda r: get_then_set(r), "functools.partial"),
    ],
)
def test_no_call_passes_unseen(client, message):
    with pytest.raises(keylab.ExploreError, match=message):
        explore(nothing, [client], nothing)


def test_an_object_with_an_async_call_is_an_asyncio_client():
    class Worker:
        async def __call__(self, r):
            await get_then_set(r)

    assert explore(nothing, [Worker(), Worker().__call__], total_is(2)).failures == 4


def test_it_runs_inside_a_running_loop_and_leaves_it_as_it_was():
    async def cell():
        before = asyncio.get_running_loop(), asyncio.current_task()
        found = explore(steps(1), [get_then_set] * 2, total_is(3))
        assert (found.failures, found.schedules) == (4, 6)
        assert found.counterexample.replay()
        assert explore(bridges, [steps(1)], total_is(2)).ok
        await asyncio.sleep(0.001)
        assert (asyncio.get_running_loop(), asyncio.current_task()) == before

    asyncio.run(cell())


def test_a_clock_that_the_garbage_collector_reads_is_not_the_clients():
    async def worker(r):
        while not await r.lpop("q"):
            await asyncio.sleep(1)

    def time_it(phase, info, clock=time.perf_counter):
        clock()

    thresholds = gc.get_threshold()
    gc.callbacks.append(time_it)
    gc.set_threshold(20, 10**6, 10**6)
    try:
        clients = [worker, sending(lambda r: r.rpush("q", 1))]
        assert explore(nothing, clients, lambda r, results: not r.exists("q")).ok
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(time_it)
