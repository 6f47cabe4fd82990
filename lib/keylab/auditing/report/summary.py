"""An audit's tables, steps and notes in words, for the screen and the reports alike."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keylab import units
from keylab.auditing.families.patterns import OTHER, variables
from keylab.auditing.grouping import grouped
from keylab.auditing.memory.siblings import (
    LARGE_SHARE,
    WITH_SIBLINGS,
    Siblings,
    added_up,
    together,
    total,
)
from keylab.auditing.records import Cleanup, FamilyRow, Findings, LargeKey, Note, Question, Saving
from keylab.auditing.sources.releases import same_release
from keylab.auditing.sources.settings import POLICY
from keylab.auditing.wording import percent, size

LONGEST_PATTERN, MOST_NAMED, MOST_PARTS = 46, 4, 3
PART = "  of which "
RESTART = (
    "A setting reaches existing keys only when they are loaded again. A restart can empty a "
    "server that does not persist, and a managed node such as ElastiCache's: fail over instead."
)
AUDIT_AGAIN = "Do not act on this: it may have been judged by age or by name alone."
STEPS = (
    "A cleanup is something that the data itself records as over. A question states the facts "
    "about a large family, which only its owner can judge. The audit has changed nothing."
)
NAMES = {
    True: "This page shows the names of key families and of the largest keys. It holds no value.",
    False: "Of the keys' names, this page shows only common words from a fixed list, and any "
    "word or pattern that was chosen for the audit. Whoever ran it has the word behind each "
    "stand-in, such as <word1>. The page holds no value.",
}


class Step(NamedTuple):
    """A cleanup, over all the families that it reaches, or a question."""

    bytes: int
    title: str
    evidence: str
    action: str


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def label(found: Findings, row: FamilyRow | LargeKey | Cleanup | Question | Saving) -> str:
    """Its name, with its type or database where that is needed to tell it from another row's."""
    text = row.pattern
    if isinstance(row, LargeKey):
        text = row.key or (f"one of {text}" if variables(text) else text)
    elif isinstance(row, Question) and row.families:
        text = _counted(text, len(row.families))
    elif len({each.type for each in found.family_rows if each.pattern == row.pattern}) > 1:
        text += f" ({row.type})"
    return printable(f"{text} (db {row.db})" if row.db else text)


def as_one(found: Findings, siblings: Siblings) -> FamilyRow:
    """Their row in a table."""
    row = added_up(siblings, found.family_rows)
    return row._replace(pattern=_counted(row.pattern, len(siblings)))


def _counted(name: str, families: int) -> str:
    """The name, which says how many families it adds up."""
    says_so = families == 1 or re.search(WITH_SIBLINGS, name)
    return name if says_so else f"{name} ({families} families)"


def shortened(text: str) -> str:
    if len(text) <= LONGEST_PATTERN:
        return text
    return f"{text[: LONGEST_PATTERN - 17]}…{text[-16:]}"


def top(found: Findings, most: int) -> list[FamilyRow]:
    """The largest families with their siblings added up, and one row for all the others.

    The row of some siblings is followed by the largest few that are a large part of them.
    """
    groups = together(found.family_rows) + [[row] for row in found.family_rows if not row.bytes]
    shown = []
    for siblings in groups[:most]:
        least = max(LARGE_SHARE * found.total_bytes, total(siblings) / 10)
        parts = [row for row in siblings if len(siblings) > 1 and total([row]) >= least]
        shown.append(as_one(found, siblings))
        shown += [
            row._replace(pattern=PART + label(found, row), db=0) for row in parts[:MOST_PARTS]
        ]
    rest = [row for siblings in groups[most:] for row in siblings]
    others = FamilyRow(
        f"… {len(rest)} more", 0, "", total(rest, "keys"), total(rest), total(rest, "bytes_after")
    )
    return [*shown, others] if rest else shown


def family_table(found: Findings, rows: list[FamilyRow]) -> list[list[str]]:
    """Headings and cells. Every column after the second holds figures."""
    table = [["family", "type", "keys", "memory", "share", "with TTL", "largest key", "growth"]]
    for row in rows:
        share = "" if row.bytes is None else f"≈{row.bytes / max(found.total_bytes, 1):.1%}"
        growth = (
            "" if row.growth is None else ("−" if row.growth < 0 else "+") + size(abs(row.growth))
        )
        with_ttl = "" if row.ttl_share is None else percent(row.ttl_share)
        figures = [size(row.bytes) or "not priced", share, with_ttl]
        table.append(
            [
                label(found, row),
                row.type,
                f"{row.keys:,}",
                *figures,
                size(row.largest_bytes),
                growth,
            ]
        )
    return table if found.setup.since else [cells[:-1] for cells in table]


def steps(found: Findings) -> list[Step]:
    """Cleanups and questions together, the largest first."""
    listed = []
    for rows in grouped(found.cleanup_rows, lambda row: (row.cause, row.action)):
        freed = sum(row.bytes_freed for row in rows)
        title = f"Cleanup of {size(freed)} in {families_of(found, rows)}: {rows[0].cause}"
        advice = rows[0].action if found.setup.has_questions else AUDIT_AGAIN
        listed.append(Step(freed, title, rows[0].evidence, advice))
    cleaned = {(row.pattern, row.db) for row in found.cleanup_rows}
    for row in found.question_rows:
        is_cleaned = any((each, row.db) in cleaned for each in (row.pattern, *row.families))
        holds = "of which the cleanup leaves" if is_cleaned else "which holds"
        title = f"Question on {label(found, row)}, {holds} {size(row.bytes)}"
        listed.append(Step(row.bytes, title, _members(row) + row.evidence, row.action))
    return sorted(listed, key=lambda step: -step.bytes)


def _members(row: Question) -> str:
    """A shared question names its families."""
    names = [printable(each) for each in row.families]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} more"]
    return f"Its families are {units.listing(names)}. " if names else ""


def changes(found: Findings) -> list[tuple[list[Saving], int]]:
    """Each setting or rewrite, with its row for each family and the bytes that it saves in all.

    Siblings share a rewrite. Settings come first, and last the alternatives that are not in the
    total.
    """
    first = {row[:3]: siblings[0] for siblings in together(found.family_rows) for row in siblings}
    groups = grouped(
        sorted(found.saving_rows, key=lambda row: not row.in_total),
        lambda row: (
            (row.change, first.get(row[:3]), row.gives_up, row.in_total)
            if row.kind == "rewrite"
            else row.change
        ),
    )
    return [(rows, sum(row.bytes_saved for row in rows)) for rows in groups]


def families_of(found: Findings, rows: Sequence[Cleanup | Saving]) -> str:
    first = shortened(label(found, rows[0]))
    return first if len(rows) == 1 else f"{first} and {len(rows) - 1} more"


def notes(found: Findings) -> Iterator[Note]:
    setup = found.setup
    for row in found.family_rows:
        if row.remark:
            yield Note(f"{shortened(label(found, row))}: {row.remark}")
    unnamed = sum(row.bytes or 0 for row in found.family_rows if row.pattern == OTHER)
    if unnamed > found.total_bytes / 10:
        yield Note(
            f"{size(unnamed)} is in keys whose names fit no pattern, so no library's keys are "
            "recognised among them.",
            "--pattern or patterns= gives them a family.",
        )
    yield from found.source_notes
    if found.gap:
        yield Note(
            "Memory can go unexplained through settings that were not given, another release or "
            "allocator, spare room in tables and strings, and search indexes."
        )
    if POLICY not in setup.settings:
        yield Note("", "--config or config= gives the source's maxmemory and eviction policy.")
    if setup.assumed and found.saving_rows:
        values = ", ".join(f"{name} {setup.settings[name]}" for name in setup.assumed)
        yield Note(f"These settings were assumed: {values}.", "--config or config= gives others.")
    if not same_release(setup.source_version, setup.measured_on):
        yield Note(
            f"The source is {setup.source_version} and the server here is {setup.measured_on}, so "
            "most sizes are the source's own, good to about a third, and changes are tried only "
            "where the two agree.",
            f"For more, name the program of {setup.source_version} with binary= or KEYLAB_SERVER.",
        )


def subject(found: Findings) -> str:
    """Which source the audit is about."""
    setup = found.setup
    source = f"{'a dump from' if setup.source == 'dump' else 'a running'} {setup.source_version}"
    name = f" ({printable(setup.source_name)})" if setup.source_name else ""
    return source + name + (f", a cluster of {setup.nodes} shards" if setup.nodes > 1 else "")


def provenance(found: Findings) -> str:
    setup = found.setup
    recorded = " (recorded)" if found.recorded else ""
    return (
        f"Measured on {setup.measured_on}, {setup.date}{recorded}, "
        f"from a sample of each family in {subject(found)}."
    )
