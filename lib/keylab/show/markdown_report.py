"""A result as one screen of Markdown, for a pull request. Its words are in comparison.md."""

from itertools import chain

from keylab.results.constraints import Constraints
from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS, WEIGHED
from keylab.results.tables import Row, about
from keylab.results.verdict_words import LONG_STALL_US, doubt_notes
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
        columns=dict.fromkeys(chain(*sorted(rows.values(), key=len, reverse=True))),
        timed_at=result.where(timed_at) if timed_at != size else "",
        losers=losers,
        notes=dict.fromkeys([*verdict.notes, *doubts, *result.setup.get("notes", [])]),
        stories=_counterexamples(verdict),
        summaries=summaries,
    )


def _counterexamples(verdict: Verdict) -> list[str]:
    """One for each race and crash that fails, and for a resend if the verdict weighs that."""
    return [
        story
        for row in verdict.rows
        for hazard, story in row.run.counterexamples.items()
        if row.run.status == "ok" and (hazard != "resend" or hazard in verdict.constraints.weighed)
    ]


def _cells(result: Measurements, wanted: Constraints, row: Row, mixed: Row) -> summaries.Cells:
    """`mixed` is the layout's row for the mix, at the nearest size that was measured."""
    run, item = row.run, result.setup["item"]
    cells = {
        "memory": row.about("bytes") if run.memory else "not forecast",
        f"per {item}": row.about("bytes_per_item") if run.memory else "not forecast",
    }
    if "ttl_share" in row.figures:
        cells[summaries.TTL_COLUMN] = row.about("ttl_share")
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
    stops = row.run.outcomes(row.run.growth)["growth"]
    if stops is not False:
        return "none" if stops else "unproven"
    added, name = max(
        (growth.in_turn, "in turn") if growth.in_turn else (growth.bytes_per_call or 0, name)
        for name, growth in row.run.growth.items()
        if growth.stops is False
    )
    return f"{about(added, 'bytes_per_call')} ({name})"
