"""The recommended way to run recurring tasks: a ZSET of due times, with leases."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from threading import Event
from typing import Any, NamedTuple

from redis import exceptions

from keylab.layout import (
    MILLISECOND,
    Client,
    Command,
    Layout,
    as_id,
    as_ms,
    from_unix_ms,
    typed,
    unix_ms,
)
from keylab.lua import Script
from keylab.resends import receipt
from keylab.shards import Sharded

EVERY = Script(__file__, "every.lua")
CLAIM = Script(__file__, "claim_tick.lua")
FINISH = Script(__file__, "finish_tick.lua")

Handler = Callable[[str, datetime], object]
OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.ReadOnlyError,
)
log = logging.getLogger("keylab.timers")


class Timers(Layout, ABC):
    """Named tasks, each of which ticks at its own interval."""

    def every(self, name: str, interval: timedelta, first: timedelta | None = None) -> None:
        """Add a task whose first tick comes after `first`, or after one interval.

        Calling it again with the same interval changes nothing, so every worker may at start-up.
        """
        period = as_ms(interval, "interval")
        self.put(as_id(name), period, period if first is None else as_ms(first, "first", least=0))

    @abstractmethod
    def put(self, name: str, interval: int, first: int) -> object: ...

    @abstractmethod
    def cancel(self, name: str) -> None: ...

    @abstractmethod
    def interval(self, name: str) -> timedelta | None: ...

    @abstractmethod
    def run(self, handler: Handler, stop: Event | None = None) -> None:
        """Call `handler(name, due)` for each tick, until `stop` is set."""

    @abstractmethod
    def run_pending(self, handler: Handler) -> None:
        """Run the ticks that are due, and return when none is."""


def call_safely(handler: Handler, name: str, due: datetime) -> None:
    try:
        handler(name, due)
    except Exception:
        log.exception("The handler raised on the tick of %r due at %s", name, due)


class Tick(NamedTuple):
    name: str
    due: datetime
    lease: str  # the claim's receipt, which is also its token


class Scheduler(Timers, Sharded):
    """Ticks fall on a fixed grid of the server's clock, and each goes to one worker.

    A tick that is not finished within `lease` runs again, with the same `due`. Ticks missed while
    no worker ran become one, the latest. A handler that raises is logged, and its tick is over.
    An idle worker sleeps until the next tick, and looks for new tasks every `poll`.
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
        EVERY(self.r, _keys(self.home(name, write=True)), name, interval, first)

    def cancel(self, name: str) -> None:
        """Remove the task. A handler that is already running goes on to its end."""
        EVERY(self.r, _keys(self.home(as_id(name))), name)

    def interval(self, name: str) -> timedelta | None:
        with typed(key := self.home(as_id(name)) + "tasks"):
            task = self.r.hget(key, name)
        return None if task is None else int(task.split()[0]) * MILLISECOND

    def run(self, handler: Handler, stop: Event | None = None) -> None:
        stop = stop or Event()
        while not stop.is_set():
            try:
                wait = self._run_one(handler)
            except exceptions.AuthenticationError:
                raise
            except OUTAGES as error:
                log.warning("Redis is unavailable, and will be tried again: %s", error)
                wait = max(self.poll, 1000)
            stop.wait(wait / 1000)

    def run_pending(self, handler: Handler) -> None:
        while not self._run_one(handler):
            pass

    def claim(self) -> Tick | None:
        """Lease the tick that has been due longest, for a worker that has a loop of its own."""
        return self._claim()[0]

    def finish(self, tick: Tick) -> bool:
        """Schedule the next tick. False, with nothing changed, if the lease has passed on."""
        return bool(FINISH(self.r, [tick.lease, *_keys(self.home(tick.name))], tick.name))

    def _run_one(self, handler: Handler) -> int:
        """Returns the milliseconds to sleep, which are 0 after a tick."""
        tick, wait = self._claim()
        if tick:
            call_safely(handler, tick.name, tick.due)
            self.finish(tick)
        return wait

    def _claim(self) -> tuple[Tick | None, int]:
        homes = self.homes()
        for home in (
            homes if len(homes) == 1 else [home for _, home in self.by_lowest_score("due")[:1]]
        ):
            lease = receipt(home)
            reply = CLAIM(self.r, [lease, *_keys(home)], self.lease, self.poll)
            if isinstance(reply, int):
                return None, reply
            return Tick(self.text(reply[0]), from_unix_ms(reply[1]), lease), 0
        return None, self.poll

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        now = unix_ms(None)
        for home, batch in self.by_home(tasks):
            yield "ZADD", home + "due", *chain(*[(now + period, name) for name, period in batch])
            yield (
                "HSET",
                home + "tasks",
                *chain(*[(name, f"{period} {now + period}") for name, period in batch]),
            )


def _keys(home: str) -> list[Any]:
    return [home + "due", home + "tasks"]
