"""One HTML file with verdict, charts, table and set-up. It loads nothing and runs no script."""

from base64 import b64encode
from html import escape

import pandas as pd

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS
from keylab.results.tables import METRICS, SAMPLED
from keylab.show.comparisons import comparison, verdict_chart
from keylab.show.figure import Chart
from keylab.show.summaries import as_html

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em }
img { max-width: 100%; margin: 1em 0 } h2 { margin-top: 1.6em } .wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; border: 0 }
th, td { padding: 3px 9px; border: 0; border-bottom: 1px solid #ddd }
th, td { text-align: left; white-space: nowrap }
pre { background: #f6f6f6; padding: .8em; overflow-x: auto }
"""


def page(result: Measurements) -> str:
    verdict, constraints = result.verdict(), result.constraints
    size = constraints.get("size")
    title = escape(f"keylab: {result.setup['job']} {result.where(size)}")
    asked = ", ".join(f"{name} = {value}" for name, value in constraints.items() if value)
    commands = result.setup.get("commands", {}).get(verdict.winners[0]) if verdict.winners else None
    table = (result.forecast(size) if size else result).table
    setup = {
        name: value
        for name, value in result.setup.items()
        if name not in ("notes", "commands", "servers")
    }
    for name, facts in result.setup["servers"].items():
        setup |= {f"server {name} {fact}": value for fact, value in facts.items() if value}
    facts_text = "\n".join(f"{' '.join(name.split())}: {value}" for name, value in setup.items())
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
{verdict._repr_html_()}
<p>Constraints: {escape(asked) or "none, and every operation counts equally"}.</p>
{_image(verdict_chart(result, verdict))}
{f"<h2>The winner's commands</h2><pre>{escape(commands)}</pre>" if commands else ""}
<h2>Against size</h2>
{_image(comparison([result], None, result.operations[:1], None, None, None, None))}
<h2>Figures</h2>
<div class="wide">{as_html(result)}</div>
<details><summary>Every size and operation</summary>
<div class="wide">{_figures(table)}</div></details>
<h2>Set-up</h2>
<pre>{escape(facts_text)}</pre>
</html>
"""


def _image(chart: Chart) -> str:
    picture = b64encode(chart._repr_png_()).decode()
    return f'<img alt="{escape(chart.finding)}" src="data:image/png;base64,{picture}">'


def _figures(table: pd.DataFrame) -> str:
    metrics = ["bytes_per_item", *SAMPLED]
    shown = table[["rival", "size", "basis", "operation", *metrics, *HAZARDS, "reason"]].copy()
    for metric in metrics:
        shown[metric] = shown[metric].map(units.FORMATS[METRICS[metric].unit], na_action="ignore")
    return str(shown.to_html(index=False, na_rep="", escape=True))
