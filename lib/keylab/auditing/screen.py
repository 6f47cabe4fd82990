"""An audit as text. The first screen answers the question, and the commands and caveats follow."""

import textwrap

from keylab.auditing import summary
from keylab.auditing.records import FamilyRow, Findings
from keylab.auditing.stand_ins import legend
from keylab.auditing.summary import families_of, label, shortened, size

WIDTH, MOST_FAMILIES, MOST_KEYS, MOST_STEPS = 110, 6, 3, 5
LARGE_KEY = 0.01  # of the whole


def first(found: Findings) -> str:
    blocks = [
        "\n".join(map(_wrapped, each)) for each in (summary.headline(found), summary.health(found))
    ]
    if found.family_rows:
        blocks.append("\n".join(filter(None, [*_families(found), *_largest_keys(found)])))
    return "\n\n".join(filter(None, [*blocks, _cleanups(found), _savings(found)]))


def whole(found: Findings) -> str:
    blocks = [first(found)]
    for number, step in enumerate(summary.cleanup_steps(found)[:MOST_STEPS], 1):
        if commands := list(filter(None, summary.commands(step))):
            blocks.append(f"To carry out cleanup {number}, set REDIS_URL to the primary and run:")
            blocks += commands
    notes = summary.notes(found)
    if hidden := [f"{stand_in} {word}" for word, stand_in in legend(found).items()]:
        notes = [*notes, f"Stand-ins in a file, unless it has names: {', '.join(hidden)}."]
    lines = [_wrapped(summary.printable(note), "- ") for note in notes]
    return "\n\n".join([*blocks, "\n".join([*lines, summary.provenance(found)])])


def _families(found: Findings) -> list[str]:
    shown, rest = found.family_rows[:MOST_FAMILIES], found.family_rows[MOST_FAMILIES:]
    if rest:
        keys, total = sum(row.keys for row in rest), sum(row.bytes or 0 for row in rest)
        shown = [*shown, FamilyRow(f"… {len(rest)} more", 0, "", keys, total)]
    rows = [[shortened(name), *cells] for name, *cells in summary.family_table(found, shown)]
    width = max(len(name) for name, *_ in rows)
    lines = [
        f"{name:{width}}  {kind:6}" + "".join(f" {figure:>11}" for figure in figures)
        for name, kind, *figures in rows
    ]
    return [*map(str.rstrip, lines), summary.growth(found)]


def _largest_keys(found: Findings) -> list[str]:
    large = [row for row in found.key_rows if row.bytes >= LARGE_KEY * found.total_bytes]
    named = [f"{shortened(label(found, row))} ({size(row.bytes)})" for row in large[:MOST_KEYS]]
    return [_wrapped(f"Largest keys: {', '.join(named)}.")] if named else []


def _cleanups(found: Findings) -> str:
    lines = []
    for number, (rows, freed) in enumerate(steps := summary.cleanup_steps(found), 1):
        if number <= MOST_STEPS:
            lines.append(f"{number}. {size(freed)}, {rows[0].cause}: {families_of(found, rows)}")
            lines += [_wrapped(text, "   ") for text in (rows[0].evidence, rows[0].action)]
    return _section("What need not be there (the audit changes nothing):", lines, len(steps))


def _savings(found: Findings) -> str:
    steps = [step for step in summary.saving_steps(found) if step.rows[0].in_total]
    lines = []
    for rows, saved in steps[:MOST_STEPS]:
        lines.append(f"- {size(saved)}, {rows[0].change}: {families_of(found, rows)}")
        lines.append(_wrapped(f"Gives up {rows[0].gives_up}.", "  "))
    if any(row.kind != "rewrite" for row in found.saving_rows):
        lines.append(_wrapped(summary.RESTART))
    return _section("Settings and rewrites, for what is left (each by itself):", lines, len(steps))


def _section(heading: str, lines: list[str], steps: int) -> str:
    if steps > MOST_STEPS:
        lines = [*lines, f"… and {steps - MOST_STEPS} more, in the report"]
    return "\n".join([heading, *lines]) if lines else ""


def _wrapped(text: str, start: str = "") -> str:
    indent = " " * len(start)
    return textwrap.fill(
        text, WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )
