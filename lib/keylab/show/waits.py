"""The chart of an `under_load` result: how long the neighbours waited, moment by moment."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.runs import Load
from keylab.show import panels
from keylab.show.comparisons import View, default_title, footer_of
from keylab.show.figure import GREY, PALE, Chart

METRIC = "neighbour_max_us"
ROW_INCHES = 1.35
IDLE: dict[str, Any] = {"color": "black", "lw": 0.8, "ls": "--"}


def waits_chart(
    results: Sequence[Measurements],
    operations: Sequence[str],
    layout: str | None,
    contrast: Sequence[str] | None,
    title: str | None,
) -> Chart:
    """A row for each layout and operation."""
    groups = [operations] if layout else [[name] for name in operations]
    views = [View(results, METRIC, group, layout) for group in groups]
    strips = [(view, row) for view in views for row in view.drawn]
    if not strips:
        raise ValueError(f"no layout was put under load with {units.listing(operations)}")
    names = dict.fromkeys(name for view in views for name in view.names)
    subject = f"neighbours' waits during {units.listing(operations)}, for {', '.join(names)}"
    footer = footer_of(views)
    footer.append("Each wait counts from when a GET was due, so a freeze shows as a solid block.")
    loads = [row.run.loads[row.operation] for _, row in strips]
    if title is None:
        title = default_title(views, contrast)
    chart = Chart(subject, title, footer, ROW_INCHES * len(strips) + 1.6)
    grid = chart.panels(len(strips), share_y=True, columns=1)
    floor = max(min(load.idle_p50_us for load in loads) / 2, 1)
    for axes, (view, row) in zip(grid, strips, strict=True):
        name = view.label_of(row)
        if len(operations) > 1 and not layout:
            name += f", {row.operation}"
        _draw_waits(axes, name, row.run.loads[row.operation], view.colour(row), floor)
        axes.set_xlim(0, max(load.timeline[-1][0] for load in loads))
        axes.set_ylim(floor, max(load.neighbour_max_us for load in loads) * 2)
        axes.tick_params(labelbottom=axes is grid[-1])
    grid[-1].set_xlabel("seconds since the callers began", color=GREY)
    key = {
        "the longest wait of a GET, log scale": Line2D([], [], lw=6, color=PALE),
        "p99 on the idle server": Line2D([], [], **IDLE),
    }
    panels.draw_key(grid[0], key)
    return chart


def _draw_waits(axes: Axes, name: str, load: Load, fill: str, floor: float) -> None:
    seconds, waits = zip(*load.timeline, strict=True)
    axes.set_yscale("log")
    axes.fill_between(seconds, floor, waits, step="post", color=fill, lw=0.5)
    axes.axhline(load.idle_p99_us, **IDLE)
    panels.ticks(axes.yaxis, "duration", most=4)
    axes.grid(axis="y", color=panels.GRID)
    p99, longest, idle = map(
        units.duration, (load.neighbour_p99_us, load.neighbour_max_us, load.idle_p99_us)
    )
    axes.set_title(name, **panels.TITLE, fontweight="bold")
    axes.set_title(f"p99 {p99} (idle {idle}), longest {longest}", loc="right", fontsize=10)
