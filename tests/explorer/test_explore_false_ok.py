"""Nothing that the explorer cannot see or cannot judge may pass."""

import subprocess
import sys
import time
from itertools import count

import fakeredis
import pytest
import redis.asyncio
from redis.connection import AbstractConnection

import keylab
from tests.both_kinds import both_kinds, connect, is_plain, unwrapped
from tests.racing import get_then_set, nothing, path, steps, total_is

pytestmark = both_kinds()

OTHER_CLIENTS = {
    "the same": lambda r: r,
    "same pool": lambda r: connect(r, "Redis", connection_pool=r.connection_pool),
    "client": lambda r: r.client(),
    "new": lambda r: connect(r, "Redis", unix_socket_path=path(r), protocol=2),
    "single": lambda r: connect(
        r, "Redis", unix_socket_path=path(r), protocol=2, single_connection_client=True
    ),
    "url": lambda r: connect(r, "from_url", f"unix://{path(r).replace('/', '/./', 1)}?protocol=2"),
}


# An asyncio client with a single connection guards it with a lock, which two loops cannot share.
@pytest.mark.parametrize(
    ("kind", "made_in"),
    [(kind, "client") for kind in OTHER_CLIENTS]
    + [(kind, "setup") for kind in OTHER_CLIENTS if kind not in ("client", "single")],
)
def test_a_race_through_any_other_client_is_found(explore, kind, made_in):
    made = {}

    async def setup(r):
        made["setup"] = OTHER_CLIENTS[kind](r)

    async def client(r):
        await get_then_set(made["setup"] if made_in == "setup" else OTHER_CLIENTS[kind](r))

    found = explore(setup, [client] * 2, total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


async def with_a_process(r, results=None):
    program = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        "s.send(b'INCR n\\r\\n'); s.recv(9)"
    )
    subprocess.run([sys.executable, "-S", "-c", program, path(r)], check=True)


async def without_reading(r):
    connection = await r.connection_pool.get_connection()
    sent = connection.send_command("INCR", "n")
    if not is_plain(r):
        await sent


@pytest.mark.parametrize(
    ("hidden", "message"), [(with_a_process, "another process"), (without_reading, "never reads")]
)
def test_what_cannot_be_paused_is_refused(explore, hidden, message):
    async def client(r):
        await r.ping()
        await hidden(r)

    with pytest.raises(keylab.ExploreError, match=message):
        explore(nothing, [client], nothing, patience=20)


def test_what_cannot_be_paused_is_refused_although_one_schedule_alone_has_it(explore):
    async def client(r):
        if await r.get("n") == b"2":
            await with_a_process(r)

    with pytest.raises(keylab.ExploreError, match="another process"):
        explore(nothing, [steps(4), client], nothing, patience=20)


def test_setup_and_the_invariant_may_use_any_kind_of_client(explore):
    assert explore(with_a_process, [steps(1), steps(3)], total_is(5)).ok
    assert explore(nothing, [steps(1), steps(3)], with_a_process).ok


def test_other_servers_are_left_alone_but_are_not_enough(explore, r):
    async def elsewhere(own):
        async with connect(own, "Redis", unix_socket_path=path(r), protocol=2) as other:
            await other.incr("n")

    async def both(own):
        await elsewhere(own)
        await own.incr("n")
        await elsewhere(own)

    async def fake(_):
        fakeredis.FakeRedis(server=fakeredis.FakeServer()).incr("n")

    found = explore(nothing, [both] * 2, total_is(2))
    assert (found.ok, found.schedules, r.get("n")) == (True, 2, b"8")
    for client in (elsewhere, fake):
        with pytest.raises(keylab.ExploreError, match="sent no command"):
            explore(nothing, [client], nothing)


def test_a_library_may_cache_on_its_client(explore):
    async def cached(r):
        if not hasattr(unwrapped(r), "greeted"):
            unwrapped(r).greeted = await r.ping()
        await r.incr("n")

    found = explore(cached, [cached] * 2, total_is(3))
    assert (found.ok, found.schedules) == (True, 6)


def test_a_failure_outlives_a_later_divergence(explore):
    calls = count()

    async def changes_its_mind(r):
        await r.set("k", "late" if next(calls) > 1 else "early")

    found = explore(nothing, [changes_its_mind, steps(3)], total_is(0))
    assert (found.failures, found.exhaustive) == (2, False)
    assert "first sent `SET k early`, and now sends `SET k late`" in repr(found)


def test_redis_py_and_the_clock_are_left_as_they_were(explore):
    def patchable():
        classes = AbstractConnection, redis.asyncio.UnixDomainSocketConnection
        return time.sleep, time.time, time.monotonic, [dict(vars(each)) for each in classes]

    before = patchable()
    with pytest.raises(keylab.ExploreError):
        explore(nothing, [nothing], nothing)
    assert patchable() == before
