"""A result at its largest size, as text and as an HTML table."""

from html import escape

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS, Origin, ServerFacts
from keylab.results.tables import Row

SURVIVES = {True: "passes", False: "FAILS"}
Cells = dict[str, str]  # by column


def provenance(origin: Origin, recorded: bool) -> str:
    servers = dict.fromkeys(map(_described, origin["servers"].values()))
    verb = "Recorded" if recorded else "Measured"
    return f"{verb} on {units.listing(list(servers))}; {origin['cpu']}; {origin['date']}."


def _described(facts: ServerFacts) -> str:
    words = facts["version"]
    if facts["nodes"]:
        words += f" as a cluster of {facts['nodes']} on one machine"
    if not facts["allocator"].startswith("jemalloc"):
        words += f" with {facts['allocator']} malloc, not the usual jemalloc"
    return words


def as_text(result: Measurements) -> str:
    lines = [_heading(result)]
    for name, cells in _cells(result).items():
        said = cells if isinstance(cells, str) else ", ".join(map(" ".join, cells.items()))
        lines.append(f"  {name}: {said}")
    return "\n".join([*lines, *_notes(result), provenance(result.setup, result.recorded)])


def as_html(result: Measurements) -> str:
    layouts = _cells(result)
    columns = dict.fromkeys(
        name for cells in layouts.values() if isinstance(cells, dict) for name in cells
    )
    body = ""
    for name, cells in layouts.items():
        if isinstance(cells, str):
            span = max(len(columns), 1)
            said = f'<td colspan="{span}" style="text-align: left">{escape(cells)}</td>'
        else:
            said = "".join(f"<td>{escape(cells.get(column, ''))}</td>" for column in columns)
        body += f"<tr><th>{escape(name)}</th>{said}</tr>\n"
    head = "".join(f"<th>{escape(column)}</th>" for column in ["", *columns])
    notes = "".join(f"<li>{escape(note)}</li>" for note in _notes(result))
    return (
        f"<p>{escape(_heading(result))}</p>"
        f"<table><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table><ul>{notes}</ul>"
        f"<p><small>{escape(provenance(result.setup, result.recorded))}</small></p>"
    )


def _heading(result: Measurements) -> str:
    heading, timed_at = f"{result.setup['job']}: memory {result.where()}", result.nearest_measured()
    if not any(run.samples for run in result.runs):
        return f"{heading}."
    sample = "" if timed_at == result.sizes[-1] else f" {result.where(timed_at)}"
    return f"{heading}, and each operation's latency{sample}."


def _notes(result: Measurements) -> list[str]:
    runs = [row.run for row in result.rows(operation=result.operations[0])]
    remarks = [f"{run.name} {run.reason}." for run in runs if run.status == "ok" and run.reason]
    return [*remarks, *result.setup.get("notes", [])]


def _cells(result: Measurements) -> dict[str, Cells | str]:
    """For each layout its figures, or why it has none."""
    layouts: dict[str, Cells | str] = {}
    timed = result.rows(result.nearest_measured())
    for row in result.rows(operation=result.operations[0]):
        if row.run.status == "ok":
            own = [each for each in timed if each.name == row.name]
            layouts[row.label] = _figures(row, own, result.setup["item"])
        else:
            layouts[row.label] = f"{row.run.status}: {row.run.reason}"
    return layouts


def _figures(row: Row, timed: list[Row], item: str) -> Cells:
    run = row.run
    cells = {f"per {item}": row.about("bytes_per_item") if run.memory else "not forecast"}
    if run.memory and len(run.memory.node_bytes) > 1:
        cells["fullest node"] = row.about("fullest_node_share")
    for each in timed:
        if "latency_us" in each.figures:
            error = each.run.answer_errors.get(each.operation)
            off = f" (answers up to ≈{units.share(error)} off)" if error else ""
            cells[each.operation] = each.about("latency_us") + off
        if each.operation in each.run.loads:
            cells |= _under_load(each)
    for hazard in HAZARDS:
        if (outcome := run.safety.get(hazard)) is not None:
            cells[hazard] = SURVIVES[outcome]
    return cells


def _under_load(row: Row) -> Cells:
    load, about = row.run.loads[row.operation], row.about
    limit = f"limited by the {load.limited_by}; server {about('server_busy')} busy"
    return {
        f"{row.operation} by {load.clients} at once": (
            f"{about('calls_per_second')} a second ({limit}), p50 {about('p50_us')}, "
            f"p99 {about('p99_us')}, {about('round_trips_under_load')} round trips each"
        ),
        f"neighbours of {row.operation}": (
            f"p50 {about('neighbour_p50_us')}, p99 {about('neighbour_p99_us')}, "
            f"max {about('neighbour_max_us')} (idle: {about('idle_p50_us')}, "
            f"{about('idle_p99_us')}, {about('idle_max_us')})"
        ),
    }
