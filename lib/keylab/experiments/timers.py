"""Run timers in a thread, and measure how late they fire."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from threading import Event, Thread
from typing import Any, TypeVar

from keylab import units
from keylab.arguments import listed
from keylab.jobs.timers.base import Timers
from keylab.jobs.timers.recommended import Scheduler, WriteBehind
from keylab.jobs.timers.rivals import NOTIFICATIONS_ON, ExpiryTimers
from keylab.jobs.timers.workload import DAY
from keylab.lab.layouts.loading import stream
from keylab.lab.machine import origin, server_facts
from keylab.results.stats import estimate
from keylab.servers.single import server
from keylab.show.curves import Curves

T = TypeVar("T")

OWN_DATABASE = "ExpiryTimers, own database"
COLOURS = {"ExpiryTimers": 0, "Scheduler": 1, OWN_DATABASE: 2}
LEAST_LATENESS_US = 100  # A floor: Scheduler counts whole milliseconds, so it can seem early.


def wait_until(condition: Callable[[], T], seconds: float = 30) -> T:
    """Call `condition` until its answer is true, and return that answer."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not come true within {seconds:g} s")
        time.sleep(0.01)
    return answer


@contextmanager
def running(layout: Timers | WriteBehind, *args: Any, **options: Any) -> Iterator[None]:
    """Run `layout.run(*args, **options)` in a thread until the block ends."""
    if isinstance(layout, ExpiryTimers):
        layout.listen()
    stop = Event()
    worker = Thread(target=layout.run, args=args, kwargs={**options, "stop": stop}, daemon=True)
    worker.start()
    try:
        yield
    finally:
        stop.set()
        worker.join()


class _TimerBurst:
    """Timers that come due within one second, and the time at which each one's handler ran.

    Their worker stops when `stack` is closed.
    """

    def __init__(self, timers: Timers, count: int, stack: ExitStack) -> None:
        self.due: dict[str, float] = {}
        self.ran: dict[str, float] = {}
        stack.enter_context(running(timers, self._note_run))
        for number in range(count):
            delay = timedelta(milliseconds=300 + 1000 * number // count)
            self.due[str(number)] = time.monotonic() + delay.total_seconds()
            timers.every(str(number), DAY, first=delay)

    def _note_run(self, name: str, due: datetime) -> None:
        self.ran[name] = time.monotonic()

    def wait(self, seconds: float) -> None:
        """Wait until every timer has run, or until `seconds` after the last one was due."""
        deadline = max(self.due.values()) + seconds
        while len(self.ran) < len(self.due) and time.monotonic() < deadline:
            time.sleep(0.01)

    def add_to(self, curves: Curves, series: str, others: int) -> None:
        now, ran = time.monotonic(), dict(self.ran)
        # A timer that has not fired yet counts as if it fired now.
        late_us = {
            name: max((ran.get(name, now) - due) * 1e6, LEAST_LATENESS_US)
            for name, due in self.due.items()
        }
        missing = [late for name, late in late_us.items() if name not in ran]
        median = estimate(list(late_us.values()))
        cut_short = any(late <= median.value for late in missing)
        point = curves.add(series, others, median, at_least=cut_short)
        point["delivered"] = len(ran)
        point["timers"] = len(self.due)


def lateness(other_keys: Sequence[int | str], timers: int = 200, wait: float = 12) -> Curves:
    """Measure how late timers fire on servers that also hold other keys with long TTLs.

    Each of `other_keys` is a number of such keys. Timers that have not fired `wait` seconds after
    the last was due are given up on, and a median that depends on them is marked as a lower bound.
    """
    given = listed(other_keys, "other_keys")
    sizes = sorted({0 if size == 0 else units.parse_count(size) for size in given})
    with ExitStack() as stack:
        servers = {others: stack.enter_context(server(NOTIFICATIONS_ON)) for others in sizes}
        curves = Curves(
            x=("other keys with a TTL", "count", "log"),
            y=("median lateness", "duration", "log"),
            setup=origin({"": server_facts(servers[sizes[0]])}),
            colours=COLOURS,
        )
        for others, r in servers.items():
            stream(r, (("SET", f"session:{number}", "", "EX", 86_400) for number in range(others)))
        # Schedulers run one at a time, because switching between threads would take longer than the
        # lateness that is being measured.
        for others, r in servers.items():
            with ExitStack() as alone:
                burst = _TimerBurst(Scheduler(r), timers, alone)
                burst.wait(wait)
                burst.add_to(curves, "Scheduler", others)
        bursts = {
            (series, others): _TimerBurst(ExpiryTimers(r.connect(db=db)), timers, stack)
            for others, r in servers.items()
            for series, db in (("ExpiryTimers", 0), (OWN_DATABASE, 1))
        }
        for burst in bursts.values():
            burst.wait(wait)
        for (series, others), burst in bursts.items():
            burst.add_to(curves, series, others)
    return curves
