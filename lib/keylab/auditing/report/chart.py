"""Each family's memory, today and after the changes."""

from matplotlib.ticker import FuncFormatter

from keylab import units
from keylab.auditing.records import Findings
from keylab.auditing.report import headline, summary
from keylab.show.figure import GREY, PALE, PLAIN, Chart

FREED, STAYS = PALE, "#0072B2"
MOST_BARS = 10


def today_and_after(found: Findings) -> Chart:
    rows = [row for row in summary.top(found, MOST_BARS) if row.bytes]
    names = [summary.shortened(summary.label(found, row)) for row in rows]
    today, after = [row.bytes or 0 for row in rows], [row.bytes_after or 0 for row in rows]
    largest = f"{names[0]} holds {units.memory(today[0])} of the" if rows else "It has"
    finding = f"{largest} {units.memory(found.total_bytes)} in keys"
    footer = [" ".join(headline.doubts(found)), summary.provenance(found)]
    height = 1.4 + 0.42 * max(len(rows), 2)
    chart = Chart("memory by family, today and after", finding, list(filter(None, footer)), height)
    [axes] = chart.panels(1)
    thick = [0.3 if name.startswith(summary.PART) else 0.7 for name in names]
    drawn = axes.barh(
        range(len(rows)), today, thick, color=FREED, label="freed by cleanups and changes"
    )
    axes.barh(range(len(rows)), after, thick, color=STAYS, label="left after them")
    axes.bar_label(drawn, list(map(units.memory, today)), padding=3, fontsize=8, color=GREY)
    axes.set_yticks(range(len(rows)), names, **PLAIN)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda amount, _: units.memory(amount)))
    axes.legend(frameon=False, loc="lower right").set_visible(after != today)
    return chart
