"""A result at its largest size, as text and as an HTML table."""

from __future__ import annotations

import math
from html import escape
from typing import TYPE_CHECKING, Any

from keylab import units
from keylab.results.tables import HAZARDS, Row, about, about_in, label

if TYPE_CHECKING:
    from keylab.show.result import Result

SURVIVES = {True: "passes", False: "FAILS"}


def provenance(setup: dict[str, Any], recorded: bool) -> str:
    def described(facts: dict[str, Any]) -> str:
        cluster = f" as a cluster of {facts['nodes']} on one machine" * bool(facts["nodes"])
        odd = not facts["allocator"].startswith("jemalloc")
        malloc = f" with {facts['allocator']} malloc, not the usual jemalloc" * odd
        return f"{facts['version']}{cluster}{malloc}"

    servers = dict.fromkeys(map(described, setup["servers"].values()))
    verb = "Recorded" if recorded else "Measured"
    return f"{verb} on {units.listing(list(servers))}; {setup['cpu']}; {setup['date']}."


def as_text(result: Result, timed_at: int | None = None) -> str:
    lines = [_heading(result, timed_at)]
    for name, cells in _cells(result, timed_at).items():
        said = cells if isinstance(cells, str) else ", ".join(map(" ".join, cells.items()))
        lines.append(f"  {name}: {said}")
    return "\n".join([*lines, result.provenance])


def as_html(result: Result, timed_at: int | None = None) -> str:
    rivals = _cells(result, timed_at)
    columns = list(
        dict.fromkeys(
            name for cells in rivals.values() if isinstance(cells, dict) for name in cells
        )
    )
    body = ""
    for name, cells in rivals.items():
        if isinstance(cells, str):
            said = (
                f'<td colspan="{len(columns) or 1}" style="text-align: left">{escape(cells)}</td>'
            )
        else:
            said = "".join(f"<td>{escape(cells.get(column, ''))}</td>" for column in columns)
        body += f"<tr><th>{escape(name)}</th>{said}</tr>\n"
    head = "".join(f"<th>{escape(column)}</th>" for column in ["", *columns])
    return (
        f"<p>{escape(_heading(result, timed_at))}</p>"
        f"<table><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table>"
        f"<p><small>{escape(result.provenance)}</small></p>"
    )


def _heading(result: Result, timed_at: int | None) -> str:
    sample = f" {result.where(timed_at)}" if timed_at else ""
    return f"{result.setup['job']}: memory {result.where()}, and each operation's latency{sample}."


def _cells(result: Result, timed_at: int | None) -> dict[str, dict[str, str] | str]:
    rivals: dict[str, Any] = {}
    for row, timed in zip(result.rows(), result.rows(timed_at), strict=True):
        if row["status"] != "ok":
            rivals[label(row)] = f"{row['status']}: {row['reason']}"
            continue
        cells = rivals.setdefault(
            label(row), {f"per {result.setup['item']}": about(row["bytes_per_item"], "bytes")}
        )
        if len(row["node_bytes"]) > 1:
            cells["fullest node"] = about(row["fullest_node_share"], "fullest_node_share")
        if not math.isnan(timed["latency_us"]):
            cells[row["operation"]] = _latency(timed)
        if row["operation"] == result.operations[-1]:
            cells |= {
                hazard: SURVIVES[row[hazard]] for hazard in HAZARDS if row[hazard] in SURVIVES
            }
    return rivals


def _latency(row: Row) -> str:
    growth = f" (size^≈{row['growth']:.2f})" if row["growth"] else " (flat)"
    return about_in(row, "latency_us") + (growth if row["basis"] == "forecast" else "")
