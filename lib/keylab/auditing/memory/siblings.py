"""Add up the families that are one feature, such as a cache with a family for each locale."""

import re
from collections import Counter
from itertools import takewhile

from keylab.auditing.families.patterns import STAND_IN, WORD
from keylab.auditing.families.sampling import weighted_median
from keylab.auditing.grouping import grouped
from keylab.auditing.records import FamilyRow

Siblings = list[FamilyRow]  # the largest first. A family that has none is a list of one.

LARGE_SHARE = 0.05  # of all families, to be worth a word
MOST = 2 / 3
TIED = 0.9  # of the leading figure
# A word or a variable, with its delimiters before it.
STEP = re.compile(rf".*?(?:<[\w ]+>|{WORD})|.+")
LAST_WORD = re.compile(rf"(?:{STAND_IN.pattern}|{WORD})$")


def together(rows: list[FamilyRow], measure: str = "bytes") -> list[Siblings]:
    """The families in groups that share a prefix of at least one word, the largest first.

    Under a prefix, each next word is a branch. A branch stands apart if it is large, and holds most
    of all that goes on as it does. The other branches are siblings, if they are large together.
    A word such as a tenant's or a version's is passed over.
    """
    large = LARGE_SHARE * total(rows, measure)
    steps = {
        row: tuple(step for step in outline if not step.endswith("*"))
        for row, outline in _outlines(rows).items()
    }

    def branches(under: Siblings, depth: int) -> list[Siblings]:
        """A family whose pattern has ended is a branch by itself."""
        return grouped(under, lambda row: steps[row][depth : depth + 1] or row)

    def sequel(row: FamilyRow, depth: int) -> tuple[str, ...]:
        """How it goes on after that word. Those that end there are alike whatever their types."""
        rest = steps[row][depth + 1 :]
        return (*rest, row.type) if rest else ()

    def split(under: Siblings, depth: int) -> list[Siblings]:
        if len(under) == 1 or total(under, measure) <= large:
            return [[row] for row in under]
        for branch in (each for each in branches(under, depth) if total(each, measure) >= large):
            sequels = {sequel(row, depth) for row in branch}
            alike = [row for row in under if sequel(row, depth) in sequels]
            if total(branch, measure) > MOST * total(alike, measure):
                rest = [row for row in under if row not in branch]
                return split(branch, depth + 1) + split(rest, depth)
        return [under]

    priced = sorted((row for row in rows if row.bytes), key=lambda row: -total([row], measure))
    groups = [group for branch in branches(priced, 0) for group in split(branch, 1)]
    return sorted(groups, key=lambda group: -total(group, measure))


def total(rows: list[FamilyRow], measure: str = "bytes") -> int:
    return round(sum(getattr(row, measure) or 0 for row in rows))


def added_up(rows: Siblings) -> FamilyRow:
    """One row for them all. Its pattern has `*` where theirs differ."""
    if len(rows) == 1:
        return rows[0]
    ttls = [(row.median_ttl, row.expiring_bytes) for row in rows if row.median_ttl is not None]
    return FamilyRow(
        _shared_pattern(rows),
        rows[0].db if len({row.db for row in rows}) == 1 else 0,
        rows[0].type if len({row.type for row in rows}) == 1 else "mixed",
        total(rows, "keys"),
        total(rows),
        total(rows, "bytes_after"),
        ttl_share=sum(round(row.keys * (row.ttl_share or 0)) for row in rows) / total(rows, "keys"),
        largest_bytes=max(row.largest_bytes or 0 for row in rows),
        largest_members=max(row.largest_members or 0 for row in rows),
        lasting_bytes=total(rows) - total(rows, "expiring_bytes"),
        growth=None if all(row.growth is None for row in rows) else total(rows, "growth"),
        median_ttl=weighted_median(ttls) if ttls else None,
        has_field_ttls=any(row.has_field_ttls for row in rows),
    )


def leading(rows: list[FamilyRow]) -> list[Siblings]:
    """What to look at: what grew most, if anything grew, or else what is largest.

    It is followed by any that come so close that the measurement cannot tell them apart.
    """
    ranked, measure = (grew, "growth") if (grew := grown(rows)) else (together(rows), "bytes")
    return [each for each in ranked if total(each, measure) >= TIED * total(ranked[0], measure)]


def grown(rows: list[FamilyRow]) -> list[Siblings]:
    """Those whose growth is too large to be the difference between two samples, or a trifle."""
    growing = [row for row in rows if (row.growth or 0) > (row.bytes or 0) / 20]
    least = total(rows) / 200
    return [each for each in together(growing, "growth") if total(each, "growth") > least]


def _outlines(rows: list[FamilyRow]) -> dict[FamilyRow, list[str]]:
    """Each pattern's steps, with `*` for a word such as the first of v1:page:<n> and v2:page:<n>.

    That is a word before another word, in which alone the pattern differs from some other.
    """
    steps = {row.pattern: STEP.findall(row.pattern) for row in rows}
    others = {
        (pattern, at): (at, *each[:at], *each[at + 1 :])
        for pattern, each in steps.items()
        for at in range(len(each) - 1)
        if LAST_WORD.search(each[at + 1])
    }
    uses = Counter(others.values())
    return {
        row: [
            LAST_WORD.sub("*", step) if uses[others.get((row.pattern, at), ())] > 1 else step
            for at, step in enumerate(steps[row.pattern])
        ]
        for row in rows
    }


def _shared_pattern(rows: Siblings) -> str:
    outlines = ["".join(steps) for steps in _outlines(rows).values()]
    pieces = [re.findall(rf"<[\w ]+>|{WORD}|.", outline) for outline in outlines]
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*pieces, strict=False))
    prefix = "".join(column[0] for column in shared)
    return prefix if set(outlines) == {prefix} else f"{prefix.rstrip('*')}*"
