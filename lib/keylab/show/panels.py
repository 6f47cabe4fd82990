"""The two kinds of panel: lines labelled at their ends, and one figure per row."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from keylab.results.stats import Estimate
from keylab.show.figure import GREY, PLAIN, Chart
from keylab.units import FORMATS

GRID = "#e6e6e6"
PLOT_INCHES, LABEL_INCHES = 3.3, 0.17
TITLE = {"loc": "left", "fontsize": 10, **PLAIN}
SMALL = {"va": "center", "fontsize": 8.5, **PLAIN}
CUT_SHORT = "not delivered by then"
LOG_FROM = 25  # a range this wide is drawn on a log scale


class Point(NamedTuple):
    x: float
    y: Estimate
    mark: str = ""  # "forecast" or "at least"


class Line(NamedTuple):
    name: str
    colour: str
    points: list[Point]
    style: str = "-"


class Plot(NamedTuple):
    """A panel of lines. Each axis is a label, a unit, and "log" or "linear"."""

    lines: list[Line]
    x: Sequence[str]
    y: Sequence[str]


class Bar(NamedTuple):
    name: str
    colour: str
    figure: Estimate | None
    note: str = ""


def spans_decades(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) / min(values) > LOG_FROM


def draw_plots(chart: Chart, plots: Sequence[Plot], share_y: bool) -> None:
    panels = list(zip(chart.panels(len(plots), share_y), plots, strict=True))
    for axes, plot in panels:
        _draw_lines(axes, plot.lines, 0.12 if plot.y[2] == "log" else 0.015)
        _draw_axes(axes, plot)
    for axes, plot in panels:  # only now is a shared axis settled
        _label_ends(axes, plot.lines)


def _draw_lines(axes: Axes, lines: Sequence[Line], overlap: float) -> None:
    axes.margins(y=0.1)
    for index, (_, colour, points, style) in enumerate(lines):
        # Each line that covers others is thinner than they, so that they still show round it.
        covering = sum(_coincide(points, later.points, overlap) for later in lines[index + 1 :])
        width, size = 1.8 + 1.8 * covering, (4 if len(points) < 15 else 2) + 2 * covering
        for start, end in pairwise(points):
            dashes = ":" if "forecast" in (start.mark, end.mark) else style
            axes.plot([start.x, end.x], [start.y.value, end.y.value], c=colour, ls=dashes, lw=width)
        for x, y, mark in points:
            marker, ms = ("^", 9) if mark == "at least" else ("o", size)
            axes.plot(x, y.value, marker, ms=ms, c=colour, mfc="white" if mark else colour)
        lows, highs = ([point.y[end] for point in points] for end in (1, 2))
        axes.fill_between([p.x for p in points], lows, highs, color=colour, alpha=0.15, lw=0)
    if any(point.mark == "at least" for line in lines for point in line.points):
        triangle = Line2D([], [], marker="^", ms=8, ls="", color=GREY, mfc="white")
        axes.legend([triangle], [CUT_SHORT], loc="upper left", fontsize=8, handletextpad=0)
        axes.margins(y=0.2)


def _coincide(one: list[Point], other: list[Point], within: float) -> bool:
    pairs = zip(one, other, strict=False)
    return all(a.x == b.x and math.isclose(a.y.value, b.y.value, rel_tol=within) for a, b in pairs)


def _draw_axes(axes: Axes, plot: Plot) -> None:
    (x_label, x_unit, x_scale), (title, y_unit, y_scale) = plot.x, plot.y
    xs = sorted({point.x for line in plot.lines for point in line.points})
    if x_scale == "log" and len(xs) > 1 and xs[0] == 0:
        axes.set_xscale("symlog", linthresh=xs[1], linscale=0.9)
        axes.set_xlim(-xs[1] / 10, xs[-1] * 1.6)
    else:
        axes.set_xscale(x_scale)
    axes.set_yscale(y_scale)
    _ticks(axes.xaxis, x_unit)
    _ticks(axes.yaxis, y_unit)
    if x_scale == "log" and len(xs) <= 7:
        axes.set_xticks(xs)
    axes.grid(color=GRID)
    axes.set_xlabel(x_label, color=GREY, **PLAIN)
    axes.set_title(title + ", log scale" * (y_scale == "log"), **TITLE)


def _label_ends(axes: Axes, lines: Sequence[Line]) -> None:
    """Name each line beside the panel, pushing the names apart where lines end close together."""
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    last_x = max((line.points[-1].x for line in lines), default=0)
    ordered = sorted(lines, key=lambda line: line.points[-1].y.value)
    ends = scale.transform([line.points[-1].y.value for line in ordered])
    heights, gap = list((ends - bottom) / (top - bottom)), LABEL_INCHES / PLOT_INCHES
    for index in range(len(heights)):
        heights[index] = max(heights[index], heights[index - 1] + gap if index else 0.02)
    for index in reversed(range(len(heights))):
        ceiling = heights[index + 1] - gap if index + 1 < len(heights) else 0.98
        heights[index] = min(heights[index], ceiling)
    for (name, colour, points, _), height in zip(ordered, heights, strict=True):
        end = points[-1].x, points[-1].y.value
        look = {"va": "center", "fontsize": 9, "fontweight": "bold", "color": colour, **PLAIN}
        if end[0] < last_x:  # a leader from here would pass for the line going on
            axes.annotate(name, end, (-7, 4), textcoords="offset points", ha="right", **look)
            continue
        leader = {"arrowstyle": "-", "color": colour, "lw": 0.6, "ls": ":", "relpos": (0, 0.5)}
        axes.annotate(name, end, (1.03, height), "data", "axes fraction", leader, **look)


def draw_bars(axes: Axes, bars: Sequence[Bar], unit: str, title: str) -> None:
    """Bars from zero, or dots on a log scale, where a bar's length would mean nothing."""
    figures = [bar.figure for bar in bars if bar.figure]
    log = spans_decades([figure.value for figure in figures])
    for row, (_, colour, figure, note) in enumerate(bars):
        if not figure:
            axes.text(0.02, row, note, transform=axes.get_yaxis_transform(), color=GREY, **SMALL)
            continue
        if log:
            axes.plot(figure.value, row, "o", color=colour, ms=8)
        else:
            axes.barh(row, figure.value, height=0.62, color=colour)
        axes.plot([figure.low, figure.high], [row, row], color="black", lw=1)
        label = f"{FORMATS[unit](figure.value)} {note}"
        axes.annotate(label, (figure.high, row), (7, 0), textcoords="offset points", **SMALL)
    if figures:
        low, high = min(f.low or f.value for f in figures), max(f.high for f in figures)
        if log:
            axes.set_xscale("log")
            axes.set_xlim(low / 2, high * (high / low) ** 0.4)
        else:
            axes.set_xlim(0, high * 1.4 or 1)
    axes.set_yticks(range(len(bars)), [bar.name for bar in bars], **PLAIN)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    _ticks(axes.xaxis, unit, most=4)
    axes.grid(axis="x", color=GRID)
    axes.set_title(title, **TITLE)


def _ticks(axis: Axis, unit: str, most: int = 8) -> None:
    if axis.get_scale() == "log":
        low, high = axis.get_data_interval()
        narrow = low > 0 and math.isfinite(high) and high / low < 300 and most > 4
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=most + 1))
    elif axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: FORMATS[unit](value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_tick_params(which="minor", length=0)
