"""An audit as HTML. The page loads nothing and runs no script."""

from base64 import b64encode
from html import escape

from keylab.auditing import summary
from keylab.auditing.chart import today_and_after
from keylab.auditing.records import Findings, Saving

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: .2em } h2 { margin-top: 1.6em } h3 { margin: 1.4em 0 .2em; font-size: 16px }
img { max-width: 100% } p { margin: .4em 0 } .lead { font-size: 18px } .quiet { color: #555 }
table { border-collapse: collapse; font-size: 13px; width: 100% } .wide { overflow-x: auto }
th, td { padding: 3px 9px; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
td:first-child { white-space: normal; overflow-wrap: anywhere; font-family: monospace }
td:first-child { min-width: 16em }
.figure { text-align: right } .pair { display: flex; flex-wrap: wrap; gap: 0 1em }
.pair div { flex: 1 1 20em; min-width: 0; font-size: 13px } details { margin: .4em 0 }
pre { background: #f6f6f6; padding: .6em .8em; margin: 0 }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
"""


def page(found: Findings) -> str:
    chart = today_and_after(found)
    picture = b64encode(chart._repr_png_()).decode()
    notes = "".join(f"<li>{escape(note)}</li>" for note in summary.notes(found))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>keylab: where the memory goes</title><style>{STYLE}</style>
<h1>Where the memory goes</h1>
<p class="lead">{escape(summary.headline(found))}</p>
<img alt="{escape(chart.finding)}" src="data:image/png;base64,{picture}">
<h2>Families of keys</h2>
<div class="wide">{_families(found)}</div>
{_changes(found)}
<h2>Also worth knowing</h2>
<ul>{notes}</ul>
<p class="quiet">{escape(summary.provenance(found))} Every key was counted. ≈ marks a measured
figure. This page holds patterns and figures: no value, and no variable part of a name.</p>
</html>
"""


def for_a_notebook(found: Findings) -> str:
    return f'<pre style="white-space: pre; overflow-x: auto">{escape(summary.screen(found))}</pre>'


def _families(found: Findings) -> str:
    def row(tag: str, cells: list[str]) -> str:
        names = [*summary.COLUMNS, "after", "owner"]
        kinds = ["figure" if name in (*summary.TO_THE_RIGHT, "after") else "text" for name in names]
        pairs = zip(kinds, cells, strict=True)
        return "<tr>" + "".join(
            f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in pairs
        )

    rows = [
        row("td", [*summary.cells(found, each), summary.size(each.bytes_after), each.owner])
        for each in found.family_rows
    ]
    return "\n".join(
        ["<table>", row("th", [*summary.COLUMNS, "after", "owner"]), *rows, "</table>"]
    )


def _changes(found: Findings) -> str:
    if not found.saving_rows:
        return ""
    parts = [
        "<h2>What to change</h2>",
        "<p>Each saving was measured by itself. They overlap, so the totals above were measured "
        "with the changes made together.</p>",
    ]
    for number, step in enumerate(summary.steps(found), 1):
        saving = step.saving
        families = ", ".join(f"<code>{escape(family)}</code>" for family in step.families)
        what = f"{saving.change} in redis.conf" if saving.kind == "setting" else saving.change
        restart = f" {summary.RESTART}" if saving.kind == "setting" else ""
        parts += [
            f"<h3>{number}. Save {summary.size(step.bytes_saved)}: {escape(what)}</h3>",
            f"<p>For {families}.{restart}</p>",
            _how(saving),
        ]
        parts += [
            f"<details><summary>Or, not in the total: {escape(other.change)} saves "
            f"{summary.size(other.bytes_saved)}</summary>{_how(other)}</details>"
            for other in step.alternatives
        ]
    return "\n".join(parts)


def _how(saving: Saving) -> str:
    return (
        f"<p>Gives up: {escape(saving.gives_up)}.</p>"
        f'<div class="pair"><div>Before<pre>{escape(saving.before)}</pre></div>'
        f"<div>After<pre>{escape(saving.after)}</pre></div></div>"
    )
