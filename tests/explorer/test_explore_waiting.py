"""Clients that wait, and keys that expire."""

import cProfile
import time
from functools import partial

import pytest

import keylab
from keylab.servers.single import has_command
from tests.both_kinds import both_kinds, sleep
from tests.racing import get_then_set, nothing, noting, sending, steps, total_is

pytestmark = both_kinds(max_tries=200)


def locked(**options):
    async def client(r):
        async with r.lock("lock", **options):
            await get_then_set(r)

    return client


@pytest.mark.parametrize("options", [{}, {"sleep": 0}, {"timeout": 5}])
def test_a_lock_gets_an_exhaustive_pass(explore, options):
    found = explore(nothing, [locked(**options)] * 2, total_is(2))
    # Either may win; the other tries in vain at most once before the SET, and once after it.
    assert (found.ok, found.schedules) == (True, 2 * 3 * 2)
    assert "outlasted 200 tries" in repr(found)


def test_a_dead_holder_blocks_for_ever_unless_its_lock_has_a_ttl(explore):
    assert explore(nothing, [locked(timeout=5)] * 2, nothing, crashes=1).ok
    found = explore(nothing, [locked()] * 2, nothing, crashes=1)
    assert found.counterexample.failure.startswith("deadlock")


def test_a_deadlock_is_told_as_a_story(explore):
    async def ab(r):
        async with r.lock("a"), r.lock("b"):
            pass

    async def ba(r):
        async with r.lock("b"), r.lock("a"):
            pass

    found = explore(nothing, [ab, ba], nothing)
    lines = repr(found.counterexample).splitlines()
    assert found.exhaustive
    assert lines[1] == "  2. ba  SET b <token2> NX  → OK   ◀ fatal"
    assert lines[-3:] == [
        "  5. ab  SET b <token4> NX  ✗ waits for ever",
        "  6. ba  SET a <token3> NX  ✗ waits for ever",
        "     Broken: deadlock: nothing is left to wake ab and ba",
    ]
    assert repr(found.counterexample.replay()) == repr(found.counterexample)


async def go(r):
    await r.set("go", 1)


def tries(number):
    async def poller(r):
        for attempt in range(1, number + 1):
            if await r.get("go"):
                return attempt
            await sleep(1)
        return "gave up"

    return poller


@pytest.mark.parametrize(
    ("number", "outcomes"),
    [(3, {1, 2, 3, "gave up"}), (6, {1, 2, 6, "gave up"}), (150, {1, 2, 150, "gave up"})],
)
def test_a_poller_may_win_at_its_last_try_or_give_up(explore, number, outcomes):
    seen = set()
    assert explore(nothing, [tries(number), go], noting(seen)).ok
    assert seen == outcomes
    assert explore(nothing, [tries(number)], lambda r, results: results == ["gave up"]).ok


@pytest.mark.parametrize("pause", [0, 0.1])
def test_a_wait_with_a_deadline_may_end(explore, pause):
    found = explore(nothing, [locked(blocking_timeout=2, sleep=pause)] * 2, total_is(2))
    assert found.exhaustive
    assert "LockError" in found.counterexample.failure
    assert "try after try" in repr(found.counterexample.replay())


async def by_the_server(r):
    return (await r.time())[0]


async def by_a_kept_function(r, kept=time.monotonic):
    return kept()


@pytest.mark.parametrize("now", [by_the_server, by_a_kept_function])
def test_a_deadline_on_the_real_clock_is_never_passed(explore, now):
    async def poller(r):
        deadline = await now(r) + 3600
        while not await r.get("go"):
            assert await now(r) < deadline

    found = explore(nothing, [poller, go], nothing)
    assert (found.ok, found.failures) == (False, 0)
    assert "real clock" in found.limited


def test_a_clients_clock_moves_when_it_sleeps(explore):
    async def sleeper(r):
        class Timer:
            now = time.time

        began = Timer().now()
        await sleep(3600)
        return await r.ping() and round(Timer().now() - began)

    assert explore(nothing, [sleeper], lambda r, results: results == [3600]).ok


def test_waiters_wake_for_a_write_or_for_another_clients_end(explore):
    done = []

    async def waiter(r):
        while not (await r.get("go") or await r.get("stop") or done):
            pass

    async def ends(r):
        done.append(await r.ping())

    assert explore(nothing, [waiter, waiter, go], nothing).ok
    assert explore(lambda r: done.clear(), [waiter, ends], nothing).ok


def test_a_loop_whose_replies_vary_with_time_waits_all_the_same(explore):
    async def waiter(r):
        while await r.pttl("busy") > 0:
            await sleep(0.001)

    clients = [waiter, sending(lambda r: r.delete("busy"))]
    assert explore(lambda r: r.set("busy", 1, ex=60), clients, nothing).ok


def test_a_walk_through_long_ids_is_no_poll(explore):
    async def reader(r):
        return [await r.get(f"{i:032x}") for i in range(8)]

    assert explore(nothing, [reader, steps(1)], nothing).schedules == 9


async def push(r):
    await r.rpush("q", "job")


async def add(r):
    await r.xadd("s", {"a": 1}, id="1-1")


@pytest.mark.parametrize(
    ("consume", "produce"),
    [
        (lambda r: r.blpop("q"), push),
        (lambda r: r.blmove("q", "taken", 0), push),
        (lambda r: r.blmpop(0, 1, "q", direction="LEFT"), push),
        (lambda r: r.bzpopmin("z"), sending(lambda r: r.zadd("z", {"a": 1}))),
        (lambda r: r.xread({"s": 0}, block=0), add),
        (lambda r: r.xreadgroup("block", "streams", {"s": ">"}, block=0), add),
    ],
)
def test_a_blocking_command_waits_for_its_producer(explore, consume, produce):
    def setup(r):
        r.xgroup_create("s", "block", mkstream=True)

    found = explore(setup, [sending(consume), produce], lambda r, results: bool(results[0]))
    assert (found.ok, found.schedules) == (True, 2)
    assert "waits for ever" in repr(explore(setup, [sending(consume)], nothing))


def test_a_blocking_command_may_time_out_or_lose_its_item(explore):
    seen = set()
    consumer = [sending(lambda r: r.blpop("q", timeout=30)), push]
    assert explore(nothing, consumer, noting(seen, bool)).ok
    assert seen == {True, False}

    def not_lost(r, results):
        assert results[0] or r.llen("q") or 1 in results.crashed, "lost"

    assert explore(nothing, consumer, not_lost).ok
    for fault in ({"crashes": 1}, {"resends": 1}):
        assert explore(nothing, consumer, not_lost, **fault).counterexample.failure == "lost"


def test_a_worker_may_loop_on_a_timeout(explore):
    async def worker(r):
        while not await r.blpop("q", timeout=1):
            pass

    assert explore(nothing, [worker, push], lambda r, results: not r.exists("q")).ok


def test_reading_only_new_entries_misses_an_early_one(explore):
    found = explore(nothing, [sending(lambda r: r.xread({"s": "$"}, block=0)), add], nothing)
    assert (found.failures, found.schedules) == (1, 2)


@pytest.mark.parametrize("db", [0, 3])
def test_exists_then_incr_leaves_a_counter_with_no_ttl(explore, db):
    async def hit(r):
        if await r.exists("hits"):
            await r.incr("hits")
        else:
            await r.set("hits", 1, ex=60)

    case = (lambda r: r.set("hits", 1, ex=60), [hit], lambda r, results: r.ttl("hits") > 0)
    unexplored = explore(*case, db=db)
    assert unexplored.ok
    assert "expiry was not explored" in repr(unexplored)
    found = explore(*case, expiries=1, db=db)
    assert repr(found).splitlines() == [
        "1 of 3 schedules fail (a count, not a probability). The shortest found:",
        "  1. hit     EXISTS hits  → 1",
        "  2. (time)  hits  ✗ expires   ◀ fatal",
        "  3. hit     INCRBY hits 1  → 1",
        "     Broken: the invariant returned False",
    ]
    assert repr(found.counterexample.replay()) == repr(found.counterexample)
    (axes,) = found.plot().axes
    assert [text.get_position()[0] for text in axes.texts] == [0, 1, 0]


@pytest.mark.parametrize(
    ("release", "ok"),
    [
        ("return redis.call('GETDEL', KEYS[1])", False),
        (
            "if redis.call('GET', KEYS[1]) == ARGV[1] then "
            "return redis.call('GETDEL', KEYS[1]) end",
            True,
        ),
    ],
)
def test_a_lock_is_released_by_its_former_owner(explore, release, ok):
    async def holder(name, r):
        if await r.set("lock", name, nx=True, ex=30):
            return await r.eval(release, 1, "lock", name) in (None, name)
        return True

    case = (
        nothing,
        [partial(holder, b"a"), partial(holder, b"b")],
        lambda r, results: all(results),
    )
    assert explore(*case).ok
    assert explore(*case, expiries=1).ok is ok


def test_a_client_that_sleeps_past_its_ttl_loses_the_key(explore):
    async def slow(r):
        if await r.set("lock", 1, nx=True, ex=30):
            value = int(await r.get("n") or 0)
            await sleep(31)
            return await r.set("n", value + 1)
        return False

    found = explore(nothing, [slow] * 2, lambda r, results: int(r.get("n")) == sum(results))
    assert "lock  ✗ expires" in repr(found.counterexample)


def test_the_real_clock_never_decides_a_schedule(explore):
    async def stalls(stalls_left, r, real_sleep=time.sleep):
        await r.set("k", 1, px=200)
        await r.ping()
        if stalls_left:
            stalls_left.pop()
            real_sleep(0.21)
        assert await r.get("k")

    assert explore(nothing, [partial(stalls, [1])], nothing).ok
    with pytest.raises(keylab.ExploreError, match="TTL of k keeps running out"):
        explore(nothing, [partial(stalls, [1] * 9)], nothing)


def test_a_ttl_that_is_renewed_in_time_lasts(explore):
    async def renews(r):
        await r.set("lock", 1, ex=15)
        for _ in range(20):
            await sleep(10)
            assert await r.expire("lock", 15)

    assert explore(nothing, [renews, steps(1)], nothing).ok


def test_it_runs_under_a_profiler_and_leaves_it_running(explore):
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        assert explore(nothing, [locked()] * 2, lambda r, results: r.exists("n"), max_tries=20).ok
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]


def test_a_count_of_faults_is_checked(explore):
    with pytest.raises(ValueError, match="expiries"):
        explore(nothing, [go], nothing, expiries=-1)


def test_the_expiry_of_hash_fields_is_said_to_be_left_out(explore, r):
    if not has_command(r, "HEXPIRE"):
        pytest.skip("this server has no HEXPIRE")

    async def client(r):
        await r.hset("h", "a", 1)
        await r.execute_command("HEXPIRE", "h", 60, "FIELDS", 1, "a")

    assert "Hash fields had TTLs" in repr(explore(nothing, [client], nothing))
