"""The tables of names and TTLs. They grow in steps, so their cost is not any one key's."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from string import ascii_letters

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from keylab.auditing.census import Census
from keylab.auditing.keys import Facts
from keylab.forecasts import Table, sample_size
from keylab.lab.growth import growth_curve
from keylab.lab.memory import bytes_of
from keylab.layout import Client
from keylab.servers.cluster import cluster

SAMPLE = 20_000  # keys, to price a cluster node's tables


@dataclass
class Cost:
    """Of some keys, leaving out the tables that they share with the rest of their database."""

    own: float = 0
    keys: float = 0
    expiring: float = 0
    encodings: Counter[str] = field(default_factory=Counter)  # keys of each

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.own + other.own,
            self.keys + other.keys,
            self.expiring + other.expiring,
            self.encodings + other.encodings,
        )


class Keyspace:
    def __init__(self, census: Census, table_bytes: Callable[[str, int], float]) -> None:
        self._counts = {"keys": census.keys, "expires": census.expiring}
        self._table_bytes = cache(table_bytes)

    def share(self, db: int, cost: Cost) -> float:
        """What these keys bear of today's tables, by their number."""
        return sum(
            self._bytes(kind, db, 0) * entries / sum(self._on_each_node(kind, db))
            for kind, entries in (("keys", cost.keys), ("expires", cost.expiring))
            if entries
        )

    def saving(self, db: int, before: Cost, after: Cost) -> float:
        fewer = {"keys": before.keys - after.keys, "expires": before.expiring - after.expiring}
        tables = sum(
            self._bytes(kind, db, 0) - self._bytes(kind, db, entries)
            for kind, entries in fewer.items()
            if abs(entries) >= 2
        )
        return before.own - after.own + tables

    def _on_each_node(self, kind: str, db: int) -> list[int]:
        return [entries for place, entries in self._counts[kind].items() if place.db == db]

    def _bytes(self, kind: str, db: int, fewer: float) -> float:
        today = self._on_each_node(kind, db)
        left = [round(entries * (1 - fewer / sum(today))) for entries in today if entries]
        return sum(self._table_bytes(kind, entries) for entries in left if entries > 0)


@contextmanager
def keyspace_of(census: Census, facts: Facts, program: str) -> Iterator[Keyspace]:
    if not facts.clustered:
        yield Keyspace(census, partial(on_one_server, program))
        return
    with cluster(nodes=1, binary=program) as node:
        yield Keyspace(census, partial(_on_a_node, node, REDIS_CLUSTER_HASH_SLOTS // facts.nodes))


def on_one_server(program: str, kind: str, entries: int) -> float:
    """The bytes of so many short keys, or of their TTLs."""
    return Table(entries, 1, growth_curve(program, kind)).bytes_at(1)


def _on_a_node(node: Client, slots: int, kind: str, entries: int) -> float:
    """The same in a cluster, where servers index keys by slot, each version in its own way."""
    count = sample_size(entries, SAMPLE)
    tags = _a_tag_for_each_slot()[: max(round(slots * count / entries), 1)]
    dice = random.Random(0)
    names = [f"{{{dice.choice(tags)}}}{n:06}" for n in range(count)]  # as long as the curves' names
    cost = bytes_of(node, (("SET", name, 1) for name in names))
    if kind == "expires":
        cost = bytes_of(node, (("SET", name, 1, "EX", 3600) for name in names)) - cost
    return cost * entries / count


@cache
def _a_tag_for_each_slot() -> list[str]:
    tags = map("".join, product(ascii_letters, repeat=3))
    return list({key_slot(tag.encode()): tag for tag in tags}.values())
