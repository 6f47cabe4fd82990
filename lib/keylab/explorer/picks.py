"""Commands that pick at random, such as SPOP. The search picks instead, to try every result."""

from collections.abc import Callable
from contextlib import suppress

from keylab.errors import ServerError
from keylab.explorer.connection import PendingStep
from keylab.explorer.data import DataState
from keylab.servers.wire import Request

# For each, the command that lists what it could pick, and that command's arguments after the key.
CANDIDATES: dict[bytes, list[str]] = {
    b"SPOP": ["SMEMBERS"],
    b"SRANDMEMBER": ["SMEMBERS"],
    b"HRANDFIELD": ["HKEYS"],
    b"ZRANDMEMBER": ["ZRANGE", "0", "-1"],
    b"RANDOMKEY": ["KEYS", "*"],
}
# Only SPOP removes what it picks, so only SPOP passes its key to this script.
REMOVE_PICKED = (
    b"if KEYS[1] then for _, pick in ipairs(ARGV) do redis.call('SREM', KEYS[1], pick) end end "
)


def with_picks_made(
    step: PendingStep, data: DataState, choose: Callable[[int], int]
) -> list[Request]:
    """The step's requests, with a random command replaced by a script that returns our pick."""
    request = step.requests[0]
    name, key, count = request[0].upper(), request[1:2], b" ".join(request[2:])
    if name in CANDIDATES and (count.isdigit() or not count):
        data.side.ask("SELECT", step.connection.plain.db)
        with suppress(ServerError):  # On WRONGTYPE, the client gets the error from its own command.
            command, *arguments = CANDIDATES[name]
            picks = left = sorted(data.side.ask(command, *key, *arguments))
            if int(count or 1) < len(left):
                picks = [left.pop(choose(len(left))) for _ in range(int(count or 1))]
            script = REMOVE_PICKED + (b"return ARGV" if count else b"return ARGV[1]")
            keys = key if name == b"SPOP" else []
            return [[b"EVAL", script, b"%d" % len(keys), *keys, *picks]]
    return step.requests


def picks_left_to_the_server(data: DataState) -> str:
    """A note that names the commands for which the server did pick, or "" if there are none."""
    names = [name.upper().decode() for name in sorted(data.calls()) if name.upper() in CANDIDATES]
    if not names:
        return ""
    return (
        f"{' and '.join(names)} picked at random. keylab cannot try every pick if the command is "
        "in MULTI or a script, has a negative count, or asks for values or scores."
    )
