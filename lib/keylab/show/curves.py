"""Figures against something other than size, such as time or the network's delay."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import pandas as pd

from keylab.results import files
from keylab.results.runs import Origin
from keylab.results.stats import Estimate, exactly
from keylab.show.figure import MEDIANS, Chart, colour
from keylab.show.panels import PLOT_INCHES, Line, Plot, Point, draw_plots
from keylab.show.summaries import provenance

STYLES = ("-", "--", ":", "-.")  # for series that share a colour
MARKS = {True: "at least", False: ""}
AxisSpec = tuple[str, str, str]  # a label, a unit, and "log" or "linear"


class CurvePoint(TypedDict):
    series: str
    x: int | float
    y: float
    low: float
    high: float
    at_least: bool  # The wait was cut short, so the true figure is `y` or more.
    delivered: NotRequired[int]  # how many of the `timers` fired in time
    timers: NotRequired[int]


@dataclass(repr=False)
class Curves:
    """Named series of points."""

    x: AxisSpec
    y: AxisSpec
    setup: Origin
    finding: str = ""  # a sentence made from the points, which is the chart's title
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

    def plot(self, recorded: "Curves | None" = None, *, title: str | None = None) -> Chart:
        """With `recorded`, this run is drawn as points over that one's lines."""
        runs = [self, recorded] if recorded else [self]
        main = runs[-1]
        if title is None:
            title = f"{main.finding} (recorded)" if recorded else main.finding
        footer = [run.provenance for run in runs]
        if any(point["low"] < point["high"] for run in runs for point in run.points):
            footer[-1] += f" {MEDIANS}"
        names = dict.fromkeys(point["series"] for run in runs for point in run.points)
        indexes = {name: index for index, name in enumerate(names)} | main.colours | self.colours
        lines: list[Line] = []
        for position, name in enumerate(names):
            alike = [indexes[each] for each in names][:position].count(indexes[name])
            style = STYLES[alike % len(STYLES)]
            for run in runs:
                if points := run._points_of(name):
                    lines.append(Line(name, colour(indexes[name]), points, style, run is not main))
        label, unit, scale = main.y
        if self.y[0] != label:
            label = f"{label} (this run: {self.y[0]})"
        chart = Chart(repr(self).removeprefix("Curves: "), title, footer, PLOT_INCHES + 1.4)
        draw_plots(chart, [Plot(lines, main.x, (label, unit, scale))], share_y=False)
        return chart

    def _points_of(self, series: str) -> list[Point]:
        return sorted(
            Point(p["x"], Estimate(p["y"], p["low"], p["high"]), MARKS[p["at_least"]])
            for p in self.points
            if p["series"] == series
        )

    def save(self, path: files.FilePath) -> None:
        saved = ("x", "y", "finding", "points", "colours", "setup")
        files.save(path, "curves", {name: getattr(self, name) for name in saved})

    def __repr__(self) -> str:
        series = dict.fromkeys(point["series"] for point in self.points)
        return f"Curves: {self.y[0]} against {self.x[0]}, for {', '.join(series)}"
