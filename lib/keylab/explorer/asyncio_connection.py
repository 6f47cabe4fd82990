"""Send the requests of asyncio connections through plain ones, which the explorer can pause."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import redis
import redis.asyncio
from greenlet import getcurrent

from keylab.explorer.connection import PendingStep
from keylab.servers.wire import patched

SHARED_OPTIONS = {"path", "db", "protocol", "encoding", "encoding_errors", "decode_responses"}


class Carrier(redis.UnixDomainSocketConnection):
    """A plain connection whose read returns the pending step, instead of waiting for its turn."""


class CarriedConnection(redis.asyncio.UnixDomainSocketConnection):
    """An asyncio connection that is tied to no event loop, so any client can use one of setup's."""

    carrier: Any

    @property
    def is_connected(self) -> bool:
        return self.carrier._sock is not None

    async def connect(self) -> None:
        self.carrier.connect()

    async def disconnect(self, *args: Any, **options: Any) -> None:
        self.carrier.disconnect()

    async def can_read(self) -> bool:
        return False

    can_read_destructive = can_read  # its name before redis-py 8

    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        self.carrier.send_packed_command(command)

    async def read_response(self, disable_decoding: bool = False, *args: Any, **_: Any) -> Any:
        while isinstance(reply := self.carrier.read_response(disable_decoding), PendingStep):
            await getcurrent().turn(reply)
        return reply


def carrying(path: str) -> AbstractContextManager[None]:
    """Within this context, each new asyncio connection to `path` becomes a CarriedConnection."""

    def create(original: Callable[..., None], connection: Any, **options: Any) -> None:
        original(connection, **options)
        if os.path.realpath(connection.path) == os.path.realpath(path):
            connection.__class__ = CarriedConnection
            shared = {name: options[name] for name in SHARED_OPTIONS & options.keys()}
            connection.carrier = Carrier(**shared)  # type: ignore[abstract, no-untyped-call]

    return patched(redis.asyncio.UnixDomainSocketConnection, "__init__", create)
