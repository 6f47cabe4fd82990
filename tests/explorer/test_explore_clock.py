"""Setup, the clients and the invariant share a clock that starts alike in every schedule."""

import pickle
import time
from datetime import UTC, date, datetime

import pytest
import redis

import keylab
from tests.both_kinds import both_kinds, sleep
from tests.racing import nothing, steps

real_sleep = time.sleep

CLOCKS = {
    "time": lambda: time.time(),
    "time_ns": lambda: time.time_ns() / 1e9,
    "monotonic": lambda: time.monotonic(),
    "perf_counter_ns": lambda: time.perf_counter_ns() / 1e9,
    "now": lambda: datetime.now(UTC).timestamp(),
    "a kept now": lambda kept=datetime.now: kept(UTC).timestamp(),
    "local now": lambda: datetime.now().timestamp(),
    "today": lambda: datetime.today().timestamp(),
    "utcnow": lambda: datetime.utcnow().replace(tzinfo=UTC).timestamp(),
}


def one_allowed(r, allowed):
    assert sum(allowed) == 1


@both_kinds()
@pytest.mark.parametrize("now", CLOCKS.values(), ids=CLOCKS)
def test_a_token_buckets_race_is_found(explore, now):
    async def setup(r):
        await r.hset("bucket", mapping={"tokens": 1, "time": now()})

    async def take(r):
        tokens, then = map(float, await r.hmget("bucket", "tokens", "time"))
        tokens += (now() - then) * 0.1
        if tokens >= 1:
            await r.hset("bucket", mapping={"tokens": round(tokens - 1, 9), "time": now()})
        return tokens >= 1

    found = explore(setup, [take, take], one_allowed)
    assert (found.exhaustive, found.failures, found.schedules) == (True, 4, 6)
    assert repr(found.counterexample.replay()) == repr(found.counterexample)


@both_kinds()
def test_the_window_does_not_turn_during_the_search(explore):
    """The windows last a tenth of a second, so that the real clock passes several."""

    def window():
        return int(time.time() * 10)

    async def hit(r):
        ends = window() + 1
        count = await r.incr(f"hits:{ends % 1000}")
        await r.pexpireat(f"hits:{ends % 1000}", ends * 100 + 5000)
        return count == 1

    async def both_counted(r, allowed):
        assert sum(allowed) == 1
        assert await r.get(f"hits:{(window() + 1) % 1000}") == b"2"
        real_sleep(0.04)

    found = explore(nothing, [hit, hit], both_counted)
    assert (found.ok, found.schedules) == (True, 6)


@both_kinds()
def test_every_way_to_read_the_time_follows_a_sleep(explore):
    async def sleeper(r):
        began = {name: now() for name, now in CLOCKS.items()}
        await sleep(400 * 86_400)
        await r.ping()
        assert {round((now() - began[name]) / 86_400) for name, now in CLOCKS.items()} == {400}
        assert time.gmtime()[:6] == datetime.now(UTC).timetuple()[:6]
        assert time.strftime("%F") == str(date.today()) == str(date(*time.localtime()[:3]))
        assert pickle.loads(pickle.dumps(datetime.now(UTC))).tzinfo is UTC
        return time.time()

    assert explore(nothing, [sleeper], lambda r, ended: 0 < time.time() - ended[0] < 0.01).ok


@both_kinds()
def test_setup_and_the_invariant_really_sleep_and_move_the_clock(explore):
    async def waits(r, results=None):
        began = time.time()
        await r.set("brief", 1, px=10)
        await sleep(0.03)
        assert not await r.exists("brief")
        assert 0.029 < time.time() - began < 0.04

    assert explore(waits, [steps(1)], waits).ok


DEADLINES = {
    "EXPIREAT": lambda r, at: r.expireat("k", at),
    "PEXPIREAT": lambda r, at: r.pexpireat("k", at * 1000, nx=True),
    "a datetime": lambda r, at: r.expireat("k", datetime.fromtimestamp(at, UTC)),
    "SET EXAT": lambda r, at: r.set("k", 1, exat=at),
    "GETEX PXAT": lambda r, at: r.getex("k", pxat=at * 1000),
    "in MULTI": lambda r, at: r.pipeline().incr("k").expireat("k", at).execute(),
    "in a script": lambda r, at: r.eval("redis.call('expireat', KEYS[1], ARGV[1])", 1, "k", at),
}


@both_kinds()
@pytest.mark.parametrize("given_by", ["setup", "a client"])
@pytest.mark.parametrize("expire", DEADLINES.values(), ids=DEADLINES)
def test_a_deadline_is_as_far_off_for_the_server(explore, expire, given_by, time_machine):
    """As if the search had begun an hour ago."""
    time_machine.move_to(time.time() - 3600)

    async def gives(r):
        await r.set("k", 1)
        await expire(r, int(time.time()) + 60)

    setup, client = (gives, steps(1)) if given_by == "setup" else (nothing, gives)
    assert explore(setup, [client, steps(1)], lambda r, results: 50 < r.ttl("k") <= 60).ok


@both_kinds()
def test_a_deadline_after_a_sleep_is_told_as_it_was_sent(explore):
    async def late(r):
        await sleep(3600)
        await r.set("k", 1, exat=int(time.time()) + 60)
        assert 50 < await r.ttl("k") <= 60
        await r.expireat("k", int(time.time()) - 1)

    found = explore(nothing, [late], lambda r, results: r.exists("k"))
    assert found.counterexample.failure == "the invariant returned 0"
    assert "SET k 1 EXAT" in repr(found)


async def by_a_script(r):
    return int(await r.register_script('return redis.call("TIME")[1]')())


async def by_time(r):
    return (await r.time())[0]


async def by_a_streams_id(r):
    return int((await r.xadd("s", {"a": 1})).split(b"-")[0]) // 1000


@both_kinds()
@pytest.mark.parametrize("servers_second", [by_a_script, by_time, by_a_streams_id])
def test_code_that_reads_the_servers_clock_finds_that_both_agree(explore, servers_second):
    async def setup(r):
        await r.set("before", int(time.time()))

    async def client(r):
        before = int(time.time())
        assert int(await r.get("before")) <= before <= await servers_second(r) < before + 30

    assert explore(setup, [client, steps(1)], nothing).ok


def test_a_refusal_says_when_the_start_could_not_be_fixed():
    def client(r):
        r.time()
        r.set("k", time.time_ns() % 10**9)

    with pytest.raises(keylab.ExploreError, match="server's own clock"):
        keylab.explore(nothing, [client, steps(2)], nothing)


@both_kinds()
def test_a_reconnection_does_not_move_the_clock(explore):
    seen = set()

    async def client(r):
        async with r.pipeline() as pipeline:
            await pipeline.watch("k")  # A client that dies now loses its connection.
        seen.add(time.monotonic())

    assert explore(nothing, [client, steps(1)], nothing, crashes=1).ok
    assert len(seen) == 1


def test_datetime_and_redis_py_are_left_as_they_were():
    before = dict(vars(datetime))
    assert keylab.explore(nothing, [lambda r: r.set("k", str(datetime.now()))], nothing).ok
    assert dict(vars(datetime)) == before
    assert getattr(redis.client, "time", time) is time
