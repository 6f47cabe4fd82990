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
from keylab.layout import FAILURES, PAGE, Client, batched, send_for_each
from keylab.lua import Script
from keylab.lua.resends import request_id

CLUSTER_SHARDS = 32
MOST_SHARDS = 1024

Item = TypeVar("Item", bound=tuple[Any, ...])
Request = Callable[[Client], Any]


class Sharded(Formatted):
    """A layout whose keys are split into independent groups, called shards, each in one hash slot.

    An id's CRC-32 decides its shard. On a cluster there are 32 shards by default, and `shards` can
    ask for up to 1,024. Their slots are evenly spaced. On a single server there is one shard by
    default, and its keys have no hash tag. If you pass `shards` there, the keys do get hash tags,
    and can later be imported into a cluster.

    The first write stores the number of shards, and each client reads it again once a minute.
    FormatError is raised if a client asks for a different number, or if a cluster client finds data
    without hash tags.

    A subclass sets `stored_as`, and starts each key with `shard_of(id)` or one of
    `shard_prefixes()`. Its scripts must declare every key that they touch, and those keys must all
    be in one shard.

    If the client has a `load_balancing_strategy`, reads made with `send` may go to a replica. That
    applies to `due_at`, `last_login`, `interval` and `Directory.get`. Use `ask_primary` for any
    read that a write or a scan cursor depends on.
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
        # This count is used until the stored one has been read. 0 means keys without hash tags.
        self.shard_count = shards or (CLUSTER_SHARDS if self.clustered else 0)

    def own_format(self) -> str:
        return f"{self.stored_as} shards={self.shard_count}"

    def follow(self, stored: str) -> bool:
        stored_as, _, digits = stored.partition(" shards=")
        if stored_as not in (self.stored_as, *self.also_opens) or not digits.isdecimal():
            raise self.refusal(stored)
        shards = int(digits)
        if shards > MOST_SHARDS:
            raise self.refusal(stored, f"there can be at most {MOST_SHARDS} shards")
        if self._asked not in (None, shards):
            raise self.refusal(stored, f"leave out shards={self._asked}")
        self.require_hash_tags(stored, shards > 0)
        self.shard_count = shards
        return stored_as == self.stored_as

    def shard_prefixes(self, *, write: bool = False) -> Sequence[str]:
        """Return the key prefix of each shard. With `write=True`, also record a missing format."""
        self.check_format(write)
        return _prefixes(self.prefix, self.shard_count)

    def shard_of(self, name: str, *, write: bool = False) -> str:
        """Return the key prefix of this id's shard. Pass `write=True` before a write."""
        shards = self.shard_prefixes(write=write)
        if len(shards) == 1:
            return shards[0]
        return shards[crc32(self.encoder.encode(name)) % len(shards)]

    def require_free(self, *starts: str) -> None:
        """Refuse to write under `<prefix><start>` if that is the prefix of another data set."""
        self.check_format()
        if not self.shard_count:  # Sharded keys have a hash tag after the prefix, and can't clash.
            for start in starts:
                self.require_own(self.prefix + start)

    def run_at_most_once(self, script: Script, shard: str, keys: Sequence[str], *args: Any) -> Any:
        """Run a script that includes at_most_once.lua, so that a resend of it changes nothing."""
        with request_id() as request:
            return script(self.r, [shard + request.writer, *keys], request.number, *args)

    def by_shard(self, items: Iterable[Item]) -> Iterator[tuple[str, list[Item]]]:
        """Group items into batches for bulk loading, each within one shard.

        An item is a tuple whose first element is its id.
        """
        shards = self.shard_prefixes(write=True)
        for batch in batched(items, PAGE * min(len(shards), 8)):
            if len(shards) == 1:
                yield shards[0], batch
                continue
            groups: dict[str, list[Item]] = defaultdict(list)
            for item in batch:
                groups[self.shard_of(item[0])].append(item)
            yield from groups.items()

    def first_in_shards(
        self, name: str, each: int, up_to: int | str = "+inf"
    ) -> list[tuple[str, Any]]:
        """Read the `each` lowest-scored members of the ZSET `name` in every shard.

        Return (shard, member) pairs, merged in order of score. Scores above `up_to` are left out.
        """
        shards = self.shard_prefixes()
        first = {"byscore": True, "offset": 0, "num": each, "withscores": True}
        keys = [shard + name for shard in shards]
        replies = send_for_each(self.r, keys, lambda r, key: r.zrange(key, "-inf", up_to, **first))
        scored = [
            (score, shard, member)
            for shard, reply in zip(shards, replies, strict=True)
            for member, score in reply
        ]
        return [(shard, member) for _, shard, member in sorted(scored)]

    def in_shards(self, requests: Mapping[str, Request]) -> Iterator[Any]:
        """Send a request to each of these shards, in one round trip per node. Yield the replies.

        A request that fails is sent again by itself, so it must be safe to send twice. If it fails
        again, its error is raised only after the other shards' replies have been yielded.
        """
        # Use a plain pipeline for each node, because in redis-py 7 a cluster pipeline asks the
        # server for the keys of every script.
        by_node: dict[Client, list[Request]] = defaultdict(list)
        for shard, request in requests.items():
            node = self.r
            if self.clustered:
                node = self.r.get_redis_connection(self.r.get_node_from_key(shard))
            by_node[node].append(request)
        errors = []
        for node, own in by_node.items():
            replies = [None] * len(own)
            if len(own) > 1:
                pipeline = node.pipeline(transaction=False)
                for request in own:
                    request(pipeline)
                with suppress(*FAILURES):
                    replies = pipeline.execute(raise_on_error=False)
            for request, reply in zip(own, replies, strict=True):
                try:
                    yield request(self.r) if isinstance(reply, Exception | None) else reply
                except FAILURES as error:
                    errors.append(error)
        if errors:
            raise errors[0]


@lru_cache(256)
def _prefixes(prefix: str, shards: int) -> list[str]:
    if not shards:
        return [prefix]
    return [f"{prefix}{{{tag}}}:" for tag in hash_tags(shards)]


@cache
def hash_tags(shards: int) -> list[int]:
    """Choose hash tags with evenly spaced slots, so that equal slot ranges get equal shares.

    The slots are divided into one range per shard. A shard's tag is the lowest number that hashes
    into the middle eighth of its range. Stored data depends on this rule.
    """
    tags: dict[int, int] = {}
    numbers = count()
    while len(tags) < shards:
        number = next(numbers)
        shard, within = divmod(key_slot(b"%d" % number) * shards, REDIS_CLUSTER_HASH_SLOTS)
        if 7 <= within * 16 // REDIS_CLUSTER_HASH_SLOTS <= 8:
            tags.setdefault(shard, number)
    return [tags[shard] for shard in range(shards)]
