"""What keeps a server busy, in words, for the screen and the reports alike."""

from collections.abc import Iterator

from keylab import units
from keylab.auditing.activity.levers import MANY_CHEAP, NOTICED_MS, WRAPPERS
from keylab.auditing.activity.records import Activity, CommandRow, SlowRow
from keylab.auditing.wording import percent, period, size

STALL_MS, WORTH_A_HEADLINE_MS = 10, 50  # the longest call of a row, and all its calls together
CHEAP_SECONDS, MANY, MANY_A_SECOND = 50e-6, 10_000, 100
MOST_NAMED, MOST_ROWS = 3, 5
SENT_BY_AUDITS = ("SCAN", "TYPE", "PTTL", "MEMORY", "OBJECT")  # for every key


def stalls(activity: Activity | None) -> Iterator[str]:
    """The sentence for the first paragraph, if there is cause for one."""
    rows = [
        row
        for row in (activity.slow if activity else [])
        if row.worst_ms >= STALL_MS and row.total_ms >= WORTH_A_HEADLINE_MS
    ]
    if rows:
        yield (
            f"Its slow log shows stalls of up to {_time(max(row.worst_ms for row in rows))}, "
            f"{'chiefly ' if rows[MOST_NAMED:] else ''}from "
            f"{units.listing(list(map(label, rows[:MOST_NAMED])))}. "
            f"The last was ≈{period(min(row.seconds_ago for row in rows))} ago."
        )


def overview(activity: Activity) -> list[str]:
    """A paragraph on the statistics, and one on the slow log."""
    return [" ".join(_on_the_statistics(activity)), " ".join(_on_the_log(activity))]


def findings(activity: Activity) -> list[tuple[str, str]]:
    """The facts and the lever of each of the costliest rows that a client could have noticed."""
    noticed = [row for row in activity.slow if row.worst_ms >= NOTICED_MS]
    return [(_facts(row), row.action) for row in noticed[:MOST_ROWS]]


def label(row: SlowRow) -> str:
    return f"{row.command} on {row.pattern}" if row.pattern else row.command


def _on_the_statistics(activity: Activity) -> Iterator[str]:
    rows = sorted(activity.commands, key=lambda row: -row.inclusive_seconds)
    if not rows:
        yield "It gives no INFO commandstats, so its time by command is missing."
        return
    costliest = [
        row for row in rows[:MOST_NAMED] if row.inclusive_seconds >= activity.seconds / 100
    ]
    at_least = "at least " if any(row.command in WRAPPERS for row in rows) else ""
    yield (
        f"Its statistics cover the ≈{period(activity.uptime)} since it started, or less if they "
        f"were reset. In that time, commands took {at_least}{_time(activity.seconds * 1_000)}, "
        f"led by {units.listing(list(map(_cost, costliest)))}."
    )
    if any(row.command.startswith("MEMORY") for row in rows):
        yield "These figures include the reads of any earlier audit."
    cheap = [
        row
        for row in rows
        if row.inclusive_seconds < CHEAP_SECONDS * row.calls
        and not row.command.startswith(SENT_BY_AUDITS)
    ]
    # A long script or transaction is among the others, however cheap each command inside it is.
    in_others = sum(row.inclusive_seconds for row in rows if row not in cheap)
    are_many = sum(row.calls for row in cheap) >= max(MANY, MANY_A_SECOND * activity.uptime)
    if are_many and in_others < activity.seconds / 2:
        yield MANY_CHEAP


def _cost(row: CommandRow) -> str:
    if row.command in WRAPPERS:
        time = _time(row.inclusive_seconds * 1_000)
        return f"{row.command} ({time} in {_calls(row.calls)}, including the commands inside)"
    return f"{row.command} (≈{percent(row.share)} in {_calls(row.calls)})"


def _on_the_log(activity: Activity) -> Iterator[str]:
    threshold, logged = activity.threshold_ms, sum(row.calls for row in activity.slow)
    if activity.refusals:
        yield "It refused SLOWLOG GET, so its slow commands are missing: allow +slowlog|get."
    if logged:
        yield f"Its slow log shows {_calls(logged)} from the last ≈{period(activity.span)}."
    elif not activity.refusals:
        yield "Its slow log shows no call, which proves little."
    if threshold is not None:
        limit = f"It logs calls of {units.number(threshold)} ms or more."
        yield "It is switched off." if threshold < 0 else limit
    elif not activity.refusals:
        yield "Its threshold could not be read. The default is 10 ms."
    if activity.entries != activity.entries_read:
        whole = f"its {activity.entries:,}" if activity.entries else "its"
        yield f"Only the newest {activity.entries_read:,} of {whole} entries were read."


def _facts(row: SlowRow) -> str:
    members = f" and has {row.largest_members:,} members" if (row.largest_members or 0) > 1 else ""
    key = f" The family's largest key now takes {size(row.largest_bytes)}{members}."
    return (
        f"{label(row)}: {_time(row.total_ms)} in {_calls(row.calls)}, the longest "
        f"{_time(row.worst_ms)}.{key if row.largest_bytes else ''}"
    )


def _calls(number: int) -> str:
    return f"{number:,} {'call' if number == 1 else 'calls'}"


def _time(ms: float) -> str:
    return f"≈{units.duration(ms * 1_000)}"
