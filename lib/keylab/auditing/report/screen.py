"""An audit as text. The first screen has the findings, and the caveats follow."""

import re
import textwrap

from keylab.auditing.activity import sentences as busy
from keylab.auditing.records import Findings
from keylab.auditing.report import headline, summary
from keylab.auditing.report.redaction import legend, redacted
from keylab.auditing.report.summary import families_of, label, shortened
from keylab.auditing.wording import size

WIDTH, MOST_FAMILIES, MOST_KEYS, MOST_STEPS = 110, 6, 3, 5
LARGE_KEY = 0.01  # of the whole


def first(found: Findings) -> str:
    blocks = ["\n".join(map(_wrapped, headline.sentences(found)))]
    if found.family_rows:
        blocks.append("\n".join([*_families(found), *_largest_keys(found)]))
    sections = [_steps(found), _busy(found)]
    blocks += reversed(sections) if busy.is_the_finding(found.activity) else sections
    return "\n\n".join(filter(None, [*blocks, _changes(found)]))


def whole(found: Findings) -> str:
    notes = [" ".join(note).strip() for note in summary.notes(found)]
    hidden = [f"{stand_in} {word}" for word, stand_in in legend(found).items()]
    if hidden and found.setup.names:
        notes.append(f"A file without names has these stand-ins: {', '.join(hidden)}.")
    in_a_file = " ".join(headline.sentences(redacted(found)))
    words = [word for word, stand_in in legend(found).items() if stand_in in in_a_file]
    if words and found.setup.names:
        notes.append(
            "If these words are not private, they make a file's first paragraph readable: "
            f"--words {','.join(words)} or names={words}."
        )
    lines = [_wrapped(note, "- ") for note in notes]
    return "\n\n".join([first(found), "\n".join([*lines, summary.provenance(found)])])


def _families(found: Findings) -> list[str]:
    rows = [
        [shortened(name), *cells]
        for name, *cells in summary.family_table(found, summary.top(found, MOST_FAMILIES))
    ]
    width = max(len(name) for name, *_ in rows)
    lines = [
        f"{name:{width}}  {kind:6}" + "".join(f" {figure:>11}" for figure in figures)
        for name, kind, *figures in rows
    ]
    return list(map(str.rstrip, lines))


def _largest_keys(found: Findings) -> list[str]:
    large = [row for row in found.key_rows if row.bytes >= LARGE_KEY * found.total_bytes]
    named = [f"{shortened(label(found, row))} ({size(row.bytes)})" for row in large[:MOST_KEYS]]
    return [_wrapped(f"Largest keys: {', '.join(named)}.")] if named else []


def _steps(found: Findings) -> str:
    lines, steps = [], summary.steps(found)
    said: dict[str, int] = {}
    for number, step in enumerate(steps[:MOST_STEPS], 1):
        lines += [f"{number}. {step.title}", _wrapped(step.evidence, "   ")]
        for line in step.action.splitlines():
            question, mark, lever = line.rpartition("? ")
            first = said.setdefault(lever, number)
            advice = lever if first == number else f"See the advice under {first}."
            lines.append(_wrapped(question + mark + advice, "   "))
    return _section("What to look at (the audit changes nothing):", lines, len(steps))


def _busy(found: Findings) -> str:
    if not found.activity:
        return ""
    lines = list(map(_wrapped, busy.overview(found.activity)))
    for facts, lever in busy.findings(found.activity, MOST_STEPS):
        lines += [_wrapped(facts, "- "), _wrapped(lever, "  ")]
    return "\n".join(["What keeps it busy:", *filter(None, lines)])


def _changes(found: Findings) -> str:
    changes = [(rows, saved) for rows, saved in summary.changes(found) if rows[0].in_total]
    lines = []
    for rows, saved in changes[:MOST_STEPS]:
        lines.append(f"- Save {size(saved)} in {families_of(found, rows)}: {rows[0].change}.")
        lines.append(_wrapped(f"That gives up {rows[0].gives_up}.", "  "))
    if any(row.kind != "rewrite" for row in found.saving_rows):
        lines.append(_wrapped(summary.RESTART))
    return _section("Settings and rewrites, each measured by itself:", lines, len(changes))


def _section(heading: str, lines: list[str], steps: int) -> str:
    if steps > MOST_STEPS:
        lines = [*lines, f"… and {steps - MOST_STEPS} more, in the report"]
    return "\n".join([heading, *lines]) if lines else ""


def _wrapped(text: str, start: str = "") -> str:
    """No line ends inside a figure or a pattern."""
    joined = re.sub(
        r"(?<=\d) (?=(?:[kMGT]?B|[mµ]?s)\b|chars>)", "\N{NO-BREAK SPACE}", summary.printable(text)
    )
    return textwrap.fill(
        joined,
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_on_hyphens=False,
        break_long_words=False,
    ).replace("\N{NO-BREAK SPACE}", " ")
