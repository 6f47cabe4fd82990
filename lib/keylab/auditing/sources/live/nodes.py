"""From the address that the user named to a connection to each shard."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cache

import redis
from redis.crc import key_slot

from keylab.auditing.sources.live.read_only import (
    NEEDS,
    RateLimit,
    ReadOnlyConnection,
    code_of,
    refused,
)
from keylab.errors import ServerError

Info = dict[str, str]


def from_url(url: str) -> redis.Redis:
    try:
        parts = redis.connection.parse_url(url)
        if "host" in parts or "path" in parts:  # redis-py would take localhost for no host
            return redis.Redis.from_url(url)
    except (ValueError, TypeError):
        pass  # its message may quote the password
    raise ValueError(
        "a URL looks like redis://user:password@host:6379, rediss://host or unix:///path, "
        "with any / ? # or @ in the password percent-encoded"
    )


def connect(
    client: redis.Redis | redis.RedisCluster, limit: RateLimit, stack: ExitStack
) -> Iterator[ReadOnlyConnection]:
    """One connection for each shard. If the client is of a replica, all of them are to replicas.

    The named node comes before the search for the others, whose commands could fill its slow log.
    """

    def to(pool: redis.ConnectionPool, address: str = "") -> ReadOnlyConnection:
        return stack.enter_context(closing(ReadOnlyConnection(pool, limit, address)))

    if isinstance(client, redis.RedisCluster):
        primaries = map(client.get_redis_connection, client.get_primaries())
        yield from (to(primary.connection_pool) for primary in primaries)
        return
    pool = client.connection_pool
    info = info_of(named := to(pool))
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        raise ServerError(
            "This is a Sentinel, which holds no data. Name the primary that it watches: "
            "SENTINEL GET-MASTER-ADDR-BY-NAME gives the address."
        )
    yield named
    if info.get("cluster_enabled") != "1":
        return
    named.ask("READONLY")  # which lets a replica answer, and means nothing to a primary
    others = [to(pool, address) for address in _other_primaries(named)]
    if info["role"] != "master":
        others = [to(pool, _a_replica_of(primary)) for primary in others]
        for replica in others:
            replica.ask("READONLY")
    yield from others


def info_of(node: ReadOnlyConnection) -> Info:
    if refused(reply := node.ask("INFO", "all")):
        if code_of(reply) == "NOAUTH":
            raise ServerError("The server needs a password.")
        raise ServerError(f"The server refused INFO ({code_of(reply)}). {NEEDS}")
    rows = (row.partition(":") for row in reply.decode(errors="replace").splitlines())
    return {name: value for name, _, value in rows}


def databases(info: Info) -> dict[int, int]:
    """How many keys each holds, from lines such as `db0:keys=5,expires=0`."""
    return {
        int(name[2:]): int(value.split(",")[0].removeprefix("keys="))
        for name, value in info.items()
        if re.fullmatch(r"db\d+", name)
    }


def _a_replica_of(primary: ReadOnlyConnection) -> str:
    for value in info_of(primary).values():
        if replica := re.match(r"ip=(.*),port=(\d+),state=online", value):
            return f"{replica[1]}:{replica[2]}"
    raise ServerError(
        "This is a cluster's replica, but another shard has none to read. To put the load on the "
        "primaries, name one of them."
    )


def _other_primaries(node: ReadOnlyConnection) -> list[str]:
    """CLUSTER SLOTS needs more than read access, so see where each slot's keys are redirected."""
    addresses = set()
    for reply in filter(refused, node.ask_about("EXISTS", _a_key_in_each_slot())):
        if code_of(reply) == "MOVED":
            addresses.add(str(reply).split()[2])
        elif code_of(reply) != "ASK":
            raise ServerError(f"Cannot find the cluster's nodes ({code_of(reply)}). {NEEDS}")
    return sorted(addresses)


@cache
def _a_key_in_each_slot() -> list[bytes]:
    names = (b"keylab:%d" % number for number in range(170_000))  # enough to reach every slot
    return list({key_slot(name): name for name in names}.values())
