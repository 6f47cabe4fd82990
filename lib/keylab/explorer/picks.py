"""Commands that pick at random. Where the pick is one item, the search makes it instead."""

from collections.abc import Callable
from contextlib import suppress

from keylab.errors import ServerError
from keylab.explorer.connection import PendingStep
from keylab.explorer.data import DataState
from keylab.servers.wire import Request

# For each: how many words it has without a count, and the command that lists its candidates.
CANDIDATES: dict[bytes, tuple[int, str, list[str]]] = {
    b"SPOP": (2, "SMEMBERS", []),
    b"SRANDMEMBER": (2, "SMEMBERS", []),
    b"HRANDFIELD": (2, "HKEYS", []),
    b"ZRANDMEMBER": (2, "ZRANGE", ["0", "-1"]),
    b"RANDOMKEY": (1, "KEYS", ["*"]),
}
PICK = b"if KEYS[1] and ARGV[1] then redis.call('SREM', KEYS[1], ARGV[1]) end return ARGV[1]"


def with_pick_made(
    step: PendingStep, data: DataState, choose: Callable[[int], int]
) -> list[Request]:
    """The step's requests, or a script that does the same with the candidate that is chosen."""
    name, *key = step.requests[0]
    words, command, arguments = CANDIDATES.get(name.upper(), (0, "", []))
    if len(step.requests[0]) == words:
        data.side.ask("SELECT", step.connection.plain.db)
        with suppress(ServerError):  # a key of another type, which the client is to be told of
            candidates = sorted(data.side.ask(command, *key, *arguments))
            picked = [candidates[choose(len(candidates))]] if candidates else []
            popped = key if name.upper() == b"SPOP" else []
            return [[b"EVAL", PICK, b"%d" % len(popped), *popped, *picked]]
    return step.requests


def picks_left_to_the_server(data: DataState) -> str:
    """A sentence on the commands that did pick at random, or "" if none did."""
    names = [name.upper().decode() for name in sorted(data.calls()) if name.upper() in CANDIDATES]
    return (
        f"{' and '.join(names)} picked at random. Every pick is tried only where the command has "
        "no count, and is outside MULTI and scripts."
        if names
        else ""
    )
