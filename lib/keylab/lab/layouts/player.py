"""Call layouts thousands of times on a few items, under a clock that keylab sets.

Use it only in a forked process. What has seen a later time may refuse the real one afterwards, as
an id generator does.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from keylab.explorer.connection import TIMEOUT_POSITIONS, packed
from keylab.explorer.server_clock import with_deadline_moved
from keylab.explorer.wall_clock import real_seconds, real_time, wall_clock
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.answers.agreement import comparable
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import CallFailed, NoAnswer
from keylab.results.runs import HINT
from keylab.servers.wire import Request, intercept, patched, unpack

Load = Callable[[Entry, int], Any]

MOVE_TTLS = Path(__file__).with_name("move_ttls.lua").read_bytes()
UNBLOCKED = Path(__file__).with_name("unblocked.lua").read_bytes()
CALLS = 4_000  # that `seconds` are for
GRACE = 0.05  # the share of `seconds` by which the calls may fall behind that pace
HOLD_SECONDS = 0.05  # how far a TTL may run down before it is put back
YEAR = 366 * 86_400


class Player:
    """Its clock never goes back. Calls that are too slow raise Stuck."""

    tick_us = 1  # from one reading of the clock to the next, so that timestamps keep their order
    error: CallFailed | None = None  # the first since the layouts were loaded

    def __init__(self, entries: list[Entry], load: Load, n: int, seconds: float) -> None:
        self.entries, self.n, self._load, self._seconds = entries, n, load, seconds
        self.item = n // 2  # The ends are often special.
        self.too_slow = f"it is too slow to repeat{HINT}raise repeat_seconds={seconds:g}"
        self._now_us, self._watchdog = int(real_time() * 1e6), Watchdog(seconds * GRACE)
        self._operation = ""  # that is being called

    @contextmanager
    def running(self) -> Iterator[None]:
        self.nodes = [node for entry in self.entries for node in entry.r.connect_to_nodes()]
        no_sleep = patched(time, "sleep", lambda sleep, seconds: None)  # Only keylab moves time.
        with wall_clock(self._read), no_sleep, self._watchdog.running(), ExitStack() as taps:
            for entry in self.entries:
                taps.enter_context(intercept(entry.r, partial(self._send, entry)))
            yield

    def load(self) -> None:
        """Load afresh, on a whole second, so that no limiter's window is just about to end."""
        self._now_us = math.ceil(self._now_us / 1e6) * 1_000_000
        for node in self.nodes:
            node.flushall()
            node.function_flush()
        for entry in self.entries:
            entry.unload.close()
            with self._watchdog:
                entry.loaded = self._load(entry, self.n)
        for node in self.nodes:
            node.config_resetstat()
        self.error, self._deadline = None, real_seconds() + self._seconds * GRACE

    def call(self, entry: Entry, name: str, item: int) -> Any:
        self._deadline += self._seconds / CALLS
        if real_seconds() > self._deadline:
            raise Stuck
        self._operation = name
        try:
            with self._watchdog:
                return entry.loaded[name].answer(item)
        except CallFailed as error:
            self.error = self.error or error
            return NoAnswer.raised(error.__cause__)
        finally:
            self._operation = ""

    def move_clock(self, seconds: int) -> None:
        self._now_us += seconds * 1_000_000

    def _read(self) -> float:
        self._now_us += self.tick_us
        return self._now_us / 1e6

    def _send(
        self, entry: Entry, original: Any, connection: Any, command: Any, *args: Any, **options: Any
    ) -> Any:
        requests = unpack(command)
        if self._operation:
            entry.note_sent(self._operation, requests)
        adapted = list(map(self._adapted, requests))
        return original(
            connection, command if adapted == requests else packed(adapted), *args, **options
        )

    def _adapted(self, request: Request) -> Request:
        """There is no other client to wait for, so a blocking command times out at once."""
        if (name := request[0].upper()) in TIMEOUT_POSITIONS and name.startswith(b"B"):
            return [b"EVAL", UNBLOCKED, b"0", *request]
        if name in (b"XREAD", b"XREADGROUP") and b"BLOCK" in request:
            return request[: (at := request.index(b"BLOCK"))] + request[at + 2 :]
        return request


class StillPlayer(Player):
    """No time passes for the keys either, until `pass_a_year`."""

    def load(self) -> None:
        self._held = real_seconds()
        super().load()

    def call(self, entry: Entry, name: str, item: int) -> Any:
        if (passed := real_seconds() - self._held) > HOLD_SECONDS:
            self._held += passed
            self._move_ttls(passed)
        return comparable(super().call(entry, name, item))

    def pass_a_year(self) -> None:
        self.move_clock(YEAR)
        self._move_ttls(-YEAR)

    def _move_ttls(self, seconds: float) -> None:
        for node in self.nodes:
            node.eval(MOVE_TTLS, 0, round(seconds * 1000))

    def _adapted(self, request: Request) -> Request:
        """A deadline, as in EXPIREAT, gives the key the TTL that its sender meant."""
        lag_ms = int(real_time() * 1000) - self._now_us // 1000
        return with_deadline_moved(super()._adapted(request), lambda given_ms: given_ms + lag_ms)
