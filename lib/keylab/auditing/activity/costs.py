"""What keeps a server busy without any slow call: a command's share, and the work around commands.

INFO does not say when its statistics were reset, so a rate is taken over the whole uptime. It can
be too low, and is never too high.
"""

from collections.abc import Iterator

from keylab import units
from keylab.auditing.activity.levers import WRAPPERS, lever
from keylab.auditing.activity.records import CommandRow, Cost
from keylab.auditing.sources.keys import Facts
from keylab.auditing.sources.live.read_only import COMMANDS
from keylab.auditing.wording import count, duration, percent, plural, size

LEAST_UPTIME = 10  # seconds. A younger server is judged as that old, so one burst is no alarm.
LEAST_SHARE, LEAST_SECONDS = 0.2, 0.25  # of the commands' time, for a command to earn its lever
BUSY = 0.1  # of a core
CHEAP_SECONDS, MANY_A_SECOND, MANY = 20e-6, 100, 10_000  # of calls
# An audit sends one MEMORY USAGE for each key, and a COMMAND INFO. For each of those calls, it is
# taken to have spent this many seconds in any command that it sends. Many huge keys can take more.
AUDIT_SECONDS = {"MEMORY USAGE": 3e-6, "COMMAND INFO": 1}
# What an audit sends for every key, and what sets up a connection.
NO_PIPELINE_HELPS = ("TYPE", "PTTL", "MEMORY", "OBJECT", "HELLO", "AUTH", "CLIENT", "SELECT")
FEW_COMMANDS, CONNECTIONS_A_SECOND = 20, 50
LARGE_REPLY, BYTES_A_SECOND = 10_000, 10_000_000
MANY_PATTERNS, LARGE_BUFFER = 500, 1_000_000


def costs(facts: Facts, commands: list[CommandRow]) -> Iterator[Cost]:
    """`commands` are in order of their time, with the commands inside."""
    uptime, whole = max(facts.uptime, LEAST_UPTIME), sum(row.seconds for row in commands)
    by_audits = sum(row.calls * AUDIT_SECONDS.get(row.command, 0) for row in commands)

    def took(seconds: float, calls: int) -> str:
        return (
            f"{duration(seconds * 1_000)} in {plural(calls, 'call')}, or "
            f"≈{units.share(seconds / max(facts.uptime, 1))} of a core since the server started"
        )

    for row in (row for row in commands if not _is_cheap(row)):
        seconds = row.inclusive_seconds
        by_clients = seconds - by_audits if row.command in COMMANDS else seconds
        if by_clients >= max(LEAST_SECONDS, LEAST_SHARE * whole):
            # With a script or a transaction in it, the whole is only known to be at least that.
            verb = ", with the commands inside, took up to" if row.command in WRAPPERS else " took"
            yield Cost(
                f"{row.command}{verb} ≈{percent(seconds / whole)} of the commands' time: "
                f"{took(seconds, row.calls)}.",
                lever(row.command, facts.complexities),
                leads=seconds > whole / 2 and by_clients >= BUSY * uptime,
            )
    yield from _outside_commands(facts.counters, uptime)
    # A long script or transaction is among the others, however cheap each command inside it is.
    cheap = [
        row for row in commands if _is_cheap(row) and not row.command.startswith(NO_PIPELINE_HELPS)
    ]
    in_others = sum(row.inclusive_seconds for row in commands if row not in cheap)
    seconds, calls = sum(row.seconds for row in cheap), sum(row.calls for row in cheap)
    if calls >= max(MANY, MANY_A_SECOND * uptime) and in_others < whole / 2:
        yield Cost(
            f"Many cheap calls, led by {cheap[0].command}, took most of the commands' time: "
            f"{took(seconds, calls)}.",
            "If clients send them one at a time, a pipeline or MGET saves the round trips, which "
            "cost more than the commands (notebook 08-lua-records).",
            leads=seconds >= BUSY * uptime,
        )


def _is_cheap(row: CommandRow) -> bool:
    """One call of a scan is only a step of a long walk."""
    return row.inclusive_seconds < CHEAP_SECONDS * row.calls and not row.command.endswith("SCAN")


def _outside_commands(info: dict[str, int], uptime: float) -> Iterator[Cost]:
    commands = max(info["total_commands_processed"], 1)
    connections = info["total_connections_received"]
    if connections >= max(commands / FEW_COMMANDS, CONNECTIONS_A_SECOND * uptime):
        yield Cost(
            f"Clients opened {count(connections)} connections: a new one for every "
            f"{count(round(commands / connections, 1))} commands.",
            "Opening a connection costs far more than a command, and no command's time shows it. "
            "Use a connection pool: make one client for each process, and let requests share it.",
            leads=True,
        )
    sent = info["total_net_output_bytes"] - info["total_net_repl_output_bytes"]
    if sent >= max(LARGE_REPLY * commands, BYTES_A_SECOND * uptime):
        yield Cost(
            f"It sent {size(sent)} to its clients: {size(sent / commands)} for each command.",
            "No command's time shows what sending takes. Use smaller values, such as a hash's "
            "fields in place of one large string, and ask only for the part that you need.",
            leads=True,
        )
    if (patterns := info["pubsub_patterns"]) >= MANY_PATTERNS:
        yield Cost(
            f"Clients subscribe to {patterns:,} patterns, and each message is tested against all.",
            "Use fewer patterns. SUBSCRIBE to a channel by its name needs no such test.",
        )
    # Many idle clients have much in their buffers too, but no one of them has.
    if min(info["mem_clients_normal"], info["client_recent_max_output_buffer"]) >= LARGE_BUFFER:
        yield Cost(
            f"Clients' buffers hold {size(info['mem_clients_normal'])}.",
            "In CLIENT LIST, tot-mem shows whose they are. The largest omem is of the client that "
            "is furthest behind with its replies, such as a forgotten MONITOR. "
            "client-output-buffer-limit disconnects it, and it loses what it had not read.",
        )
