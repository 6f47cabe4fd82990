"""What keeps a server busy, in words, for the screen and the reports alike."""

from collections.abc import Iterator

from keylab import units
from keylab.auditing.activity.levers import MANY_CHEAP, NOTICED_MS
from keylab.auditing.activity.records import Activity, SlowRow
from keylab.auditing.sources.read_only import COMMANDS
from keylab.auditing.wording import percent, period, size

STALL_MS, WORTH_A_HEADLINE_MS = 10, 50  # the longest call of a row, and all its calls together
CHEAP_SECONDS, MANY, MANY_A_SECOND = 50e-6, 10_000, 100
MOST_NAMED, MOST_ROWS = 3, 5
SENT_BY_AUDITS = {command.split()[0] for command in COMMANDS}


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
    rows = activity.commands
    if not rows:
        yield "It gives no INFO commandstats, so its time by command is missing."
        return
    in_scripts = sum(row.seconds for row in rows if row.share is None)
    costliest = [
        f"{row.command} ≈{percent(row.share)} in {_calls(row.calls)}"
        for row in rows
        if row.share and row.share >= 0.01
    ]
    yield (
        f"Since it started ≈{period(activity.uptime)} ago, or since its statistics were reset, "
        f"commands have taken {'at least ' if in_scripts else ''}{_time(activity.seconds * 1_000)}"
        f"{': ' if costliest else ''}{', '.join(costliest[:MOST_NAMED])}."
    )
    if in_scripts:
        yield f"Scripts took {_time(in_scripts * 1_000)}, including the commands inside them."
    if any(row.command.startswith("MEMORY") for row in rows):
        yield "These figures include the reads of any earlier audit."
    cheap = [
        row
        for row in rows
        if row.seconds < CHEAP_SECONDS * row.calls and row.command.split()[0] not in SENT_BY_AUDITS
    ]
    are_many = sum(row.calls for row in cheap) >= max(MANY, MANY_A_SECOND * activity.uptime)
    if are_many and sum(row.share or 0 for row in cheap) > 0.5:
        yield MANY_CHEAP


def _on_the_log(activity: Activity) -> Iterator[str]:
    threshold, logged = activity.threshold_ms, sum(row.calls for row in activity.slow)
    if activity.refusals:
        yield "It refused SLOWLOG GET, so its slow commands are missing: allow +slowlog|get."
    if logged:
        yield f"Its slow log shows {_calls(logged)} from the last ≈{period(activity.span)}."
    elif not activity.refusals:
        yield "Its slow log shows no call, which proves little."
    if threshold is None and not activity.refusals:
        yield "Its threshold could not be read, and is 10 ms by default."
    elif threshold is not None:
        limit = f"It logs calls of {units.number(threshold)} ms or more."
        yield "It is switched off." if threshold < 0 else limit
    if activity.entries != activity.entries_read:
        whole = f"its {activity.entries:,}" if activity.entries else "its"
        yield f"Only the newest {activity.entries_read:,} of {whole} entries were read."
    if activity.entries is None:
        yield "The others take memory that is not counted: allow +slowlog|len."
    if findings(activity):
        yield "These took the most time:"


def _facts(row: SlowRow) -> str:
    members = "" if row.largest_members is None else f" and has {row.largest_members:,} members"
    key = f" The family's largest key takes {size(row.largest_bytes)}{members}."
    return (
        f"{label(row)}: {_calls(row.calls)}, {_time(row.total_ms)} in all and up to "
        f"{_time(row.worst_ms)}.{key if row.largest_bytes else ''}"
    )


def _calls(number: int) -> str:
    return f"{number:,} {'call' if number == 1 else 'calls'}"


def _time(ms: float) -> str:
    return f"≈{units.duration(ms * 1_000)}"
