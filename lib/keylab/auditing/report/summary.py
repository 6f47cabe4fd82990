"""An audit's tables, steps and notes in words, for the screen and the reports alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keylab.auditing.families.patterns import OTHER, variables
from keylab.auditing.records import Cleanup, FamilyRow, Findings, LargeKey, Question, Saving
from keylab.auditing.sources.releases import same_release
from keylab.auditing.wording import percent, size

LONGEST_PATTERN = 46
RESTART = (
    "A setting reaches existing keys only when they are loaded again. A restart can empty a "
    "server that does not persist, and a managed node such as ElastiCache's: fail over instead."
)
AUDIT_AGAIN = (
    "Do not act on this before you have audited the source again. An earlier keylab saved it, "
    "and may have judged by age or by name alone."
)
STEPS = (
    "A cleanup is something that the data itself records as over. A question states the facts "
    "about a large family, which only its owner can judge. The audit has changed nothing."
)
NAMES = {
    True: "This page shows the names of key families and of the largest keys. It holds no value.",
    False: "Of the keys' names, this page shows only the patterns that the audit was given, and "
    "words of a fixed list, exactly as listed and in lower case. Where patterns differ in one "
    "place and any word there is hidden, all are. Whoever ran the audit has the word behind each "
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
    elif len({each.type for each in found.family_rows if each.pattern == row.pattern}) > 1:
        text += f" ({row.type})"
    return printable(f"{text} (db {row.db})" if row.db else text)


def shortened(text: str) -> str:
    if len(text) <= LONGEST_PATTERN:
        return text
    return f"{text[: LONGEST_PATTERN - 17]}…{text[-16:]}"


def top(found: Findings, most: int) -> list[FamilyRow]:
    """The largest families, and one row for all the others."""
    shown, rest = found.family_rows[:most], found.family_rows[most:]
    keys, today, after = (
        sum(getattr(row, name) or 0 for row in rest) for name in ("keys", "bytes", "bytes_after")
    )
    return [*shown, FamilyRow(f"… {len(rest)} more", 0, "", keys, today, after)] if rest else shown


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
    groups, listed = defaultdict(list), []
    for cleanup in found.cleanup_rows:
        groups[cleanup.cause, cleanup.action].append(cleanup)
    for (cause, action), rows in groups.items():
        freed = sum(row.bytes_freed for row in rows)
        title = f"Cleanup of {size(freed)} in {families_of(found, rows)}: {cause}"
        advice = action if found.setup.has_questions else AUDIT_AGAIN
        listed.append(Step(freed, title, rows[0].evidence, advice))
    cleaned = {row[:3] for row in found.cleanup_rows}
    for row in found.question_rows:
        holds = "of which the cleanup leaves" if row[:3] in cleaned else "which holds"
        title = f"Question on {label(found, row)}, {holds} {size(row.bytes)}"
        listed.append(Step(row.bytes, title, row.evidence, row.action))
    return sorted(listed, key=lambda step: -step.bytes)


def changes(found: Findings) -> list[tuple[list[Saving], int]]:
    """Each setting or rewrite, with its row for each family and the bytes that it saves in all.

    Settings come first, and last the alternatives that are not in the total.
    """
    groups = defaultdict(list)
    for row in sorted(found.saving_rows, key=lambda row: not row.in_total):
        groups[row if row.kind == "rewrite" else row.change].append(row)
    return [(rows, sum(row.bytes_saved for row in rows)) for rows in groups.values()]


def families_of(found: Findings, rows: Sequence[Cleanup | Saving]) -> str:
    first = shortened(label(found, rows[0]))
    return first if len(rows) == 1 else f"{first} and {len(rows) - 1} more"


def notes(found: Findings) -> Iterator[str]:
    setup = found.setup
    for row in found.family_rows:
        if row.remark:
            yield f"{shortened(label(found, row))}: {row.remark}"
    unnamed = sum(row.bytes or 0 for row in found.family_rows if row.pattern == OTHER)
    if unnamed > found.total_bytes / 10:
        yield (
            f"{size(unnamed)} is in keys whose names fit no pattern, so no library's keys are "
            "recognised among them. --pattern or patterns= gives them a family."
        )
    yield from found.source_notes
    if not setup.has_questions:
        yield "This audit was saved in format 1 or 2, without questions. A new audit has them."
    if found.gap:
        yield (
            "Memory can go unexplained through settings that were not given, another release or "
            "allocator, spare room in tables and strings, and search indexes."
        )
    if setup.assumed and found.saving_rows:
        values = ", ".join(f"{name} {setup.settings[name]}" for name in setup.assumed)
        yield f"These settings were assumed (--config or config= gives others): {values}."
    if not same_release(setup.source_version, setup.measured_on):
        yield (
            f"The source is {setup.source_version} and the server here is {setup.measured_on}, so "
            "most sizes are the source's own, good to about a third, and changes are tried only "
            f"where the two agree. For more, name the program of {setup.source_version} with "
            "binary= or KEYLAB_SERVER."
        )


def provenance(found: Findings) -> str:
    setup = found.setup
    source = f"{'a dump from' if setup.source == 'dump' else 'a running'} {setup.source_version}"
    shards = f", a cluster of {setup.nodes} shards" if setup.nodes > 1 else ""
    recorded = " (recorded)" if found.recorded else ""
    return (
        f"Measured on {setup.measured_on}, {setup.date}{recorded}, "
        f"from a sample of each family in {source}{shards}."
    )
