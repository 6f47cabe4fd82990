"""Which layout to pick under the user's constraints, and why each of the others lost."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import product
from operator import attrgetter

import numpy as np

from keylab import units
from keylab.results import verdict_words as words
from keylab.results.constraints import Constraints
from keylab.results.runs import HINT, WORST_FIRST, Difference, Run
from keylab.results.stats import Estimate
from keylab.results.tables import Row, best_of

STATUS = {"wrong": "is wrong", "fails": "fails", "left out": "is left out"}


@dataclass(frozen=True)
class Verdict:
    winners: list[str]  # several if they tie or cannot be told apart; none if none qualifies
    losers: dict[str, str]  # why each lost
    headline: str
    notes: list[str]
    rows: list[Row]  # for each layout: memory, and the mix's mean latency and longest stall
    constraints: Constraints
    lost_on: dict[str, str]  # for each loser: a hazard, "constraints" or "cost"
    cheaper: list[str]  # the losers that cost less than the pick, beyond a tie

    def __repr__(self) -> str:
        reasons = [f"  {name} {reason}." for name, reason in self.losers.items()]
        return "\n".join([self.headline, *reasons, *self.notes])

    def _repr_html_(self) -> str:
        reasons = "".join(
            f"<li><b>{escape(name)}</b> {escape(why)}.</li>" for name, why in self.losers.items()
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<p><b>{escape(self.headline)}</b></p><ul>{reasons}</ul>{notes}"


def decide(
    rows: list[Row], wanted: Constraints, where: str, differences: Sequence[Difference]
) -> Verdict:
    """`rows` are the table's rows at one size, and `where` says that size in words.

    1. What is wrong or unfit is out. If the rest differ, there is no pick.
    2. What breaks a ceiling is out.
    3. At each hazard, a failure loses to a rival that does not fail.
    4. At each hazard again, unproven loses to proven.
    5. The cheapest wins.
    """
    names = dict.fromkeys(row.name for row in rows)
    layouts = [_under_mix([row for row in rows if row.name == name], wanted) for name in names]
    running, losers, lost_on = list(layouts), dict[str, str](), dict[str, str]()

    def drop(cause: str, reasons: dict[str, str]) -> None:
        for row in [row for row in running if reasons.get(row.name)]:
            running.remove(row)
            losers[row.name], lost_on[row.name] = reasons[row.name], cause

    drop("constraints", {row.name: _unfit(row.run, wanted) for row in running})
    fit = list(running)
    differing = [each.story for each in differences if each.parts([row.name for row in fit])]
    if differing and "difference" not in wanted.accept:
        headline = f"No pick {where}: the layouts do different jobs."
        advice = f'keylab cannot tell which is right{HINT}drop one, or accept=["difference"].'
        return Verdict([], losers, headline, [*differing, advice], layouts, wanted, lost_on, [])
    drop("constraints", {row.name: _over_ceilings(row, wanted) for row in running})
    eligible = list(running)
    for outcome, hazard in product((False, None), wanted.weighed):
        drop(hazard, _worse_off(running, hazard, outcome, wanted))
    drop("constraints", _too_awkward(running, wanted))
    if headline := _why_no_pick(running, wanted, where):
        running.clear()
    drop("cost", _costlier(running, wanted))
    # Rows with no figure keep their order, which is the likeliest first.
    running.sort(key=lambda row: row.memory if wanted.metric in row.figures else math.inf)
    cheaper = []
    for row in layouts if running else ():
        if saving := _saving(row, running, wanted.metric):
            cheaper.append(row.name)
            if lost_on[row.name] in wanted.weighed:
                losers[row.name] += (
                    f". It would save ≈{units.share(saving)} of the {wanted.goal}"
                    f"{HINT}accept={_letting_in(row, eligible, wanted)} lets it in"
                )
    headline = headline or words.headline(running, wanted, where, bool(cheaper), bool(differing))
    notes = [*differing, *(f"{row.name} {row.run.reason}." for row in fit if row.run.reason)]
    for row in (row for row in fit if lost_on.get(row.name) in wanted.weighed):
        notes += words.loser_notes(row, lost_on[row.name], wanted)
    notes += [note for row in running for note in words.warnings(row, fit, wanted)]
    ordered = {name: losers[name] for name in names if name in losers}
    winners = [row.name for row in running]
    return Verdict(winners, ordered, headline, notes, layouts, wanted, lost_on, cheaper)


def _under_mix(rows: list[Row], wanted: Constraints) -> Row:
    """One row for a layout: its mean latency and round trips in the mix, and its worst stall."""
    used = [row for row in rows if row.operation in wanted.mix]
    if untimed := [row for row in used if "latency_us" not in row.figures]:
        return untimed[0]
    shares = [wanted.mix[row.operation] / sum(wanted.mix.values()) for row in used]

    def mean(figures: Iterable[Estimate]) -> Estimate:
        return Estimate(*map(float, np.dot(shares, list(figures))))

    means = {
        "latency_us": mean(row.latency_over(wanted.rtt_ms) for row in used),
        "round_trips": mean(row.figures["round_trips"] for row in used),
    }
    worst = max(used, key=lambda row: row.figures["stall_us"])
    return replace(worst, figures=worst.figures | means, repeats=min(row.repeats for row in used))


def _unfit(run: Run, wanted: Constraints) -> str:
    if run.status != "ok":
        return f"{STATUS[run.status]}: {run.reason}"
    if run.pitfall:
        return f"is a pitfall: {run.pitfall}"
    lacking = [name for name in wanted.mix if name and name not in run.samples]
    return f"has no operation {units.listing(lacking)}" if lacking else ""


def _over_ceilings(row: Row, wanted: Constraints) -> str:
    reasons = []
    memory, stall = row.figures.get("bytes"), row.figures.get("stall_us")
    if wanted.max_memory is not None and memory and memory.high > wanted.max_memory:
        over = "over" if memory.value > wanted.max_memory else "perhaps over"
        ceiling = units.memory(wanted.max_memory)
        reasons.append(f"needs {row.about('bytes')}, {over} the ceiling of {ceiling}")
    if wanted.max_stall_ms is not None and stall and stall.value > wanted.max_stall_ms * 1000:
        reasons.append(
            f"stalls the server for {row.about('stall_us')} in “{row.operation}”, "
            f"over the ceiling of {units.duration(wanted.max_stall_ms * 1000)}"
        )
    return "; it also ".join(reasons)


def _worse_off(
    running: list[Row], hazard: str, outcome: bool | None, wanted: Constraints
) -> dict[str, str]:
    """The layouts that have this outcome of the hazard, unless they all do."""
    worse = [row for row in running if hazard in words.having(row, wanted, outcome)]
    if len(worse) == len(running):
        return {}
    unproven = f"is unproven for {words.hazards_in_words([hazard])}"
    return {
        row.name: f"takes {words.cost(row)}, but "
        + (unproven if outcome is None else words.faults(row, wanted))
        for row in worse
    }


def _too_awkward(running: list[Row], wanted: Constraints) -> dict[str, str]:
    sized = [row for row in running if "bytes" in row.figures]
    ordinary = min(
        (row for row in sized if not row.run.awkward), key=attrgetter("memory"), default=None
    )
    if not ordinary or not wanted.min_saving or wanted.goal != "memory":
        return {}
    return {
        row.name: f"takes {row.about('bytes')}, which is not {units.share(wanted.min_saving)} "
        f"less than {ordinary.name}, and {row.run.drawback}"
        for row in sized
        if row.run.awkward and row.memory > ordinary.memory * (1 - wanted.min_saving)
    }


def _why_no_pick(running: list[Row], wanted: Constraints, where: str) -> str:
    if not running:
        return f"No layout meets the constraints {where}."
    for ceiling, metric, what in [
        (wanted.max_memory, "bytes", "memory"),
        (wanted.max_stall_ms, "stall_us", "stall"),
    ]:
        unknown = [row.name for row in running if metric not in row.figures]
        if ceiling is not None and unknown:
            return (
                f"No pick {where}: the {what} of {units.listing(unknown)} is not known, "
                "so the ceiling cannot be checked. Measure at that size."
            )
    return ""


def _costlier(running: list[Row], wanted: Constraints) -> dict[str, str]:
    known, reasons = [row for row in running if wanted.metric in row.figures], {}
    best = best_of(known, wanted.metric)
    for row in (row for row in known if row not in best):
        least = min(each.figures[wanted.metric].value for each in best)
        more = f"≈{units.times(row.figures[wanted.metric].value / least)} the" if least else "more"
        reasons[row.name] = f"takes {more} {wanted.goal}, {row.about(wanted.metric)}"
    return reasons


def _saving(row: Row, picks: list[Row], metric: str) -> float:
    """The share by which it costs less than every pick, or 0 if it does not beat them."""
    if not all(metric in each.figures for each in (row, *picks)):
        return 0
    cost, least = row.figures[metric].value, min(each.figures[metric].value for each in picks)
    return 1 - cost / least if best_of([row, *picks], metric) == [row] else 0


def _letting_in(row: Row, rivals: list[Row], wanted: Constraints) -> str:
    """The `accept` with which no rival would beat this layout on a hazard."""

    def rank(each: Row, hazard: str) -> int:
        return WORST_FIRST.index(each.run.outcomes(wanted.mix)[hazard])

    worse = [h for h in wanted.weighed if any(rank(row, h) < rank(each, h) for each in rivals)]
    return json.dumps(worse + wanted.accept)
