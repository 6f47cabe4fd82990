"""Spread a layout over a cluster, and keep a record in Redis of how that was done."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from time import monotonic
from typing import Any, ClassVar, TypeVar
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from keylab.arguments import positive
from keylab.errors import FormatError
from keylab.layout import PAGE, Client, Layout, batched, on_each, typed

CLUSTER_SHARDS = 32
MOST_SHARDS = 1024
TRUST_SECONDS = 60  # then the format is read again, in case Redis was emptied under us

Item = TypeVar("Item", bound=tuple[Any, ...])


class Sharded(Layout):
    """A layout whose keys come in self-contained groups, each in one hash slot.

    Ids are dealt to the groups by CRC-32. The key `<prefix>format` names the layout, the version
    of its format and the number of shards; a client follows it or is refused. On a single server
    there is one group, and its keys carry no hash tag.
    """

    stored_as: ClassVar[str]  # the format's name and version

    def __init__(self, r: Client, prefix: str | None = None, *, shards: int | None = None) -> None:
        super().__init__(r, prefix)
        if shards is not None and positive(shards, "shards") > MOST_SHARDS:
            raise ValueError(f"shards must be at most {MOST_SHARDS}, not {shards}")
        if (shards or self.clustered) and "{" in self.prefix:
            raise ValueError(
                f"the brace in the prefix {self.prefix!r} would override the shards' hash tags"
            )
        self._asked = shards
        self._homes: list[str] = []
        self._trusted_until = 0.0

    def homes(self, *, write: bool = False) -> list[str]:
        """The key prefix of each shard. The first write records the format."""
        if monotonic() < self._trusted_until:
            return self._homes
        shards = self._asked or (CLUSTER_SHARDS if self.clustered else 0)
        if (stored := stored_format(self, f"{self.stored_as} shards={shards}", write)) is None:
            return self._prefixes(shards)
        self._homes = self._prefixes(self._follow(self.prefix + "format", stored))
        self._trusted_until = monotonic() + TRUST_SECONDS
        return self._homes

    def home(self, name: str, *, write: bool = False) -> str:
        homes = self.homes(write=write)
        return homes[crc32(self.encoder.encode(name)) % len(homes)] if len(homes) > 1 else homes[0]

    def by_home(self, items: Iterable[Item]) -> Iterator[tuple[str, list[Item]]]:
        """Batches for bulk loading, each within one shard. An item starts with its id."""
        homes = self.homes(write=True)
        for batch in batched(items, PAGE * min(len(homes), 8)):
            if len(homes) == 1:
                yield homes[0], batch
                continue
            groups: dict[str, list[Item]] = {}
            for item in batch:
                groups.setdefault(self.home(item[0]), []).append(item)
            yield from groups.items()

    def by_lowest_score(self, name: str) -> list[tuple[float, str]]:
        """The lowest score of a ZSET that each shard has, with the shard, lowest first."""
        homes = self.homes()
        keys = [home + name for home in homes]
        heads = on_each(self.r, keys, lambda r, key: r.zrange(key, 0, 0, withscores=True))
        return sorted((head[0][1], home) for head, home in zip(heads, homes, strict=True) if head)

    def _follow(self, key: str, stored: str) -> int:
        match = re.fullmatch(re.escape(self.stored_as) + r" shards=(\d{1,4})", stored)
        if not match:
            raise FormatError(
                f"{key} says {stored!r}, but this is {self.stored_as!r}: use another prefix"
            )
        shards = int(match[1])
        if self._asked not in (None, shards):
            raise FormatError(f"{key} says {stored!r}: leave out shards={self._asked}")
        if self.clustered and not shards:
            raise FormatError(
                f"The data under {self.prefix!r} was laid out for one server. "
                "Add it again under a new prefix, through a cluster client."
            )
        return shards

    def _prefixes(self, shards: int) -> list[str]:
        return [f"{self.prefix}{{{tag}}}:" for tag in hash_tags(shards)] or [self.prefix]


def stored_format(layout: Layout, wanted: str, write: bool) -> str | None:
    """What `<prefix>format` says. With `write` it is set if absent, and the first writer wins."""
    with typed(key := layout.prefix + "format"):
        stored = layout.r.get(key)
        if stored is None and write:
            stored = layout.r.set(key, wanted, nx=True, get=True) or wanted
    return None if stored is None else layout.text(stored)


@cache
def hash_tags(shards: int) -> list[int]:
    """Tags whose slots are evenly spaced, so that equal slot ranges get equal shares.

    Part of the stored format: for each shard, the lowest number that hashes into the middle
    eighth of its range of slots.
    """
    tags: dict[int, int] = {}
    numbers = count()
    while len(tags) < shards:
        number = next(numbers)
        shard, within = divmod(key_slot(b"%d" % number) * shards, REDIS_CLUSTER_HASH_SLOTS)
        if 7 <= within * 16 // REDIS_CLUSTER_HASH_SLOTS <= 8:
            tags.setdefault(shard, number)
    return [tags[shard] for shard in range(shards)]
