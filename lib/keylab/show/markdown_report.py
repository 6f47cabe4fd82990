"""A result as one screen of Markdown, for a pull request. Its words are in comparison.md."""

from keylab.results.constraints import Constraints
from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS, WEIGHED
from keylab.results.tables import UNKNOWN, Row, about
from keylab.results.verdict_words import LONG_STALL_US, doubt_notes, having
from keylab.results.verdicts import Verdict
from keylab.show import pages, summaries


def page(result: Measurements) -> str:
    verdict = result.verdict()
    size = verdict.rows[0].run.size
    timed_at = result.nearest_measured(size)
    mixed = {row.name: row for row in result.verdict(size=timed_at).rows}
    working = [row for row in verdict.rows if row.run.status == "ok"]
    doubts = [note for row in working for note in doubt_notes(row.run, row.run.safety)]
    rows = {row.label: _cells(result, verdict.constraints, row, mixed[row.name]) for row in working}
    # The table already shows that a layout costs more, or costs more and fails a hazard.
    losers = {
        name: why
        for name, why in verdict.losers.items()
        if name in verdict.cheaper or verdict.lost_on[name] not in ("cost", *WEIGHED)
    }
    return pages.render(
        "comparison.md",
        result=result,
        verdict=verdict,
        rows=rows,
        columns=max(rows.values(), key=len, default={}),
        timed_at=result.where(timed_at) if timed_at != size else "",
        losers=losers,
        notes=dict.fromkeys([*verdict.notes, *doubts, *result.setup.get("notes", [])]),
        story=_deciding_counterexample(verdict),
        summaries=summaries,
    )


def _deciding_counterexample(verdict: Verdict) -> str:
    """That of the cheapest layout which lost on a hazard, or else one that the pick fails too."""
    wanted = verdict.constraints
    failures = [
        (row, hazard)
        for row in sorted(verdict.rows, key=lambda row: row.figures.get(wanted.metric, UNKNOWN))
        if (hazard := verdict.lost_on.get(row.name, "")) in wanted.weighed
    ]
    picks = (row for row in verdict.rows if row.name in verdict.winners)
    failures += [(row, hazard) for row in picks for hazard in having(row, wanted, False)]
    return failures[0][0].run.counterexamples.get(failures[0][1], "") if failures else ""


def _cells(result: Measurements, wanted: Constraints, row: Row, mixed: Row) -> summaries.Cells:
    """`mixed` is the layout's row for the mix, at the nearest size that was measured."""
    run, item = row.run, result.setup["item"]
    cells = {
        "memory": row.about("bytes") if run.memory else "not forecast",
        f"per {item}": row.about("bytes_per_item") if run.memory else "not forecast",
    }
    for each in result.rows(mixed.run.size):
        if each.name == row.name and "latency_us" in each.figures:
            trips = each.about("round_trips").removeprefix("≈")
            said = f"{each.about('latency_us')}, {trips} round trip{'' if trips == '1' else 's'}"
            cells[f"“{each.operation}”"] = said
    if "latency_us" in mixed.figures and (len(wanted.mix) > 1 or wanted.rtt_ms):
        cells["mean time"] = mixed.about("latency_us")
    if "stall_us" in mixed.figures and mixed.figures["stall_us"].value > LONG_STALL_US:
        cells["stall over 1 ms"] = mixed.about("stall_us")
    if run.growth:
        cells["growth per call"] = _growth(row)
    if loads := mixed.run.loads.values():
        longest = max(load.neighbour_p99_us for load in loads)
        cells["neighbours' p99"] = about(longest, "neighbour_p99_us")
    return cells | {hazard: summaries.outcome_in_words(result, run, hazard) for hazard in HAZARDS}


def _growth(row: Row) -> str:
    """That of the operation which adds the most."""
    added = {name: growth.bytes_per_call for name, growth in row.run.growth.items()}
    if growing := {name: each for name, each in added.items() if each}:
        worst = max(growing, key=growing.__getitem__)
        return f"{about(growing[worst], 'bytes_per_call')} ({worst})"
    return "none" if row.run.outcomes(added)["growth"] else "unknown"
