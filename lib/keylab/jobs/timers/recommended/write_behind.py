"""Counts that are kept in Redis, and saved to SQL once their user is idle."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256
from threading import Event
from typing import Any

from redis import exceptions

from keylab.arguments import as_id, as_ms, unix_ms
from keylab.jobs.timers.base import Count, Counters, LikesTable
from keylab.jobs.timers.recommended.retries import log_or_raise
from keylab.layout import PAGE, Client, Command, flat
from keylab.lua import Script
from keylab.shards import Sharded

LIKE = Script(__file__, "lua/like.lua")
READ_COUNTS = Script(__file__, "lua/read_counts.lua", read_only=True)
RELEASE = Script(__file__, "lua/release_counts.lua")
VERSION_1_BATCH = Script(__file__, "lua/version_1_batch.lua")
BATCH = 500


class WriteBehind(Counters, Sharded):
    """Likes that are counted in a Redis HASH, and saved to SQL once their user has been idle.

    `table` is a LikesTable, or an object with its `save` and `read`. A user is idle after the time
    `idle` without a like, by default one hour. A ZSET records when each user becomes idle.

    The first like of a count gives it a random id, its generation, which is stored with the count.
    SQL remembers how many likes of each generation it has saved, and adds only the rest. A flush
    saves the idle users' counts, and then deletes from Redis those that have not changed since. So
    any step of a flush is safe to repeat. A flush takes one SQL transaction for each 500 users of a
    shard.

    If Redis goes back to older data, after a restart or a failover, no like is saved twice, and no
    more likes are lost than Redis itself forgot. The lost likes may be new ones: if SQL has saved a
    count of 100 and Redis goes back to 50, then the next 50 likes add nothing.
    """

    prefix = "likes:"
    stored_as = "timers.WriteBehind/2"
    also_opens = ("timers.WriteBehind/1",)
    drawback = "keeps a row in SQL for each count that it has saved"

    def __init__(
        self, r: Client, table: LikesTable, prefix: str | None = None, **options: Any
    ) -> None:
        # LikesTable.save writes straight to SQLite, so it would bypass a subclass's own `add`.
        kind = type(table)
        bypassed = getattr(kind, "save", None) is LikesTable.save and kind.add is not LikesTable.add
        if bypassed or not hasattr(table, "save"):
            raise TypeError(
                f"{kind.__name__} needs a save(counts) method of its own, because WriteBehind "
                "stores likes through save and not through add. See help(timers.LikesTable.save)."
            )
        super().__init__(r, table, prefix, **options)

    def like(self, user: str | int) -> None:
        user = as_id(user)
        shard = self.shard_of(user, write=True)
        idle_at = unix_ms(self.clock()) + self.idle
        self.run_at_most_once(
            LIKE, shard, _like_keys(shard)[:2], user, idle_at, secrets.token_hex(16)
        )

    def flush(self) -> None:
        now = unix_ms(self.clock())
        self.check_format()
        if self.outdated:  # Updating the format key makes clients of version 1 stop.
            with suppress(exceptions.OutOfMemoryError):  # A flush must work at maxmemory.
                self.check_format(write=True)
        for shard in self.shard_prefixes():
            while counts := self._read(shard, now, BATCH):
                self.table.save(list(counts))
                as_read = flat((count.user, stored) for count, stored in counts.items())
                RELEASE(self.r, _like_keys(shard)[:2], *as_read)
                if len(counts) < BATCH:
                    break

    def run(self, stop: Event | None = None, every: timedelta = timedelta(seconds=10)) -> None:
        """Flush at this interval until `stop` is set. Any number of processes may do so.

        A failure of Redis or SQL is logged to `keylab.timers`, and the flush is tried again.
        """
        stop, period = stop or Event(), as_ms(every, "every")
        while not stop.wait(period / 1000):
            try:
                self.flush()
            except Exception as error:
                log_or_raise(error)

    def counts(self, user: str) -> tuple[int, int]:
        # Read Redis before SQL. Whatever a flush removes from Redis in between is in SQL by then.
        (count,) = self._read(self.shard_of(user), user)
        saved, of_this_count = self.table.read(user, count.stream)
        return saved, max(count.likes - of_this_count, 0)

    def _read(self, shard: str, *which: str | int) -> dict[Count, Any]:
        """Map each count that read_counts.lua selects to its value as stored in the HASH."""
        keys = _like_keys(shard)
        users, values, unlisted, batch_is_open, old_stream = READ_COUNTS(self.r, keys, *which)
        if unlisted > 0:
            with suppress(exceptions.OutOfMemoryError):
                self._list_as_idle(shard)
            users, values, _, batch_is_open, old_stream = READ_COUNTS(self.r, keys, *which)
        if batch_is_open:
            self._save_version_1_batch(shard)
        counts = {}
        for user, stored in zip(map(self.text, users), values, strict=True):
            likes, _, generation = self.text(stored).partition(" ")
            # Version 1 stored no generation. Derive one that is the same in every snapshot.
            if not generation:
                generation = shard + self.text(old_stream)
            counts[Count(user, _stream(generation, user), int(likes or 0))] = stored
        return counts

    def _save_version_1_batch(self, shard: str) -> None:
        stream, number, pairs = VERSION_1_BATCH(self.r, _like_keys(shard))
        if pairs:
            counts = dict(zip(map(self.text, pairs[::2]), map(int, pairs[1::2]), strict=True))
            stream = self.text(stream) if stream else _stream("batch", shard)
            self.table.add(counts, (stream, int(number)))
        self.send("DEL", shard + "batch")

    def _list_as_idle(self, shard: str) -> None:
        """Mark as idle any count that is missing from the ZSET, since no flush would find it."""
        cursor = None
        while cursor != 0:
            cursor, counts = self.ask_primary("HSCAN", shard + "counts", cursor or 0, "COUNT", PAGE)
            if counts:
                self.send("ZADD", shard + "idle", "NX", *flat((0, user) for user in counts))

    def bulk(self, users: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        idle_at, generation = unix_ms(self.clock()) + self.idle, secrets.token_hex(8)
        for shard, batch in self.by_shard(users):
            counts = [(user, f"{likes} {generation}") for user, likes in batch]
            yield "HSET", shard + "counts", *flat(counts)
            yield "ZADD", shard + "idle", *flat([(idle_at, user) for user, _ in batch])


def _stream(generation: str, user: str) -> str:
    return sha256(f"{generation} {user}".encode()).hexdigest()[:32]


def _like_keys(shard: str) -> list[str]:
    return [shard + name for name in ("counts", "idle", "batch", "stream")]
