"""Measure memory as the change in `used_memory`, after removing whatever would distort it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from statistics import median
from typing import Any

from redis import ResponseError

from keylab.errors import ServerError
from keylab.lab.layouts.loading import stream
from keylab.layout import Client, Command
from keylab.lua import Script
from keylab.results.runs import Memory
from keylab.servers.single import Server
from keylab.servers.wire import node_clients, tap, unpack

SURVEY = Script(__file__, "survey.lua")
COMPACT = 128  # A collection of up to this many entries may be in a compact encoding.
STRING_LIMIT = "proto-max-bulk-len"
STRINGS = {"raw", "embstr", "int"}
TABLE_KINDS = {"keys", "expires", "set", "hash", "zset"}
GROWING_SHARE = 200  # a collection that holds 1/200 of the items is taken to grow with them


def measure_memory(r: Client, fill: Callable[[], object], items: int) -> Memory:
    """What `fill` adds to a server that the lab owns. The server is flushed first."""
    return next(measure_stages(r, [fill], items))


def measure_stages(
    r: Client, fills: Iterable[Callable[[], object]], items: int
) -> Iterator[Memory]:
    """The total that has been added, after each of the fills."""
    # A server's first long pipeline and its first survey allocate buffers that it then keeps.
    stream(r, (("SADD", "warm-up", f"m{n}") for n in range(1000)))
    _settle(r, items)
    for node in node_clients(r):
        node.execute_command("FLUSHALL", "SYNC")  # Valkey's default frees in the background.
        node.execute_command("FUNCTION", "FLUSH", "SYNC")
    before = _used(r)
    scripts: set[bytes] = set()
    for fill in fills:
        with tap(r, lambda chunks: scripts.update(_loaded_scripts(chunks))):
            fill()
        memory = _settle(r, items)
        memory.node_bytes = [
            max(now - empty, 0) for now, empty in zip(_used(r), before, strict=True)
        ]
        for script in scripts:  # Settling flushed them, but the layout may still use EVALSHA.
            with suppress(ResponseError):  # It did not compile the first time either.
                r.script_load(script)
        yield memory


def _loaded_scripts(chunks: list[bytes]) -> list[bytes]:
    if not any(b"SCRIPT" in bytes(chunk) for chunk in chunks):  # Parsing a bulk load is slow.
        return []
    return [request[2] for request in unpack(chunks) if request[:2] == [b"SCRIPT", b"LOAD"]]


def bytes_of(r: Client, commands: Iterable[Command]) -> int:
    return measure_memory(r, lambda: stream(r, commands), 1).total


def _settle(r: Client, items: int) -> Memory:
    """Finish rehashes and lazy frees, empty the server's caches, and describe its keys."""
    memory = Memory(items, [], {}, [], 0)
    for node in r.connect_to_nodes():
        with node:
            # An empty node is surveyed too, since the first survey allocates memory.
            for name in sorted({"db0", *node.info("keyspace")}):
                _survey(node, int(name.removeprefix("db")), memory)
            while node.info("memory")["lazyfree_pending_objects"]:
                time.sleep(0.005)
            node.execute_command("SCRIPT", "FLUSH", "SYNC")  # From 7.4 on, Lua's heap counts too.
            node.slowlog_reset()
            memory.string_limit = int(node.config_get(STRING_LIMIT)[STRING_LIMIT])
    memory.encodings = dict(sorted(memory.encodings.items()))
    if memory.encodings.keys() - STRINGS or sum(memory.encodings.values()) > COMPACT:
        memory.string_bytes = 0
    return memory


def _survey(node: Client, db: int, memory: Memory) -> None:
    """Add what one database holds to `memory`."""
    long_from = max(int(memory.items) // GROWING_SHARE, COMPACT + 1)
    rehashing = node.info("memory").get("mem_overhead_db_hashtable_rehashing", 0)
    long: dict[bytes, tuple[str, int]] = {}
    encodings, cursor = Counter(memory.encodings), None
    while cursor != b"0":
        cursor, tally, found, compact, strings, top, outgrown = SURVEY(
            node, [], cursor or 0, long_from, rehashing, db
        )
        encodings.update({name.decode(): keys for name, keys in tally})
        long |= {key: (kind.decode(), length) for key, kind, length in found}
        memory.compact_keys += len(compact)
        memory.compact_bytes += sum(compact)
        memory.string_bytes += strings
        memory.longest_string = max(memory.longest_string, tuple(top))
        for kind, longest in outgrown:
            memory.outgrown[kind.decode()] = max(longest, memory.outgrown.get(kind.decode(), 0))
    memory.encodings = dict(encodings)
    keyspace = node.info("keyspace").get(f"db{db}", {})
    for kind, entries in [*long.values(), *keyspace.items()]:
        if kind in TABLE_KINDS and entries > COMPACT:
            memory.tables.append(entries)
            memory.table_kinds.append(kind)
    if long:
        node.select(db)
        largest = node.memory_usage(max(long, key=lambda key: long[key][1]), samples=1000)
        memory.largest_key_bytes = max(memory.largest_key_bytes, largest or 0)  # it may expire


def _used(r: Client) -> list[int]:
    """Read through a new connection that is the only one, so client buffers cancel out."""
    for client in node_clients(r):
        client.connection_pool.disconnect()

    def reading(node: Client) -> int:
        node.client_kill_filter(_type="normal", skipme=True)
        # On Valkey, this connection's buffers vary by 20 KB with how its handshake arrived.
        info, own = node.info("memory"), int(node.client_info()["tot-mem"])
        node.connection_pool.disconnect()
        return int(info["used_memory"] - own)

    # The server may trim a new connection's buffer during a reading, so the median is taken.
    return [int(median(reading(node) for _ in range(5))) for node in r.connect_to_nodes()]


def scratch_bytes(r: Server, function: Callable[..., Any], /, *args: Any) -> int:
    """The server's peak extra memory during one call, as read at the end of each command."""
    if not isinstance(r, Server):
        raise ServerError("keylab measures only on servers that it started: use keylab.server()")
    node: Client = r
    node.connection_pool.disconnect()  # A large buffer would shrink, and hide some growth.
    # The peak cannot be reset, so raise the memory in use above it.
    ballast = "keylab:ballast"
    info = node.info("memory")
    node.setrange(ballast, info["used_memory_peak"] - info["used_memory"] + 100_000, "x")
    try:
        before = node.info("memory")["used_memory_peak"]
        function(*args)
        return int(node.info("memory")["used_memory_peak"] - before)
    finally:
        node.delete(ballast)
