"""Charts of a result's figures: lines against size, or bars at one size."""

import math
from collections import defaultdict
from collections.abc import Sequence

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.tables import METRICS, OF_MEMORY, SAMPLED, Row, best_of, hazards, one_of
from keylab.results.verdicts import STATUS, Verdict
from keylab.show import panels, titles
from keylab.show.figure import MEDIANS, PALE, Chart, colour
from keylab.show.panels import Bar, Line, Plot, Point, draw_bars
from keylab.show.summaries import provenance

STYLES = ("-", "--", "-.")  # one per server
# Darker than the layouts' colours, so that no operation is taken for a layout.
OPERATION_COLOURS = ("#222255", "#997700", "#225522", "#994455", "#777777", "#6699CC")
VERDICT_METRICS = {
    "bytes": "memory",
    "latency_us": "mean time per call",
    "stall_us": "longest stall",
}


class View:
    """The data of one panel. It has a series for each layout, or for each operation of `layout`.

    If there are two results, the first is the live run and the second is the recorded one.
    """

    def __init__(
        self,
        results: Sequence[Measurements],
        metric: str,
        operations: Sequence[str],
        layout: str | None,
        size: int | None = None,
    ) -> None:
        self.results, self.metric, self.by_operation = results, metric, bool(layout)
        known = dict.fromkeys(name for result in results for name in result.operations)
        wanted = [one_of(each, known, "operation") for each in operations]
        if layout:
            one_of(layout, dict.fromkeys(r.name for each in results for r in each.runs), "layout")
        self.rows_by_result = [
            [
                row
                for each in result.sizes
                for row in result.rows(each)
                if size in (None, each) and row.operation in wanted and layout in (None, row.name)
            ]
            for result in results
        ]
        self.rows = [row for rows in self.rows_by_result for row in rows]
        self.drawn = [row for row in self.rows if metric in row.figures]
        self.names = list(dict.fromkeys(map(self.series, self.rows)))
        self.unit, self.item = METRICS[metric].unit, results[-1].setup["item"]
        self.label = METRICS[metric].label.format(item=self.item)
        doer = layout if layout else operations[0]
        if metric in SAMPLED:
            self.label += f" of {doer}"
        elif metric not in OF_MEMORY:
            self.label += f" during {doer}"

    def series(self, row: Row) -> str:
        return row.operation if self.by_operation else row.name

    def caption(self, row: Row) -> str:
        return row.operation if self.by_operation else row.label

    def colour(self, row: Row) -> str:
        if self.by_operation:
            return OPERATION_COLOURS[self.names.index(row.operation) % len(OPERATION_COLOURS)]
        live = {run.name: run.colour for run in self.results[0].runs}
        return colour(live.get(row.name, row.run.colour))

    def fullest(self, contrast: Sequence[str] | None = None) -> tuple[str, list[Row]]:
        """The size that a title describes, in words, and its rows.

        That is the size at which the most series have a figure, or the largest such size.
        """
        kind = "operation" if self.by_operation else "layout"
        named = [one_of(name, self.names, kind) for name in contrast or self.names]
        groups = defaultdict(list)
        for index, rows in enumerate(self.rows_by_result):
            for row in rows:
                if self.metric in row.figures and self.series(row) in named:
                    groups[row.run.size, index].append(row)
        if not groups:
            return "", []
        size, index = max(groups, key=lambda place: (len(groups[place]), place))
        where = self.results[index].where(size)
        if len(self.results) == 1:  # The footer already says that it is recorded.
            where = where.removesuffix(" (recorded)")
        return where, groups[size, index]

    def interest(self, contrast: Sequence[str] | None) -> tuple[float, float]:
        """Ranks views for the title: by how much the layouts differ, or by the longest wait."""
        values = [row.figures[self.metric].value for row in self.fullest(contrast)[1]] or [0]
        spread = max(values) / max(min(values), 1e-9)
        return 0 if self.metric.startswith("neighbour") else spread, max(values)

    def _lines(self, contrast: Sequence[str] | None) -> list[Line]:
        sound = [row for row in self.fullest(contrast)[1] if not row.run.pitfall]
        best = best_of(sound, self.metric)
        stands_out = self.series(best[0]) if len(best) == 1 and not self.by_operation else None
        servers = list(dict.fromkeys(row.run.server for row in self.rows))
        lines = []
        for rows in self.rows_by_result:
            for name in self.names:
                series = [row for row in rows if self.series(row) == name]
                if own := [row for row in series if self.metric in row.figures]:
                    lines.append(
                        Line(
                            self.caption(own[0]),
                            self.colour(own[0]),
                            [Point(r.run.size, r.figures[self.metric], r.basis) for r in own],
                            STYLES[servers.index(own[0].run.server) % len(STYLES)],
                            live=rows is not self.rows_by_result[-1],
                            best=name == stands_out,
                            gaps=[r.run.size for r in series if self.metric not in r.figures],
                        )
                    )
        return lines

    def plot(
        self, sharing_a_scale: Sequence["View"], contrast: Sequence[str] | None = None
    ) -> Plot:
        values = [row.figures[self.metric].value for view in sharing_a_scale for row in view.drawn]
        scale = "log" if panels.spans_decades(values) else "linear"
        x = self.results[-1].setup["size_unit"], "count", "log"
        return Plot(self._lines(contrast), x, (self.label, self.unit, scale))

    def bars(self) -> list[Bar]:
        return [
            _bar(row, self.colour(row), self.metric)._replace(name=self.label_of(row))
            for name in self.names
            for row in self.rows
            if self.series(row) == name
        ]

    def label_of(self, row: Row) -> str:
        """The row's caption, marked "(recorded)" where it could be mistaken for the live run."""
        recorded = len(self.results) > 1 and row.basis == "recorded"
        return f"{self.caption(row)} (recorded)" if recorded else self.caption(row)


def comparison(
    results: Sequence[Measurements],
    metric: str | None,
    operations: Sequence[str],
    layout: str | None,
    size: int | None,
    contrast: Sequence[str] | None,
    title: str | None,
) -> Chart:
    if size:
        having = [each for each in results if size in each.sizes]
        results = having if having else [results[-1].forecast(size)]
    if layout:
        views = [View(results, metric or "latency_us", operations, layout, size)]
    elif metric in OF_MEMORY:
        views = [View(results, metric, operations[:1], None, size)]
    else:
        views = [View(results, metric or "latency_us", [name], None, size) for name in operations]
        if metric is None:
            memory = View(results, "bytes_per_item", operations[:1], None, size)
            views = [memory, *(view for view in views if view.drawn)]
    if title is None:
        title = default_title(views, contrast)
    subject = f"{units.listing([view.label for view in views])}, for {', '.join(views[0].names)}"
    footer = footer_of(views)
    if any(view.metric in SAMPLED and view.unit == "duration" for view in views):
        footer[len(results) - 1] += f" {MEDIANS}"
    sizes = {row.run.size for view in views for row in view.rows}
    if len(sizes) == 1:
        at = f"At {results[-1].amount(*sizes)}"
        if any(row.basis == "forecast" for row in views[0].rows):
            at += " (forecast)"
        footer[0] = f"{at}. {footer[0]}"
        shown = [(view.metric, view.label, view.bars()) for view in views]
        return _bar_chart(shown, subject, title, footer)
    return _line_chart(views, contrast, subject, title, footer)


def default_title(views: Sequence[View], contrast: Sequence[str] | None) -> str:
    """One finding for each metric, taken from the view with the highest `interest`."""
    findings = defaultdict(list)
    for metric in dict.fromkeys(view.metric for view in views):
        view = max((v for v in views if v.metric == metric), key=lambda v: v.interest(contrast))
        where, rows = view.fullest(contrast)
        if rows:
            findings[where].append(titles.finding(rows, view.metric, view.item, view.by_operation))
    if not findings:
        return f"No layout has a figure for {views[0].label}"
    return ". ".join(
        f"{titles.sentence(where)}, {'; '.join(said)}" for where, said in findings.items()
    )


def _bar_chart(
    shown: list[tuple[str, str, list[Bar]]], subject: str, title: str, footer: list[str]
) -> Chart:
    """A panel for each (metric, label, bars) in `shown`. Panels of one metric share a scale."""
    columns = 2 if len(shown) == 4 else 3
    inches = panels.bars_inches([bar.name for bar in shown[0][2]])
    chart = Chart(subject, title, footer, inches * math.ceil(len(shown) / columns) + 0.8)
    grid = chart.panels(len(shown), share_y=True, columns=columns)
    for axes, (metric, label, bars) in zip(grid, shown, strict=True):
        alike = [bar for other, _, others in shown if other == metric for bar in others]
        draw_bars(axes, bars, METRICS[metric].unit, label, alike)
    return chart


def _line_chart(
    views: list[View], contrast: Sequence[str] | None, subject: str, title: str, footer: list[str]
) -> Chart:
    if any(row.basis == "forecast" for view in views for row in view.drawn):
        footer = [*footer, "Dotted lines and hollow points are forecasts."]
    plots = [
        view.plot([each for each in views if each.metric == view.metric], contrast)
        for view in views
    ]
    rows = math.ceil(len(views) / panels.PLOT_COLUMNS)
    chart = Chart(subject, title, footer, (panels.PLOT_INCHES + 0.7) * rows + 0.7)
    panels.draw_plots(chart, plots, share_y=len({view.metric for view in views}) == 1)
    return chart


def footer_of(views: Sequence[View]) -> list[str]:
    """Where the figures were taken, which layouts are unsafe, and why some are not drawn."""
    unsafe: dict[str, dict[str, None]] = defaultdict(dict)
    absent: dict[str, str] = {}
    faults: dict[str, dict[str, str]] = defaultdict(dict)  # the reason at each size
    rows = [
        (view.metric, result, row)
        for view in views
        for result, own in zip(view.results, view.rows_by_result, strict=True)
        for row in own
    ]
    for metric, result, row in rows:
        run = row.run
        if failed := hazards(run.safety, False):
            unsafe[units.listing(failed)][row.name] = None
        if run.status != "ok":
            found_at = run.size if run.status == "left out" else result.nearest_measured(run.size)
            faults[f"{row.name} {STATUS[run.status]}"][units.count(found_at)] = run.reason
        elif metric not in OF_MEMORY and row.operation not in run.samples:
            absent.setdefault(row.name, f"has no operation “{row.operation}”.")
        elif row.basis == "forecast" and not run.memory:
            absent.setdefault(row.name, f"is not forecast: it {run.reason}.")
    return [
        *(provenance(each.setup, each.recorded) for each in views[0].results),
        *(f"Broken by {why}: {', '.join(names)}." for why, names in unsafe.items()),
        *(f"{name} {why}"[:300] for name, why in absent.items()),
        *(
            f"{fault} at {units.listing(list(reasons))}: {next(iter(reasons.values()))}"[:300]
            for fault, reasons in faults.items()
        ),
    ]


def _bar(row: Row, fill: str, metric: str) -> Bar:
    if row.run.status != "ok":
        return Bar(row.label, fill, None, row.run.status)
    if metric not in row.figures:
        why = "not forecast" if row.basis == "forecast" else "not measured"
        return Bar(row.label, fill, None, why)
    if metric == "calls_per_second":
        limit = row.run.loads[row.operation].limited_by
        if limit != "server":
            return Bar(row.label, PALE, row.figures[metric], f"(the limit of the {limit})")
    return Bar(row.label, fill, row.figures[metric])


def verdict_bars(verdict: Verdict) -> dict[str, list[Bar]]:
    """Bars of memory, and of mean time and stall if known. Only the winners are in colour."""
    return {
        metric: [
            _bar(row, colour(row.run.colour) if row.name in verdict.winners else PALE, metric)
            for row in verdict.rows
        ]
        for metric in VERDICT_METRICS
        if metric == "bytes" or any(metric in row.figures for row in verdict.rows)
    }


def verdict_chart(result: Measurements, verdict: Verdict) -> Chart:
    shown, names = verdict_bars(verdict), [row.label for row in verdict.rows]
    subject = f"{', '.join(VERDICT_METRICS[metric] for metric in shown)}, for {', '.join(names)}"
    footer = f"{provenance(result.setup, result.recorded)} The pick is in colour."
    if "latency_us" in shown:
        footer += f" {MEDIANS}"
    if any(row.run.slowest_stalls for row in verdict.rows):
        footer += " A stall with no interval is that of the slowest item."
    labelled = [(metric, VERDICT_METRICS[metric], bars) for metric, bars in shown.items()]
    return _bar_chart(labelled, subject, verdict.headline, [footer])
