"""Show the commands that a call sends, and the replies."""

import inspect
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from redis import Redis, RedisCluster, ResponseError
from redis.asyncio import Redis as AsyncRedis
from redis.exceptions import NoScriptError

from keylab.errors import KeylabError
from keylab.layout import Client
from keylab.servers.wire import (
    SCRIPT_COMMANDS,
    Request,
    SideLine,
    Wording,
    intercept,
    reporting,
    unpack,
)

MOST_LINES = 40


@dataclass
class Trace:
    commands: list[Request]
    replies: list[Any]
    round_trips: int
    result: Any = None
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

    def send(self, original: Any, connection: Any, command: Any, *args: Any, **options: Any) -> Any:
        def note(error: BaseException | None) -> None:
            if error is None:
                trip = next(self._trips)
                sent = [_Exchange(trip, request) for request in unpack(command)]
                self.exchanges += sent
                self._unanswered[connection] += sent

        return reporting(partial(original, connection, command, *args, **options), note)

    def read(self, original: Any, connection: Any, *args: Any, **options: Any) -> Any:
        def note(reply: Any) -> None:
            unanswered = self._unanswered[connection]
            lost = isinstance(reply, BaseException) and not isinstance(reply, ResponseError)
            while unanswered:  # If there is none, the server pushed this message.
                unanswered.popleft().reply = reply
                if not lost:  # A lost connection takes all its replies with it.
                    break

        return reporting(partial(original, connection, *args, **options), note)


def trace(r: Client, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function(*args, **kwargs)`, and return a `Trace` of what passed to and from the server.

    If the function is async, await the trace: `await trace(r, r.get, "key")`. Every redis-py client
    of `r`'s server counts, plain or asyncio, in any thread or task. Other libraries and processes
    cannot be seen, and on a `keylab.server()` their traffic raises KeylabError.

    An exception is recorded as `.error`. When a script is first used, the attempt that the server
    answers with NOSCRIPT is left out, so that the trace is the same as for later uses.
    """
    if not isinstance(r, Redis | RedisCluster | AsyncRedis) or not callable(function):
        raise TypeError("trace takes a redis.Redis and a function: trace(r, pool.convert, '42')")
    with _recording(r) as traced:
        traced.result = function(*args, **kwargs)
    if inspect.isasyncgen(traced.result):
        raise TypeError("trace cannot follow an async generator: trace a function that loops on it")
    return _trace_awaiting(r, traced.result) if inspect.isawaitable(traced.result) else traced


async def _trace_awaiting(r: Client, work: Awaitable[Any]) -> Trace:
    with _recording(r) as traced:
        traced.result = await work
    return traced


@contextmanager
def _recording(r: Client) -> Iterator[Trace]:
    """A trace that is filled in when the block ends."""
    private = not isinstance(r, RedisCluster) and hasattr(r.connection_pool, "keylab_process")
    recorder, traced = _Recorder(), Trace([], [], 0)
    with SideLine.to(r) if private else nullcontext() as side:
        with intercept(r, recorder.send, recorder.read):
            try:
                yield traced
            except Exception as raised:
                traced.error = raised
        if side and (unseen := side.unseen_bytes()) > 0:
            raise KeylabError(
                f"The server received {unseen:,} bytes that trace could not see, perhaps from "
                "another process or client library. Use a redis-py client."
            )
    kept = _without_noscript(recorder.exchanges)
    traced.commands, traced.replies = [each.command for each in kept], [each.reply for each in kept]
    traced.round_trips = len({each.trip for each in kept})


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
