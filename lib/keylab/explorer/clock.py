"""The time that clients see. It passes only when they sleep, and a sleep takes none."""

import cProfile
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from greenlet import getcurrent

from keylab.explorer.client import RunningClient
from keylab.servers.wire import patched

TICK = 1e-5  # seconds from one reading to the next, so that no two are equal
# A loop that reaches one of these built-ins may end in a way that we cannot foresee.
REAL_CLOCKS = {
    "now", "utcnow", "today", "time", "monotonic", "perf_counter",
    "time_ns", "monotonic_ns", "perf_counter_ns",
}  # fmt: skip


class Clock:
    """`time.time` is shared, so timestamps follow the steps. `time.monotonic` is each client's."""

    clients: Sequence[RunningClient] = ()

    def start(self, clients: Sequence[RunningClient]) -> None:
        self._unix, self._began = time.time(), time.monotonic()
        self.clients, self._thread = clients, threading.get_ident()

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
        if getcurrent() in self.clients and seconds >= 0:
            getcurrent().sleep(seconds)
        else:
            real(seconds)

    def _time(self, real: Callable[[], float]) -> float:
        if not self.clients or threading.get_ident() != self._thread:
            return real()
        self._unix += TICK
        now = self._unix + sum(client.skipped for client in self.clients)
        # The invariant comes after the clients, and may wait on the real clock.
        return now if getcurrent() in self.clients else max(now, real())

    def _monotonic(self, real: Callable[[], float]) -> float:
        if (client := getcurrent()) not in self.clients:
            return real()
        self._began += TICK / 100  # redis-py reads it several times for each command
        return self._began + float(client.skipped)


@contextmanager
def real_clock_readings(client: RunningClient) -> Iterator[set[str]]:
    """Collects the names of the REAL_CLOCKS that the client reads meanwhile."""
    names: set[str] = set()

    def note(_: object, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in REAL_CLOCKS and getcurrent() is client:
            names.add(f"{function.__name__}()")

    previous: Any = sys.getprofile()
    collecting = gc.isenabled()
    gc.disable()  # A collection runs other people's callbacks, which may read a clock.
    sys.setprofile(note)
    try:
        yield names
    finally:
        if collecting:
            gc.enable()
        if isinstance(previous, cProfile.Profile):  # which is no function
            previous.enable()
        else:
            sys.setprofile(previous)
