"""Cut what a client sends on one connection into atomic steps, and hold each back for its turn."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import redis

from keylab.explorer.story import NO_REPLY_YET
from keylab.servers.wire import Request, SideLine, pack

ENDS_MULTI = (b"EXEC", b"DISCARD")
TIMEOUT_LAST = {
    b"BLPOP", b"BRPOP", b"BRPOPLPUSH", b"BLMOVE", b"BZPOPMIN", b"BZPOPMAX", b"WAIT", b"WAITAOF",
}  # fmt: skip


@dataclass(slots=True)
class Pending:
    """A step that a client is ready to take."""

    requests: list[Request]
    run: Callable[[], Any]  # takes it, and returns the last reply
    answered: Callable[[], bool] | None = None  # only for a command that is blocked in the server
    may_time_out: bool = False


class HeldConnection:
    """One client's use of a redis-py connection. A step is sent when its first reply is wanted.

    Everything above the socket is redis-py's own, so pipelines, WATCH and retries act as they do
    in production.
    """

    def __init__(
        self,
        connection: Any,
        send: Callable[..., None],
        side: SideLine,
        wait_for_turn: Callable[[Pending], None],
    ) -> None:
        self.connection, self._send, self._side = connection, send, side
        self._wait_for_turn = wait_for_turn
        self.unsent: deque[Request] = deque()
        self.replies: deque[Any] = deque()
        self._queued: list[Request] = []  # an open MULTI, sent a command at a time
        self._state: set[bytes] = set()  # commands whose effect on the connection still lasts
        self._blocked_id: int | None = None

    @property
    def watching(self) -> bool:
        return b"WATCH" in self._state

    def drop(self) -> None:
        """A socket with no state on the server is as good as a new one, and much quicker."""
        if self._blocked_id is not None:
            self.connection.disconnect()
            self._settle()  # or the next push could still be served to it
        elif self._state:
            self.connection.disconnect()
        self.unsent.clear()
        self.replies.clear()
        self._queued, self._state, self._blocked_id = [], set(), None

    def read(self, receive: Callable[[], Any]) -> Any:
        if not self.replies:
            try:
                self._take_next_step(receive)
            except BaseException:
                self.drop()
                raise
        reply = self.replies.popleft()
        if isinstance(reply, redis.ResponseError):
            raise reply
        return reply

    def _take_next_step(self, receive: Callable[[], Any]) -> None:
        requests = [self.unsent.popleft()]
        in_multi = bool(self._queued) or _name(requests[0]) == b"MULTI"
        while in_multi and self.unsent and _name(requests[-1]) not in ENDS_MULTI:
            requests.append(self.unsent.popleft())
        if in_multi and _name(requests[-1]) not in ENDS_MULTI:  # nothing runs yet
            self._queued += requests
            self._exchange(requests, receive)
        elif not in_multi and (at := _timeout_position(requests[0])):
            self._take_blocking_step(requests[0], at, receive)
        else:
            step, self._queued = self._queued + requests, []
            self._wait_for_turn(Pending(step, lambda: self._exchange(requests, receive)))

    def _take_blocking_step(self, request: Request, at: int, receive: Callable[[], Any]) -> None:
        """The command really blocks, so the server decides who is served. We decide on timeouts."""

        def answered() -> bool:
            self._settle()
            return bool(self.connection.can_read(0))

        def begin() -> Any:
            self._write([[b"CLIENT", b"ID"], [*request[:at], b"0", *request[at + 1 :]]])
            self._blocked_id = receive()
            return finish() if answered() else NO_REPLY_YET

        def finish() -> Any:
            assert self._blocked_id is not None
            if not answered():
                self._side.ask("CLIENT", "UNBLOCK", self._blocked_id, "TIMEOUT")
            self._blocked_id = None
            return self._collect(receive)

        self._wait_for_turn(Pending([request], begin))
        if not self.replies:
            self._wait_for_turn(Pending([request], finish, answered, float(request[at]) > 0))

    def _settle(self) -> None:
        """Wait until the server has dealt with all that was sent to it on any connection."""
        for _ in range(2):  # the first may be handled ahead of the rest; the second cannot
            self._side.ask("PING")

    def _exchange(self, requests: list[Request], receive: Callable[[], Any]) -> Any:
        self._write(requests)
        for request in requests:
            reply = self._collect(receive)
            if _name(request) in (b"WATCH", b"MULTI", b"SELECT"):
                self._state.add(_name(request))
            elif _name(request) in (*ENDS_MULTI, b"UNWATCH"):
                self._state &= {b"SELECT"}
        return reply

    def _write(self, requests: list[Request]) -> None:
        self._send(self.connection, [b"".join(pack(tuple(each)) for each in requests)], False)

    def _collect(self, receive: Callable[[], Any]) -> Any:
        try:
            self.replies.append(receive())
        except redis.ResponseError as error:
            self.replies.append(error.with_traceback(None))
        return self.replies[-1]


def _name(request: Request) -> bytes:
    return request[0].upper()


def _timeout_position(request: Request) -> int | None:
    """None if the command cannot block, or has a timeout that the server will refuse."""
    name = _name(request)
    try:
        if name in TIMEOUT_LAST:
            at = len(request) - 1
        elif name in (b"BLMPOP", b"BZMPOP"):
            at = 1
        elif name in (b"XREAD", b"XREADGROUP"):
            words = [word.upper() for word in request]
            first = 4 if name == b"XREADGROUP" else 1  # past the names of group and consumer
            at = words.index(b"BLOCK", first, words.index(b"STREAMS", first)) + 1
        else:
            return None
        return at if float(request[at]) >= 0 else None
    except (ValueError, IndexError):
        return None
