"""Spread a layout over a cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from typing import Any, TypeVar
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from keylab.arguments import positive
from keylab.formats import Formatted
from keylab.layout import FAILURES, PAGE, Client, batched, on_each
from keylab.lua import Script
from keylab.lua.resends import request_id

CLUSTER_SHARDS = 32
MOST_SHARDS = 1024

Item = TypeVar("Item", bound=tuple[Any, ...])
Step = Callable[[Client], Any]


class Sharded(Formatted):
    """A layout whose keys come in self-contained groups, each in one hash slot.

    Ids are dealt to the groups by CRC-32. On a single server there is one group by default, and
    its keys carry no hash tag.
    """

    def __init__(self, r: Client, prefix: str | None = None, *, shards: int | None = None) -> None:
        super().__init__(r, prefix)
        if shards is not None and positive(shards, "shards") > MOST_SHARDS:
            raise ValueError(f"shards must be at most {MOST_SHARDS}, not {shards}")
        if (shards or self.clustered) and "{" in self.prefix:
            raise ValueError(
                f"the brace in the prefix {self.prefix!r} would override the shards' hash tags"
            )
        self._asked = shards
        self.shards = CLUSTER_SHARDS if self.clustered else 0  # until it has seen the stored number
        if shards:
            self.shards = shards

    def own_format(self) -> str:
        return f"{self.stored_as} shards={self.shards}"

    def follow(self, stored: str) -> bool:
        stored_as, _, digits = stored.partition(" shards=")
        if not self.can_open(stored_as) or not digits.isdecimal():
            raise self.refusal(stored)
        shards = int(digits)
        if shards > MOST_SHARDS:
            raise self.refusal(stored, f"there can be at most {MOST_SHARDS} shards")
        if self._asked not in (None, shards):
            raise self.refusal(stored, f"leave out shards={self._asked}")
        self.require_hash_tags(stored, shards > 0)
        self.shards = shards
        return stored_as == self.stored_as

    def homes(self, *, write: bool = False) -> Sequence[str]:
        """The key prefix of each shard. The first write records the format."""
        self.check_format(write)
        return _homes(self.prefix, self.shards)

    def home(self, name: str, *, write: bool = False) -> str:
        homes = self.homes(write=write)
        return homes[crc32(self.encoder.encode(name)) % len(homes)] if len(homes) > 1 else homes[0]

    def stamped(self, script: Script, home: str, keys: Sequence[str], *args: Any) -> Any:
        """Run a script that includes at_most_once.lua, so that a resend of it changes nothing."""
        with request_id() as request:
            return script(self.r, [home + request.writer, *keys], request.number, *args)

    def by_home(self, items: Iterable[Item]) -> Iterator[tuple[str, list[Item]]]:
        """Batches for bulk loading, each within one shard. An item starts with its id."""
        homes = self.homes(write=True)
        for batch in batched(items, PAGE * min(len(homes), 8)):
            if len(homes) == 1:
                yield homes[0], batch
                continue
            groups: dict[str, list[Item]] = defaultdict(list)
            for item in batch:
                groups[self.home(item[0])].append(item)
            yield from groups.items()

    def fronts(self, name: str, each: int, up_to: int | str = "+inf") -> list[tuple[str, Any]]:
        """The first members of a ZSET that every shard has, with their shards, by score."""
        homes = self.homes()
        first = {"byscore": True, "offset": 0, "num": each, "withscores": True}
        keys = [home + name for home in homes]
        replies = on_each(self.r, keys, lambda r, key: r.zrange(key, "-inf", up_to, **first))
        scored = [
            (score, home, member)
            for home, reply in zip(homes, replies, strict=True)
            for member, score in reply
        ]
        return [(home, member) for _, home, member in sorted(scored)]

    def in_shards(self, steps: Mapping[str, Step]) -> Iterator[Any]:
        """The replies to one request in each of these shards, with one round trip to a node.

        A request that fails is sent again alone, so it must be safe to send twice. An error that
        remains is raised last, when every other shard has given its reply.
        """
        by_node: dict[Client, list[Step]] = defaultdict(list)
        for home, step in steps.items():
            by_node[self.node_of(home)].append(step)
        errors = []
        for node, own in by_node.items():
            replies = [None] * len(own)
            if len(own) > 1:
                pipeline = node.pipeline(transaction=False)
                for step in own:
                    step(pipeline)
                with suppress(*FAILURES):
                    replies = pipeline.execute(raise_on_error=False)
            for step, reply in zip(own, replies, strict=True):
                try:
                    yield step(self.r) if isinstance(reply, Exception | None) else reply
                except FAILURES as error:
                    errors.append(error)
        if errors:
            raise errors[0]


@lru_cache(256)
def _homes(prefix: str, shards: int) -> list[str]:
    if not shards:
        return [prefix]
    return [f"{prefix}{{{tag}}}:" for tag in hash_tags(shards)]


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
