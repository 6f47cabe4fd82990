"""One HTML page for someone who has never seen keylab. It loads nothing and runs no script."""

import re
from base64 import b64encode
from html import escape

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.tables import METRICS, SAMPLED, Row
from keylab.results.verdicts import Verdict
from keylab.show import panels, summaries, titles
from keylab.show.comparisons import VERDICT_METRICS, View, default_title, verdict_bars
from keylab.show.figure import MEDIANS, Chart

PHONE_INCHES = 4  # each panel is a picture of its own, so narrow that a phone shows it whole
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; overflow-wrap: break-word }
body { max-width: 1000px; margin: 1.5em auto; padding: 0 14px }
p, dl, ul { max-width: 46em } h1 { font-size: 1.5em } h2 { font-size: 1.2em; margin-top: 1.8em }
.headline { font-size: 1.15em; background: #eef5fb; padding: .7em; border-left: 4px solid #0072B2 }
.charts { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(310px, 1fr)) }
figure { margin: 0; display: flex; flex-direction: column; justify-content: space-between }
figure { max-width: 440px } figcaption { font-size: 14px; font-weight: 600 }
dt { font-weight: 600; margin-top: .7em } dd { margin: 0 }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 14px }
table { margin: 1em 0 } tbody th, td[colspan] { white-space: normal } tbody th { max-width: 11em }
th, td { padding: 3px 9px; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
pre { background: #f6f6f6; padding: .8em; overflow-x: auto }
"""
TERMS = {
    "layout": "One way to arrange the data in Redis: which keys, of which types, and the commands "
    "that read and write them.",
    "latency": "How long one call takes, as the application sees it, with no network between.",
    "server time": "How much of a call Redis itself spends working.",
    "stall": "The longest stretch of one call in which Redis serves nobody else. Redis runs one "
    "command at a time, so every other client waits this long.",
    "round trip": "One request to Redis and its reply. Each adds the network's delay to a call.",
    "race": "Two clients work at once, and their commands interleave. A layout passes if the data "
    "stayed right in each order that was tried.",
    "crash": "A client dies between two of its commands. A layout passes if the data stayed right.",
    "resend": "A reply is lost, so the client sends its command again and Redis runs it twice. "
    "A layout passes if that did no harm.",
    "pitfall": "A layout with a known flaw. It is shown as a warning, and never picked.",
    "recorded": "Measured earlier and read from a saved file. The set-up says when and where.",
    "forecast": "Worked out from a smaller amount of data, and not measured at this size.",
    "neighbours": "Other clients of the same server, which send plain GETs on a fixed schedule.",
    "p50": "The median: half of the requests were quicker.",
    "p99": "99 in 100 requests were quicker than this.",
}


def page(result: Measurements) -> str:
    verdict = result.verdict()
    result = result.forecast(verdict.rows[0].run.size)
    title = escape(f"Redis layouts compared: {result.setup['job']}")
    sections = {
        "What was compared": _data(result),
        "The layouts": _definitions({row.label: _about(row, verdict) for row in verdict.rows}),
        "What the pick sends to Redis": _commands(result, verdict),
        "As the data grows": _growth(result),
        "What other clients feel": _neighbours(result),
        "Figures": summaries.as_tables(result) + _every_figure(result),
        "Set-up": _setup(result),
    }
    body = _verdict(result, verdict)
    body += "".join(f"<h2>{name}</h2>\n{html}\n" for name, html in sections.items() if html)
    words = re.sub(r' src="[^"]*"', "", body).replace("round-trip", "round trip")
    used = {term: meaning for term, meaning in TERMS.items() if re.search(rf"\b{term}", words)}
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
{body}
<h2 id="terms">Terms</h2>
{_definitions(used)}
</html>
"""


def image(chart: Chart, alt: str) -> str:
    source = f"data:image/png;base64,{b64encode(chart._repr_png_()).decode()}"
    return f'<img alt="{escape(alt)}" style="max-width: 100%" src="{source}">'


def _verdict(result: Measurements, verdict: Verdict) -> str:
    headline = [verdict.headline]
    for name, facts in result.setup["servers"].items():
        if changed := summaries.changed_settings(facts):
            who = f"Layouts marked ({name}) were" if name else "This was"
            headline.append(f"{who} measured with {changed}.")
    figures = [
        _bars(bars, METRICS[metric].unit, VERDICT_METRICS[metric])
        for metric, bars in verdict_bars(verdict).items()
    ]
    asked = escape(summaries.in_words(verdict.constraints))
    return (
        f'<p class="headline"><b>{escape(" ".join(headline))}</b></p>\n'
        f'<p>{asked} <a href="#terms">Terms are explained at the end.</a></p>\n'
        f"{summaries.bullets(verdict.notes)}{_charts(figures)}\n"
    )


def _data(result: Measurements) -> str:
    setup = result.setup
    sizes = units.listing([units.count(size) for size in result.measured_sizes])
    said = (
        f"Each layout was given an empty server of its own, and loaded with {sizes} "
        f"{setup['size_unit']}. Its memory was measured"
    )
    if timed := [titles.operation_in_words(name) for name in result.operations if name]:
        said += f", and so was the time of {units.listing(timed)}"
    if result.forecast_sizes:
        larger = units.listing([units.count(size) for size in result.forecast_sizes])
        said += f". Memory at {larger} is a forecast"
    return f"<p>{escape(said)}.</p>{summaries.bullets(setup.get('notes', []))}"


def _about(row: Row, verdict: Verdict) -> str:
    said = [row.run.summary]
    if row.run.drawback:
        said.append(f"It {row.run.drawback}.")
    if row.name in verdict.losers:
        said.append(f"Not picked: it {verdict.losers[row.name]}.")
    elif row.name in verdict.winners:
        said.append("This is the pick." if len(verdict.winners) == 1 else "It is among the picks.")
    return " ".join(said).strip()


def _commands(result: Measurements, verdict: Verdict) -> str:
    commands = result.setup.get("commands", {})
    if not verdict.winners or verdict.winners[0] not in commands:
        return ""
    return f"<pre>{escape(commands[verdict.winners[0]])}</pre>"


def _growth(result: Measurements) -> str:
    views = [View([result], "bytes_per_item", result.operations[:1], None)]
    views += [View([result], "latency_us", [name], None) for name in result.operations]
    figures = []
    for view in views:
        if len({row.run.size for row in view.drawn}) > 1:
            chart = _narrow_chart(panels.PLOT_INCHES + 0.9)
            panels.draw_plots(chart, [view.plot([view])], share_y=False)
            caption = escape(default_title([view], None))
            figures.append(f"<figcaption>{caption}</figcaption>{image(chart, view.label)}")
    return _charts(figures)


def _neighbours(result: Measurements) -> str:
    views = [
        View([result], metric, [name], None, result.measured_sizes[-1])
        for name in result.operations
        for metric in ("neighbour_p99_us", "neighbour_max_us")
    ]
    return _charts([_bars(view.bars(), view.unit, view.label) for view in views if view.drawn])


def _every_figure(result: Measurements) -> str:
    tables = []
    for size in result.sizes:
        for name in result.operations:
            rows = {
                row.label: {
                    METRICS[metric].label: row.about(metric)
                    for metric in ("bytes", *SAMPLED)
                    if metric in row.figures
                }
                for row in result.rows(size, name)
            }
            if size in result.measured_sizes or name == result.operations[0]:
                what = f"{name} " if size in result.measured_sizes else ""
                tables.append(
                    f"<h3>{escape(what + result.where(size))}</h3>{summaries.table(rows)}"
                )
    return f"<details><summary>Every size and operation</summary>{''.join(tables)}</details>"


def _setup(result: Measurements) -> str:
    setup = result.setup
    said = [
        f"Measured on {setup['date']} by keylab {setup['keylab']}, with redis-py "
        f"{setup['redis_py']} as the client and {setup['seed']} as the random seed.",
        f"Client and server shared one machine: {setup['cpu']}. Other machines give other times.",
        "Memory is the growth of Redis's used_memory, which leaves out fragmentation.",
    ]
    if any(run.samples for run in result.runs):
        said.append(MEDIANS)
    for name, facts in setup["servers"].items():
        server = f"The server “{name}”" if name else "The server"
        said.append(f"{server} was {summaries.described(facts)}.")
    limits = {
        name: {limit: f"{value:,}" for limit, value in facts["limits"].items()}
        for name, facts in setup["servers"].items()
    }
    return (
        f"{summaries.bullets(said)}<details><summary>The limits up to which the server stores "
        f"a collection compactly</summary>{summaries.table(limits)}</details>"
    )


def _narrow_chart(inches: float) -> Chart:
    chart = Chart("", "", [], inches)
    chart.set_figwidth(PHONE_INCHES)
    chart.set_dpi(200)
    return chart


def _bars(bars: list[panels.Bar], unit: str, title: str) -> str:
    chart = _narrow_chart(panels.bars_inches([bar.name for bar in bars]))
    panels.draw_bars(chart.panels(1)[0], bars, unit, title)
    figures = [f"{bar.name} {units.FORMATS[unit](bar.figure.value)}" for bar in bars if bar.figure]
    return image(chart, f"{title}: {', '.join(figures)}")


def _charts(figures: list[str]) -> str:
    framed = "".join(f"<figure>{figure}</figure>" for figure in figures)
    return f'<div class="charts">{framed}</div>' if figures else ""


def _definitions(meanings: dict[str, str]) -> str:
    items = [f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in meanings.items()]
    return f"<dl>{''.join(items)}</dl>"
