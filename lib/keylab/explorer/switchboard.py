"""Charge each request to the client whose code sent it, whichever connection it uses."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from greenlet import getcurrent

from keylab.explorer.actor import Actor
from keylab.explorer.connection import HeldConnection
from keylab.servers.wire import SideLine, unpack

LISTENING = {b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE", b"MONITOR"}
LISTENS = "listens for messages, and only requests with one reply can be explored"


class Switchboard:
    """`send` and `read` are for `wire.intercept`. Setup and the invariant pass straight through."""

    def __init__(self, side: SideLine) -> None:
        self.side = side
        self.refusal = ""
        self._actors: dict[object, Actor] = {}  # by greenlet
        self._clients_threads: set[threading.Thread] = set()
        self._unwatching: set[object] = set()  # connections on which it does nothing: no step
        self._process = os.getpid()

    @contextmanager
    def serving(self, actors: list[Actor]) -> Iterator[None]:
        threads = set(threading.enumerate())
        self._actors = {actor.fiber: actor for actor in actors}
        try:
            yield
        finally:
            self._clients_threads |= set(threading.enumerate()) - threads
            self._actors = {}

    def send(
        self, original: Any, connection: Any, command: Any, *args: Any, **options: Any
    ) -> None:
        actor = self._caller()
        held = actor.connections.get(connection) if actor else None
        requests = unpack(command)
        # The collector finalises forgotten pipelines at any moment, and in anyone's greenlet.
        if requests == [[b"UNWATCH"]] and not (held and held.watching):
            self._unwatching.add(connection)
            original(connection, command, *args, **options)
            return
        if not actor:
            self._refuse_other_threads()
            original(connection, command, *args, **options)
            return
        if actor.crashed:
            raise redis.ConnectionError(f"{actor.name} is not running")
        if any(request[0].upper() in LISTENING for request in requests):
            actor.refuse(LISTENS)
        if not held:
            held = HeldConnection(connection, original, self.side, actor.wait_for_turn)
            actor.connections[connection] = held
        held.unsent += requests

    def read(self, original: Any, connection: Any, *args: Any, **options: Any) -> Any:
        actor = self._caller()
        if not actor or connection in self._unwatching:
            self._unwatching.discard(connection)
            return original(connection, *args, **options)
        held = actor.connections.get(connection)
        if not held or not (held.unsent or held.replies):
            actor.refuse(LISTENS)
        return held.read(lambda: original(connection, *args, **options))

    def _caller(self) -> Actor | None:
        return self._actors.get(getcurrent()) if os.getpid() == self._process else None

    def _refuse_other_threads(self) -> None:
        if os.getpid() != self._process:  # a fork, which shows in the server's count of bytes
            return
        if self._actors or threading.current_thread() in self._clients_threads:
            self.refusal = (
                "Redis is used from another thread or greenlet, which cannot be paused. "
                "Pass that work as a client of its own"
            )
            raise redis.RedisError(self.refusal)
