"""The longest calls in a slow log, beside those of an earlier audit."""

from keylab import units
from keylab.auditing.activity.records import SlowRow
from keylab.auditing.activity.sentences import label
from keylab.results.stats import exactly
from keylab.show.figure import Chart, colour
from keylab.show.panels import Bar, bars_inches, draw_bars

MOST_BARS = 5
NOTHING = Bar("", "", None, "the audit saw no call")


def longest_calls(logs: dict[str, list[SlowRow]], provenance: str) -> Chart:
    """A panel for each log, on one scale. Its key says when it was, such as "Before"."""
    panels, longest = {}, []
    for index, (when, rows) in enumerate(logs.items()):
        worst = sorted(rows, key=lambda row: -row.worst_ms)[:MOST_BARS]
        bars = [Bar(label(row), colour(4 * index), exactly(row.worst_ms * 1_000)) for row in worst]
        panels[when] = bars or [NOTHING]
        longest.append(f"{when}, {_on_the_longest(worst[0]) if worst else NOTHING.note}.")
    every = [bar for bars in panels.values() for bar in bars]
    chart = Chart(
        "the longest call of each command and family",
        " ".join(longest),
        ["Times are the server's own, from its slow log.", provenance],
        len(panels) * bars_inches([bar.name for bar in max(panels.values(), key=len)]) + 0.9,
    )
    for axes, (when, bars) in zip(
        chart.panels(len(panels), columns=1), panels.items(), strict=True
    ):
        draw_bars(axes, bars, "duration", f"{when}: the longest call of each kind", every)
    return chart


def _on_the_longest(row: SlowRow) -> str:
    return f"the longest call took {units.duration(row.worst_ms * 1_000)} ({label(row)})"
