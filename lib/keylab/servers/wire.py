"""Watch what a client sends and receives, and put it into words."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import hiredis
from redis import RedisCluster, ResponseError

from keylab.layout import Client
from keylab.lua import Script

Request = list[bytes]
SCRIPT_COMMANDS = (b"EVAL", b"EVALSHA", b"EVAL_RO", b"EVALSHA_RO")
TOKEN = re.compile(r"\b(?:[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")

pack: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command


def unpack(chunks: Iterable[bytes]) -> list[Request]:
    """The commands in what redis-py handed to the socket."""
    reader = hiredis.Reader()
    requests: list[Request] = []
    for chunk in chunks:  # drained as it is fed: hiredis keeps moving what is left in its buffer
        reader.feed(chunk)
        requests += iter(reader.gets, False)
    return requests


def node_clients(r: Client) -> list[Client]:
    """The plain clients through which `r` talks: itself, or one for each node of a cluster."""
    if isinstance(r, RedisCluster):
        return [r.get_redis_connection(node) for node in r.get_primaries()]
    return [r]


@contextmanager
def tap(
    r: Client, sent: Callable[[Any], None], received: Callable[[Any], None] | None = None
) -> Iterator[None]:
    """Report each write of the client's connections, and each reply. Handshakes are left out."""
    tapped: set[Any] = set()

    def instrument(connection: Any) -> Any:
        if connection in tapped:
            return connection
        tapped.add(connection)
        send, read = connection.send_packed_command, connection.read_response

        def sending(chunks: Any, *args: Any, **options: Any) -> None:
            sent(chunks)
            send(chunks, *args, **options)

        def reading(*args: Any, **options: Any) -> Any:
            assert received
            try:
                reply = read(*args, **options)
            except ResponseError as error:
                received(error)
                raise
            received(reply)
            return reply

        connection.send_packed_command = sending
        if received:
            connection.read_response = reading
        return connection

    def instrumented(get_connection: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **options: instrument(get_connection(*args, **options))

    clients = node_clients(r)
    for client in clients:
        pool = client.connection_pool
        pool.get_connection = instrumented(pool.get_connection)
        if client.connection:
            instrument(client.connection)
    try:
        yield
    finally:
        for client in clients:
            vars(client.connection_pool).pop("get_connection", None)
        for connection in tapped:
            vars(connection).pop("send_packed_command", None)
            vars(connection).pop("read_response", None)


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
            words[1] = Script.name_of(request[1]) or words[1]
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
