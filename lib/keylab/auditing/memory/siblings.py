"""Add up the families that are one feature, such as a cache with a family for each locale.

For example, these families fall into the groups on the right:

    family             share  TTL     group
    app:user:<n>       40%    no      app:user:<n>
    app:page:<n>:de    15%    yes     app:page:<n>:*
    app:page:<n>:fr    15%    yes     app:page:<n>:*
    app:tag:red:<n>    10%    yes     app:tag:red:<n> with 1 sibling
    app:tag:blue:<n>   10%    yes     app:tag:red:<n> with 1 sibling
    app:tag:sale:<n>   10%    no      app:tag:sale:<n>

Those that expire are first set apart from those that don't. Under `app`, `user`, `page` and `tag`
are branches. Each is large, and no other continues as it does, so each stands apart. Under `page`,
`de` and `fr` continue alike and neither holds two thirds, so they are siblings, as are `red` and
`blue`. Those two are named after the larger, since `app:tag:*:<n>` would also fit `sale`.

Names cannot show that `shop:user:<n>` and `shop:order:<n>` are unrelated. If they are of one type
and of a like size, they are added up too.
"""

import re
from collections import Counter
from os.path import commonprefix

from keylab.auditing.families.patterns import STAND_IN, WORD
from keylab.auditing.families.sampling import weighted_median
from keylab.auditing.grouping import grouped
from keylab.auditing.records import FamilyRow
from keylab.auditing.wording import plural

Siblings = list[FamilyRow]  # the largest first. A family that has none is a list of one.

LARGE_SHARE = 0.05  # of all families, to be worth a word
MOST = 2 / 3
LEAST_GROWTH, LEAST_GROWTH_OF_ALL = 0.05, 0.005  # two samples of the same keys differ a little
TIED = 0.9  # of the leading figure
# A word or a variable, with its delimiters before it.
STEP = re.compile(rf".*?(?:<[\w ]+>|{WORD})|.+")
WITH_SIBLINGS = r" with [\d,]+ siblings?$"
LAST_WORD = re.compile(rf"(?:{STAND_IN.pattern}|{WORD})$")


def together(rows: list[FamilyRow]) -> list[Siblings]:
    """The families in groups that share a prefix of at least one word, the largest first.

    Families that grew are added up only with each other, so that growth is named where it was.
    """
    steps = {
        row: tuple(step for step in outline if not step.endswith("*"))
        for row, outline in _outlines(rows).items()
    }

    def branches(under: Siblings, depth: int) -> list[Siblings]:
        """A family whose pattern has ended is a branch by itself."""
        return grouped(under, lambda row: steps[row][depth : depth + 1] or row)

    def sequel(row: FamilyRow, depth: int) -> tuple[str, ...]:
        """The rest of its pattern, and its type. Patterns that end there are all alike."""
        rest = steps[row][depth + 1 :]
        return (*rest, row.type) if rest else ()

    def split(under: Siblings, depth: int, large: float) -> list[Siblings]:
        if len(under) == 1 or total(under) <= large:
            return [[row] for row in under]
        for branch in (each for each in branches(under, depth) if total(each) >= large):
            sequels = {sequel(row, depth) for row in branch}
            if total(branch) > MOST * total([r for r in under if sequel(r, depth) in sequels]):
                rest = [row for row in under if row not in branch]
                return split(branch, depth + 1, large) + split(rest, depth, large)
        return [under]

    priced = sorted((row for row in rows if row.bytes), key=lambda row: -total([row]))
    groups = [
        group
        for kin in grouped(priced, lambda row: (_expires(row), has_grown(row)))
        for branch in branches(kin, 0)
        for group in split(branch, 1, LARGE_SHARE * total(kin if has_grown(kin[0]) else rows))
    ]
    return sorted(groups, key=lambda group: -total(group))


def total(rows: list[FamilyRow], measure: str = "bytes") -> int:
    return round(sum(getattr(row, measure) or 0 for row in rows))


def added_up(rows: Siblings, among: list[FamilyRow]) -> FamilyRow:
    """One row for them all, with a name that fits no other family among those."""
    if len(rows) == 1:
        return rows[0]
    ttls = [(row.median_ttl, row.expiring_bytes) for row in rows if row.median_ttl is not None]
    return FamilyRow(
        _name(rows, among),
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
    """The groups that grew by more than a trifle, from the one that grew most."""
    least = LEAST_GROWTH_OF_ALL * total(rows)
    grew = (each for each in together(rows) if has_grown(each[0]) and total(each, "growth") > least)
    return sorted(grew, key=lambda each: -total(each, "growth"))


def has_grown(row: FamilyRow) -> bool:
    return (row.growth or 0) > LEAST_GROWTH * (row.bytes or 0)


def _expires(row: FamilyRow) -> bool:
    return row.has_field_ttls or row.expiring_bytes > (row.bytes or 0) / 2


def _outlines(rows: list[FamilyRow]) -> dict[FamilyRow, list[str]]:
    """Each pattern's steps, with `*` for a word such as a tenant's or a version's.

    In v1:page:<n> and v2:page:<n>, only the first word differs, and another word follows it. So
    both become *:page:<n>, and are grouped by `page`.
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


def _name(rows: Siblings, among: list[FamilyRow]) -> str:
    """Their pattern with `*` where they differ. If that fits others, the largest gives the name."""
    outlines = ["".join(steps) for steps in _outlines(rows).values()]
    pieces = [re.findall(rf"<[\w ]+>|{WORD}|.", outline) for outline in outlines]
    front = commonprefix(pieces)  # noqa: RUF071 (these are no paths)
    back = commonprefix([each[len(front) :][::-1] for each in pieces])[::-1]  # noqa: RUF071
    name = re.sub(r"\*+", "*", "".join(front if len(set(outlines)) == 1 else [*front, "*", *back]))
    fits = re.compile(".*".join(map(re.escape, re.split(r"\*|<any>|<text>", name)))).fullmatch
    if any(fits(row.pattern) and row not in rows for row in among):
        return f"{rows[0].pattern} with {plural(len(rows) - 1, 'sibling')}"
    return name
