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
    lease: str  # the key that stores the claim's reply; its name identifies the lease


class Scheduler(Timers, Sharded):
    """Recurring tasks that are shared among workers, so that each tick goes to one of them.

    Ticks come at fixed intervals on the server's clock, so lateness does not add up. If ticks were
    missed because no worker was running or a handler was slow, only the latest of them runs. An
    idle worker sleeps until the next tick, and checks for new tasks every `poll`.

    A worker holds a tick for the time `lease`, and a thread renews the lease while the handler
    runs. If the worker dies, or is cut off for longer than the lease, the tick runs again with the
    same `due`, and the first worker can no longer finish it. If a handler raises an exception, that
    is logged to `keylab.timers`, and the tick counts as done.

    If Redis is unreachable or refuses a request, `run` logs the cause and tries again each second.
    A tick whose handler ended during the outage is finished afterwards, if its lease still holds. A
    wrong password, key type or format is raised. On a cluster, a worker waits while the slot of the
    earliest tick is being migrated.

    If Redis loses one task, the others keep running, and a lost ZSET is rebuilt from the HASH. A
    worker adds back any lost task that it had added itself, and logs that. It recognises an emptied
    Redis by the missing format key, so it will not notice if another client has written that key
    again first.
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
        self._own_tasks: dict[str, tuple[int, int]] = {}  # kept in case Redis loses them
        self._lost: set[str] = set()  # our own lost tasks that have not been added back yet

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
        """Lease the tick that has been due longest, or return None if no tick is due.

        This is for a worker with a loop of its own. Call `finish` after the work. Nothing renews
        this lease.
        """
        return self._claim()[0]

    def finish(self, tick: Tick) -> bool:
        """Schedule the task's next tick, and return True.

        If another worker has taken the tick over, or the task was changed or cancelled, change
        nothing and return False.
        """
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
        """Retry `finish` until the lease ends, so that an outage does not repeat the tick."""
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
        """Return a tick and 0, or None and the number of milliseconds to sleep."""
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
                self.trusted_until = 0.0  # Adding the tasks back will then write the format key.
            else:
                return None, self.poll

    def _next_shard(self) -> str:
        """Choose the shard to claim from, which is normally the one with the earliest tick.

        One random shard is also checked. If it has tasks but has lost its ZSET, it is chosen
        instead, because a claim rebuilds the ZSET.
        """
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
