"""How a server's hash tables grow between one doubling and the next.

Their design depends on the server's version and on what they hold, so each kind is measured.
"""

from functools import cache, partial
from itertools import pairwise
from typing import Any

from redis import RedisCluster

from keylab.job import TenDigitIds
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import bytes_of, measure_stages
from keylab.layout import Client, Command, batched, flat
from keylab.servers.single import server

# Redis's tables double just after a power of two, and those of Valkey 8.1 after 7/8 of one.
# A table that is exactly full may double at any moment, so these sizes are one entry off.
ENTRIES = (8_193, 11_264, 14_335, 14_337, 16_383)
LEAST_TABLE_BYTES = 30


@cache
def table_curve(program: str, kind: str) -> list[tuple[int, int]]:
    """Entries and bytes over one doubling, for a kind of table in `Memory.table_kinds`."""
    with server(binary=program) as r:
        steps = [partial(stream, r, _filling(kind, *ends)) for ends in pairwise([0, *ENTRIES])]
        totals = [memory.total for memory in measure_stages(r, steps, 1)]
    curve = list(zip(ENTRIES, totals, strict=True))
    if kind == "expires":  # The keys that have the TTLs are subtracted.
        keys = dict(table_curve(program, "keys"))
        return [(entries, total - keys[entries]) for entries, total in curve]
    return curve


def slot_bytes(r: Client) -> dict[str, float]:
    """The fixed cost of each cluster slot that is in use, by kind of table. This flushes `r`.

    A single server counts as one slot: Redis 8.0 spends 2.5 kB on its first key.
    """
    if not isinstance(r, RedisCluster):
        return {"keys": bytes_of(r, [("SET", "k", 1)])}

    def cost(*expiry: Any) -> float:
        """Compare keys that are spread over many slots with as many keys in a single slot.

        With six keys to a slot, the tables are equally full in both cases.
        """
        spread, together = (
            bytes_of(r, (("SET", f"{{{tag:05}}}{n:04}", 1, *expiry) for n, tag in enumerate(each)))
            for each in (tags * 6, tags[:1] * 6 * len(tags))
        )
        return (spread - together) / len(tags)

    tags = list({r.keyslot(f"{tag:05}"): tag for tag in range(1_000)}.values())[:512]
    keys = cost()
    return {"keys": keys, "expires": cost("EX", 3600) - keys} if keys > LEAST_TABLE_BYTES else {}


def _filling(kind: str, first: int, stop: int) -> list[Command]:
    names = TenDigitIds(0, "u").between(first, stop)
    if kind in ("keys", "expires"):
        expiry = ("EX", 3600) if kind == "expires" else ()
        return [("SET", name, 1, *expiry) for name in names]
    command = {"set": "SADD", "hash": "HSET", "zset": "ZADD"}[kind]
    rows = ({"set": (name,), "hash": (name, 1), "zset": (1, name)}[kind] for name in names)
    return [(command, "table", *flat(batch)) for batch in batched(rows)]
