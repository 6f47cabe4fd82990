"""Assign each request to the client whose code sent it, whichever connection it uses."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from greenlet import getcurrent

from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.asyncio_connection import Carrier
from keylab.explorer.client import RunningClient
from keylab.explorer.connection import HeldConnection, packed
from keylab.servers.wire import Request, SideLine, unpack

LISTENING = {b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE", b"MONITOR"}
LISTENS = "listens for messages, and only requests with one reply can be explored"


class Router:
    """`send` and `read` are for `wire.intercept`. Setup and the invariant pass straight through."""

    refusal = ""

    def __init__(self, side: SideLine, translate: Callable[[Request], Request]) -> None:
        self._side, self._translate, self._process = side, translate, os.getpid()
        self._clients: list[RunningClient] = []
        self._clients_threads: set[threading.Thread] = set()
        self._unwatching: set[object] = set()  # connections whose UNWATCH was sent at once

    @contextmanager
    def serving(self, clients: list[RunningClient]) -> Iterator[None]:
        threads, self._clients = set(threading.enumerate()), clients
        try:
            yield
        finally:
            self._clients_threads |= set(threading.enumerate()) - threads
            self._clients = []

    def send(
        self, original: Any, connection: Any, command: Any, *args: Any, **options: Any
    ) -> None:
        client, requests = self._caller(), unpack(command)
        # Translate a held request now too, so that its deadline is fixed before anyone sleeps.
        translated = list(map(self._translate, requests))
        held = client.connections.get(connection) if client else None
        # The garbage collector makes an abandoned pipeline send UNWATCH at any moment, and in any
        # client's greenlet. That must not count as a step.
        if requests == [[b"UNWATCH"]] and not (held and held.watching):
            self._unwatching.add(connection)
            original(connection, command, *args, **options)
        elif not client:
            self._refuse_other_threads()
            original(
                connection,
                command if translated == requests else packed(translated),
                *args,
                **options,
            )
        elif client.crashed:
            raise redis.ConnectionError(f"{client.name} is not running")
        elif any(request[0].upper() in LISTENING for request in requests):
            client.refuse(LISTENS)
        elif isinstance(connection, Carrier) != isinstance(client, AsyncioClient):
            client.refuse(
                "mixes the two kinds of client: a coroutine function must use redis.asyncio, and "
                "a plain function must use plain redis-py"
            )
        else:
            held = held or HeldConnection(connection, original, self._side, self._translate)
            client.connections[connection] = held
            held.unsent += requests

    def read(self, original: Any, connection: Any, *args: Any, **options: Any) -> Any:
        client, receive = self._caller(), partial(original, connection, *args, **options)
        if not client or connection in self._unwatching:
            self._unwatching.discard(connection)
            return receive()
        held = client.connections.get(connection)
        if not held or not held.expects_reply:
            client.refuse(LISTENS)
        while step := held.next_step(receive):
            if isinstance(connection, Carrier):
                return step
            client.wait_for_turn(step)
        return held.next_reply()

    def _caller(self) -> RunningClient | None:
        current = getcurrent()
        return current if current in self._clients and os.getpid() == self._process else None

    def _refuse_other_threads(self) -> None:
        by_a_client = self._clients or threading.current_thread() in self._clients_threads
        # A forked process is caught later, by the server's count of bytes.
        if by_a_client and os.getpid() == self._process:
            self.refusal = (
                "Redis is used from another thread or greenlet, which cannot be paused. "
                "Pass that work as a client of its own."
            )
            raise redis.RedisError(self.refusal)
