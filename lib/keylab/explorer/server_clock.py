"""Reconcile the explorer's clock with the server's, which cannot be set and keeps running."""

import re
from collections.abc import Callable

from keylab.explorer.clock import Clock
from keylab.explorer.wall_clock import real_time
from keylab.servers.wire import Request

# Each command or option that takes a Unix time: its millisecond form, and the factor to that.
DEADLINES = {
    b"EXPIREAT": (b"PEXPIREAT", 1000),
    b"PEXPIREAT": (b"PEXPIREAT", 1),
    b"HEXPIREAT": (b"HPEXPIREAT", 1000),
    b"HPEXPIREAT": (b"HPEXPIREAT", 1),
    b"EXAT": (b"PXAT", 1000),
    b"PXAT": (b"PXAT", 1),
}
TAKE_EXAT = {b"SET", b"GETEX", b"MSETEX", b"HSETEX", b"HGETEX"}
UNIX_TIME = re.compile(rb"\d{10,13}")  # Any other value is long past, far off or an error.
# These reveal the server's time, which cannot be translated. Nor can anything inside a script.
USE_SERVER_TIME = {b"TIME", b"XADD", b"EXPIRETIME", b"PEXPIRETIME", b"HEXPIRETIME", b"HPEXPIRETIME"}
CARRY_LUA = {b"EVAL", b"EVAL_RO", b"SCRIPT", b"FUNCTION"}
IN_LUA = re.compile(rb"""(?i)['"](%b)['"]""" % b"|".join([*USE_SERVER_TIME, *DEADLINES]))


class ServerClock:
    """Shifts the deadlines in requests, so that each key gets the TTL that its sender meant."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._deadlines_ms: dict[int, int] = {}  # so that equal deadlines stay equal

    def new_schedule(self) -> None:
        self._deadlines_ms.clear()

    def translated(self, request: Request) -> Request:
        """The request to send. If none will do, the clock follows the server's from now on."""
        name = request[0].upper()
        if (
            name in USE_SERVER_TIME
            or (name in CARRY_LUA and any(map(IN_LUA.search, request[1:4])))
            or (name == b"RESTORE" and b"ABSTTL" in map(bytes.upper, request[4:]))
        ):
            self._clock.follows_server = True
        if self._clock.follows_server:
            return request
        return with_deadline_moved(request, self._on_the_servers_clock)

    def _on_the_servers_clock(self, given_ms: int) -> int:
        lag_ms = int((real_time() - self._clock.unix_time()) * 1000)
        return self._deadlines_ms.setdefault(given_ms, given_ms + lag_ms)


def with_deadline_moved(request: Request, move: Callable[[int], int]) -> Request:
    """The request, in which `move` has replaced a deadline's Unix time in milliseconds."""
    if (name := request[0].upper()) in DEADLINES:
        return _moved(request, 0, 2, move)
    if name in TAKE_EXAT:
        for index in range(2, len(request)):
            if request[index].upper() in (b"EXAT", b"PXAT"):
                return _moved(request, index, index + 1, move)
    return request


def _moved(request: Request, word_at: int, time_at: int, move: Callable[[int], int]) -> Request:
    if time_at >= len(request) or not UNIX_TIME.fullmatch(request[time_at]):
        return request
    moved = list(request)
    moved[word_at], factor = DEADLINES[request[word_at].upper()]
    moved[time_at] = b"%d" % move(int(request[time_at]) * factor)
    return moved
