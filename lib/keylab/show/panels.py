"""Draw the two kinds of panel: lines that are labelled at their ends, and horizontal bars."""

import math
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from keylab.results.stats import Estimate
from keylab.show.figure import GREY, PALE, PLAIN, Chart
from keylab.units import FORMATS

GRID = "#e6e6e6"
PLOT_INCHES, BAR_INCHES, LABEL_INCHES = 3.3, 0.3, 0.17
PLOT_COLUMNS = 2  # more would leave no room for the names
TITLE = {"loc": "left", "fontsize": 10, "wrap": True, **PLAIN}
SMALL = {"va": "center", "fontsize": 8.5, **PLAIN}
CUT_SHORT = "not delivered by then"
LIVE: dict[str, Any] = {"marker": "D", "ms": 6, "mec": "black", "mew": 0.8, "ls": "", "zorder": 3}
LOG_FROM = 25  # a range this wide is drawn on a log scale


class Point(NamedTuple):
    x: float
    y: Estimate
    mark: str = ""  # A "forecast" or an "at least" is drawn hollow.


class Line(NamedTuple):
    name: str
    colour: str
    points: list[Point]
    style: str = "-"
    live: bool = False  # drawn as points, over a recorded run
    best: bool = False
    gaps: Sequence[float] = ()  # each x at which it has no figure, and so is not drawn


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


def wrapped(name: str) -> str:
    return textwrap.fill(name, 26, max_lines=3, placeholder="…")


def bars_inches(names: Sequence[str]) -> float:
    """The height of a panel with a bar for each."""
    return max(BAR_INCHES, LABEL_INCHES * _most_lines(names)) * len(names) + 0.9


def _most_lines(names: Sequence[str]) -> int:
    return max((wrapped(name).count("\n") + 1 for name in names), default=1)


def draw_plots(chart: Chart, plots: Sequence[Plot], share_y: bool) -> None:
    panels = list(zip(chart.panels(len(plots), share_y, PLOT_COLUMNS), plots, strict=True))
    for axes, plot in panels:
        _draw_lines(axes, plot.lines, 0.12 if plot.y[2] == "log" else 0.015)
        _draw_axes(axes, plot)
    for axes, plot in panels:  # Labels need the final limits of a shared axis.
        _label_ends(axes, plot.lines)
    lines, key = [line for plot in plots for line in plot.lines], {}
    if any(line.live for line in lines):
        key["recorded"] = Line2D([], [], marker="o", ms=4, color=GREY)
        key["this run"] = Line2D([], [], color=PALE, **LIVE)
    if any(point.mark == "at least" for line in lines for point in line.points):
        key[CUT_SHORT] = Line2D([], [], marker="^", ms=8, ls="", color=GREY, mfc="white")
    draw_key(panels[0][0], key)


def draw_key(axes: Axes, key: dict[str, Line2D]) -> None:
    """Draw a legend above the panel's title, where it hides nothing."""
    if key:
        above = ScaledTranslation(0, 0.25, axes.figure.dpi_scale_trans)
        axes.legend(
            key.values(),
            key,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            bbox_transform=axes.transAxes + above,
            ncols=len(key),
            fontsize=8.5,
            frameon=False,
            borderaxespad=0,
        )


def _draw_lines(axes: Axes, lines: Sequence[Line], overlap: float) -> None:
    axes.margins(y=0.1)
    for index, (_, colour, points, style, live, best, gaps) in enumerate(lines):
        xs, (_, lows, highs) = [p.x for p in points], zip(*(p.y for p in points), strict=True)
        # A line is drawn wider for each later one that would cover it, so that it still shows.
        later = [line for line in lines[index + 1 :] if line.live == live]
        covering = sum(_coincide(points, line.points, overlap) for line in later)
        width = (3 if best else 1.6) + 1.8 * covering
        size = width + (2.5 if len(points) < 15 else 0)
        if live:
            width = 0.6
        for start, end in pairwise(points):
            if any(start.x < gap < end.x for gap in gaps):
                continue
            dashes = ":" if "forecast" in (start.mark, end.mark) else style
            axes.plot([start.x, end.x], [start.y.value, end.y.value], c=colour, ls=dashes, lw=width)
        for x, y, mark in points:
            look = LIVE | {"ms": 6 + 3 * covering} if live else {"marker": "o", "ms": size}
            if mark == "at least":
                look = look | {"marker": "^", "ms": 9}
            fill = "white" if mark in ("forecast", "at least") else colour
            axes.plot(x, y.value, c=colour, mfc=fill, **look)
        axes.vlines(xs, lows, highs, color=colour, alpha=0.5, lw=1.5)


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
    ticks(axes.xaxis, x_unit)
    ticks(axes.yaxis, y_unit)
    if x_scale == "log" and len(xs) <= 7:
        axes.set_xticks(xs)
    axes.grid(color=GRID)
    axes.set_xlabel(x_label, color=GREY, **PLAIN)
    axes.set_title(f"{title}, log scale" if y_scale == "log" else title, **TITLE)


def _label_ends(axes: Axes, lines: Sequence[Line]) -> None:
    """Name each line beside the panel, pushing the names apart where lines end close together."""
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    last_x = max((line.points[-1].x for line in lines), default=0)
    by_reach = sorted(lines, key=lambda line: (line.points[-1].x, not line.live))
    furthest = {line.name: line for line in by_reach}.values()
    look = {"va": "center", "fontsize": 9, "fontweight": "bold", **PLAIN}
    for name, colour, points, *_ in furthest:
        if points[-1].x < last_x:  # A pointer to the edge would look like more of the line.
            end = points[-1].x, points[-1].y.value
            label = axes.annotate(
                wrapped(name), end, (8, 0), textcoords="offset points", color=colour, **look
            )
            label.set_bbox({"color": "white", "alpha": 0.8, "pad": 1})
    ordered = sorted(
        (line for line in furthest if line.points[-1].x == last_x),
        key=lambda line: line.points[-1].y.value,
    )
    ends = scale.transform([line.points[-1].y.value for line in ordered])
    heights = list((ends - bottom) / (top - bottom))
    gap = LABEL_INCHES * _most_lines([line.name for line in ordered]) / PLOT_INCHES
    for index in range(len(heights)):
        heights[index] = max(heights[index], heights[index - 1] + gap if index else 0.02)
    for index in reversed(range(len(heights))):
        ceiling = heights[index + 1] - gap if index + 1 < len(heights) else 0.98
        heights[index] = min(heights[index], ceiling)
    for (name, colour, points, *_), height in zip(ordered, heights, strict=True):
        end, beside = (last_x, points[-1].y.value), (1.03, height)
        leader = {"arrowstyle": "-", "color": colour, "lw": 0.6, "ls": ":", "relpos": (0, 0.5)}
        axes.annotate(
            wrapped(name), end, beside, "data", "axes fraction", leader, color=colour, **look
        )


def draw_bars(
    axes: Axes, bars: Sequence[Bar], unit: str, title: str, sharing_a_scale: Sequence[Bar] = ()
) -> None:
    """Draw bars from zero. On a log scale draw dots, since a bar's length would mean nothing."""
    figures = [bar.figure for bar in [*bars, *sharing_a_scale] if bar.figure]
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
    axes.set_yticks(range(len(bars)), [wrapped(bar.name) for bar in bars], **PLAIN)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_title(f"{title}, log scale" if log else title, **TITLE)
    if not figures:
        axes.set_xticks([])
        return
    low = min(figure.low if figure.low > 0 else figure.value for figure in figures)
    high = max(figure.high for figure in figures)
    if log:
        axes.set_xscale("log")
        axes.set_xlim(low / 2, high * (high / low) ** 0.4)
    else:
        axes.set_xlim(0, high * 1.4 if high else 1)
    ticks(axes.xaxis, unit, most=4)
    axes.grid(axis="x", color=GRID)


def ticks(axis: Axis, unit: str, most: int = 8) -> None:
    if axis.get_scale() == "log":
        low, high = axis.get_data_interval()
        narrow = low > 0 and math.isfinite(high) and high / low < 300 and most > 4
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=most + 1))
    elif axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: FORMATS[unit](value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_tick_params(which="minor", length=0)
