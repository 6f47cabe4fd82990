"""Each family's memory, today and after the changes."""

from typing import Any

from matplotlib.ticker import FuncFormatter

from keylab import units
from keylab.auditing import summary
from keylab.auditing.records import Findings
from keylab.show.figure import GREY, PALE, PLAIN, Chart

TODAY, AFTER = PALE, "#0072B2"
MOST_BARS = 10


def bars(found: Findings) -> list[tuple[str, int, int]]:
    """A label, and the bytes today and after. The smallest families share a bar."""
    rows = [
        (summary.shortened(summary.label(found, row)), row.bytes, row.bytes_after or 0)
        for row in found.family_rows
        if row.bytes is not None
    ]
    if len(rows) <= MOST_BARS + 1:
        return rows
    _, today, after = zip(*rows[MOST_BARS:], strict=True)
    return [*rows[:MOST_BARS], (f"{len(today)} smaller families", sum(today), sum(after))]


def today_and_after(found: Findings) -> Chart:
    rows, total = bars(found), found.total_bytes
    after = sum(row[2] for row in rows)
    finding = f"These keys take {units.memory(total)}"
    series = [("today", TODAY, 0.0)]
    if after != total:
        finding += f" today, and {units.memory(after)} after cleanups and changes"
        series = [("today", TODAY, -0.19), ("after", AFTER, 0.19)]
    footer = [" ".join(summary.doubts(found)), summary.provenance(found)]
    height = 1.4 + 0.42 * max(len(rows), 2)
    chart = Chart("memory by family, today and after", finding, list(filter(None, footer)), height)
    [axes] = chart.panels(1)
    for column, (name, colour, offset) in enumerate(series, 1):
        amounts: list[Any] = [row[column] for row in rows]
        places = [index + offset for index in range(len(rows))]
        drawn = axes.barh(places, amounts, 0.76 / len(series), color=colour, label=name)
        axes.bar_label(drawn, list(map(units.memory, amounts)), padding=3, fontsize=8, color=GREY)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], **PLAIN)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda amount, _: units.memory(amount)))
    axes.legend(frameon=False, loc="lower right")
    return chart
