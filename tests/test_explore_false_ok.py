"""Nothing that the explorer cannot see or cannot judge may pass."""

import asyncio
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import count

import fakeredis
import numpy as np
import pytest
import redis
import redis.asyncio
from redis.connection import AbstractConnection

import keylab
from tests.racing import get_then_set, nothing, steps, total_is


def path(r):
    return r.connection_pool.connection_kwargs["path"]


OTHER_CLIENTS = {
    "the same": lambda r: r,
    "same pool": lambda r: redis.Redis(connection_pool=r.connection_pool),
    "connect": lambda r: r.connect(),
    "client": lambda r: r.client(),
    "new": lambda r: redis.Redis(unix_socket_path=path(r), protocol=2),
    "single": lambda r: redis.Redis(
        unix_socket_path=path(r), protocol=2, single_connection_client=True
    ),
    "url": lambda r: redis.from_url(f"unix://{path(r).replace('/', '/./', 1)}?protocol=2"),
}


@pytest.mark.parametrize("made_in", ["setup", "client"])
@pytest.mark.parametrize("kind", OTHER_CLIENTS)
def test_a_race_through_any_other_client_is_found(kind, made_in):
    made = {}

    def setup(r):
        made["setup"] = OTHER_CLIENTS[kind](r)

    def client(r):
        get_then_set(made["setup"] if made_in == "setup" else OTHER_CLIENTS[kind](r))

    found = keylab.explore(setup, [client] * 2, total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


def with_asyncio(r):
    async def work():
        client = redis.asyncio.Redis(unix_socket_path=path(r), protocol=2)
        await client.incr("n")
        await client.aclose()

    asyncio.run(work())


def with_a_process(r):
    program = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        "s.send(b'INCR n\\r\\n'); s.recv(9)"
    )
    subprocess.run([sys.executable, "-S", "-c", program, path(r)], check=True)


def with_a_thread(r):
    def work():
        with pytest.raises(redis.RedisError):
            r.connect().incr("n")

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        (with_asyncio, "asyncio client"),
        (with_a_process, "another process"),
        (with_a_thread, "another thread"),
        (lambda r: r.connection_pool.get_connection().send_command("INCR", "n"), "never reads"),
    ],
)
def test_what_cannot_be_paused_is_refused(hidden, message):
    with pytest.raises(keylab.ExploreError, match=message):
        keylab.explore(nothing, [lambda r: (r.ping(), hidden(r))], nothing, patience=20)


def test_setup_may_load_data_in_any_way():
    assert keylab.explore(with_asyncio, [steps(1)], total_is(2)).ok


def test_other_servers_are_left_alone_but_are_not_enough(r):
    found = keylab.explore(nothing, [lambda own: (r.incr("n"), own.incr("n"))] * 2, total_is(2))
    assert (found.ok, found.schedules, r.get("n")) == (True, 2, b"4")
    for elsewhere in (r, fakeredis.FakeRedis(server=fakeredis.FakeServer())):
        with pytest.raises(keylab.ExploreError, match="sent no command"):
            keylab.explore(nothing, [lambda _, other=elsewhere: other.incr("n")], nothing)


async def coroutine(r, results=None):
    r.incr("n")


def generator(r, results=None):
    yield r.incr("n")


async def async_generator(r, results=None):
    yield r.incr("n")


@pytest.mark.parametrize("lazy", [coroutine, generator, async_generator])
def test_a_function_whose_body_never_runs_is_refused(lazy):
    for arguments in (
        (lazy, [steps(1)], nothing),
        (nothing, [lambda r: r.ping() and lazy(r)], nothing),
        (nothing, [steps(1)], lazy),
    ):
        with pytest.raises(keylab.ExploreError, match="has not run"):
            keylab.explore(*arguments)


@pytest.mark.parametrize("verdict", [(False, "lost"), [False], "lost", b"0", -2, np.zeros(2)])
def test_a_verdict_that_is_no_boolean_is_refused(verdict):
    with pytest.raises(keylab.ExploreError, match="neither True nor False"):
        keylab.explore(nothing, [steps(1)], lambda r, results: verdict)


def true_or_falls_off_the_end(r, results):
    if r.exists("lost"):
        return True


class Checker:
    def __call__(self, r, results):
        assert r.exists("n")


@pytest.mark.parametrize(
    ("invariant", "ok"),
    [
        (lambda r, results: r.get("n") is None, False),
        (lambda r, results: r.get("lost") and int(r.get("lost")) > 0, False),
        (lambda r, results: r.get("lost") and nothing(r), False),
        (lambda r, results: r.get("lost"), False),
        (lambda r, results: r.zscore("lost", "a"), False),
        (lambda r, results: r.hgetall("lost").get("a"), False),
        (lambda r, results: r.exists("lost"), False),
        (true_or_falls_off_the_end, False),
        (lambda r, results: r.exists("n"), True),
        (lambda r, results: np.all([r.exists("n")]), True),
        (lambda r, results: None, True),
        (lambda r, results: total_is(1)(r, results), True),
        (lambda r, results: [].append(results), True),
        (partial(total_is(1)), True),
        (Checker(), True),
    ],
)
def test_none_passes_only_from_an_invariant_that_returns_nothing(invariant, ok):
    assert keylab.explore(nothing, [steps(1)], invariant).ok is ok


def test_a_library_may_cache_on_its_client():
    def cached(r):
        if not hasattr(r, "greeted"):
            r.greeted = r.ping()
        r.incr("n")

    found = keylab.explore(cached, [cached] * 2, total_is(3))
    assert (found.ok, found.schedules) == (True, 6)


def test_a_failure_outlives_a_later_divergence():
    calls = count()

    def changes_its_mind(r):
        r.set("k", "late" if next(calls) > 1 else "early")

    found = keylab.explore(nothing, [changes_its_mind, steps(3)], total_is(0))
    assert (found.failures, found.exhaustive) == (2, False)
    assert "first sent `SET k early`, and now sends `SET k late`" in repr(found)


def test_redis_py_and_the_clock_are_left_as_they_were():
    def patchable():
        return time.sleep, time.time, time.monotonic, dict(vars(AbstractConnection))

    before = patchable()
    with pytest.raises(keylab.ExploreError):
        keylab.explore(nothing, [nothing], nothing)
    assert patchable() == before
