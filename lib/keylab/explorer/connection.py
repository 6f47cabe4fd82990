"""A redis-py connection that holds each atomic step back until the scheduler lets it go."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import redis

from keylab.servers.wire import Request, pack, unpack

if TYPE_CHECKING:
    from keylab.explorer.actor import Actor

LISTENING = {b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE", b"MONITOR"}
STATEFUL = {b"WATCH", b"MULTI", b"SELECT"}


class PausingConnection(redis.UnixDomainSocketConnection):
    """Requests wait here, and a step is sent when its first reply is wanted.

    Everything above the socket is redis-py's own, so pipelines, WATCH and retries act as they do
    in production.
    """

    host = ""  # redis-py declares it for every connection

    def __init__(self, actor: Actor, **options: Any) -> None:
        super().__init__(**options)
        self.actor = actor
        actor.connections.append(self)
        self._waiting: deque[Request] = deque()
        self._replies: deque[Any] = deque()
        self._queued: list[Request] = []  # an open MULTI, sent a command at a time
        self._state: set[bytes] = set()
        self._handshaking = False

    def connect_check_health(self, *args: Any, **options: Any) -> None:
        if not self._sock:
            self._handshaking = True
            try:
                super().connect_check_health(*args, **options)
            finally:
                self._handshaking = False

    def disconnect(self, *args: Any, **options: Any) -> None:
        """A socket with no state on the server is as good as a new one, and much quicker."""
        self._waiting.clear()
        self._replies.clear()
        self._queued = []
        if self._state or self._handshaking:
            self._state.clear()
            super().disconnect(*args, **options)

    def close(self) -> None:
        super().disconnect()

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        if self._handshaking:
            return super().send_packed_command(command, check_health)  # type: ignore[no-any-return]
        self.actor.require_alive()
        self.connect()
        self._waiting.extend(unpack(command))

    def read_response(self, *args: Any, **options: Any) -> Any:
        if self._handshaking:
            return super().read_response(*args, **options)
        if not self._replies:
            self._run_next_step(args, options)
        reply = self._replies.popleft()
        if isinstance(reply, redis.ResponseError):
            raise reply
        return reply

    def _run_next_step(self, args: Any, options: Any) -> None:
        names = [self._waiting[0][0].upper()] if self._waiting else []
        if not names or names[0] in LISTENING:
            self.actor.refuse(
                "listens for messages, and only requests with one reply can be explored"
            )
        requests = [self._waiting.popleft()]
        in_multi = bool(self._queued) or names[0] == b"MULTI"
        while in_multi and self._waiting and names[-1] not in (b"EXEC", b"DISCARD"):
            requests.append(self._waiting.popleft())
            names.append(requests[-1][0].upper())

        def exchange() -> Any:
            return self._exchange(requests, names, args, options)

        if in_multi and names[-1] not in (b"EXEC", b"DISCARD"):  # nothing runs yet
            self._queued += requests
            exchange()
            return
        step, self._queued = self._queued + requests, []
        try:
            self.actor.take_step(step, exchange)
        except BaseException:
            self.disconnect()
            raise

    def _exchange(
        self, requests: list[Request], names: list[bytes], args: Any, options: Any
    ) -> Any:
        before = self._state | STATEFUL.intersection(names)
        self._state.add(b"awaiting a reply")
        super().send_packed_command([b"".join(pack(tuple(r)) for r in requests)], False)
        for _ in requests:
            try:
                self._replies.append(super().read_response(*args, **options))
            except redis.ResponseError as error:
                self._replies.append(error.with_traceback(None))
        ended = names[-1] in (b"EXEC", b"DISCARD", b"UNWATCH")
        self._state = before & {b"SELECT"} if ended else before
        return self._replies[-1]
