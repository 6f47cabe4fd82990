"""The two kinds of panel: lines labelled at their ends, and one figure per row."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from keylab.charts.figure import GREY, PLAIN
from keylab.stats import Estimate
from keylab.units import FORMATS

GRID = "#e6e6e6"
LABEL_INCHES = 0.17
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


class Bar(NamedTuple):
    name: str
    colour: str
    figure: Estimate | None
    note: str = ""


def spans_decades(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) / min(values) > LOG_FROM


def draw_lines(
    axes: Axes, lines: Sequence[Line], x_unit: str, y_unit: str, log_x: bool, log_y: bool
) -> None:
    """Call `label_ends` once every panel that shares the y axis is drawn."""
    axes.margins(y=0.1)
    for line in lines:
        for start, end in pairwise(line.points):
            style = ":" if "forecast" in (start.mark, end.mark) else line.style
            axes.plot(
                [start.x, end.x], [start.y.value, end.y.value], color=line.colour, ls=style, lw=1.8
            )
        for x, y, mark in line.points:
            axes.plot(
                x,
                y.value,
                "^" if mark == "at least" else "o",
                color=line.colour,
                ms=9 if mark == "at least" else 4 if len(line.points) < 15 else 2,
                mfc="white" if mark else line.colour,
            )
        xs = [point.x for point in line.points]
        lows, highs = ([point.y[end] for point in line.points] for end in (1, 2))
        axes.fill_between(xs, lows, highs, color=line.colour, alpha=0.15, lw=0)
    if any(point.mark == "at least" for line in lines for point in line.points):
        triangle = Line2D([], [], marker="^", ms=8, ls="", color=GREY, mfc="white")
        axes.legend(
            [triangle], ["not delivered by then"], loc="upper left", fontsize=8, handletextpad=0
        )
        axes.margins(y=0.2)
    xs = sorted({point.x for line in lines for point in line.points})
    if log_x and xs and xs[0] == 0 and len(xs) > 1:
        axes.set_xscale("symlog", linthresh=xs[1], linscale=0.9)
        axes.set_xlim(-xs[1] / 10, xs[-1] * 1.6)
    elif log_x:
        axes.set_xscale("log")
    if log_y:
        axes.set_yscale("log")
    _ticks(axes.xaxis, x_unit)
    _ticks(axes.yaxis, y_unit)
    if log_x and len(xs) <= 7:
        axes.set_xticks(xs)
    axes.grid(color=GRID)


def label_ends(axes: Axes, lines: Sequence[Line], inches_high: float) -> None:
    """Name each line beside the panel, pushing the names apart where lines end close together."""
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    ordered = sorted(
        (line for line in lines if line.points), key=lambda line: line.points[-1].y.value
    )
    heights = [
        (scale.transform([line.points[-1].y.value])[0] - bottom) / (top - bottom)
        for line in ordered
    ]
    gap = LABEL_INCHES / inches_high
    for index in range(len(heights)):
        heights[index] = max(heights[index], heights[index - 1] + gap if index else 0.02)
    for index in reversed(range(len(heights))):
        heights[index] = min(
            heights[index], heights[index + 1] - gap if index + 1 < len(heights) else 0.98
        )
    for line, height in zip(ordered, heights, strict=True):
        end = line.points[-1]
        leader = {"arrowstyle": "-", "color": line.colour, "lw": 0.6, "ls": ":", "relpos": (0, 0.5)}
        axes.annotate(
            line.name,
            (end.x, end.y.value),
            (1.03, height),
            textcoords="axes fraction",
            va="center",
            fontsize=9,
            fontweight="bold",
            color=line.colour,
            arrowprops=leader,
            **PLAIN,
        )


def draw_bars(axes: Axes, bars: Sequence[Bar], unit: str) -> None:
    """Bars from zero, or dots on a log scale, where a bar's length would mean nothing."""
    figures = [bar.figure for bar in bars if bar.figure]
    log = spans_decades([figure.value for figure in figures])
    for row, (_, colour, figure, note) in enumerate(bars):
        if not figure:
            axes.text(
                0.02,
                row,
                note,
                transform=axes.get_yaxis_transform(),
                va="center",
                fontsize=8,
                color=GREY,
                **PLAIN,
            )
            continue
        if log:
            axes.plot(figure.value, row, "o", color=colour, ms=8)
        else:
            axes.barh(row, figure.value, height=0.62, color=colour)
        axes.plot([figure.low, figure.high], [row, row], color="black", lw=1)
        label = f"{FORMATS[unit](figure.value)} {note}"
        axes.annotate(
            label,
            (figure.high, row),
            (7, 0),
            textcoords="offset points",
            va="center",
            fontsize=8.5,
            **PLAIN,
        )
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


def _ticks(axis: Axis, unit: str, most: int = 8) -> None:
    if axis.get_scale() == "log":
        low, high = axis.get_data_interval()
        narrow = low > 0 and math.isfinite(high) and high / low < 30 and most > 4
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=most + 1))
    elif axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: FORMATS[unit](value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_tick_params(which="minor", length=0)
