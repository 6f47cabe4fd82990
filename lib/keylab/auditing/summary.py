"""An audit in words: the finding, the steps to take and the notes, and all of it on one screen."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from keylab import units
from keylab.auditing.patterns import OTHER
from keylab.auditing.records import FamilyRow, Findings, Saving

WIDTH, MOST_FAMILIES, MOST_STEPS, LONGEST_PATTERN = 120, 10, 7, 46
STALLS_A_DEL = 100_000  # members
COLUMNS = ("family", "type", "keys", "memory", "share", "with TTL", "largest key", "encodings")
TO_THE_RIGHT = COLUMNS[2:7]
RESTART = "Existing keys change over at the next restart, or when they are written afresh."


class Step(NamedTuple):
    """One thing to do. A setting is one step, however many families it reaches."""

    saving: Saving
    families: list[str]
    bytes_saved: int
    alternatives: list[Saving]


def size(amount: float | None) -> str:
    return "" if amount is None else f"≈{units.memory(amount)}"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return ""
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def label(found: Findings, row: FamilyRow | Saving) -> str:
    """Its pattern, with what it takes to tell it from the other rows."""
    text = row.pattern
    if len({each.type for each in found.family_rows if each.pattern == row.pattern}) > 1:
        text += f" ({row.type})"
    if row.db != 0:
        text += f" (db {row.db})"
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def shortened(text: str) -> str:
    if len(text) <= LONGEST_PATTERN:
        return text
    return f"{text[: LONGEST_PATTERN - 17]}…{text[-16:]}"


def headline(found: Findings) -> str:
    total = found.total_bytes
    if not found.family_rows:
        return "It holds no keys."
    takes = f"take {size(total)}"
    if found.setup.source_version != found.setup.measured_on:
        takes = f"would take {size(total)} on {found.setup.measured_on}"
    holds = f"{found.total_keys:,} keys {takes}."
    if unpriced := sum(row.keys for row in found.family_rows if row.bytes is None):
        holds = (
            f"Of {found.total_keys:,} keys, {unpriced:,} cannot be priced, and the rest {takes}."
        )
    if not found.saving_rows:
        where = " in those" if unpriced else ""
        return f"{holds} Nothing worth changing{where}."
    by_settings, by_all = (
        f"{size(saved)} (≈{saved / total:.0%})"
        for saved in (found.config_saving, found.total_saving)
    )
    if not found.config:
        return f"{holds} The changes below save {by_all}."
    if not any(row.in_total for row in found.saving_rows if row.kind != "setting"):
        return f"{holds} Settings alone save {by_settings}."
    return f"{holds} Settings alone save {by_settings}, and all changes together {by_all}."


def cells(found: Findings, row: FamilyRow) -> list[str]:
    """In the order of COLUMNS."""
    name = label(found, row)
    if row.bytes is None:
        return [name, row.type, f"{row.keys:,}", "not priced", "", "", "", ""]
    share = f"≈{row.bytes / max(found.total_bytes, 1):.1%}"
    figures = [size(row.bytes), share, percent(row.ttl_share), size(row.largest_bytes)]
    return [name, row.type, f"{row.keys:,}", *figures, row.encodings]


def steps(found: Findings) -> list[Step]:
    groups: dict[object, list[Saving]] = {}
    for row in found.saving_rows:
        if row.in_total:
            groups.setdefault(row if row.kind == "rewrite" else row.change, []).append(row)
    spare = [row for row in found.saving_rows if not row.in_total]
    listed = []
    for first, *others in groups.values():
        rows = [first, *others]
        same_family = [row for row in spare if row[:3] == first[:3]]
        is_last = not any(row[:3] == first[:3] for row in _later_rewrites(found, first))
        alternatives = same_family if is_last else []
        saved = sum(row.bytes_saved for row in rows)
        listed.append(Step(first, [label(found, row) for row in rows], saved, alternatives))
    order = ["setting", "reload", "rewrite"]
    return sorted(listed, key=lambda step: (order.index(step.saving.kind), -step.bytes_saved))


def _later_rewrites(found: Findings, row: Saving) -> list[Saving]:
    later = found.saving_rows[found.saving_rows.index(row) + 1 :]
    return [each for each in later if each.in_total and each.kind == "rewrite"]


def notes(found: Findings) -> list[str]:
    if not found.family_rows:
        return found.source_notes
    return [
        *_about_keys(found),
        *found.source_notes,
        *_about_the_total(found),
        *_about_the_source(found),
    ]


def _about_keys(found: Findings) -> Iterator[str]:
    owned: dict[str, int] = {}
    for row in found.family_rows:
        name = shortened(label(found, row))
        if row.owner:
            owned[row.owner] = owned.get(row.owner, 0) + (row.bytes or 0)
        if row.ttl_share and 0.5 <= row.ttl_share < 1 and row.pattern != OTHER:
            lasting = round(row.keys * (1 - row.ttl_share))
            yield f"{name}: no TTL on {lasting:,} of its keys, where the others have one."
        if (row.largest_members or 0) >= STALLS_A_DEL and row.type in ("set", "zset", "hash"):
            members = units.count(row.largest_members or 0)
            yield (
                f"{name}: a DEL of its largest key, of ≈{members} members, "
                "would stall the server. Use UNLINK."
            )
        if row.basis == "reported":
            yield f"{name}: a module's values, shown at the source's own MEMORY USAGE."
    unnamed = sum(row.bytes or 0 for row in found.family_rows if row.pattern == OTHER)
    if unnamed > found.total_bytes / 10:
        yield (
            f"{size(unnamed)} is in keys whose names fit no pattern, or might give a person away. "
            "redis-cli --memkeys names the largest, and --pattern or patterns= gives them a row."
        )
    if owned:
        owners = units.listing([f"{name} ({size(owned[name])})" for name in sorted(owned)])
        yield f"No rewrite is offered for the keys that belong to {owners}."
    unpriced = {row.type for row in found.family_rows if row.bytes is None}
    if "unknown" in unpriced:
        yield (
            "The dump's streams and module values are only counted, since the server here "
            "could not load it. Audit the running server to price them."
        )
    if unpriced - {"unknown"}:
        yield "This user may not read some keys, which are only counted."


def _about_the_total(found: Findings) -> Iterator[str]:
    used, not_data = found.setup.used_memory, found.setup.not_data
    if not used:
        yield "The source does not give its used_memory, so the total could not be checked."
        return
    known = {"these keys": found.total_bytes, **not_data}
    rest = used - sum(known.values())
    if found.setup.source == "dump":
        yield (
            f"When it wrote the dump, the server's used_memory was {size(used)}. These keys are "
            f"≈{found.total_bytes / used:.0%} of that; the server itself takes about 1 MB."
        )
    else:
        parts = [f"{size(n)} for {name}" for name, n in known.items() if n >= used / 1_000]
        yield (
            f"The source's used_memory is {size(used)}, of which ≈{1 - rest / used:.0%} is "
            f"accounted for: {units.listing(parts or ['nothing'])}."
        )
    if abs(rest) > max(0.05 * used, 2_000_000):
        yield (
            f"That leaves a gap of {size(abs(rest))}. It can come from other settings, another "
            "server version or allocator, buffers, what was not priced, or room to spare in tables."
        )


def _about_the_source(found: Findings) -> Iterator[str]:
    setup = found.setup
    if setup.assumed:
        why = (
            "A dump holds no settings"
            if setup.source == "dump"
            else "CONFIG did not give every setting"
        )
        values = ", ".join(f"{name} {setup.settings[name]}" for name in setup.assumed)
        yield f"{why}, so these were assumed (--config or config= gives others): {values}."
    if setup.source_version != setup.measured_on:
        yield (
            f"The source is {setup.source_version}, but the figures are for {setup.measured_on}, "
            "the program installed here. Name another with binary= or KEYLAB_SERVER."
        )


def provenance(found: Findings) -> str:
    setup = found.setup
    source = f"a dump from {setup.source_version}"
    if setup.source == "server":
        source = f"a running {setup.source_version}"
    if setup.nodes > 1:
        source += f", a cluster of {setup.nodes} primaries"
    recorded = " (recorded)" if found.recorded else ""
    return (
        f"Measured on {setup.measured_on}, {setup.date}{recorded}, "
        f"from a sample of each family in {source}."
    )


def screen(found: Findings) -> str:
    blocks = [textwrap.fill(headline(found), WIDTH)]
    if found.family_rows:
        blocks.append(_family_table(found))
    if listed := steps(found):
        lines = ["What to change (each saving is by itself, and they overlap):"]
        for number, step in enumerate(listed[:MOST_STEPS], 1):
            lines += _step_lines(number, step)
        if len(listed) > MOST_STEPS:
            lines.append(f"    … and {len(listed) - MOST_STEPS} more, in the report")
        if found.config:
            lines.append(f"A new setting frees nothing at once. {RESTART}")
        blocks.append("\n".join(lines))
    wrapped = (
        textwrap.fill(
            note, WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
        )
        for note in notes(found)
    )
    return "\n\n".join([*blocks, "\n".join([*wrapped, provenance(found)])])


def _family_table(found: Findings) -> str:
    shown = [
        row
        for rank, row in enumerate(found.family_rows)
        if rank < MOST_FAMILIES or row.bytes is None
    ]
    rows = [list(COLUMNS), *(cells(found, row) for row in shown)]
    if rest := [row for row in found.family_rows if row not in shown]:
        keys, total = sum(row.keys for row in rest), sum(row.bytes or 0 for row in rest)
        rows.append(cells(found, FamilyRow("", 0, "", keys, total)))
        rows[-1][0] = f"… {len(rest)} smaller families"
    for row in rows:
        row[0] = shortened(row[0])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if name in TO_THE_RIGHT else cell.ljust(width)
            for name, cell, width in zip(COLUMNS, row, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def _step_lines(number: int, step: Step) -> list[str]:
    saving = step.saving
    families = shortened(step.families[0])
    if len(step.families) > 1:
        families += f" and {len(step.families) - 1} more"
    indent = " " * 14
    if saving.kind == "setting":
        lines = [f"redis.conf: {saving.change}  (for {families})"]
    else:
        command = next(
            (line for line in saving.after.splitlines() if line[:3].isupper()), saving.after
        )
        lines = [
            f"{families}: {saving.change}",
            indent + textwrap.shorten(command, WIDTH - 14, placeholder=" …"),
        ]
    lines[0] = f"{number:>2}. {size(step.bytes_saved):>8}  {lines[0]}"
    return [*lines, f"{indent}gives up: {saving.gives_up}"]
