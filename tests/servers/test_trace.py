"""`trace`, and the tap beneath the lab's count of round trips."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import fakeredis
import pytest
import redis
import redis.asyncio
from redis.connection import AbstractConnection

import keylab
from keylab.jobs import reminders, sets
from keylab.servers.wire import tap, unpack
from tests.support import utc


def test_trace_shows_commands_replies_and_round_trips(any_client):
    def work():
        any_client.set("a b", b"\xff")
        return any_client.pipeline().incr("n").incr("n").execute()

    assert repr(keylab.trace(any_client, work)).splitlines() == [
        r"SET 'a b' '\xff'  → OK",
        "MULTI  → OK",
        "INCRBY n 1",
        "INCRBY n 1",
        "EXEC  → [1, 2]",
        "# 2 round trips, returns [1, 2]",
    ]
    assert keylab.trace(any_client, lambda: None).commands == []


def test_trace_is_the_same_on_a_scripts_first_use(r):
    pool = reminders.SortedSet(r)
    pool.visit(1, utc(2026, 1, 1))
    r.script_flush()
    first, second = (repr(keylab.trace(r, pool.claim_due, utc(2025, 1, 1))) for _ in range(2))
    assert first == second
    assert first.startswith("EVALSHA claim.lua 2 reminders:writer:<token1> reminders:due")


def test_trace_records_an_error():
    r = fakeredis.FakeRedis(server=fakeredis.FakeServer())
    traced = keylab.trace(r, sets.equal, r, "a", "b")
    assert isinstance(traced.error, keylab.MissingKey)
    assert "raises MissingKey" in repr(traced)


def path(r):
    return r.connection_pool.connection_kwargs["path"]


def test_every_client_of_the_server_counts_and_no_other(r):
    early = r.client()
    with keylab.server() as elsewhere, ThreadPoolExecutor() as threads:

        def work():
            early.get("a")
            r.connect().get("b")
            redis.from_url(f"unix://{path(r)}?protocol=2").get("c")
            elsewhere.get("other")
            threads.submit(r.get, "d").result()

        expected = [[b"GET", key] for key in (b"a", b"b", b"c", b"d")]
        traced = keylab.trace(r, work)
        assert (traced.commands, traced.round_trips) == (expected, 4)
        writes = []
        with tap(r, writes.append):
            work()
        assert [request for write in writes for request in unpack(write)] == expected


def test_replies_stay_with_their_commands(r):
    def work():
        slow = r.connection_pool.get_connection()
        slow.send_command("ECHO", "first")
        r.echo("second")
        slow.read_response()
        r.connection_pool.release(slow)

    assert keylab.trace(r, work).replies == [b"first", b"second"]


def test_an_asyncio_client_is_traced_like_a_plain_one(r):
    async def work(client):
        await client.set("a", 1)
        with pytest.raises(redis.ResponseError):
            await client.lpop("a")
        await asyncio.gather(client.blpop(["none"], 0.05), client.get("a"))
        return await client.pipeline().incr("n").execute()

    async def main():
        async with r.connect_async(protocol=2) as client:
            traces = [await keylab.trace(each, work, client) for each in (r, client)]
            return *traces, await keylab.trace(client, client.incr, "a", "x")

    first, second, failed = asyncio.run(main())
    replies = dict(zip(first.sent(), first.replies, strict=True))
    assert (replies["GET a"], replies["BLPOP none 0.05"], replies["EXEC"]) == (b"1", None, [1])
    assert "WRONGTYPE" in str(replies["LPOP a"])
    assert (first.round_trips, first.result, second.round_trips, second.result) == (5, [1], 5, [2])
    assert failed.round_trips == 1 and isinstance(failed.error, redis.ResponseError)


def test_asyncio_inside_a_plain_function_is_counted_without_its_handshake(r):
    async def work():
        async with r.connect_async() as client:
            return await client.get("a")

    traced = keylab.trace(r, lambda: asyncio.run(work()))
    assert (traced.sent(), traced.round_trips) == (["GET a"], 1)


def test_what_cannot_be_seen_is_refused(r):
    def work():
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(path(r))
            line.sendall(b"PING\r\n")
            line.recv(10)

    with pytest.raises(keylab.KeylabError, match="could not see"):
        keylab.trace(r, work)
    with pytest.raises(TypeError, match="async generator"):
        keylab.trace(r, r.connect_async().scan_iter)


def test_nothing_extra_is_sent_to_a_server_that_may_be_anothers(r):
    users = redis.Redis(unix_socket_path=path(r), protocol=2)
    users.ping()
    r.config_resetstat()
    assert keylab.trace(users, users.get, "a").round_trips == 1
    assert set(r.info("commandstats")) == {"cmdstat_get", "cmdstat_config|resetstat"}


def test_taps_may_end_in_any_order(r):
    before = dict(vars(AbstractConnection))
    first, second = [], []
    taps = [tap(r, first.append), tap(r, second.append)]
    for each in taps:
        each.__enter__()
    for each in taps:
        r.ping()
        each.__exit__(None, None, None)
    assert (len(first), len(second)) == (1, 2)
    assert dict(vars(AbstractConnection)) == before
