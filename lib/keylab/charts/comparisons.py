"""Charts of a `compare` result. They read its table and its set-up, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keylab import units
from keylab.charts.figure import GREY, PLAIN, Chart, colour
from keylab.charts.panels import Bar, Line, Point, draw_bars, draw_lines, label_ends, spans_decades
from keylab.tables import METRICS, SAMPLED, Row, best_of, figure_in, label, one_of

if TYPE_CHECKING:
    from keylab.results import Result
    from keylab.verdicts import Verdict

STYLES = ("-", "--", "-.")  # one per server
MEDIANS = "Times are medians with 95% intervals (the range, under six samples)."


@dataclass
class View:
    """What one panel shows."""

    result: Result
    metric: str
    operations: list[str]
    layout: str | None  # if given, its operations are the series
    size: int | None

    def __post_init__(self) -> None:
        self.series = "operation" if self.layout else "rival"
        table = self.result.table
        wanted = [one_of(each, self.result.operations, "operation") for each in self.operations]
        table = table[table["operation"].isin(wanted)]
        if self.layout:
            table = table[
                table["rival"] == one_of(self.layout, list(table["rival"].unique()), "layout")
            ]
        if self.size:
            table = table[table["size"] == self.size]
        self.rows: list[Row] = table.sort_values("size", kind="stable").to_dict("records")
        self.drawn = [row for row in self.rows if not math.isnan(row[self.metric])]
        self.names = list(dict.fromkeys(row[self.series] for row in self.rows))
        self.unit = METRICS[self.metric].unit
        self.label = METRICS[self.metric].label.format(item=self.result.setup["item"])
        if self.metric in SAMPLED:
            self.label += f" of {self.layout or self.operations[0]}"

    def colour(self, row: Row) -> str:
        return colour(self.names.index(row["operation"]) if self.layout else row["colour"])

    def lines(self) -> list[Line]:
        servers, lines = list(self.result.setup["servers"]), []
        for name in self.names:
            if own := [row for row in self.drawn if row[self.series] == name]:
                points = [
                    Point(
                        row["size"],
                        figure_in(row, self.metric),
                        "forecast" * (row["basis"] == "forecast"),
                    )
                    for row in own
                ]
                style = STYLES[servers.index(own[0]["server"]) % len(STYLES)]
                lines.append(Line(label(own[0], self.series), self.colour(own[0]), points, style))
        return lines

    def bars(self) -> list[Bar]:
        return [_bar(row, self.series, self.colour(row), self.metric) for row in self.rows]

    def finding(self) -> tuple[float, int, str]:
        """The contrast between best and worst, at the largest size that has the most series."""
        sizes = [row["size"] for row in self.drawn]
        size = max(sizes, key=lambda each: (sizes.count(each), each), default=self.result.sizes[-1])
        rows = sorted(
            (row for row in self.drawn if row["size"] == size), key=lambda row: row[self.metric]
        )
        if not rows:
            return 0, size, f"no layout has a figure for {self.label}"
        sound = [row for row in rows if not row["pitfall"]] or rows  # a pitfall is never the best
        rows = [row for row in rows if row[self.metric] >= sound[0][self.metric]]
        low, high = sound[0], rows[-1]
        least, most = (units.FORMATS[self.unit](row[self.metric]) for row in (low, high))
        best = best_of(sound, self.metric, self.series)
        who = units.listing(best) if len(best) <= 2 else f"{len(best)} that tie"
        if len(best) == len(rows):
            return (
                1,
                size,
                f"{self.label} is {least} for {who}" + (", a tie" if len(best) == 2 else ""),
            )
        ratio = high[self.metric] / low[self.metric] if low[self.metric] else math.inf
        return (
            ratio,
            size,
            (
                f"{self.label} is {least} for {who}, against {most} for {label(high, self.series)} "
                f"({units.times(ratio)})"
            ),
        )


def comparison(
    result: Result,
    metric: str | None,
    operation: str | Sequence[str] | None,
    layout: str | None,
    size: int | str | None,
    recorded: Result | None,
) -> Chart:
    operations = (
        [operation]
        if isinstance(operation, str)
        else list(operation or result.operations[: None if layout else 1])
    )
    metrics = (
        [one_of(metric, METRICS, "metric")]
        if metric
        else ["bytes_per_item", "latency_us"][bool(layout) :]
    )
    at = None if size is None else units.parse_count(size)
    results = [each.forecast(at) if at else each for each in [result, *filter(None, [recorded])]]
    as_bars = bool(at) or all(len(each.sizes) == 1 for each in results)
    views = [
        View(each, shown, operations if layout else [name], layout, at)
        for shown in metrics
        for name in (operations if shown in SAMPLED and not layout else operations[:1])
        for each in results
    ]
    latest = [view for view in views if view.result is results[-1]]
    findings = [view.finding() for view in latest]
    if metric:
        findings = [max(findings)]
    headline = "; ".join(text for _, where, text in findings if where == findings[0][1])
    where = results[-1].where(findings[0][1])
    footer = [each.provenance for each in results]
    if any(view.metric in SAMPLED for view in views):
        footer[-1] += f" {MEDIANS}"
    if not as_bars and any(each.forecast_sizes for each in results):
        footer.append("Dotted lines and hollow points are forecasts.")
    absent = {
        row["rival"]: f"{row['status']}: {row['reason']}"
        for view in views
        for row in view.rows
        if row["status"] != "ok"
    }
    footer += [f"{name} {why}"[:300] for name, why in absent.items()]

    subject = (
        f"{units.listing(list(dict.fromkeys(view.label for view in views)))}, "
        f"for {', '.join(views[0].names)}"
    )
    rows_of_panels = 2 if len(views) == 4 else math.ceil(len(views) / 3)
    inches = 0.3 * max(len(view.rows) for view in views) + 0.2 if as_bars else 3.3
    chart = Chart(
        subject, f"A{where[1:]}, {headline}", footer, (inches + 0.7) * rows_of_panels + 0.7
    )
    same_rows = len({tuple(view.names) for view in views}) == 1
    panels = chart.panels(len(views), share_y=same_rows if as_bars else len(metrics) == 1)
    for axes, view in zip(panels, views, strict=True):
        basis = (" (recorded)" if view.result.recorded else " (this run)") if recorded else ""
        axes.set_title(view.label + basis, loc="left", fontsize=10, **PLAIN)
        if as_bars:
            draw_bars(axes, view.bars(), view.unit)
        else:
            alike = [
                row[view.metric]
                for other in views
                if other.metric == view.metric
                for row in other.drawn
            ]
            draw_lines(
                axes, view.lines(), "count", view.unit, log_x=True, log_y=spans_decades(alike)
            )
            axes.set_xlabel(view.result.setup["size_unit"], color=GREY, **PLAIN)
    if not as_bars:
        for axes, view in zip(panels, views, strict=True):
            label_ends(axes, view.lines(), inches)
    return chart


def _bar(row: Row, name: str, fill: str, metric: str) -> Bar:
    if math.isnan(row[metric]):
        return Bar(label(row, name), fill, None, row["status"].replace("ok", "not forecast"))
    return Bar(label(row, name), fill, figure_in(row, metric))


def verdict_chart(result: Result, verdict: Verdict) -> Chart:
    """Memory, mean time and stall under a verdict's constraints, with its losers in grey."""
    shown = {"bytes": "memory", "latency_us": "mean time per call", "stall_us": "longest stall"}
    subject = f"{', '.join(shown.values())}, for {', '.join(row['rival'] for row in verdict.rows)}"
    footer = [f"{result.provenance} {MEDIANS} The pick is in colour."]
    chart = Chart(subject, verdict.headline, footer, 0.3 * len(verdict.rows) + 1.6)
    for axes, (metric, title) in zip(
        chart.panels(len(shown), share_y=True), shown.items(), strict=True
    ):
        bars = [
            _bar(
                row,
                "rival",
                colour(row["colour"]) if row["rival"] in verdict.winners else "#bbbbbb",
                metric,
            )
            for row in verdict.rows
        ]
        draw_bars(axes, bars, METRICS[metric].unit)
        axes.set_title(title, loc="left", fontsize=10)
    return chart
