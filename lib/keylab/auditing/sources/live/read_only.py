"""A connection to someone's server that can only read, and no faster than it is told."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import hiredis
import redis

from keylab.errors import ServerError
from keylab.layout import batched
from keylab.servers.wire import pack

# All that an audit sends, after redis-py's handshake.
COMMANDS = frozenset({
    "INFO", "SELECT", "READONLY", "CONFIG GET", "COMMAND INFO", "CLIENT NO-TOUCH", "SCAN", "TYPE",
    "PTTL", "EXISTS", "MEMORY USAGE", "OBJECT ENCODING", "OBJECT IDLETIME", "OBJECT REFCOUNT",
    "STRLEN", "LLEN", "SCARD", "ZCARD", "HLEN", "XLEN", "GETRANGE", "LRANGE", "SSCAN", "ZRANGE",
    "HSCAN", "HTTL", "XRANGE", "XINFO GROUPS", "XPENDING", "CLIENT SETNAME", "SLOWLOG GET",
    "SLOWLOG LEN", "COMMAND GETKEYS", "COMMAND DOCS",
})  # fmt: skip
CLIENT_NAME = "keylab-audit"  # by which an audit knows its own entries in a slow log
NEEDS = "An audit needs the permissions +@read +@connection +info."
TIMEOUT_SECONDS, BATCH = 30, 400
# The options of the user's client that say how to reach the server. No others are copied.
REACHING = ("host", "port", "path", "username", "password", "credential_provider", "ssl_")


class RateLimit:
    """Spaces commands out, over all the connections that share it."""

    def __init__(self, per_second: float | None) -> None:
        self.per_second = per_second
        # A server runs a pipeline without a break, so a batch must be brief too.
        self.batch = BATCH if per_second is None else min(max(int(per_second / 20), 1), BATCH)
        self._free_at = 0.0

    def wait(self, commands: int) -> None:
        if self.per_second is not None:
            time.sleep(max(self._free_at - time.monotonic(), 0))
            self._free_at = time.monotonic() + commands / self.per_second


class ReadOnlyConnection:
    """A connection of its own, made as the pool would make one. The pool is left as it was."""

    def __init__(self, pool: redis.ConnectionPool, limit: RateLimit, address: str = "") -> None:
        given = pool.connection_kwargs
        options = {name: value for name, value in given.items() if name.startswith(REACHING)}
        kind = pool.connection_class
        if "connection_pool" in given:  # Sentinel's connections ask it where the primary is
            options["connection_pool"] = given["connection_pool"]
        if address:  # another node of the same cluster
            host, _, port = address.rpartition(":")
            if options.pop("path", None):
                kind = redis.Connection
            options |= {"host": host or options["host"], "port": int(port)}
        self._connection: Any = kind(
            **options,
            protocol=2,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=given.get("socket_connect_timeout") or TIMEOUT_SECONDS,
        )
        self.limit = limit
        self._reader = hiredis.Reader(notEnoughData=...)
        try:
            self._connection.connect()
        except redis.AuthenticationError:
            raise ServerError("The server refused the user name or password.") from None
        except (redis.RedisError, OSError) as error:
            raise ServerError(f"Cannot reach the server: {_cause(error)}.") from None
        # redis-py takes longer over a reply than the server does, and there are four for each key.
        self._socket = self._connection._sock
        if not isinstance(self._socket, socket.socket):
            raise ServerError("An audit needs a real server, and this client has none.")
        self.ask("CLIENT SETNAME", CLIENT_NAME)

    def ask(self, command: str, *arguments: Any) -> Any:
        return self.ask_each(command, [arguments])[0]

    def ask_each(self, command: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
        """One reply for each row of arguments. A refusal is returned, as a `hiredis.ReplyError`."""
        replies = []
        for batch in batched(rows, self.limit.batch):
            words = _words(command)
            self._send(b"".join([pack(words + row) for row in batch]), len(batch))
            replies += self._receive(len(batch))
        return replies

    def ask_about(self, command: str, names: list[bytes]) -> list[Any]:
        return self.ask_each(command, [(name,) for name in names])

    def begin(self, commands: Sequence[str], names: list[bytes]) -> Callable[[], list[list[Any]]]:
        """Send each command for a page of keys, and return a function that collects the replies.

        This runs for every key, so names are packed once, and the caller can work meanwhile.
        """
        arguments = [b"$%d\r\n%b\r\n" % (len(name), name) for name in names]
        for command in commands:
            start = pack((*_words(command), b"")).removesuffix(b"$0\r\n\r\n")
            self._send(start.join([b"", *arguments]), len(names))
        return lambda: [self._receive(len(names)) for _ in commands]

    def _send(self, commands: bytes, count: int) -> None:
        self.limit.wait(count)
        with _reporting_loss():
            self._socket.sendall(commands)

    def _receive(self, count: int) -> list[Any]:
        with _reporting_loss():
            replies = list(islice(iter(self._reader.gets, ...), count))
            while len(replies) < count:
                if not (received := self._socket.recv(65_536)):
                    raise ConnectionResetError(0, "it closed the connection")
                self._reader.feed(received)
                replies += islice(iter(self._reader.gets, ...), count - len(replies))
        return replies

    def close(self) -> None:
        self._connection.disconnect()


def refused(reply: Any) -> bool:
    return isinstance(reply, hiredis.ReplyError)


def code_of(refusal: object) -> str:
    """The first word of an error reply. The rest may quote a key, and is never shown."""
    return str(refusal).partition(" ")[0]


def _words(command: str) -> tuple[bytes, ...]:
    if command not in COMMANDS:
        raise ValueError(f"an audit does not send {command}")
    return tuple(command.encode().split())


@contextmanager
def _reporting_loss() -> Iterator[None]:
    try:
        yield
    except (OSError, hiredis.ProtocolError) as error:
        raise ServerError(f"Lost the server: {_cause(error)}.") from None


def _cause(error: BaseException) -> str:
    """The operating system's message only, since the others may quote the password."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, TimeoutError):
            return "it did not answer in time"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__context__
    return "it did not answer as a Redis does (does it need rediss://?)"
