"""Which of redis-py's clients send a request again, as docs/bench.md says."""

import asyncio
import inspect
from contextlib import suppress

import pytest
import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

import keylab
from keylab.servers.wire import intercept

NEVER = {"retry": Retry(NoBackoff(), 0)}


@pytest.fixture(scope="module")
def nodes():
    with keylab.cluster(1) as cluster:
        yield cluster


def times_run(server, kind, options, pipeline=None):
    """How often an INCR runs if its first reply is lost. `pipeline` has a pipeline's arguments."""
    losses = [redis.TimeoutError("Timeout reading from socket")]

    def unless_lost(reply):
        if reply in (1, [1]) and losses:
            raise losses.pop()
        return reply

    async def later(reply):
        return unless_lost(await reply)

    def read(original, *args, **options):
        reply = original(*args, **options)
        return later(reply) if inspect.isawaitable(reply) else unless_lost(reply)

    async def call():
        client = kind.from_url(server.url, **options)
        with suppress(redis.TimeoutError):
            if pipeline is None:
                reply = client.incr("runs")
            else:
                reply = client.pipeline(**pipeline).incr("runs").execute()
            if inspect.isawaitable(reply):
                await reply
        if hasattr(client, "aclose"):
            await client.aclose()

    server.delete("runs")
    with intercept(server, lambda original, *args, **options: original(*args, **options), read):
        asyncio.run(call())
    assert not losses
    return int(server.get("runs"))


@pytest.mark.parametrize(
    ("options", "resends"),
    [
        ({}, False),
        ({"retry_on_timeout": True}, True),
        ({"retry": None, "retry_on_error": [redis.TimeoutError]}, True),
        ({**NEVER, "retry_on_timeout": True}, False),
    ],
)
def test_a_client_from_a_url(r, options, resends):
    assert (times_run(r, redis.Redis, options) > 1) == resends


@pytest.mark.skipif(redis.VERSION < (6,), reason="there, cluster_error_retry_attempts decides")
@pytest.mark.parametrize(
    ("kind", "options", "pipeline", "resends"),
    [
        (redis.RedisCluster, {}, None, True),
        (redis.RedisCluster, {"retry": None}, None, True),
        (redis.RedisCluster, NEVER, None, False),
        (redis.RedisCluster, NEVER, {"transaction": True}, False),
        (redis.RedisCluster, NEVER, {}, True),
        (redis.asyncio.RedisCluster, {}, None, True),
        (redis.asyncio.RedisCluster, {"retry": AsyncRetry(NoBackoff(), 0)}, None, False),
    ],
)
def test_a_cluster_client(nodes, kind, options, pipeline, resends):
    assert (times_run(nodes, kind, options, pipeline) > 1) == resends


def test_bench_takes_a_cluster_client_to_resend_whatever_its_settings():
    servers = {"single": {}, "cluster": {"nodes": 1}}
    result = keylab.bench({"it": lambda r, n: r.incr}, [20], servers=servers, rounds=1, retry=None)
    assert list(result.table.resend) == [True, False]
