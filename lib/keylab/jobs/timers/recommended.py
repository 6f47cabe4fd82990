"""The recommended timers: a ZSET of due times with leases, and counts that are saved once idle."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256
from threading import Event, Thread
from time import monotonic
from typing import Any, NamedTuple

from redis import exceptions

from keylab.arguments import MILLISECOND, as_id, as_ms, from_unix_ms, unix_ms
from keylab.errors import FormatError, WrongType
from keylab.jobs.timers.base import Count, Counters, Handler, Timers, call_safely, log
from keylab.layout import FAILURES, PAGE, Client, Command, flat
from keylab.lua import Script
from keylab.shards import Sharded

EVERY = Script(__file__, "lua/every.lua")
CLAIM = Script(__file__, "lua/claim_tick.lua")
FINISH = Script(__file__, "lua/finish_tick.lua")
RENEW = Script(__file__, "lua/renew_lease.lua")
LIKE = Script(__file__, "lua/like.lua")
READ_COUNTS = Script(__file__, "lua/read_counts.lua", read_only=True)
RELEASE = Script(__file__, "lua/release_counts.lua")
VERSION_1_BATCH = Script(__file__, "lua/version_1_batch.lua")
HOPELESS = (exceptions.AuthenticationError, FormatError, WrongType)
BATCH = 500


class Tick(NamedTuple):
    name: str
    due: datetime
    lease: str  # the key that holds the claim's reply, which is also its token


def _log_or_raise(error: Exception) -> None:
    """For a worker that will try again: name the cause, or raise it if waiting cannot help."""
    if isinstance(error, HOPELESS):
        raise error
    if isinstance(error, exceptions.ResponseError):
        log.error("Redis refused a request, which will be tried again: %s", error)
    elif isinstance(error, FAILURES):
        log.warning("Redis is unavailable, and will be tried again: %s", error)
    else:
        log.error("The work failed, and will be tried again", exc_info=error)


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
        self._own_tasks: dict[str, tuple[int, int]] = {}  # to add again if Redis loses them
        self._lost: set[str] = set()  # own tasks that are yet to be added again

    def put(self, name: str, interval: int, first: int) -> None:
        EVERY(self.r, _task_keys(self.shard_of(name, write=True)), name, interval, first)
        self._own_tasks[name] = interval, first
        self._lost.discard(name)

    def cancel(self, name: str) -> None:
        """Remove the task. A handler that is already running goes on to its end."""
        EVERY(self.r, _task_keys(self.shard_of(as_id(name))), name)
        self._own_tasks.pop(as_id(name), None)

    def interval(self, name: str) -> timedelta | None:
        task = self.send("HGET", self.shard_of(as_id(name)) + "tasks", name)
        return None if task is None else int(task.split()[0]) * MILLISECOND

    def run(self, handler: Handler, stop: Event | None = None) -> None:
        stop = stop or Event()
        while not stop.is_set():
            try:
                tick, wait = self._claim()
                if tick:
                    self._work(tick, handler, stop)
            except FAILURES as error:
                _log_or_raise(error)
                wait = max(self.poll, 1000)
            stop.wait(wait / 1000)

    def run_pending(self, handler: Handler) -> None:
        ran = set()
        while tick := self.claim():
            self._work(tick, handler, Event())
            if tick.name in ran:  # it comes due as fast as it runs
                return
            ran.add(tick.name)

    def claim(self) -> Tick | None:
        """Lease the tick that has been due longest, for a worker that has a loop of its own."""
        return self._claim()[0]

    def finish(self, tick: Tick) -> bool:
        """Schedule the next tick. False, with nothing changed, if the lease has passed on."""
        shard = self.shard_of(tick.name)
        return bool(
            self.run_at_most_once(FINISH, shard, [tick.lease, *_task_keys(shard)], tick.name)
        )

    def _work(self, tick: Tick, handler: Handler, stop: Event) -> None:
        done = Event()

        def keep_the_lease() -> None:
            while not done.wait(self.lease / 3000):
                try:
                    keys = _task_keys(self.shard_of(tick.name))
                    RENEW(self.r, keys, tick.name, tick.lease, self.lease)
                except FAILURES as error:
                    log.warning("The lease of %r was not renewed: %s", tick.name, error)

        Thread(target=keep_the_lease, daemon=True).start()
        try:
            call_safely(handler, tick.name, tick.due)
            self._finish_within_the_lease(tick, stop)
        finally:
            done.set()

    def _finish_within_the_lease(self, tick: Tick, stop: Event) -> None:
        """An unfinished tick runs again, so wait out an outage while the lease may hold."""
        deadline = monotonic() + self.lease / 1000
        while True:
            try:
                if not self.finish(tick):
                    log.info("%r was changed, cancelled or taken over during its tick", tick.name)
                return
            except FAILURES as error:
                if monotonic() > deadline or stop.is_set():
                    raise
                _log_or_raise(error)
            stop.wait(min(self.lease / 10, 1000) / 1000)

    def _claim(self) -> tuple[Tick | None, int]:
        """A tick, or else the milliseconds to sleep."""
        while True:
            for name in list(self._lost):
                if task := self._own_tasks.get(name):
                    log.warning("Redis has lost the task %r, so this worker adds it again", name)
                    self.put(name, *task)
            shard = self._next_shard()
            lease = f"{shard}claim:{secrets.token_hex(16)}"
            reply = CLAIM(self.r, [lease, *_task_keys(shard)], 1, self.lease, self.poll)
            outcome = self.text(reply[0])
            if outcome == "tick":
                return Tick(self.text(reply[1]), from_unix_ms(reply[2]), lease), 0
            if outcome == "sleep":
                return None, reply[1]
            if outcome == "lost":
                name = self.text(reply[1])
                if name in self._own_tasks:
                    self._lost.add(name)
                else:
                    log.error("Redis has lost the task %r, until `every` adds it again", name)
            elif self._own_tasks and self.stored_format(self.prefix) is None:  # Redis was emptied
                self._lost.update(self._own_tasks)
                self.trusted_until = 0.0  # so that adding them writes the format again
            else:
                return None, self.poll

    def _next_shard(self) -> str:
        """The shard of the earliest tick; or one that has lost its ZSET, which a claim mends."""
        shards = self.shard_prefixes()
        if len(shards) == 1:
            return shards[0]
        queued = [shard for shard, _ in self.first_in_shards("due", 1)]
        suspect = secrets.choice(shards)
        if not queued or (suspect not in queued and self.ask_primary("EXISTS", suspect + "tasks")):
            return suspect
        return queued[0]

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        now = unix_ms(None)
        for shard, batch in self.by_shard(tasks):
            stored = [(name, f"{period} {now + period}") for name, period in batch]
            yield "ZADD", shard + "due", *flat([(now + period, name) for name, period in batch])
            yield "HSET", shard + "tasks", *flat(stored)


def _task_keys(shard: str) -> list[Any]:
    return [shard + "due", shard + "tasks"]


class WriteBehind(Counters, Sharded):
    """Counts in a HASH, and a ZSET of when each user becomes idle.

    A count's first like gives it a random generation, so every snapshot that holds the count holds
    that too. SQL remembers how much of each generation it has, and adds only the excess. A flush
    saves idle users' counts and then deletes those that are unchanged: any step may be repeated.
    """

    prefix = "likes:"
    stored_as = "timers.WriteBehind/2"
    also_opens = ("timers.WriteBehind/1",)
    drawback = "keeps a row in SQL for each count that it has saved"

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
        if self.outdated:  # clients of version 1 must stop
            with suppress(exceptions.OutOfMemoryError):  # a flush is what frees memory
                self.check_format(write=True)
        for shard in self.shard_prefixes():
            while counts := self._read(shard, now, BATCH):
                self._save(list(counts))
                as_read = flat((count.user, stored) for count, stored in counts.items())
                RELEASE(self.r, _like_keys(shard)[:2], *as_read)
                if len(counts) < BATCH:
                    break

    def run(self, stop: Event | None = None, every: timedelta = timedelta(seconds=10)) -> None:
        """Flush at this interval until `stop` is set. Any number of processes may do so."""
        stop, period = stop or Event(), as_ms(every, "every")
        while not stop.wait(period / 1000):
            try:
                self.flush()
            except Exception as error:
                _log_or_raise(error)

    def counts(self, user: str) -> tuple[int, int]:
        # Redis first: whatever a flush takes from it meanwhile is in SQL by then.
        (count,) = self._read(self.shard_of(user), user)
        saved, of_this_count = self.table.read(user, count.stream)
        return saved, max(count.likes - of_this_count, 0)

    def _read(self, shard: str, *which: str | int) -> dict[Count, Any]:
        """The counts that read_counts.lua picks, each with its stored form."""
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
            if not generation:  # version 1 began it, and every snapshot of it must agree on one
                generation = shard + self.text(old_stream)
            counts[Count(user, _stream(generation, user), int(likes or 0))] = stored
        return counts

    def _save(self, counts: Sequence[Count]) -> None:
        if "save" in vars(type(self.table)):  # an inherited one would pass over the class's `add`
            self.table.save(counts)
            return
        # `add` takes or ignores a batch whole. Only batches of one like can never overlap.
        for user, stream, likes in counts:
            for number in range(self.table.read(user, stream)[1] + 1, likes + 1):
                self.table.add({user: 1}, (stream, number))

    def _save_version_1_batch(self, shard: str) -> None:
        stream, number, pairs = VERSION_1_BATCH(self.r, _like_keys(shard))
        if pairs:
            counts = dict(zip(map(self.text, pairs[::2]), map(int, pairs[1::2]), strict=True))
            stream = self.text(stream) if stream else _stream("batch", shard)
            self.table.add(counts, (stream, int(number)))
        self.send("DEL", shard + "batch")

    def _list_as_idle(self, shard: str) -> None:
        """Give an idle time to the counts that lack one, which no flush would find."""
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
