"""Add up the statistics by command, and the slow log by command and family."""

from collections.abc import Iterator
from dataclasses import replace

from keylab.auditing.activity.costs import costs
from keylab.auditing.activity.levers import (
    LEVERS,
    NOTICED_MS,
    SCRIPTS,
    SET_ALGEBRA,
    WRAPPERS,
    lever,
)
from keylab.auditing.activity.records import NOT_LOGGED, Activity, CommandRow, SlowRow
from keylab.auditing.families.patterns import OTHER, Patterns
from keylab.auditing.grouping import grouped
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import FamilyRow
from keylab.auditing.sources.commands import SlowCall, Usage
from keylab.auditing.sources.keys import Facts
from keylab.auditing.sources.live.server import Live

DEFAULT_THRESHOLD_MS = 10


def activity(account: Account, rows: list[FamilyRow]) -> Activity | None:
    """None for a dump, which has no record of any command."""
    source, facts = account.source, account.source.facts
    if not isinstance(source, Live):
        return None
    commands = sorted(_command_rows(facts.commands), key=lambda row: -row.inclusive_seconds)
    logs = [log for log in facts.slow_logs if log]
    calls = [call for log in logs for call in log.calls]
    lengths = [log.length for log in logs if log.length is not None]
    found = Activity(
        commands,
        sum(row.seconds for row in commands),
        facts.uptime,
        list(_slow_rows(calls, source, account.census.patterns, rows)),
        refusals=facts.nodes - len(logs),
        threshold_ms=logs[0].threshold_ms if logs else None,
        span=int(facts.now - min((call.time for call in calls), default=facts.now)),
        entries_read=sum(log.read for log in logs),
        entries=sum(lengths) if len(lengths) == len(logs) else None,
        entries_of_audits=sum(log.by_audits for log in logs),
        is_full=any(log.is_full for log in logs),
        costs=sorted(costs(facts, commands), key=lambda cost: not cost.leads),
    )
    slow = [*found.slow, *_lost_rows(found, facts)]
    return replace(found, slow=sorted(slow, key=lambda row: -row.total_ms))


def _command_rows(used: dict[str, Usage]) -> list[CommandRow]:
    """The statistics don't say which calls were inside a wrapper, so it gets the least it took."""
    plain, scripts, transactions = (
        sum(usage.seconds for name, usage in used.items() if name in names)
        for names in (used.keys() - WRAPPERS, SCRIPTS, ["EXEC"])
    )
    whole, rows = max(plain, scripts, transactions), []
    for name, (calls, inclusive) in used.items():
        own = inclusive
        if name in WRAPPERS and inclusive:
            own *= (whole - plain) / (scripts + transactions)
        rows.append(CommandRow(name, calls, own, own / (whole or 1), inclusive))
    return rows


def _slow_rows(
    calls: list[SlowCall], source: Live, patterns: Patterns, rows: list[FamilyRow]
) -> Iterator[SlowRow]:
    facts, pattern_of = source.facts, patterns.of
    by_largest_key = sorted(rows, key=lambda row: -(row.largest_bytes or 0))

    def families_of(call: SlowCall) -> list[FamilyRow]:
        """Those that its keys fit by name and by type, from the one with the largest key down."""
        fitting = set(map(pattern_of, call.keys)) - {OTHER}
        types = call.types | {"set"} if call.command in SET_ALGEBRA else call.types
        named = (row for row in by_largest_key if row.pattern in fitting)
        return [row for row in named if row.type in types or not types]

    def pattern_for(call: SlowCall) -> str:
        of_the_first_key = pattern_of(call.keys[0]) if call.keys else ""
        return next((row.pattern for row in families_of(call)), of_the_first_key)

    for group in grouped(calls, lambda call: (call.command, pattern_for(call))):
        worst = max(group, key=lambda call: call.ms)
        command, pattern = worst.command, pattern_for(worst)
        # The log names no database, so a family explains the call only if the key is in it now.
        keys = [key for key in worst.keys if pattern_of(key) == pattern]
        holders = (row for row in families_of(worst) if source.holds(row.db, row.type, keys))
        family = next(holders, FamilyRow(pattern, 0, "", 0))
        needs_one = worst.ms >= NOTICED_MS or command in LEVERS
        yield SlowRow(
            command,
            pattern,
            calls=len(group),
            total_ms=round(sum(call.ms for call in group), 3),
            worst_ms=worst.ms,
            action=lever(command, facts.complexities) if needs_one else "",
            seconds_ago=max(int(facts.now) - max(call.time for call in group), 0),
            largest_bytes=family.largest_bytes,
            largest_members=family.largest_members,
        )


def _lost_rows(found: Activity, facts: Facts) -> Iterator[SlowRow]:
    """A command's longest call is missing if all that the log has of it are below its average."""
    threshold = DEFAULT_THRESHOLD_MS if found.threshold_ms is None else found.threshold_ms
    for row in found.commands if found.misses_calls else []:
        total_ms = round(row.inclusive_seconds * 1_000, 3)
        logged = [each.worst_ms for each in found.slow if each.command == row.command]
        # The two records round a call's time differently.
        is_lost = total_ms / row.calls > 1.01 * max(NOTICED_MS, threshold, *logged)
        if is_lost and row.command != "SLOWLOG GET":  # which audits send
            action = lever(row.command, facts.complexities)
            yield SlowRow(
                row.command, NOT_LOGGED, row.calls, total_ms, total_ms / row.calls, action
            )
