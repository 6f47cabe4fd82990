"""Recurring tasks on expiry notifications, done as well as they can be."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from threading import Event

from keylab.arguments import MILLISECOND
from keylab.jobs.timers.notifications import Listening
from keylab.jobs.timers.recurring import Handler, Timers, call_safely
from keylab.layout import Command


class ExpiryTimers(Timers, Listening):
    """A key with a TTL for each task, set again when its `expired` notification comes."""

    prefix = "expiry:"
    pitfall = "notifications come late among other TTL keys, and one missed ends the task for good"

    def key(self, name: str) -> str:
        return f"{self.prefix}timer:{name}"

    def put(self, name: str, interval: int, first: int) -> None:
        if self.interval(name) != interval * MILLISECOND:
            self.r.hset(self.prefix + "intervals", name, interval)
            self.r.set(self.key(name), "", px=max(first, 1))

    def cancel(self, name: str) -> None:
        self.r.hdel(self.prefix + "intervals", name)
        self.r.delete(self.key(name))

    def interval(self, name: str) -> timedelta | None:
        interval = self.r.hget(self.prefix + "intervals", name)
        return None if interval is None else int(interval) * MILLISECOND

    def on_expired(self, name: str, handler: Handler) -> None:
        if (interval := self.interval(name)) and self.rearm(name, interval):
            call_safely(handler, name, datetime.now(UTC))  # the notification doesn't say when

    def rearm(self, name: str, interval: timedelta) -> bool:
        """With NX, only one of several listeners succeeds, and that one runs the tick."""
        return bool(self.r.set(self.key(name), "", px=interval, nx=True))

    def run(self, handler: Handler, stop: Event | None = None) -> None:
        while not (stop and stop.is_set()):
            for name in self.expired(self.key(""), wait=0.1):
                self.on_expired(name, handler)

    def run_pending(self, handler: Handler) -> None:
        for name in self.expired(self.key("")):
            self.on_expired(name, handler)

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        for name, interval in tasks:
            yield "HSET", self.prefix + "intervals", name, interval
            yield "SET", self.key(name), "", "PX", interval
