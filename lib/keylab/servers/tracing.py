"""Show the commands that a call sends, and the replies."""

import inspect
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any

from redis import Redis, RedisCluster, RedisError, ResponseError
from redis.exceptions import NoScriptError

from keylab.errors import KeylabError
from keylab.layout import Client
from keylab.servers.wire import SCRIPT_COMMANDS, Request, SideLine, Wording, intercept, unpack

MOST_LINES = 40


@dataclass(frozen=True)
class Trace:
    commands: list[Request]
    replies: list[Any]
    round_trips: int
    result: Any
    error: Exception | None = None

    def sent(self, longest: int = 60) -> list[str]:
        """The commands alone, with arguments cut at `longest` characters."""
        return list(map(Wording(longest).request, self.commands))

    def __repr__(self) -> str:
        wording = Wording()
        lines = [
            wording.request(command)
            + ("" if reply in (b"QUEUED", "QUEUED") else f"  → {wording.reply(reply)}")
            for command, reply in zip(self.commands[:MOST_LINES], self.replies, strict=False)
        ]
        if len(self.commands) > MOST_LINES:
            lines.append(f"… {len(self.commands) - MOST_LINES:,} more commands")
        trips = f"{self.round_trips:,} round trip{'' if self.round_trips == 1 else 's'}"
        ending = "" if self.result is None else f", returns {self.result!r}"
        if self.error:
            ending = f", raises {type(self.error).__name__}: {self.error}"
        return "\n".join([*lines, f"# {trips}{ending}"])


@dataclass
class _Exchange:
    trip: int
    command: Request
    reply: Any = None


class _Recorder:
    """Pairs each reply with its command, connection by connection."""

    def __init__(self) -> None:
        self.exchanges: list[_Exchange] = []
        self._unanswered: dict[Any, deque[_Exchange]] = defaultdict(deque)
        self._trips = count()

    def send(
        self, original: Any, connection: Any, command: Any, *args: Any, **options: Any
    ) -> None:
        original(connection, command, *args, **options)
        trip = next(self._trips)
        sent = [_Exchange(trip, request) for request in unpack(command)]
        self.exchanges += sent
        self._unanswered[connection] += sent

    def read(self, original: Any, connection: Any, *args: Any, **options: Any) -> Any:
        unanswered = self._unanswered[connection]
        exchange = unanswered.popleft() if unanswered else _Exchange(0, [])  # a pushed message
        try:
            exchange.reply = original(connection, *args, **options)
        except ResponseError as error:
            exchange.reply = error
            raise
        except RedisError as error:  # the connection is lost, and all its replies with it
            for lost in (exchange, *self._unanswered.pop(connection)):
                lost.reply = error
            raise
        return exchange.reply


def trace(r: Client, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `function(*args, **kwargs)` and record what passes to and from `r`'s server.

    Every synchronous redis-py client of this process counts, in any thread. asyncio clients and
    other processes cannot be seen: on a `keylab.server()` their traffic raises KeylabError.

    An exception is recorded as `.error`. A script's first use is shown as later ones are, without
    the attempt that the server answered with NOSCRIPT.
    """
    if not isinstance(r, Redis | RedisCluster) or not callable(function):
        raise TypeError("trace takes a redis.Redis and a function: trace(r, pool.convert, '42')")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("trace cannot follow an async function")
    private = isinstance(r, Redis) and hasattr(r.connection_pool, "keylab_process")
    recorder = _Recorder()
    result, error = None, None
    with SideLine.to(r) if private else nullcontext() as side:
        with intercept(r, recorder.send, recorder.read):
            try:
                result = function(*args, **kwargs)
            except Exception as raised:
                error = raised
        if side and (unseen := side.unseen_bytes()) > 0:
            raise KeylabError(
                f"The server received {unseen:,} bytes that trace could not see, as from an "
                "asyncio client or another process. Use a synchronous redis-py client."
            )
    kept = _without_noscript(recorder.exchanges)
    commands, replies = [each.command for each in kept], [each.reply for each in kept]
    return Trace(commands, replies, len({each.trip for each in kept}), result, error)


def _without_noscript(exchanges: list[_Exchange]) -> list[_Exchange]:
    """Keep only the first attempt of a script that met NOSCRIPT, with the reply of the last."""
    kept = []
    refused: dict[tuple[bytes, ...], _Exchange] = {}  # by keys and arguments
    for exchange in exchanges:
        arguments = tuple(exchange.command[2:])
        if exchange.command[0] in SCRIPT_COMMANDS and arguments in refused:
            first = refused.pop(arguments)
            first.reply = exchange.reply
        else:
            first = exchange
            kept.append(first)
        if isinstance(first.reply, NoScriptError):
            refused[arguments] = first
    return kept
