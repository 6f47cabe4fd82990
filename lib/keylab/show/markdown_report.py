"""A result as one screen of Markdown, for a pull request. Its words are in comparison.md."""

from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS
from keylab.results.tables import Row, about
from keylab.results.verdicts import doubt_notes
from keylab.show import pages, summaries


def page(result: Measurements) -> str:
    verdict = result.verdict()
    size = verdict.rows[0].run.size
    timed_at = result.nearest_measured(size)
    timed = {row.name: row for row in result.verdict(size=timed_at).rows}
    working = [row for row in verdict.rows if row.run.status == "ok"]
    # A race is what rules a layout out first, so it is shown in preference to the other two.
    stories = [
        (HAZARDS.index(hazard), story.count("\n"), story)
        for row in working
        for hazard, story in row.run.counterexamples.items()
    ]
    doubts = [note for row in working for note in doubt_notes(row.run, row.run.safety)]
    rows = {row.label: _cells(row, timed[row.name], result.setup["item"]) for row in working}
    return pages.render(
        "comparison.md",
        result=result,
        verdict=verdict,
        rows=rows,
        columns=max(rows.values(), key=len, default={}),
        timed_at=result.where(timed_at) if timed_at != size else "",
        notes=dict.fromkeys([*verdict.notes, *doubts, *result.setup.get("notes", [])]),
        story=min(stories)[-1] if stories else "",
        summaries=summaries,
    )


def _cells(row: Row, timed: Row, item: str) -> summaries.Cells:
    """`timed` is the layout's row at the nearest size that was measured."""
    cells = {
        "memory": row.about("bytes") if row.run.memory else "not forecast",
        f"per {item}": row.about("bytes_per_item") if row.run.memory else "not forecast",
    }
    if "latency_us" in timed.figures:
        cells["time per call"] = timed.about("latency_us")
        cells["round trips"] = timed.about("round_trips")
    if row.run.leaks:
        cells["growth per call"] = _growth(row)
    if loads := timed.run.loads.values():
        longest = max(load.neighbour_p99_us for load in loads)
        cells["neighbours' p99"] = about(longest, "neighbour_p99_us")
    return cells | {hazard: summaries.SURVIVES[row.run.safety.get(hazard)] for hazard in HAZARDS}


def _growth(row: Row) -> str:
    """That of the operation which adds the most."""
    added = {name: leak.bytes_per_call for name, leak in row.run.leaks.items()}
    if growing := {name: each for name, each in added.items() if each}:
        worst = max(growing, key=growing.__getitem__)
        return f"{about(growing[worst], 'bytes_per_call')} ({worst})"
    return "none" if None not in added.values() else "unknown"
