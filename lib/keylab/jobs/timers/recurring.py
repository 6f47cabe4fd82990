"""What every layout for recurring tasks shares."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from threading import Event

from keylab.arguments import as_id, as_ms
from keylab.layout import Layout

Handler = Callable[[str, datetime], object]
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
