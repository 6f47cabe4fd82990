"""The clock that setup, the clients and the invariant share. Only sleeps move it noticeably."""

import gc
import math
import selectors
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import redis.asyncio
from greenlet import getcurrent

from keylab.explorer.client import RunningClient
from keylab.explorer.wall_clock import real_seconds, real_time, wall_clock
from keylab.servers.wire import patched

TICK = 1e-5  # seconds from one reading to the next, so that no two are equal
# Code that saved one of these built-ins before the search still reads the real clock.
REAL_CLOCKS = {"monotonic", "perf_counter", "monotonic_ns", "perf_counter_ns"}
REDIS_PY_TIMERS = (redis.client, redis.connection, redis.asyncio.client, redis.asyncio.connection)


class Clock:
    """Starts at the same moment in every schedule, unless it has to follow the server's clock.

    Any client's sleep moves `time.time` for everyone, so that timestamps are in the order of the
    steps. It moves `time.monotonic` only for that client, so that it ends nobody else's timeout.
    """

    follows_server = False
    ahead = 0.0  # seconds by which the wall clock has been put forward in this schedule
    _thread: int | None = None  # the thread that is running a schedule, if any
    _clients: Sequence[RunningClient] = ()

    def __init__(self) -> None:
        # Start on a whole second, so that no rate limiter's window is just about to end.
        self.first_moment, self.monotonic_start = math.ceil(time.time()), time.monotonic()

    @contextmanager
    def schedule(self) -> Iterator[None]:
        self._unix_start: float = self.first_moment
        self.ahead = 0
        self._elapsed, self._clients, self._thread = 0.0, (), threading.get_ident()
        try:
            yield
        finally:
            self._thread = None

    def start_clients(self, clients: Sequence[RunningClient]) -> None:
        self._clients = clients
        if self.follows_server:
            self._unix_start = real_time() - self._elapsed

    def unix_time(self) -> float:
        skipped = self.ahead + sum(client.skipped for client in self._clients)
        now = self._unix_start + self._elapsed + skipped
        if self.follows_server and getcurrent() not in self._clients:
            return max(now, real_time()) if self._clients else real_time()
        return now

    def _monotonic_time(self) -> float:
        skipped: float = getattr(getcurrent(), "skipped", 0)
        return self.monotonic_start + self._elapsed + skipped

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Sleeps and monotonic clocks are also replaced in modules that import them by name."""
        replacements: dict[str, Callable[..., Any]] = {"sleep": self._sleep}
        for name in REAL_CLOCKS:
            unit = (lambda now: int(now * 1e9)) if name.endswith("_ns") else float
            replacements[name] = partial(self._read, self._monotonic_time, unit)
        originals = {name: getattr(time, name) for name in replacements}
        with ExitStack() as stack:
            for module in list(sys.modules.values()):
                for name in originals.keys() & getattr(module, "__dict__", {}).keys():
                    if vars(module)[name] is originals[name]:
                        stack.enter_context(patched(module, name, replacements[name]))
            # redis-py times each command and each reconnection, which must not move the clock.
            unobserved = SimpleNamespace(**{**vars(time), "monotonic": real_seconds})
            for module in REDIS_PY_TIMERS:
                if getattr(module, "time", None) is time:
                    stack.callback(setattr, module, "time", time)
                    vars(module)["time"] = unobserved
            stack.enter_context(patched(selectors.DefaultSelector, "select", self._select))
            stack.enter_context(wall_clock(partial(self._read, self.unix_time, float, real_time)))
            yield

    def _read(
        self, source: Callable[[], float], unit: Callable[[float], float], real: Callable[[], float]
    ) -> float:
        if threading.get_ident() != self._thread:
            return real()
        self._elapsed += TICK
        return unit(source())

    def _sleep(self, real: Callable[[float], None], seconds: float) -> None:
        if getcurrent() in self._clients and seconds >= 0:
            getcurrent().sleep(seconds)
        else:  # Setup or the invariant may be waiting for a key to expire.
            real(seconds)
            self._waited(seconds)

    def _select(self, real: Callable[..., Any], selector: Any, timeout: float | None = None) -> Any:
        """This is how the event loop of an async setup or invariant sleeps."""
        events = real(selector, timeout)
        if timeout and not events:
            self._waited(timeout)
        return events

    def _waited(self, seconds: float) -> None:
        if threading.get_ident() == self._thread:
            self._elapsed += seconds


@contextmanager
def real_clock_readings(client: RunningClient) -> Iterator[set[str]]:
    """Collect the names of the REAL_CLOCKS that the client reads within this context."""
    names: set[str] = set()

    def note(_: object, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in REAL_CLOCKS and getcurrent() is client:
            names.add(f"{function.__name__}()")

    previous: Any = sys.getprofile()
    collecting = gc.isenabled()
    gc.disable()  # A collection runs other libraries' callbacks, which may read a clock.
    sys.setprofile(note)
    try:
        yield names
    finally:
        if collecting:
            gc.enable()
        if hasattr(previous, "enable"):  # It is cProfile's, which `setprofile` cannot restore.
            previous.enable()
        else:
            sys.setprofile(previous)
