"""The recommended timers: a ZSET of due times with leases, and a write-behind built on it."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from threading import Event, Thread
from typing import Any, NamedTuple

from redis import exceptions

from keylab.arguments import MILLISECOND, as_id, as_ms, from_unix_ms, unix_ms
from keylab.errors import WrongType
from keylab.jobs.timers.base import Counters, Handler, Timers, call_safely, log
from keylab.layout import FAILURES, Client, Command, flat
from keylab.lua import Script
from keylab.lua.resends import receipt
from keylab.shards import Sharded

EVERY = Script(__file__, "lua/every.lua")
CLAIM = Script(__file__, "lua/claim_tick.lua")
FINISH = Script(__file__, "lua/finish_tick.lua")
RENEW = Script(__file__, "lua/renew_lease.lua")
HOPELESS = (exceptions.AuthenticationError, exceptions.NoPermissionError, WrongType)
LIKE = Script(__file__, "lua/like.lua")
SEAL = Script(__file__, "lua/seal_batch.lua")
CLOSE = Script(__file__, "lua/close_batch.lua")
UNSAVED = Script(__file__, "lua/unsaved.lua")
BATCH = 500


class Tick(NamedTuple):
    name: str
    due: datetime
    lease: str  # the claim's receipt, which is also its token


class Scheduler(Timers, Sharded):
    """Ticks fall on a fixed grid of the server's clock, and each goes to one worker.

    The lease is renewed while the handler runs; if the worker dies, the tick runs again once the
    lease is over, with the same `due`. Ticks missed while no worker ran become one, the latest.
    A handler that raises is logged, and its tick is over. An idle worker sleeps until the next
    tick, and looks for new tasks every `poll`.
    """

    prefix = "timers:"
    stored_as = "timers.Scheduler/1"

    def __init__(
        self,
        r: Client,
        prefix: str | None = None,
        *,
        lease: timedelta = timedelta(seconds=30),
        poll: timedelta = timedelta(milliseconds=200),
        shards: int | None = None,
    ) -> None:
        super().__init__(r, prefix, shards=shards)
        self.lease, self.poll = as_ms(lease, "lease"), as_ms(poll, "poll")

    def put(self, name: str, interval: int, first: int) -> None:
        EVERY(self.r, _task_keys(self.home(name, write=True)), name, interval, first)

    def cancel(self, name: str) -> None:
        """Remove the task. A handler that is already running goes on to its end."""
        EVERY(self.r, _task_keys(self.home(as_id(name))), name)

    def interval(self, name: str) -> timedelta | None:
        task = self.send("HGET", self.home(as_id(name)) + "tasks", name)
        return None if task is None else int(task.split()[0]) * MILLISECOND

    def run(self, handler: Handler, stop: Event | None = None) -> None:
        stop = stop or Event()
        while not stop.is_set():
            try:
                tick, wait = self._claim()
                if tick:
                    self._work(tick, handler)
            except HOPELESS:
                raise
            except FAILURES as error:
                log.warning("Redis is unavailable, and will be tried again: %s", error)
                wait = max(self.poll, 1000)
            stop.wait(wait / 1000)

    def run_pending(self, handler: Handler) -> None:
        ran = set()
        while tick := self.claim():
            self._work(tick, handler)
            if tick.name in ran:  # it comes due as fast as it runs
                return
            ran.add(tick.name)

    def claim(self) -> Tick | None:
        """Lease the tick that has been due longest, for a worker that has a loop of its own."""
        return self._claim()[0]

    def finish(self, tick: Tick) -> bool:
        """Schedule the next tick. False, with nothing changed, if the lease has passed on."""
        home = self.home(tick.name)
        return bool(self.stamped(FINISH, home, [tick.lease, *_task_keys(home)], tick.name))

    def _work(self, tick: Tick, handler: Handler) -> None:
        done = Event()

        def keep_the_lease() -> None:
            while not done.wait(self.lease / 3000):
                with suppress(*FAILURES):
                    RENEW(
                        self.r, _task_keys(self.home(tick.name)), tick.name, tick.lease, self.lease
                    )

        Thread(target=keep_the_lease, daemon=True).start()
        try:
            call_safely(handler, tick.name, tick.due)
        finally:
            done.set()
        if not self.finish(tick):
            log.info("%r was changed, cancelled or taken over during its tick", tick.name)

    def _claim(self) -> tuple[Tick | None, int]:
        """A tick, or else the milliseconds to sleep."""
        homes = self.homes()
        if len(homes) > 1 and not (homes := [home for home, _ in self.fronts("due", 1)]):
            return None, self.poll
        lease = receipt(homes[0])
        reply = CLAIM(self.r, [lease, *_task_keys(homes[0])], self.lease, self.poll)
        if isinstance(reply, int):
            return None, reply
        return Tick(self.text(reply[0]), from_unix_ms(reply[1]), lease), 0

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        now = unix_ms(None)
        for home, batch in self.by_home(tasks):
            stored = [(name, f"{period} {now + period}") for name, period in batch]
            yield "ZADD", home + "due", *flat([(now + period, name) for name, period in batch])
            yield "HSET", home + "tasks", *flat(stored)


def _task_keys(home: str) -> list[Any]:
    return [home + "due", home + "tasks"]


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
            keys, more = _like_keys(home), True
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
        keys = _like_keys(self.home(user))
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


def _like_keys(home: str) -> list[str]:
    return [home + name for name in ("counts", "idle", "batch", "stream")]
