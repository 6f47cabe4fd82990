"""Charts of a `compare` result. They read its table and its set-up, and nothing else."""

import math
from collections import defaultdict
from collections.abc import Sequence

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.tables import METRICS, OF_MEMORY, Row, best_of, hazards, one_of
from keylab.results.verdicts import Verdict
from keylab.show.figure import MEDIANS, Chart, colour, which_run
from keylab.show.panels import (
    PLOT_INCHES,
    Bar,
    Line,
    Plot,
    Point,
    draw_bars,
    draw_plots,
    spans_decades,
)
from keylab.show.summaries import provenance

STYLES = ("-", "--", "-.")  # one per server
# Darker than the layouts' colours, so that no operation is taken for a layout.
OPERATION_COLOURS = ("#222255", "#997700", "#225522", "#994455", "#777777", "#6699CC")
BAR_INCHES = 0.3


class View:
    """What one panel shows. Its series are the rivals, or the operations of one `layout`."""

    def __init__(
        self,
        result: Measurements,
        metric: str,
        operations: list[str],
        layout: str | None,
        size: int | None,
    ) -> None:
        self.result, self.metric, self.by_operation = result, metric, bool(layout)
        wanted = [one_of(each, result.operations, "operation") for each in operations]
        rows = [row for each in ([size] if size else result.sizes) for row in result.rows(each)]
        if layout:
            one_of(layout, dict.fromkeys(row.name for row in rows), "layout")
        self.rows = [row for row in rows if row.operation in wanted and layout in (None, row.name)]
        self.drawn = [row for row in self.rows if metric in row.figures]
        self.names = list(dict.fromkeys(map(self.series, self.rows)))
        self.unit = METRICS[metric].unit
        self.label = METRICS[metric].label.format(item=result.setup["item"])
        if metric not in OF_MEMORY:
            self.label += f" of {layout or operations[0]}"

    def series(self, row: Row) -> str:
        return row.operation if self.by_operation else row.name

    def caption(self, row: Row) -> str:
        return row.operation if self.by_operation else row.label

    def value(self, row: Row) -> float:
        return row.figures[self.metric].value

    def colour(self, row: Row) -> str:
        if self.by_operation:
            return OPERATION_COLOURS[self.names.index(row.operation) % len(OPERATION_COLOURS)]
        return colour(row.run.colour)

    def lines(self) -> list[Line]:
        servers, lines = list(self.result.setup["servers"]), []
        for name in self.names:
            if own := [row for row in self.drawn if self.series(row) == name]:
                points = [Point(row.run.size, row.figures[self.metric], _mark(row)) for row in own]
                style = STYLES[servers.index(own[0].run.server) % len(STYLES)]
                lines.append(Line(self.caption(own[0]), self.colour(own[0]), points, style))
        return lines

    def finding(self, contrast: Sequence[str] | None) -> tuple[float, int, str]:
        """How far best and worst lie apart, at the largest size that has the most series."""
        kind = "operation" if self.by_operation else "layout"
        named = [one_of(name, self.names, kind) for name in contrast or self.names]
        drawn = [row for row in self.drawn if self.series(row) in named]
        if not drawn:
            return 0, self.result.sizes[-1], f"no layout has a figure for {self.label}"
        sizes = [row.run.size for row in drawn]
        size = max(sizes, key=lambda each: (sizes.count(each), each))
        rows = sorted((row for row in drawn if row.run.size == size), key=self.value)
        sound = [row for row in rows if not row.run.pitfall] or rows  # a pitfall is never the best
        low, high = self.value(sound[0]), self.value(rows[-1])
        best = list(map(self.series, best_of(sound, self.metric)))
        tied = len(best) == sum(self.value(row) >= low for row in rows)
        many = f"all {len(best)}" if tied else f"{len(best)} that tie"
        who = units.listing(best) if len(best) <= 2 else many
        words = units.FORMATS[self.unit]
        said = f"{self.label} is {words(low)} for {who}"
        if tied:
            return 1, size, f"{said}, a tie" if len(best) > 1 else said
        ratio, worst = high / low if low else math.inf, self.caption(rows[-1])
        return ratio, size, f"{said}, against {words(high)} for {worst} ({units.times(ratio)})"


def comparison(
    results: Sequence[Measurements],
    metric: str | None,
    operations: Sequence[str],
    layout: str | None,
    size: int | None,
    contrast: Sequence[str] | None,
) -> Chart:
    """The results side by side. The title speaks of the last."""
    metrics = ["bytes_per_item", "latency_us"]
    if metric or layout:
        metrics = [metric or "latency_us"]
    elif not any(run.samples for run in results[-1].runs):
        metrics = ["bytes_per_item"]
    views = [
        View(each, shown, list(operations) if layout else [name], layout, size)
        for shown in metrics
        for name in (operations if shown not in OF_MEMORY and not layout else operations[:1])
        for each in results
    ]
    findings = [view.finding(contrast) for view in views if view.result is results[-1]]
    if metric:
        findings = [max(findings)]
    headline = "; ".join(text for _, where, text in findings if where == findings[0][1])
    title = f"A{results[-1].where(findings[0][1])[1:]}, {headline}"
    labels = list(dict.fromkeys(view.label for view in views))
    subject = f"{units.listing(labels)}, for {', '.join(views[0].names)}"
    titles = [view.label + which_run(view.result.recorded) * (len(results) > 1) for view in views]

    as_bars = bool(size) or all(len(each.sizes) == 1 for each in results)
    inches = BAR_INCHES * max(len(view.rows) for view in views) + 0.2 if as_bars else PLOT_INCHES
    rows_of_panels = 2 if len(views) == 4 else math.ceil(len(views) / 3)
    chart = Chart(
        subject, title, _footer(results, views, as_bars), (inches + 0.7) * rows_of_panels + 0.7
    )
    if as_bars:
        panels = chart.panels(len(views), share_y=len({tuple(view.names) for view in views}) == 1)
        for axes, view, text in zip(panels, views, titles, strict=True):
            bars = [
                _bar(row, view.caption(row), view.colour(row), view.metric) for row in view.rows
            ]
            draw_bars(axes, bars, view.unit, text)
        return chart
    plots = []
    for view, text in zip(views, titles, strict=True):
        alike = [
            each.value(row) for each in views if each.metric == view.metric for row in each.drawn
        ]
        x = view.result.setup["size_unit"], "count", "log"
        y = text, view.unit, "log" if spans_decades(alike) else "linear"
        plots.append(Plot(view.lines(), x, y))
    draw_plots(chart, plots, share_y=len(metrics) == 1)
    return chart


def _footer(results: Sequence[Measurements], views: list[View], as_bars: bool) -> list[str]:
    footer = [provenance(each.setup, each.recorded) for each in results]
    if any(view.unit == "duration" for view in views):
        footer[-1] += f" {MEDIANS}"
    if not as_bars and any(each.forecast_sizes for each in results):
        footer.append("Dotted lines and hollow points are forecasts.")
    rows = [row for view in views for row in view.rows]
    unsafe: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if failed := hazards(row.run.safety, False):
            unsafe[units.listing(failed)][row.name] = None
    footer += [f"Broken by {why}: {', '.join(names)}." for why, names in unsafe.items()]
    absent: dict[str, str] = {}
    for row in rows:
        if row.run.status != "ok":
            some = any(each.name == row.name and each.run.status == "ok" for each in rows)
            where = f" at {units.count(row.run.size)}" * some
            absent.setdefault(row.name, f"{row.run.status}{where}: {row.run.reason}")
    return footer + [f"{name} {why}"[:300] for name, why in absent.items()]


def _mark(row: Row) -> str:
    return "forecast" if row.basis == "forecast" else ""


def _bar(row: Row, name: str, fill: str, metric: str) -> Bar:
    if metric in row.figures:
        return Bar(name, fill, row.figures[metric])
    if row.run.status != "ok":
        return Bar(name, fill, None, row.run.status)
    return Bar(name, fill, None, "not forecast" if row.basis == "forecast" else "not measured")


def verdict_chart(result: Measurements, verdict: Verdict) -> Chart:
    """Memory, mean time and stall under a verdict's constraints, with its losers in grey."""
    shown = {
        "bytes": "memory",
        "latency_us": "mean time per call",
        "stall_us": "worst operation's stall",
    }
    subject = f"{', '.join(shown.values())}, for {', '.join(row.name for row in verdict.rows)}"
    footer = [f"{provenance(result.setup, result.recorded)} {MEDIANS} The pick is in colour."]
    chart = Chart(subject, verdict.headline, footer, BAR_INCHES * len(verdict.rows) + 1.6)
    fills = [
        colour(row.run.colour) if row.name in verdict.winners else "#bbbbbb" for row in verdict.rows
    ]
    for axes, metric in zip(chart.panels(len(shown), share_y=True), shown, strict=True):
        bars = [
            _bar(row, row.label, fill, metric)
            for row, fill in zip(verdict.rows, fills, strict=True)
        ]
        draw_bars(axes, bars, METRICS[metric].unit, shown[metric])
    return chart
