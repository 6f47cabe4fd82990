"""Figures against something other than size, such as time or the network's delay."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import pandas as pd

from keylab.results import files
from keylab.results.runs import Origin
from keylab.results.stats import Estimate, exactly
from keylab.show.figure import MEDIANS, Chart, colour, which_run
from keylab.show.panels import PLOT_INCHES, Line, Plot, Point, draw_plots
from keylab.show.summaries import provenance

STYLES = ("-", "--", ":", "-.")  # for series that share a colour
MARKS = {True: "at least", False: ""}
Axis = tuple[str, str, str]  # a label, a unit, and "log" or "linear"


class CurvePoint(TypedDict):
    series: str
    x: int | float
    y: float
    low: float
    high: float
    at_least: bool  # a wait that was cut short: the true figure is `y` or more
    delivered: NotRequired[int]  # of `timers`
    timers: NotRequired[int]
    forecast: NotRequired[float]  # bytes, against `real`
    real: NotRequired[float]


@dataclass(repr=False)
class Curves:
    """Named series of points."""

    x: Axis
    y: Axis
    setup: Origin
    finding: str = ""  # made from the points, and the chart's title
    points: list[CurvePoint] = field(default_factory=list)
    colours: dict[str, int] = field(default_factory=dict)
    recorded: bool = False

    def add(self, series: str, x: float, y: float | Estimate, at_least: bool = False) -> CurvePoint:
        value, low, high = y if isinstance(y, Estimate) else exactly(y)
        point = CurvePoint(series=series, x=x, y=value, low=low, high=high, at_least=at_least)
        self.points.append(point)
        return point

    def value(self, series: str, x: float | None = None) -> float:
        """A series' figure at `x`, or its last."""
        own = {point["x"]: point["y"] for point in self.points if point["series"] == series}
        return own[max(own) if x is None else x]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.points)

    @property
    def provenance(self) -> str:
        return provenance(self.setup, self.recorded)

    def plot(self, recorded: "Curves | None" = None) -> Chart:
        runs = [self, recorded] if recorded else [self]
        finding = runs[-1].finding + (" (recorded)" if runs[-1].recorded else "")
        footer = [run.provenance for run in runs]
        if any(point["low"] < point["high"] for run in runs for point in run.points):
            footer[-1] += f" {MEDIANS}"
        chart = Chart(repr(self).removeprefix("Curves: "), finding, footer, PLOT_INCHES + 1.4)
        plots = []
        for run in runs:
            title = run.y[0] + (which_run(run.recorded) if recorded else "")
            plots.append(Plot(run._lines(), run.x, [title, *run.y[1:]]))
        draw_plots(chart, plots, share_y=True)
        return chart

    def _lines(self) -> list[Line]:
        lines: list[Line] = []
        for index, name in enumerate(dict.fromkeys(point["series"] for point in self.points)):
            points = [
                Point(p["x"], Estimate(p["y"], p["low"], p["high"]), MARKS[p["at_least"]])
                for p in self.points
                if p["series"] == name
            ]
            own = colour(self.colours.get(name, index))
            style = STYLES[sum(line.colour == own for line in lines) % len(STYLES)]
            lines.append(Line(name, own, sorted(points), style))
        return lines

    def save(self, path: files.FilePath) -> None:
        saved = ("x", "y", "finding", "points", "colours", "setup")
        files.save(path, "curves", {name: getattr(self, name) for name in saved})

    def __repr__(self) -> str:
        series = dict.fromkeys(point["series"] for point in self.points)
        return f"Curves: {self.y[0]} against {self.x[0]}, for {', '.join(series)}"
