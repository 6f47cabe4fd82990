"""The time that clients see. It passes only when they sleep, and a sleep takes none."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from greenlet import getcurrent

from keylab.servers.wire import patched

TICK = 1e-5  # seconds from one reading to the next, so that no two are equal
# A loop that reaches one of these built-ins may end in a way that we cannot foresee.
REAL_CLOCKS = {
    "now", "utcnow", "today", "time", "monotonic", "perf_counter",
    "time_ns", "monotonic_ns", "perf_counter_ns",
}  # fmt: skip


class Clock:
    """`time.time` is shared, so timestamps follow the steps. `time.monotonic` is each client's."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.stop()

    def stop(self) -> None:
        self._unix: float | None = None
        self._elapsed: dict[object, float] = {}  # by the greenlet of each client
        self.slept = 0.0

    def start(self, fibers: list[object]) -> None:
        self._unix, self._began = time.time(), time.monotonic()
        self._elapsed = dict.fromkeys(fibers, 0.0)

    def skip(self, fiber: object, seconds: float) -> None:
        assert self._unix is not None
        self._unix += seconds
        self._elapsed[fiber] += seconds

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Replace the functions in `time`, and in each module that has imported them by name."""
        replacements: dict[str, Callable[..., Any]] = {
            "sleep": self._sleep,
            "time": self._time,
            "monotonic": self._monotonic,
            "perf_counter": self._monotonic,
        }
        with ExitStack() as stack:
            for name, replacement in replacements.items():
                function = getattr(time, name)
                for module in list(sys.modules.values()):
                    if getattr(module, "__dict__", {}).get(name) is function:
                        stack.enter_context(patched(module, name, replacement))
            yield

    def _sleep(self, real: Callable[[float], None], seconds: float) -> None:
        if getcurrent() in self._elapsed and seconds >= 0:
            self.skip(getcurrent(), seconds)
            self.slept += seconds
        else:
            real(seconds)

    def _time(self, real: Callable[[], float]) -> float:
        if self._unix is None or threading.get_ident() != self._thread:
            return real()
        if getcurrent() not in self._elapsed:  # the invariant, which comes after all of it
            return max(real(), self._unix)
        self._unix += TICK
        return self._unix

    def _monotonic(self, real: Callable[[], float]) -> float:
        fiber = getcurrent()
        if fiber not in self._elapsed:
            return real()
        self._elapsed[fiber] += TICK / 100  # redis-py reads it several times for each command
        return self._began + self._elapsed[fiber]


@contextmanager
def real_clock_readings(fiber: object) -> Iterator[set[str]]:
    """Collects the names of the REAL_CLOCKS that the greenlet reads meanwhile."""
    names: set[str] = set()

    def note(_: object, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in REAL_CLOCKS and getcurrent() is fiber:
            names.add(f"{function.__name__}()")

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(previous)
