"""What each family has gained since an earlier audit."""

import re

from keylab.auditing.families.patterns import OTHER, STAND_IN, WORD, Patterns
from keylab.auditing.records import FamilyRow, Note
from keylab.auditing.wording import size


def with_growth(
    rows: list[FamilyRow], earlier: list[FamilyRow], patterns: Patterns
) -> tuple[list[FamilyRow], list[Note]]:
    """The rows with their growth, and notes on it.

    A family's growth is left unknown if a stand-in makes it unclear which one it was.
    """
    successors = {old: _successors(old, rows, earlier, patterns) for old in earlier}
    grown = []
    for row in rows:
        before = [old for old in earlier if row in successors[old]]
        guessed = [old for old in before if STAND_IN.search(old.pattern)]
        is_clear = not guessed or (len(before) == 1 and len(successors[before[0]]) == 1)
        growth = (row.bytes or 0) - sum(old.bytes or 0 for old in before)
        grown.append(row._replace(growth=growth) if is_clear and row.bytes is not None else row)
    gone = sum(old.bytes or 0 for old in earlier if not successors[old])
    notes = (
        [Note(f"Families that took {size(gone)} in the earlier audit are gone.")] if gone else []
    )
    if any(STAND_IN.search(old.pattern) for old in earlier):
        notes.append(
            Note(
                "The earlier audit was saved without names, so families were matched by their "
                "shape, and those that share a shape show no growth.",
                "Save it with --names or names=True.",
            )
        )
    return grown, notes


def _successors(
    old: FamilyRow, rows: list[FamilyRow], earlier: list[FamilyRow], patterns: Patterns
) -> list[FamilyRow]:
    """The families of today that an earlier one may have become."""
    alike = [row for row in rows if (row.db, row.type) == (old.db, old.type)]
    if STAND_IN.search(old.pattern):
        shape = WORD.join(map(re.escape, STAND_IN.split(old.pattern)))
        named = {row.pattern for row in earlier}
        return [r for r in alike if r.pattern not in named and re.fullmatch(shape, r.pattern)]
    # A part that took few values then may be a variable by now.
    same = [row for row in alike if row.pattern == old.pattern]
    wider = patterns.of(old.pattern.encode())
    return same or [row for row in alike if row.pattern == wider != OTHER]
