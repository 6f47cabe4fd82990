"""One HTML page for someone who has never seen keylab. Its words are in comparison.html."""

from dataclasses import replace

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.tables import METRICS, SAMPLED
from keylab.show import pages, panels, summaries, titles
from keylab.show.comparisons import VERDICT_METRICS, View, default_title, verdict_bars
from keylab.show.figure import MEDIANS, Chart

Captioned = tuple[str, Chart]
PHONE_INCHES = 4  # Each panel is a separate picture, narrow enough for a phone's screen.
TERMS = {
    "layout": "One way to arrange the data in Redis: which keys, of which types, and the commands "
    "that read and write them.",
    "latency": "How long one call takes, as the application sees it, with no network between.",
    "server time": "How much of a call Redis itself spends working.",
    "stall": "The longest stretch of one call in which Redis serves nobody else. Redis runs one "
    "command at a time, so every other client waits this long.",
    "round trip": "One request to Redis and its reply. Each adds the network's delay to a call.",
    "race": "Two clients work at once, and their commands interleave.",
    "crash": "A client dies between two of its commands.",
    "resend": "A reply is lost, so the client sends its command again and Redis runs it twice.",
    "atomic": "Each call writes in a single step, so nothing can come between its writes.",
    "harmless": "Each request was resent in turn, and the answers and the data stayed the same.",
    "passes": "The job's own checks held in every order of commands that its scenarios allow.",
    "FAILS": "An order of commands was found that does harm. It is shown with the layout.",
    "unproven": "There is no proof that it is safe, and no example of harm either.",
    "pitfall": "A layout with a known flaw. It is shown as a warning, and never picked.",
    "awkward": "A layout that saves memory by giving up things that most applications expect, such "
    "as eviction of one record.",
    "recorded": "Measured earlier and read from a saved file. The set-up says when and where.",
    "forecast": "Worked out from a smaller amount of data, and not measured at this size.",
    "neighbours": "Other clients of the same server, which send plain GETs on a fixed schedule.",
    "p50": "The median: half of the requests were quicker.",
    "p99": "99 in 100 requests were quicker than this.",
}


def page(result: Measurements) -> str:
    verdict = result.verdict()
    if result.constraints.get("size"):  # a forecast for an earlier question would only confuse
        result = replace(result, forecast_sizes=[]).forecast(verdict.rows[0].run.size)
    return pages.render(
        "comparison.html",
        result=result,
        verdict=verdict,
        commands=result.commands,
        measured=units.listing(list(map(units.count, result.measured_sizes))),
        forecast=units.listing(list(map(units.count, result.forecast_sizes))),
        timed=units.listing(
            [titles.operation_in_words(name) for name in result.operations if name]
        ),
        verdict_charts=[
            _bars(bars, METRICS[metric].unit, VERDICT_METRICS[metric])
            for metric, bars in verdict_bars(verdict).items()
        ],
        growth_charts=_growth(result),
        neighbour_charts=_neighbours(result),
        every_figure=_every_figure(result),
        summaries=summaries,
        medians=MEDIANS,
        terms=TERMS,
    )


def _growth(result: Measurements) -> list[Captioned]:
    views = [View([result], "bytes_per_item", result.operations[:1], None)]
    views += [View([result], "latency_us", [name], None) for name in result.operations]
    return [_lines(view) for view in views if len({row.run.size for row in view.drawn}) > 1]


def _neighbours(result: Measurements) -> list[Captioned]:
    views = [
        View([result], metric, [name], None, result.measured_sizes[-1])
        for name in result.operations
        for metric in ("neighbour_p99_us", "neighbour_max_us")
    ]
    return [_bars(view.bars(), view.unit, view.label) for view in views if view.drawn]


def _every_figure(result: Measurements) -> dict[str, dict[str, summaries.Cells]]:
    """By heading, a table for each measured size and operation, and one for each forecast."""
    shown = [(name, size, name) for size in result.measured_sizes for name in result.operations]
    shown += [("memory", size, result.operations[0]) for size in result.forecast_sizes]
    return {
        f"{what} {result.where(size)}": {
            row.label: {
                METRICS[metric].label: row.about(metric)
                for metric in ("bytes", "ttl_share", *SAMPLED)
                if metric in row.figures
            }
            for row in result.rows(size, operation)
        }
        for what, size, operation in shown
    }


def _narrow_chart(subject: str, inches: float) -> Chart:
    chart = Chart(subject, "", [], inches)
    chart.set_figwidth(PHONE_INCHES)
    chart.set_dpi(200)
    return chart


def _lines(view: View) -> Captioned:
    chart = _narrow_chart(view.label, panels.PLOT_INCHES + 0.9)
    panels.draw_plots(chart, [view.plot([view])], share_y=False)
    return default_title([view], None), chart


def _bars(bars: list[panels.Bar], unit: str, title: str) -> Captioned:
    figures = [f"{bar.name} {units.FORMATS[unit](bar.figure.value)}" for bar in bars if bar.figure]
    inches = panels.bars_inches([bar.name for bar in bars])
    chart = _narrow_chart(f"{title}: {', '.join(figures)}", inches)
    panels.draw_bars(chart.panels(1)[0], bars, unit, title)
    return "", chart
