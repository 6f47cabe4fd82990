"""What keeps a server busy, in words, for the screen and the reports alike."""

from collections.abc import Iterator

from keylab import units
from keylab.auditing.activity.levers import NOTICED_MS, SCRIPTS, WRAPPERS
from keylab.auditing.activity.records import NOT_LOGGED, Activity, SlowRow
from keylab.auditing.wording import duration, period, plural, size

STALL_MS, WORTH_A_HEADLINE_MS = 10, 50  # the longest call of a row, and all its calls together
MOST_NAMED = 3
MS_A_MEMBER, MS_A_BYTE = 2e-3, 5e-6  # more than any command takes over a key


def leading_costs(activity: Activity | None) -> list[str]:
    """The sentences that open the first paragraph, if the server is busy."""
    return [cost.fact for cost in (activity.costs if activity else []) if cost.leads]


def stalls(activity: Activity | None) -> Iterator[str]:
    """The sentence for the first paragraph, if there is cause for one."""
    rows = [
        row
        for row in (activity.slow if activity else [])
        if row.worst_ms >= STALL_MS and row.total_ms >= WORTH_A_HEADLINE_MS
        if row.pattern != NOT_LOGGED
    ]
    if rows:
        yield (
            f"Its slow log shows stalls of up to {duration(max(row.worst_ms for row in rows))}, "
            f"{'chiefly ' if rows[MOST_NAMED:] else ''}from "
            f"{units.listing(list(map(label, rows[:MOST_NAMED])))}. "
            f"The last was ≈{period(min(row.seconds_ago or 0 for row in rows))} ago."
        )


def is_the_finding(activity: Activity | None) -> bool:
    """Whether the first paragraph speaks of time, whose section then comes before the memory's."""
    return any([*leading_costs(activity), *stalls(activity)])


def overview(activity: Activity) -> list[str]:
    """A paragraph on the statistics, and one on the slow log."""
    return [" ".join(_on_the_statistics(activity)), " ".join(_on_the_log(activity))]


def findings(activity: Activity, most_rows: int) -> list[tuple[str, str]]:
    """The facts and the lever of each cost, and of the slow rows that a client could notice."""
    shown = [row for row in activity.slow if row.worst_ms >= NOTICED_MS][:most_rows]
    given = {cost.lever for cost in activity.costs}
    listed = [(cost.fact, cost.lever) for cost in activity.costs]
    listed += [
        (_facts(r), "See its lever above." if r.action in given else r.action) for r in shown
    ]
    if rest := len(activity.slow) - len(shown):
        listed.append((f"Not shown: {plural(rest, 'more row')} of the slow log.", ""))
    return listed


def label(row: SlowRow) -> str:
    return f"{row.command} on {row.pattern}" if row.pattern else row.command


def _on_the_statistics(activity: Activity) -> Iterator[str]:
    if not (rows := sorted(activity.commands, key=lambda row: -row.inclusive_seconds)):
        yield "It gives no INFO commandstats, so its time by command is missing."
        return
    costliest = [
        f"{row.command} ({duration(row.inclusive_seconds * 1_000)} in {plural(row.calls, 'call')}"
        f"{', including the commands inside' if row.command in WRAPPERS else ''})"
        for row in rows[:MOST_NAMED]
        if row.inclusive_seconds >= activity.seconds / 100
    ]
    at_least = "at least " if any(row.command in WRAPPERS for row in rows) else ""
    yield (
        f"Its statistics cover the ≈{period(activity.uptime)} since it started, or less if they "
        f"were reset. In that time, commands took {at_least}{duration(activity.seconds * 1_000)}, "
        f"led by {units.listing(costliest)}."
    )
    if any(row.command.startswith("MEMORY") for row in rows):
        yield "These figures include the reads of any earlier audit."


def _on_the_log(activity: Activity) -> Iterator[str]:
    threshold = activity.threshold_ms
    logged = sum(row.calls for row in activity.slow if row.pattern != NOT_LOGGED)
    if activity.refusals:
        yield "It refused SLOWLOG GET, so its slow commands are missing: allow +slowlog|get."
    if logged:
        yield f"Its slow log shows {plural(logged, 'call')} from the last ≈{period(activity.span)}."
    elif not activity.refusals:
        yield "Its slow log shows no call, which proves little."
    if threshold is not None:
        limit = f"It logs calls of {units.number(threshold)} ms or more."
        yield "It is switched off." if threshold < 0 else limit
    elif not activity.refusals:
        yield "Its threshold could not be read. The default is 10 ms."
    if activity.is_full:
        doubt = ", or else was reset" if threshold is None else ""
        yield f"It is full{doubt}, so older calls may be missing. slowlog-max-len sets its length."
    if activity.entries_of_audits:
        yield f"Of its entries, {activity.entries_of_audits:,} are an audit's own."
    if activity.entries != activity.entries_read:
        whole = f"its {activity.entries:,}" if activity.entries else "its"
        yield f"Only the newest {activity.entries_read:,} of {whole} entries were read."


def _facts(row: SlowRow) -> str:
    spent = f"{label(row)}: {duration(row.total_ms)} in {plural(row.calls, 'call')}, the longest"
    if row.pattern == NOT_LOGGED:
        return f"{spent} at least {duration(row.worst_ms)}, by the statistics."
    return f"{spent} {duration(row.worst_ms)}.{''.join(_on_its_key(row))}"


def _on_its_key(row: SlowRow) -> Iterator[str]:
    if row.largest_bytes:
        members = row.largest_members or 0
        has = f" and has {members:,} members" if members > 1 else ""
        yield f" The family's largest key now takes {size(row.largest_bytes)}{has}."
        explained_ms = MS_A_MEMBER * members + MS_A_BYTE * row.largest_bytes
        if row.worst_ms > explained_ms and row.command not in SCRIPTS:
            yield (
                " That is too small to explain the call: a larger key may be gone or have shrunk, "
                "unless the call had many arguments or the machine was busy."
            )
    elif row.pattern:
        yield " The key of that call is in none of the families now, and may be gone."
