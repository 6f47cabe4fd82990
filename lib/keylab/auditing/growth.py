"""What each family has gained since an earlier audit."""

import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from keylab import units
from keylab.auditing.patterns import OTHER
from keylab.auditing.records import FamilyRow, Findings
from keylab.auditing.stand_ins import without_names

F = TypeVar("F", bound=Findings)


def taken_at(found: Findings) -> float:
    """An audit of format 1 has only its date."""
    day = datetime.fromisoformat(found.setup.date).replace(tzinfo=UTC)
    return found.setup.taken or day.timestamp()


def refuse_a_newer(since: float, now: float) -> None:
    if int(since) > now:  # a dump has only whole seconds
        raise ValueError("since is newer than the source: name the older of the two as since")


def with_growth(found: F, earlier: Findings) -> F:
    """Stand-ins are numbered anew in each file, so such families are matched by their shape."""
    rows = found.family_rows if earlier.setup.names else without_names(found).family_rows
    now = Counter(map(_identity, rows))
    before: Counter[tuple[str, int, str]] = Counter()
    for row in earlier.family_rows:
        # A part that took few values then may be a variable by now.
        wider = found.patterns.of(row.pattern.encode())
        is_known = _identity(row) in now or wider == OTHER or "<word" in row.pattern
        before[_identity(row if is_known else row._replace(pattern=wider))] += row.bytes or 0
    grown, notes = [], []
    for row, identity in zip(found.family_rows, map(_identity, rows), strict=True):
        is_sure = now[identity] == 1 and row.bytes is not None
        grown.append(row._replace(growth=(row.bytes or 0) - before[identity]) if is_sure else row)
    if any("<word>" in pattern for pattern, _, _ in now):
        notes.append(
            "The earlier audit was saved without names, so families were matched by their shape, "
            "and those that share a shape show no growth. Save it with --names or names=True."
        )
    if gone := sum(size for identity, size in before.items() if identity not in now):
        notes.append(f"Families that took ≈{units.memory(gone)} in the earlier audit are gone.")
    setup = found.setup._replace(since=taken_at(earlier))
    return replace(found, setup=setup, family_rows=grown, source_notes=notes + found.source_notes)


def _identity(row: FamilyRow) -> tuple[str, int, str]:
    return re.sub(r"<word\d+>", "<word>", row.pattern), row.db, row.type
