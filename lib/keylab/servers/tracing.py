"""Show the commands that a call sends, and the replies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redis import Redis, RedisCluster
from redis.exceptions import NoScriptError

from keylab.layout import Client
from keylab.servers.wire import SCRIPT_COMMANDS, Request, Wording, tap, unpack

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


def trace(r: Client, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `function(*args, **kwargs)` and record what passes between `r` and its server.

    An exception is recorded as `.error`. A script's first use is shown as later ones are, without
    the attempt that the server answered with NOSCRIPT.
    """
    if not isinstance(r, Redis | RedisCluster) or not callable(function):
        raise TypeError("trace takes a redis.Redis and a function: trace(r, pool.convert, '42')")
    writes: list[Any] = []
    replies: list[Any] = []
    result, error = None, None
    with tap(r, writes.append, replies.append):
        try:
            result = function(*args, **kwargs)
        except Exception as raised:
            error = raised
    sent = [(trip, command) for trip, chunks in enumerate(writes) for command in unpack(chunks)]
    kept: list[tuple[int, Request, Any]] = []
    unknown: dict[tuple[bytes, ...], int] = {}  # where a script's keys and arguments met NOSCRIPT
    for (trip, command), reply in zip(sent, replies, strict=False):
        at = (
            unknown.pop(tuple(command[2:]), len(kept))
            if command[0] in SCRIPT_COMMANDS
            else len(kept)
        )
        kept[at : at + 1] = [(*kept[at][:2], reply) if at < len(kept) else (trip, command, reply)]
        if isinstance(reply, NoScriptError):
            unknown[tuple(command[2:])] = at
    round_trips = len({trip for trip, _, _ in kept})
    return Trace([row[1] for row in kept], [row[2] for row in kept], round_trips, result, error)
