"""Charts of Curves: this run, and beside it a recorded one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keylab.results.stats import Estimate
from keylab.show.figure import MEDIANS, Chart, colour, which_run
from keylab.show.panels import PLOT_INCHES, Line, Plot, Point, draw_plots

if TYPE_CHECKING:
    from keylab.show.curves import Curves

STYLES = ("-", "--", ":", "-.")  # for series that share a colour


def experiment(runs: Sequence[Curves]) -> Chart:
    finding = runs[-1].finding + " (recorded)" * runs[-1].recorded
    footer = [run.provenance for run in runs]
    if any(point["low"] < point["high"] for run in runs for point in run.points):
        footer[-1] += f" {MEDIANS}"
    chart = Chart(repr(runs[0]).removeprefix("Curves: "), finding, footer, PLOT_INCHES + 1.4)
    plots = []
    for run in runs:
        title = run.y[0] + which_run(run.recorded) * (len(runs) > 1)
        plots.append(Plot(_lines(run), run.x, [title, *run.y[1:]]))
    draw_plots(chart, plots, share_y=True)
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
