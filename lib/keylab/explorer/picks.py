"""Commands that pick at random. Where it can, the search makes the pick, and so tries each."""

from collections.abc import Callable
from contextlib import suppress

from keylab.errors import ServerError
from keylab.explorer.connection import PendingStep
from keylab.explorer.data import DataState
from keylab.servers.wire import Request

# The command that lists each one's candidates, and the arguments that follow the key.
CANDIDATES: dict[bytes, list[str]] = {
    b"SPOP": ["SMEMBERS"],
    b"SRANDMEMBER": ["SMEMBERS"],
    b"HRANDFIELD": ["HKEYS"],
    b"ZRANDMEMBER": ["ZRANGE", "0", "-1"],
    b"RANDOMKEY": ["KEYS", "*"],
}
# Only SPOP passes its key.
REMOVE_PICKED = (
    b"if KEYS[1] then for _, pick in ipairs(ARGV) do redis.call('SREM', KEYS[1], pick) end end "
)


def with_picks_made(
    step: PendingStep, data: DataState, choose: Callable[[int], int]
) -> list[Request]:
    """The step's requests, or a script that does the same with the candidates that are chosen."""
    request = step.requests[0]
    name, key, count = request[0].upper(), request[1:2], b" ".join(request[2:])
    if name in CANDIDATES and (count.isdigit() or not count):
        data.side.ask("SELECT", step.connection.plain.db)
        with suppress(ServerError):  # the key is of another type, as the client is to be told
            command, *arguments = CANDIDATES[name]
            picks = left = sorted(data.side.ask(command, *key, *arguments))
            if int(count or 1) < len(left):
                picks = [left.pop(choose(len(left))) for _ in range(int(count or 1))]
            script = REMOVE_PICKED + (b"return ARGV" if count else b"return ARGV[1]")
            keys = key if name == b"SPOP" else []
            return [[b"EVAL", script, b"%d" % len(keys), *keys, *picks]]
    return step.requests


def picks_left_to_the_server(data: DataState) -> str:
    """A sentence on the commands that did pick at random, or "" if none did."""
    names = [name.upper().decode() for name in sorted(data.calls()) if name.upper() in CANDIDATES]
    if not names:
        return ""
    return (
        f"{' and '.join(names)} picked at random: not every pick can be tried in MULTI, in a "
        "script, with a negative count or with values or scores."
    )
