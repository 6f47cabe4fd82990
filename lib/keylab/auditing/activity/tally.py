"""Add up the statistics by command, and the slow log by command and family."""

from collections.abc import Iterator

from keylab.auditing.activity.levers import ANY_OTHER, LEVERS, NOTICED_MS, SCRIPTS, WRAPPERS
from keylab.auditing.activity.records import Activity, CommandRow, SlowRow
from keylab.auditing.families.patterns import OTHER
from keylab.auditing.grouping import grouped
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import FamilyRow
from keylab.auditing.sources.keys import Usage
from keylab.auditing.sources.live.slow_log import SlowCall

NO_KEY = FamilyRow("", 0, "", 0)


def activity(account: Account, rows: list[FamilyRow]) -> Activity | None:
    """None for a dump, which has no record of any command."""
    facts = account.source.facts
    if facts.kind == "dump":
        return None
    commands = _command_rows(facts.commands)
    logs = [log for log in facts.slow_logs if log]
    calls = [call for log in logs for call in log.calls]
    lengths = [log.length for log in logs if log.length is not None]
    return Activity(
        sorted(commands, key=lambda row: -row.seconds),
        sum(row.seconds for row in commands),
        facts.uptime,
        sorted(_slow_rows(calls, account, rows), key=lambda row: -row.total_ms),
        refusals=facts.nodes - len(logs),
        threshold_ms=logs[0].threshold_ms if logs else None,
        span=int(facts.now - min((call.time for call in calls), default=facts.now)),
        entries_read=sum(log.read for log in logs),
        entries=sum(lengths) if len(lengths) == len(logs) else None,
    )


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


def _slow_rows(calls: list[SlowCall], account: Account, rows: list[FamilyRow]) -> Iterator[SlowRow]:
    # The log names no database and no type, so a pattern's largest key may be of any.
    by_size = sorted(rows, key=lambda row: row.largest_bytes or 0)
    largest = {row.pattern: row for row in by_size if row.pattern != OTHER}

    def family_of(call: SlowCall) -> FamilyRow:
        """A call on several families counts for the one with the largest key."""
        patterns = map(account.census.patterns.of, call.keys)
        families = [largest.get(each, FamilyRow(each, 0, "", 0)) for each in patterns]
        return max(families, key=lambda row: row.largest_bytes or 0, default=NO_KEY)

    for group in grouped(calls, lambda call: (call.command, family_of(call).pattern)):
        command, family, worst = group[0].command, family_of(group[0]), max(c.ms for c in group)
        yield SlowRow(
            command,
            family.pattern,
            calls=len(group),
            total_ms=round(sum(call.ms for call in group), 3),
            worst_ms=worst,
            action=LEVERS.get(command, ANY_OTHER if worst >= NOTICED_MS else ""),
            seconds_ago=max(int(account.source.facts.now) - max(call.time for call in group), 0),
            largest_bytes=family.largest_bytes,
            largest_members=family.largest_members,
        )
