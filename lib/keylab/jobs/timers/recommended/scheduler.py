"""Recurring tasks: a ZSET of due times, with leases."""

import secrets
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from threading import Event, Thread
from time import monotonic
from typing import Any, NamedTuple

from keylab.arguments import MILLISECOND, as_id, as_ms, from_unix_ms, unix_ms
from keylab.jobs.timers.base import Handler, Timers, call_safely, log
from keylab.jobs.timers.recommended.retries import log_or_raise
from keylab.layout import FAILURES, Client, Command, flat
from keylab.lua import Script
from keylab.shards import Sharded

EVERY = Script(__file__, "lua/every.lua")
CLAIM = Script(__file__, "lua/claim_tick.lua")
FINISH = Script(__file__, "lua/finish_tick.lua")
RENEW = Script(__file__, "lua/renew_lease.lua")


class Tick(NamedTuple):
    name: str
    due: datetime
    lease: str  # the key that holds the claim's reply, which is also its token


class Scheduler(Timers, Sharded):
    """Ticks fall on a fixed grid of the server's clock, and each goes to one worker.

    A worker holds a tick for a `lease`, which a thread renews while the handler runs. If the worker
    dies, or is cut off for longer than that, the tick runs again with the same `due`, and the first
    worker can no longer finish it. Ticks missed while no worker ran, or while the handler was slow,
    become one, the latest. If a handler raises, that is logged to `keylab.timers`, and its tick is
    over. An idle worker sleeps until the next tick, and looks for new tasks every `poll`.

    If Redis is unreachable or refuses a request, `run` logs the cause and tries again each second.
    A tick whose handler has ended is finished then, if its lease still holds. A wrong password, key
    type or format raises. While the slot of the earliest tick is being moved, a worker waits.

    If Redis loses a task, the others go on, and a lost ZSET is rebuilt from the HASH. A worker adds
    again the tasks that it added itself, and logs that. It knows an emptied Redis by the missing
    format key, so it cannot see one that another client has written to first.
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
                log_or_raise(error)
                wait = max(self.poll, 1000)
            stop.wait(wait / 1000)

    def run_pending(self, handler: Handler) -> None:
        ran = set()
        while tick := self.claim():
            self._work(tick, handler, Event())
            if tick.name in ran:  # This task is always due, so the loop would never end.
                return
            ran.add(tick.name)

    def claim(self) -> Tick | None:
        """Lease the tick that has been due longest, for a worker that has a loop of its own.

        Call `finish` afterwards. Nothing renews this lease.
        """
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
                log_or_raise(error)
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
        """The shard of the earliest tick; or one that has lost its ZSET, for a claim to rebuild."""
        shards = self.shard_prefixes()
        if len(shards) == 1:
            return shards[0]
        queued = [shard for shard, _ in self.first_in_shards("due", 1)]
        spot_check = secrets.choice(shards)
        if not queued or (
            spot_check not in queued and self.ask_primary("EXISTS", spot_check + "tasks")
        ):
            return spot_check
        return queued[0]

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        now = unix_ms(None)
        for shard, batch in self.by_shard(tasks):
            stored = [(name, f"{period} {now + period}") for name, period in batch]
            yield "ZADD", shard + "due", *flat([(now + period, name) for name, period in batch])
            yield "HSET", shard + "tasks", *flat(stored)


def _task_keys(shard: str) -> list[Any]:
    return [shard + "due", shard + "tasks"]
