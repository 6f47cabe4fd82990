"""Charts of Curves: this run, and beside it a recorded one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keylab.charts.figure import GREY, PLAIN, Chart, colour
from keylab.charts.panels import Line, Point, draw_lines, label_ends
from keylab.stats import Estimate

if TYPE_CHECKING:
    from keylab.curves import Curves

INCHES_HIGH = 3.3
STYLES = ("-", "--", ":", "-.")  # for series that share a colour


def experiment(runs: Sequence[Curves]) -> Chart:
    last = runs[-1]
    finding = last.finding + (" (recorded)" if last.recorded else "")
    chart = Chart(
        repr(runs[0]).removeprefix("Curves: "),
        finding,
        [run.provenance for run in runs],
        INCHES_HIGH + 1.4,
    )
    panels = chart.panels(len(runs), share_y=True)
    for axes, run in zip(panels, runs, strict=True):
        (x_label, x_unit, x_scale), (y_label, y_unit, y_scale) = run.x, run.y
        draw_lines(axes, _lines(run), x_unit, y_unit, x_scale == "log", y_scale == "log")
        basis = (" (recorded)" if run.recorded else " (this run)") if len(runs) > 1 else ""
        axes.set_title(y_label + basis, loc="left", fontsize=10, **PLAIN)
        axes.set_xlabel(x_label, color=GREY, **PLAIN)
    for axes, run in zip(panels, runs, strict=True):
        label_ends(axes, _lines(run), INCHES_HIGH)
    return chart


def _lines(run: Curves) -> list[Line]:
    lines: list[Line] = []
    for index, name in enumerate(dict.fromkeys(point["series"] for point in run.points)):
        points = [
            Point(p["x"], Estimate(p["y"], p["low"], p["high"]), "at least" * p["at_least"])
            for p in run.points
            if p["series"] == name
        ]
        own = colour(run.colours.get(name, index))
        style = STYLES[sum(line.colour == own for line in lines) % len(STYLES)]
        lines.append(Line(name, own, sorted(points), style))
    return lines
