"""The recommended pools: a ZSET scored by due time, or many small ones when memory matters."""

import logging
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha1
from struct import Struct
from typing import Any

from redis.exceptions import NoPermissionError, OutOfMemoryError

from keylab.arguments import as_id
from keylab.jobs.reminders.base import Period, Pool, Users, as_period, seconds
from keylab.layout import FAILURES, PAGE, Client, Command, batched, flat, send_for_each
from keylab.lua import Script
from keylab.lua.resends import RequestId, request_id
from keylab.shards import Request, Sharded

# Due users are spread unevenly, so each shard is asked for several times its share.
SHARES_ASKED = 4
log = logging.getLogger("keylab.reminders")
CLAIM = Script(__file__, "lua/claim.lua")
SET_TIMES = Script(__file__, "lua/set_times.lua")
CLAIM_OR_GIVE_UP = Script(__file__, "lua/claim_or_give_up.lua")
# A give-up time that never comes. It has ten digits, so it takes as much memory as a real one.
NEVER = seconds(datetime(2286, 1, 1, tzinfo=UTC))
PLACE = Script(__file__, "lua/bucket_place.lua")
READ = Script(__file__, "lua/bucket_read.lua", read_only=True)
RESIZE = Script(__file__, "lua/bucket_resize.lua")
CLAIM_FROM_BUCKETS = Script(__file__, "lua/bucket_claim.lua")
first_word = Struct(">I").unpack_from


class IndexedPool(Pool, Sharded):
    """A pool in which each shard has a ZSET, its index, that is ordered by due time."""

    index: str  # the ZSET's name within a shard

    def take(self, now: int, due: int, limit: int) -> list[str]:
        claimed: list[str] = []
        failed_plan = None
        try:
            while len(claimed) < limit:
                plan, before = self.plan(now, min(limit - len(claimed), PAGE)), len(claimed)
                # Repeating a plan that claimed no one would loop for ever.
                if not plan or plan == failed_plan:
                    break
                with request_id() as request:
                    claims = {
                        shard: self.claim(request, shard, entries, now, due, share)
                        for shard, (entries, share) in plan.items()
                    }
                    for users in self.in_shards(claims):
                        claimed += map(self.text, users)
                failed_plan = plan if len(claimed) == before else None
        except FAILURES:
            # Raising now would lose the users who are already claimed. If the error persists, the
            # next call raises it.
            if not claimed:
                raise
            log.warning("A claim ended early, after %d users", len(claimed), exc_info=True)
        return claimed

    def plan(self, now: int, limit: int) -> dict[str, tuple[list[Any], int]]:
        """Map each shard that has users due to its due index entries and its share of `limit`."""
        shards, entries = self.shard_prefixes(), defaultdict(list)
        # Scores are needed only to merge shards, and the read is quicker without them.
        if len(shards) == 1:
            index = shards[0] + self.index
            first = self.ask_primary("ZRANGE", index, "-inf", now, "BYSCORE", "LIMIT", 0, limit)
            return {shards[0]: (first, limit)} if first else {}
        earliest = self.first_in_shards(
            self.index, min(limit, SHARES_ASKED * limit // len(shards) + SHARES_ASKED), now
        )
        for shard, entry in earliest[:limit]:
            entries[shard].append(entry)
        total = min(len(earliest), limit)
        return {shard: (own, len(own) * limit // total) for shard, own in entries.items()}

    @abstractmethod
    def claim(
        self, request: RequestId, shard: str, entries: list[Any], now: int, due: int, limit: int
    ) -> Request:
        """Build the request that claims up to `limit` users in one shard."""


class SortedSet(IndexedPool):
    """One ZSET of ids scored by due time, so the users who are due are always at its front."""

    prefix = "reminders:"
    stored_as = "reminders.SortedSet/1"
    index = "due"

    def put(self, user: str, due: int) -> None:
        self.send("ZADD", self.shard_of(user, write=True) + "due", due, user)

    def drop(self, user: str) -> None:
        self.send("ZREM", self.shard_of(user) + "due", user)

    def get(self, user: str) -> Any:
        return self.send("ZSCORE", self.shard_of(user) + "due", user)

    def take(self, now: int, due: int, limit: int) -> list[str]:
        shards = self.shard_prefixes()
        if len(shards) > 1 or limit > PAGE:
            return super().take(now, due, limit)
        users = self.run_at_most_once(CLAIM, shards[0], [shards[0] + "due"], now, due, limit)
        return list(map(self.text, users))

    def claim(
        self, request: RequestId, shard: str, entries: list[Any], now: int, due: int, limit: int
    ) -> Request:
        return CLAIM.request(
            [shard + request.writer, shard + "due"], request.number, now, due, limit
        )

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for shard, batch in self.by_shard(users):
            yield "ZADD", shard + "due", *flat([(due, user) for user, due in batch])


class SortedSetWithLastSeen(IndexedPool):
    """A SortedSet that stops reminding users whose last visit was over `give_up_after` ago.

    It stores a second time for each user, in a HASH. A user who is past that time is removed from
    the pool when they next come due.
    """

    prefix = "reminders_seen:"
    stored_as = "reminders.SortedSetWithLastSeen/1"
    drawback = "keeps a second time for every user"
    index = "due"

    def __init__(
        self,
        r: Client,
        prefix: str | None = None,
        *,
        give_up_after: Period | None = None,
        **options: Any,
    ) -> None:
        super().__init__(r, prefix, **options)
        self.give_up_after = (
            None if give_up_after is None else as_period(give_up_after, "give_up_after")
        )

    def visit(self, user: str | int, now: datetime) -> None:
        # Store when to give up, not when the user was seen: subtracting a month does not always
        # undo adding one.
        until = seconds(now, self.give_up_after) if self.give_up_after else NEVER
        self.put(as_id(user), seconds(now, self.cooldown), until)

    def put(self, user: str, due: int, until: int = NEVER) -> None:
        SET_TIMES(self.r, self._keys(self.shard_of(user, write=True)), user, due, until)

    def drop(self, user: str) -> None:
        SET_TIMES(self.r, self._keys(self.shard_of(user)), user)

    get = SortedSet.get

    def claim(
        self, request: RequestId, shard: str, entries: list[Any], now: int, due: int, limit: int
    ) -> Request:
        keys = [shard + request.writer, *self._keys(shard)]
        return CLAIM_OR_GIVE_UP.request(keys, request.number, now, due, limit)

    def _keys(self, shard: str) -> list[str]:
        return [shard + "due", shard + "until"]

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for shard, batch in self.by_shard(users):
            yield "ZADD", shard + "due", *flat([(due, user) for user, due in batch])
            yield "HSET", shard + "until", *flat([(user, NEVER) for user, _ in batch])


def bucket_of(hashed: int, buckets: int) -> int:
    """Find a hash's bucket by linear hashing, as bucket_of.lua does. Stored data depends on it."""
    half = 1 << (buckets.bit_length() - 1)
    number = hashed % (2 * half)
    return number if number < buckets else number - half


class Buckets(IndexedPool):
    """Many small ZSETs, called buckets, and an index of each bucket's earliest due time.

    Buckets are split and merged one at a time (linear hashing) as users come and go. The client
    caches the number of buckets. If a script finds that number out of date, it changes nothing and
    replies with the right one, and the client tries again.

    A claim begins with the bucket of the longest overdue user. The buckets are sized for Redis's
    default limit of 128 members in a compact ZSET. An id longer than 64 bytes takes its bucket out
    of the compact encoding, and a due time after January 2038 takes 4 more bytes.
    """

    prefix = "reminder_buckets:"
    stored_as = "reminders.Buckets/1"
    drawback = "claims more slowly than one ZSET, and only roughly in order of due time"
    index = "index"
    # A bucket that is about to be split averages up to twice this many, and must stay under Redis's
    # limit of 128.
    users_per_bucket = 40

    def __init__(self, r: Client, prefix: str | None = None, **options: Any) -> None:
        super().__init__(r, prefix, **options)
        self._buckets: dict[str, int] = {}

    def put(self, user: str, due: int) -> None:
        shard = self.shard_of(user, write=True)
        buckets, users = self._on_bucket(PLACE, shard, user, due)
        if users > buckets * self.users_per_bucket:
            self._resize(shard, buckets, buckets + 1)

    def drop(self, user: str) -> None:
        shard = self.shard_of(user)
        buckets, users = self._on_bucket(PLACE, shard, user)
        if users < (buckets - 1) * self.users_per_bucket / 2:
            self._resize(shard, buckets, buckets - 1)

    def get(self, user: str) -> Any:
        return self._on_bucket(READ, self.shard_of(user), user)[1]

    def claim(
        self, request: RequestId, shard: str, entries: list[Any], now: int, due: int, limit: int
    ) -> Request:
        start = self.encoder.encode(shard)
        buckets = [start + self.encoder.encode(number) for number in entries]
        keys = [shard + request.writer, shard + "index", *buckets]
        return CLAIM_FROM_BUCKETS.request(keys, request.number, now, due, limit)

    def _on_bucket(self, script: Script, shard: str, user: str, *args: int) -> Any:
        hashed = first_word(sha1(self.encoder.encode(user)).digest())[0]
        while True:
            number = bucket_of(hashed, self._buckets.get(shard, 1))
            reply = script(self.r, self._keys(script, shard, number), user, hashed, number, *args)
            self._buckets[shard] = reply[0]
            if len(reply) > 1:
                return reply

    def _resize(self, shard: str, old: int, new: int) -> None:
        last = min(old, new)
        source = last - (1 << (last.bit_length() - 1))  # the bucket that `last` is split from
        try:
            self._buckets[shard] = RESIZE(self.r, self._keys(RESIZE, shard, source, last), old, new)
        # The visit or conversion itself has succeeded.
        except (OutOfMemoryError, NoPermissionError) as error:
            log.warning("The buckets will be resized later: %s", error)

    def _keys(self, script: Script, shard: str, *numbers: int) -> list[str]:
        keys = [shard + "size", shard + "index", *(f"{shard}{number}" for number in numbers)]
        # While a slot is being migrated, Redis aborts a script that empties a key and then uses it
        # again. Declaring a key that never exists makes Redis refuse the whole script until the
        # migration is over.
        return [*keys, shard + "absent"] if self.clustered and script is not READ else keys

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        """Yield the commands that load `size` users. This is only for loading an empty server.

        It sets the number of buckets from `size` alone, so after a second batch the earlier users
        would be looked for in the wrong buckets. A pool that has users therefore raises ValueError.
        """
        indexes = [shard + "index" for shard in self.shard_prefixes()]
        if any(send_for_each(self.r, indexes, lambda r, key: r.exists(key))):
            raise ValueError(f"bulk needs an empty pool, and {self.prefix!r} has users: call visit")
        buckets = -(-size // (len(self.shard_prefixes()) * self.users_per_bucket))
        number_of = [bucket_of(low_bits, buckets) for low_bits in range(1 << buckets.bit_length())]
        earliest: dict[str, dict[int, int]] = {shard: {} for shard in self.shard_prefixes()}
        counts: Counter[str] = Counter()
        for shard, batch in self.by_shard(users):
            counts[shard] += len(batch)
            firsts = earliest[shard]
            for user, due in batch:
                number = number_of[first_word(sha1(user.encode()).digest())[0] % len(number_of)]
                if firsts.setdefault(number, due) > due:
                    firsts[number] = due
                yield "ZADD", f"{shard}{number}", due, user
        for shard, count in counts.items():
            yield "HSET", shard + "size", "users", count, "buckets", buckets
            for pairs in batched(earliest[shard].items()):
                yield "ZADD", shard + "index", *flat((due, number) for number, due in pairs)
