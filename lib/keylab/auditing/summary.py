"""An audit in words, for the screen and the report alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypeVar

from keylab import units
from keylab.auditing.patterns import OTHER, variables
from keylab.auditing.records import Cleanup, FamilyRow, Findings, LargeKey, Saving, unexplained

R = TypeVar("R", Cleanup, Saving)

LONGEST_PATTERN = 46
WORTH_A_WORD = 0.02  # of the memory
RESTART = (
    "A setting reaches existing keys only when they are loaded again. A restart can empty a "
    "server that does not persist, and a managed node such as ElastiCache's: fail over instead."
)


class Step(NamedTuple, Generic[R]):
    """One thing to do, with a row for each family that it reaches, the largest first."""

    rows: list[R]
    bytes: int


def size(amount: float | None) -> str:
    return "" if amount is None else f"≈{units.memory(amount)}"


def percent(fraction: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if fraction is None:
        return ""
    return f"{fraction if fraction in (0, 1) else min(max(fraction, 0.01), 0.99):.0%}"


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def label(found: Findings, row: FamilyRow | LargeKey | Cleanup | Saving) -> str:
    """Its name, with what it takes to tell it from the other rows."""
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


def headline(found: Findings) -> list[str]:
    setup, total = found.setup, found.total_bytes
    whole = max(setup.used_memory or 0, total, 1)
    keys = sum(row.keys for row in found.family_rows)
    sentences = [f"Its keys, {keys:,} in all, take {size(total)}." if keys else "It holds no keys."]
    if found.cleanup_rows:
        first = cleanup_steps(found)[0].rows
        sentences = [
            f"{size(found.cleanup_saving)} of its {size(whole)} "
            f"(≈{found.cleanup_saving / whole:.0%}) may not need to be there.",
            f"The main cause, in {families_of(found, first)}: {first[0].cause}.",
        ]
    if found.total_saving:
        more = " more" if found.cleanup_rows else ""
        share = f"≈{found.total_saving / whole:.0%}"
        sentences.append(f"Storing it otherwise saves {size(found.total_saving)}{more} ({share}).")
    unsure = list(doubts(found))
    if keys and not (unsure or found.cleanup_rows or found.saving_rows):
        sentences.append("Nothing worth changing.")
    return sentences + unsure


def doubts(found: Findings) -> Iterator[str]:
    """Whatever bars saying that nothing is worth changing."""
    setup = found.setup
    if setup.unread:
        yield f"Only a part of the dump could be read: at least {setup.unread:,} keys were not."
    if unpriced := sum(row.keys for row in found.family_rows if row.bytes is None):
        yield f"Of its keys, {unpriced:,} cannot be priced."
    gap = unexplained(setup.used_memory, setup.not_data, found.total_bytes)
    if gap > 0:
        yield f"{size(gap)} of the memory in use is unexplained."
    elif gap < 0:
        yield f"These figures come to {size(-gap)} more than the source used, which is unexplained."
    lasting = sum(row.lasting_bytes or 0 for row in found.family_rows)
    if not (setup.has_idle_times or found.cleanup_rows) and lasting > found.total_bytes / 2:
        yield "This source does not show which keys are unused."
    if any(row.remark and (row.bytes or 0) > found.total_bytes / 4 for row in found.family_rows):
        yield "The notes say why a large family is not counted."
    unadvised = sum(row.bytes or 0 for row in found.family_rows if row.basis == "reported")
    if unadvised > found.total_bytes / 2 and not (found.cleanup_rows or found.saving_rows):
        yield "Most of it could not be rebuilt here, so few changes could be tried."


def health(found: Findings) -> list[str]:
    setup = found.setup
    used, policy = setup.used_memory, setup.settings.get("maxmemory-policy")
    lines = [f"It uses {size(used)}." if used else "It does not say how much memory it uses."]
    limit = setup.nodes * int(setup.settings.get("maxmemory", -1))
    if used and limit > 0:
        lines = [f"It uses {size(used)} of its maxmemory, {size(limit)} (≈{used / limit:.0%})."]
    lasting = sum(row.lasting_bytes or 0 for row in found.family_rows)
    if limit == 0:
        lines.append(
            "It has no maxmemory, so it evicts nothing and grows until the machine is full."
        )
    elif policy is None:
        lines.append("Its maxmemory and policy are not known: --config or config= gives them.")
    elif policy == "noeviction":
        lines.append(f"At the limit it refuses writes ({policy}): nothing can be evicted.")
    elif policy.startswith("volatile"):
        lines.append(
            f"At the limit it evicts keys that have a TTL ({policy}), and then refuses writes."
        )
        lines.append(f"It can never evict the {size(lasting)} in keys without one.")
    else:
        lines.append(f"At the limit it evicts any key ({policy}), jobs and sessions included.")
    if (limit == 0 or policy in (None, "noeviction")) and lasting:
        lines.append(
            f"{size(lasting)} is in keys that have no TTL, and so never leave by themselves."
        )
    least = max(WORTH_A_WORD * (used or 0), 2e6)
    if large := [f"{size(n)} for {name}" for name, n in setup.not_data.items() if n >= least]:
        lines.append(f"Memory that is not keys: {units.listing(large)}.")
    return [*lines, *setup.health]


def family_table(found: Findings, rows: list[FamilyRow]) -> list[list[str]]:
    """Headings and cells. Every column after the second holds figures."""
    table = [["family", "type", "keys", "memory", "share", "with TTL", "largest key", "growth"]]
    for row in rows:
        share = "" if row.bytes is None else f"≈{row.bytes / max(found.total_bytes, 1):.1%}"
        growth = (
            "" if row.growth is None else ("−" if row.growth < 0 else "+") + size(abs(row.growth))
        )
        figures = [size(row.bytes) or "not priced", share, percent(row.ttl_share)]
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


def growth(found: Findings) -> str:
    priced = [row for row in found.family_rows if row.bytes is not None]
    if not priced or any(row.growth is None for row in priced) or not found.setup.since:
        return ""
    most = max(priced, key=lambda row: row.growth or 0)
    if (most.growth or 0) <= 0:
        return ""
    when = f"{datetime.fromtimestamp(found.setup.since, UTC):%Y-%m-%d %H:%M} UTC"
    return f"Since {when}, {shortened(label(found, most))} has grown most: by {size(most.growth)}."


def cleanup_steps(found: Findings) -> list[Step[Cleanup]]:
    groups = defaultdict(list)
    for row in found.cleanup_rows:
        groups[row.cause, row.action].append(row)
    steps = [Step(rows, sum(row.bytes_freed for row in rows)) for rows in groups.values()]
    return sorted(steps, key=lambda step: -step.bytes)


def commands(step: Step[Cleanup]) -> list[str]:
    return list(dict.fromkeys(row.command for row in step.rows))


def saving_steps(found: Findings) -> list[Step[Saving]]:
    """Settings first, and last the alternatives that are not in the total."""
    groups = defaultdict(list)
    for row in sorted(found.saving_rows, key=lambda row: not row.in_total):
        groups[row if row.kind == "rewrite" else row.change].append(row)
    return [Step(rows, sum(row.bytes_saved for row in rows)) for rows in groups.values()]


def overlaps(found: Findings, step: Step[Saving]) -> list[str]:
    """The other changes to the same families, whose savings don't add to this one's."""
    families = {(row.pattern, row.db, row.type) for row in step.rows}
    others = (row for row in found.saving_rows if row not in step.rows)
    return sorted({row.change for row in others if (row.pattern, row.db, row.type) in families})


def families_of(found: Findings, rows: Sequence[Cleanup | Saving]) -> str:
    first = shortened(label(found, rows[0]))
    return first if len(rows) == 1 else f"{first} and {len(rows) - 1} more"


def notes(found: Findings) -> list[str]:
    if not found.family_rows:
        return found.source_notes
    return [*_about_keys(found), *found.source_notes, *_about_the_source(found)]


def _about_keys(found: Findings) -> Iterator[str]:
    cleaned = {row.pattern for row in found.cleanup_rows}
    for row in found.family_rows:
        name = shortened(label(found, row))
        if row.remark:
            yield f"{name}: {row.remark}"
        if 0.5 <= (row.ttl_share or 0) < 1 and row.pattern not in (OTHER, *cleaned):
            lasting = round(row.keys * (1 - (row.ttl_share or 0)))
            yield f"{name}: no TTL on {lasting:,} of its keys, where the others have one."
    unnamed = sum(row.bytes or 0 for row in found.family_rows if row.pattern == OTHER)
    if unnamed > found.total_bytes / 10:
        yield (
            f"{size(unnamed)} is in keys whose names fit no pattern, and no cleanup is looked for "
            "among them. --pattern or patterns= gives them a family."
        )


def _about_the_source(found: Findings) -> Iterator[str]:
    setup = found.setup
    if setup.keep is None:
        yield "This audit is of format 1, which has no cleanups. Audit the source again for those."
    if unexplained(setup.used_memory, setup.not_data, found.total_bytes):
        yield (
            "Memory can go unexplained through settings that were not given, another release or "
            "allocator, spare room, search indexes, and in a dump, scripts and clients' buffers."
        )
    if setup.assumed and found.saving_rows:
        values = ", ".join(f"{name} {setup.settings[name]}" for name in setup.assumed)
        yield f"These settings were assumed (--config or config= gives others): {values}."
    if setup.source_version.rpartition(".")[0] != setup.measured_on.rpartition(".")[0]:
        yield (
            f"The source is {setup.source_version} and the server here is {setup.measured_on}, so "
            "most sizes are the source's own, good to about a third, and changes are tried only "
            f"where the two agree. For more, name the program of {setup.source_version} with "
            "binary= or KEYLAB_SERVER."
        )


def provenance(found: Findings) -> str:
    setup = found.setup
    source = f"{'a dump from' if setup.source == 'dump' else 'a running'} {setup.source_version}"
    if setup.nodes > 1:
        source += f", a cluster of {setup.nodes} shards"
    recorded = " (recorded)" if found.recorded else ""
    return (
        f"Measured on {setup.measured_on}, {setup.date}{recorded}, "
        f"from a sample of each family in {source}."
    )
