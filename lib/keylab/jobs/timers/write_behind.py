"""The recommended write-behind: likes reach SQL exactly once, whenever a flusher dies."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from threading import Event
from typing import Any

from keylab.arguments import as_id, as_ms, unix_ms
from keylab.jobs.timers.scheduler import Scheduler
from keylab.jobs.timers.sql import LikesTable
from keylab.layout import Client, Command, Layout, flat
from keylab.lua import Script
from keylab.shards import Sharded

LIKE = Script(__file__, "like.lua")
SEAL = Script(__file__, "seal_batch.lua")
CLOSE = Script(__file__, "close_batch.lua")
UNSAVED = Script(__file__, "unsaved.lua")

BATCH = 500


class Counters(Layout, ABC):
    """Likes counted in Redis, and moved to SQL once their user has been idle for a while."""

    def __init__(
        self,
        r: Client,
        table: LikesTable,
        prefix: str | None = None,
        *,
        idle: timedelta = timedelta(hours=1),
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        **options: Any,
    ) -> None:
        super().__init__(r, prefix, **options)
        self.table, self.idle, self.clock = table, as_ms(idle, "idle"), clock

    @abstractmethod
    def like(self, user: str | int) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Save the counts of the idle users, and free their memory in Redis."""

    @abstractmethod
    def counts(self, user: str) -> tuple[int, int]:
        """The user's likes that are in SQL, and those that are not yet."""

    def saved(self, user: str | int) -> int:
        return self.table.read(as_id(user))[0]

    def pending(self, user: str | int) -> int:
        return self.counts(as_id(user))[1]

    def total(self, user: str | int) -> int:
        return sum(self.counts(as_id(user)))


class WriteBehind(Counters, Sharded):
    """Counts in a HASH, and a ZSET of when each user becomes idle.

    A flush seals idle users' counts into a numbered batch, adds it to SQL together with its number,
    and then deletes it. A batch left by a dead flusher is the next one's first work, and SQL
    ignores a number that it has seen. Likes that come meanwhile start a new count.
    """

    prefix = "likes:"
    stored_as = "timers.WriteBehind/1"

    def like(self, user: str | int) -> None:
        home = self.home(as_id(user), write=True)
        idle_at = unix_ms(self.clock()) + self.idle
        self.stamped(LIKE, home, [home + "counts", home + "idle"], as_id(user), idle_at)

    def flush(self) -> None:
        now = unix_ms(self.clock())
        for home in self.homes():
            keys, more = _keys(home), True
            while more and (batch := SEAL(self.r, keys, now, BATCH, secrets.token_hex(16))):
                stream, number, more, pairs = batch
                counts = dict(zip(map(self.text, pairs[::2]), map(int, pairs[1::2]), strict=True))
                self.table.add(counts, (self.text(stream), int(number)))
                CLOSE(self.r, keys[2:], stream, number)

    def run(self, stop: Event | None = None, every: timedelta = timedelta(seconds=10)) -> None:
        """Flush on a Scheduler until `stop` is set. Any number of processes may do so."""
        scheduler = Scheduler(self.r, self.prefix + "flusher:")
        scheduler.every("flush", every)
        scheduler.run(lambda name, due: self.flush(), stop)

    def counts(self, user: str) -> tuple[int, int]:
        keys = _keys(self.home(user))
        while True:
            counting, sealed, stream, number = UNSAVED(self.r, keys, user)
            saved, last_saved = self.table.read(user, self.text(stream or ""))
            # A batch sealed after we read Redis may have carried `counting` into SQL.
            if (stream and last_saved <= int(number)) or self.r.hget(keys[-1], "batch") == number:
                return saved, counting + (sealed if last_saved < int(number or 0) else 0)

    def bulk(self, users: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        idle_at = unix_ms(self.clock()) + self.idle
        for home, batch in self.by_home(users):
            yield "HSET", home + "counts", *flat(batch)
            yield "ZADD", home + "idle", *flat([(idle_at, user) for user, _ in batch])


def _keys(home: str) -> list[str]:
    return [home + name for name in ("counts", "idle", "batch", "stream")]
