"""Split what a client sends on a connection into atomic steps, and hold each until its turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any

import redis

from keylab.explorer.story import NO_REPLY_YET, Place
from keylab.servers.wire import Request, SideLine, pack

ENDS_MULTI = (b"EXEC", b"DISCARD")
ENDS_WATCH = (*ENDS_MULTI, b"UNWATCH")
TIMEOUT_POSITIONS = {
    b"BLPOP": -1, b"BRPOP": -1, b"BRPOPLPUSH": -1, b"BLMOVE": -1, b"BZPOPMIN": -1, b"BZPOPMAX": -1,
    b"WAIT": -1, b"WAITAOF": -1, b"BLMPOP": 1, b"BZMPOP": 1,
}  # fmt: skip


@dataclass(eq=False)
class PendingStep:
    """A step that a client is ready to take."""

    connection: HeldConnection
    requests: list[Request]
    blocked: bool = False  # The server already has the command, and the step takes its reply.
    frames: Iterable[tuple[FrameType, int]] = ()  # the sender's stack, with line numbers
    task: Any = None  # This field and those below are only for asyncio.
    task_number: int = 0
    fate: Any = None  # the future that the task awaits
    overtaken: int = 0  # how many of the client's timers have ended while it waited

    @cached_property
    def place(self) -> Place:
        """Where in the client's code it is sent. This is slow, so it is found only on demand."""
        return tuple((frame.f_code.co_filename, line) for frame, line in self.frames)

    @property
    def may_time_out(self) -> bool:
        return float(self.requests[0][_timeout_position(self.requests[0])]) > 0


class HeldConnection:
    """One client's use of a redis-py connection. A step is sent when its first reply is wanted.

    Everything above the socket is redis-py's own, so pipelines, WATCH and retries act as they do
    in production.
    """

    _receive: Callable[[], Any]
    _blocked: tuple[int, Request] | None = None  # our CLIENT ID, and the blocking command

    def __init__(
        self,
        connection: Any,
        send: Callable[..., None],
        side: SideLine,
        translate: Callable[[Request], Request],
    ) -> None:
        self.plain, self._send, self._side, self._translate = connection, send, side, translate
        self.unsent: deque[Request] = deque()
        self._replies: deque[Any] = deque()
        self._queued: list[Request] = []  # the commands so far of a MULTI that is sent one by one
        self._state: set[bytes] = set()  # commands whose effect on the connection still lasts

    @property
    def watching(self) -> bool:
        return b"WATCH" in self._state

    @property
    def expects_reply(self) -> bool:
        return bool(self.unsent or self._replies or self._blocked)

    def drop(self) -> None:
        """Act as if the connection were lost. Reconnecting is slow, so it is avoided if safe."""
        if self._blocked or self._state:
            self.plain.disconnect()
        if self._blocked:
            self._settle()  # Otherwise the server could still hand it the next pushed item.
        self.unsent.clear()
        self._replies.clear()
        self._queued, self._state, self._blocked = [], set(), None

    def next_step(self, receive: Callable[[], Any]) -> PendingStep | None:
        """The step that must be taken before a reply can be read, or None if one is ready."""
        self._receive = receive
        if self._replies:
            return None
        if self._blocked:
            return PendingStep(self, [self._blocked[1]], blocked=True)
        requests = [self.unsent.popleft()]
        in_multi = bool(self._queued) or _name(requests[0]) == b"MULTI"
        while in_multi and self.unsent and _name(requests[-1]) not in ENDS_MULTI:
            requests.append(self.unsent.popleft())
        if in_multi and _name(requests[-1]) not in ENDS_MULTI:  # Nothing runs before EXEC.
            self._queued += requests
            self._exchange(requests)
            return None
        return PendingStep(self, self._queued + requests)

    def next_reply(self) -> Any:
        reply = self._replies.popleft()
        if isinstance(reply, redis.ResponseError):
            raise reply
        return reply

    def take(self, requests: list[Request]) -> Any:
        """Take a step, and return its last reply.

        A blocking command really blocks, so the server decides who is served. It is sent without
        its timeout. If its second step is taken before it has an answer, it is made to time out.
        """
        if self._blocked:
            self._side.ask("CLIENT", "UNBLOCK", self._blocked[0], "TIMEOUT")
        elif at := _timeout_position(requests[0]):
            for_ever = list(requests[0])
            for_ever[at] = b"0"
            self._write([[b"CLIENT", b"ID"], for_ever])
            self._blocked = self._receive(), requests[0]
            if not self.answered():
                return NO_REPLY_YET
        else:
            unsent, self._queued = requests[len(self._queued) :], []
            return self._exchange(unsent)
        self._blocked = None
        return self._collect()

    def answered(self) -> bool:
        self._settle()
        return bool(self.plain.can_read(0))

    def _settle(self) -> None:
        """Wait until the server has dealt with all that was sent to it on any connection."""
        for _ in range(2):  # The first PING may overtake other connections, but the second cannot.
            self._side.ask("PING")

    def _exchange(self, requests: list[Request]) -> Any:
        self._write(requests)
        for name in map(_name, requests):
            reply = self._collect()
            if name in (b"WATCH", b"MULTI", b"SELECT"):
                self._state.add(name)
            elif name in ENDS_WATCH:
                self._state &= {b"SELECT"}
        return reply

    def _write(self, requests: list[Request]) -> None:
        self._send(self.plain, packed(map(self._translate, requests)), False)

    def _collect(self) -> Any:
        try:
            self._replies.append(self._receive())
        except redis.ResponseError as error:
            self._replies.append(error.with_traceback(None))
        return self._replies[-1]


def packed(requests: Iterable[Request]) -> list[bytes]:
    return [b"".join(map(pack, map(tuple, requests)))]


def _name(request: Request) -> bytes:
    return request[0].upper()


def _timeout_position(request: Request) -> int:
    """The index of a blocking command's timeout. It is 0 if there is no valid timeout."""
    name = _name(request)
    try:
        if name in (b"XREAD", b"XREADGROUP"):
            words = [word.upper() for word in request]
            first = 4 if name == b"XREADGROUP" else 1  # past the names of group and consumer
            at = words.index(b"BLOCK", first, words.index(b"STREAMS", first)) + 1
        else:
            at = TIMEOUT_POSITIONS.get(name, 0)
        return at if at and float(request[at]) >= 0 else 0
    except (ValueError, IndexError):
        return 0
