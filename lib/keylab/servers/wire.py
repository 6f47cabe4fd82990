"""Watch what a client sends and receives, and put it into words."""

import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache, partial
from types import CoroutineType
from typing import Any

import hiredis
import redis
from redis import RedisCluster
from redis.asyncio.connection import AbstractConnection as AsyncConnection
from redis.connection import AbstractConnection

from keylab.errors import ServerError
from keylab.layout import Client
from keylab.lua import SCRIPT_NAMES

Request = list[bytes]
SCRIPT_COMMANDS = (b"EVAL", b"EVALSHA", b"EVAL_RO", b"EVALSHA_RO")
TOKEN = re.compile(r"\b(?:[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
LOOPBACK = ("127.0.0.1", "::1")
HANDSHAKE = "on_connect_check_health" if redis.VERSION >= (6,) else "on_connect"

_patching = threading.Lock()
_real_path = lru_cache(os.path.realpath)  # It is needed for each write, also in timed calls.
pack: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command


def unpack(chunks: Iterable[bytes]) -> list[Request]:
    """The commands in what redis-py handed to the socket."""
    reader = hiredis.Reader()
    requests: list[Request] = []
    for chunk in chunks:  # Read after each chunk, since hiredis is slow on a long buffer.
        reader.feed(chunk)
        requests += iter(reader.gets, False)
    return requests


def node_clients(r: Client) -> list[Client]:
    """The plain clients through which `r` talks: itself, or one for each node of a cluster."""
    if isinstance(r, RedisCluster):
        return [r.get_redis_connection(node) for node in r.get_primaries()]
    return [r]


@contextmanager
def patched(
    owner: Any, name: str, around: Callable[..., Any], only: Callable[[Any], bool] | None = None
) -> Iterator[None]:
    """Send calls of `owner.name(...)` to `around(original, ...)`.

    Several patches of one name may end in any order. With `only`, a method is patched only for
    the instances that it accepts.
    """

    def patch(*args: Any, **options: Any) -> Any:
        if marks["ended"] or (only and not only(args[0])):
            return original(*args, **options)
        return around(original, *args, **options)

    # Like a built-in, a module's function must not become a method when a class keeps it.
    installed = patch if isinstance(owner, type) else staticmethod(patch)
    marks = vars(installed)
    with _patching:
        original = getattr(owner, name)
        marks.update(ended=False, original=original)
        setattr(owner, name, installed)
    try:
        yield
    finally:
        with _patching:
            marks["ended"] = True
            while getattr(current := getattr(owner, name), "ended", None) is True:
                setattr(owner, name, current.original)


def _address(connection: Any) -> object:
    if path := getattr(connection, "path", None):
        return _real_path(path)
    if hasattr(connection, "connection_pool"):  # Sentinel, where the host may change
        return connection.connection_pool
    return "localhost" if connection.host in LOOPBACK else connection.host, int(connection.port)


def reporting(call: Callable[[], Any], report: Callable[[Any], object]) -> Any:
    """Make the call, and pass its result or error to `report`. A coroutine reports at its end."""
    try:
        outcome = call()
    except BaseException as error:
        report(error)
        raise
    if isinstance(outcome, CoroutineType):
        return _reporting_later(outcome, report)
    report(outcome)
    return outcome


async def _reporting_later(work: Awaitable[Any], report: Callable[[Any], object]) -> Any:
    try:
        outcome = await work
    except BaseException as error:
        report(error)
        raise
    report(outcome)
    return outcome


@contextmanager
def intercept(
    r: Client,
    send: Callable[..., Any],
    read: Callable[..., Any] | None = None,
    *,
    handshakes: bool = False,
) -> Iterator[None]:
    """Stand between `r`'s servers and every redis-py connection in this process, plain or asyncio.

    `send` and `read` get redis-py's own method, then the connection and the method's arguments.
    """
    pools = [client.connection_pool for client in node_clients(r)]
    examples = [pool.connection_class(**pool.connection_kwargs) for pool in pools]
    addresses = set(map(_address, examples))
    greeting: set[Any] = set()

    def greet(original: Any, connection: Any, *args: Any, **options: Any) -> Any:
        greeting.add(connection)
        handshake = partial(original, connection, *args, **options)
        return reporting(handshake, lambda _: greeting.discard(connection))

    def is_watched(connection: Any) -> bool:
        return connection not in greeting and _address(connection) in addresses

    with ExitStack() as stack:
        for kind in (AbstractConnection, AsyncConnection):
            stack.enter_context(patched(kind, "send_packed_command", send, is_watched))
            if not handshakes:
                stack.enter_context(patched(kind, HANDSHAKE, greet))
            if read:  # fakeredis has a read_response of its own
                used = type(examples[0]) if isinstance(examples[0], kind) else kind
                owner = next(each for each in used.__mro__ if "read_response" in vars(each))
                stack.enter_context(patched(owner, "read_response", read, is_watched))
        yield


def tap(
    r: Client, sent: Callable[[Any], object], handshakes: bool = False
) -> AbstractContextManager[None]:
    """Report each write to `r`'s servers, by any client, thread or task."""

    def send(original: Any, connection: Any, command: Any, *args: Any, **options: Any) -> Any:
        sent(command)
        return original(connection, command, *args, **options)

    return intercept(r, send, handshakes=handshakes)


class SideLine:
    """A bare socket to a private server, for commands that must bypass `intercept`."""

    def __init__(self, line: socket.socket) -> None:
        self._line, self._reader = line, hiredis.Reader()
        self._writes: list[int] = []  # sizes; appending is safe from any thread
        self._explained = 0

    @classmethod
    @contextmanager
    def to(cls, r: Client) -> Iterator["SideLine"]:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(r.connection_pool.connection_kwargs["path"])
            side = cls(line)
            with tap(r, lambda chunks: side._writes.extend(map(len, chunks)), handshakes=True):
                side.unseen_bytes()
                yield side

    def ask(self, *words: bytes | str | int) -> Any:
        request = pack(words)
        self._writes.append(len(request))
        self._line.sendall(request)
        while (reply := self._reader.gets()) is False:
            received = self._line.recv(65536)
            if not received:
                raise ServerError("The private server has stopped.")
            self._reader.feed(received)
        if isinstance(reply, hiredis.ReplyError):
            raise ServerError(f"The private server refused {words[0]!r}: {reply}")
        return reply

    def unseen_bytes(self) -> int:
        """How many bytes reached the server without passing `intercept`, since the last call."""
        received = info_number(self.ask("INFO", "stats"), b"total_net_input_bytes")
        writes, self._writes = self._writes, []
        unseen = received - self._explained - sum(writes)
        self._explained = received
        return unseen


def info_number(info: bytes, field: bytes) -> int:
    return int(info.partition(field + b":")[2].partition(b"\r")[0])


class Wording:
    """Shows requests and replies as redis-cli would take them, the same on every run.

    Random tokens are numbered in order of appearance, and a script is shown by its file's name.
    """

    def __init__(self, longest: int = 60) -> None:
        self.longest = longest
        self.tokens: dict[str, int] = {}

    def request(self, request: Request, most: int = 12) -> str:
        words = [self._word(word) for word in request[:most]]
        if request[0].upper() in SCRIPT_COMMANDS and len(request) > 1:
            words[1] = SCRIPT_NAMES.get(request[1], words[1])
        return " ".join(words + _more(len(request), most))

    def reply(self, reply: Any, most: int = 8) -> str:
        if isinstance(reply, dict):
            reply = [part for pair in reply.items() for part in pair]
        if isinstance(reply, set):
            reply = sorted(reply)
        if isinstance(reply, list | tuple):
            return f"[{', '.join([*map(self.reply, reply[:most]), *_more(len(reply), most)])}]"
        if isinstance(reply, Exception):
            return f"(error) {reply}"
        if isinstance(reply, bytes | str):
            return self._word(reply)
        if isinstance(reply, float):
            return f"{reply:.17g}"
        return "nil" if reply is None else str(reply)

    def _word(self, word: bytes | str) -> str:
        text = word.decode(errors="surrogateescape") if isinstance(word, bytes) else word
        text = TOKEN.sub(self._token, text)
        if len(text) > self.longest:
            text = text[: self.longest - 1] + "…"
        if text and text.isprintable() and " " not in text:
            return text
        return repr(text).replace("\\udc", "\\x")  # bytes that are not UTF-8

    def _token(self, token: re.Match[str]) -> str:
        return f"<token{self.tokens.setdefault(token[0], len(self.tokens) + 1)}>"


def _more(length: int, shown: int) -> list[str]:
    return [f"… {length - shown:,} more"] if length > shown else []
