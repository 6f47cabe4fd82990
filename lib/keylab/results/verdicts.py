"""Which layout to pick under the user's constraints, and why each of the others lost."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from keylab import units
from keylab.results.runs import HAZARDS, WORST_FIRST, Run, Safety, least_safe
from keylab.results.stats import Estimate
from keylab.results.tables import Row, about, best_of, hazards, one_of, share_off

DOUBLING_SOON = 1.25
CROWDED = 0.75  # of a memory ceiling
GOALS = {"time": "latency_us", "memory": "bytes"}
STATUS = {"wrong": "is wrong", "fails": "fails", "left out": "is left out"}


class Constraints(NamedTuple):
    mix: dict[str, float]  # only the operations that have a weight
    max_memory: float | None
    max_stall_ms: float | None
    rtt_ms: float
    goal: str
    min_saving: float  # what an awkward layout has to save against the smallest ordinary one

    @classmethod
    def of(
        cls,
        operations: Sequence[str],
        mix: Mapping[str, float] | None = None,
        max_memory: float | str | None = None,
        max_stall_ms: float | None = None,
        rtt_ms: float = 0,
        goal: str = "time",
        min_saving: float = 0,
    ) -> "Constraints":
        mix = dict.fromkeys(operations, 1) if mix is None else mix
        if not isinstance(mix, Mapping):
            raise TypeError(f"mix gives each operation a weight, as in {{{operations[0]!r}: 1}}")
        limits = {"rtt_ms": rtt_ms, "max_stall_ms": max_stall_ms or 0, "min_saving": min_saving}
        amounts: dict[str, Any] = {**mix, **limits}
        for name, amount in amounts.items():
            if not isinstance(amount, Real) or not 0 <= float(amount) < math.inf:
                raise ValueError(f"{name} must be a number from 0 up, not {amount!r}")
        for operation in mix:
            one_of(operation, operations, "operation")
        if not (used := {name: float(weight) for name, weight in mix.items() if weight}):
            raise ValueError("the mix needs an operation with a weight above zero")
        ceiling = None if max_memory is None else units.parse_memory(max_memory)
        return cls(used, ceiling, max_stall_ms, rtt_ms, one_of(goal, GOALS, "goal"), min_saving)


@dataclass(frozen=True)
class Verdict:
    winners: list[str]  # several if they tie or cannot be told apart; none if none qualifies
    losers: dict[str, str]  # why each lost
    headline: str
    notes: list[str]
    rows: list[Row]  # for each layout: memory, and the mix's mean latency and longest stall
    constraints: Constraints

    def __repr__(self) -> str:
        reasons = [f"  {name} {reason}." for name, reason in self.losers.items()]
        return "\n".join([self.headline, *reasons, *self.notes])

    def _repr_html_(self) -> str:
        reasons = "".join(
            f"<li><b>{escape(name)}</b> {escape(why)}.</li>" for name, why in self.losers.items()
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<p><b>{escape(self.headline)}</b></p><ul>{reasons}</ul>{notes}"


def decide(rows: list[Row], wanted: Constraints, where: str) -> Verdict:
    """`rows` are the table's rows at one size, and `where` says that size in words."""
    names = dict.fromkeys(row.name for row in rows)
    layouts = [_under_mix([row for row in rows if row.name == name], wanted) for name in names]
    losers = {row.name: why for row in layouts if (why := _unfit(row.run, wanted))}
    fit = [row for row in layouts if row.name not in losers]
    safeties = [_safety(row.run, wanted) for row in fit]
    losers |= {row.name: why for row in fit if (why := _objections(row, wanted, safeties))}
    losers |= _too_awkward([row for row in fit if row.name not in losers], wanted)
    running = [row for row in fit if row.name not in losers]
    winners, headline = _choose(running, wanted, where)
    metric = GOALS[wanted.goal]
    if ranked := [row.figures[metric].value for row in winners if metric in row.figures]:
        for row in running:
            if row not in winners:
                least, value = min(ranked), row.figures[metric].value
                more = f"≈{units.times(value / least)} the" if least else "more"
                losers[row.name] = f"takes {more} {wanted.goal}, {row.about(metric)}"
    notes = [f"{row.name} {row.run.reason}." for row in fit if row.run.reason]
    notes += [note for row in fit for note in growth_notes(row.run, wanted.mix)]
    notes += [note for row in winners for note in _warnings(row, wanted)]
    ordered = {name: losers[name] for name in names if name in losers}
    return Verdict([row.name for row in winners], ordered, headline, notes, layouts, wanted)


def _choose(running: list[Row], wanted: Constraints, where: str) -> tuple[list[Row], str]:
    if not running:
        return [], f"No layout meets the constraints {where}."
    for ceiling, metric, what in [
        (wanted.max_memory, "bytes", "memory"),
        (wanted.max_stall_ms, "stall_us", "stall"),
    ]:
        unknown = [row.name for row in running if metric not in row.figures]
        if ceiling is not None and unknown:
            return [], (
                f"No pick {where}: the {what} of {units.listing(unknown)} is not known, "
                "so the ceiling cannot be checked. Measure at that size."
            )
    metric = GOALS[wanted.goal]
    known = [row for row in running if metric in row.figures]
    winners = sorted(best_of(known, metric), key=_memory)
    winners += [row for row in running if metric not in row.figures]
    names, cost = units.listing([row.name for row in winners]), _cost(winners[0])
    if len(winners) == 1:
        why = " for the least memory" if wanted.goal == "memory" and not wanted.min_saving else ""
        return winners, f"Pick {names}{why} {where}: {cost}."
    if len(known) == len(running):
        return winners, f"{names} tie on {wanted.goal} {where}. The first takes {cost}."
    return winners, (
        f"Any of {names} may take the least {wanted.goal} {where}. Measure at that size to tell."
    )


def _memory(row: Row) -> float:
    return row.figures["bytes"].value if "bytes" in row.figures else math.inf


def _cost(row: Row) -> str:
    parts = [row.about("bytes") if "bytes" in row.figures else "unknown memory"]
    if "latency_us" in row.figures:
        parts.append(f"{row.about('latency_us')} per call")
    return ", ".join(parts)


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


def _safety(run: Run, wanted: Constraints) -> Safety:
    """What the layout survives in the operations of the mix."""
    return least_safe(run.safety_by_operation.get(name, run.safety) for name in wanted.mix)


def _lost_to_rivals(own: Safety, rivals: list[Safety]) -> list[str]:
    """The hazards that rule a layout out, in words.

    Hazards are weighed one at a time, the race first. Failing one rules a layout out if a rival
    survives it, unless that rival did worse on an earlier hazard.
    """

    def rank(safety: Safety) -> list[int]:
        return [WORST_FIRST.index(safety[hazard]) for hazard in HAZARDS]

    safer = [rival for rival in rivals if rank(rival) > rank(own)]
    return [f"a {h}" for h in HAZARDS if own[h] is False and any(rival[h] for rival in safer)]


def _objections(row: Row, wanted: Constraints, safeties: list[Safety]) -> str:
    reasons = []
    if failed := _lost_to_rivals(_safety(row.run, wanted), safeties):
        reasons.append(f"takes {_cost(row)}, but does not survive {units.listing(failed)}")
    memory, stall = row.figures.get("bytes"), row.figures.get("stall_us")
    if wanted.max_memory is not None and memory and memory.high > wanted.max_memory:
        over = "over" if memory.value > wanted.max_memory else "perhaps over"
        ceiling = units.memory(wanted.max_memory)
        reasons.append(f"needs {row.about('bytes')}, {over} the ceiling of {ceiling}")
    if wanted.max_stall_ms is not None and stall and stall.value > wanted.max_stall_ms * 1000:
        reasons.append(
            f"stalls the server for {row.about('stall_us')} in {row.operation}, "
            f"over the ceiling of {units.duration(wanted.max_stall_ms * 1000)}"
        )
    return "; it also ".join(reasons)


def _too_awkward(running: list[Row], wanted: Constraints) -> dict[str, str]:
    sized = [row for row in running if "bytes" in row.figures]
    ordinary = min((row for row in sized if not row.run.awkward), key=_memory, default=None)
    if not ordinary or not wanted.min_saving or wanted.goal != "memory":
        return {}
    return {
        row.name: f"takes {row.about('bytes')}, which is not {units.share(wanted.min_saving)} "
        f"less than {ordinary.name}, and {row.run.drawback}"
        for row in sized
        if row.run.awkward and _memory(row) > _memory(ordinary) * (1 - wanted.min_saving)
    }


def growth_notes(run: Run, operations: Collection[str]) -> list[str]:
    """A sentence if any of these operations keeps adding memory."""
    growing = [
        f"{about(leak.bytes_per_call, 'bytes_per_call')} with each “{name}” "
        f"after ≈{leak.calls:,} calls on one item"
        for name, leak in run.leaks.items()
        if name in operations and leak.bytes_per_call
    ]
    said = (
        f"{run.name} keeps growing: it still adds {units.listing(growing)}. "
        "A cap or a TTL that had not been reached by then would not be seen."
    )
    return [said] if growing else []


def doubt_notes(run: Run, safety: Safety) -> list[str]:
    """A sentence for each reason why a hazard was searched for, and is still unknown."""
    by_reason = defaultdict(list)
    for hazard, reason in run.evidence.items():
        if safety.get(hazard) is None and run.safety.get(hazard) is None:
            by_reason[reason].append(f"a {hazard}")
    return [
        f"{run.name} has not been shown to survive {units.listing(unknown)}: {reason}."
        for reason, unknown in by_reason.items()
    ]


def _warnings(row: Row, wanted: Constraints) -> list[str]:
    name, run, safety = row.name, row.run, _safety(row.run, wanted)
    notes = [f"{name} {run.drawback}."] if run.drawback else []
    if errors := [
        error for each, error in run.answer_errors.items() if each in wanted.mix and error
    ]:
        notes.append(f"The answers of {name} were up to {share_off(max(errors))}.")
    if failed := hazards(safety, False):
        notes.append(
            f"Beware: {name} does not survive {units.listing(failed)}, "
            "but no rival is known to be safer."
        )
    elif elsewhere := hazards(run.safety, False):
        notes.append(f"Outside this mix, {name} does not survive {units.listing(elsewhere)}.")
    if doubts := doubt_notes(run, safety):
        notes += doubts
    elif not hazards(run.safety, False) and (unknown := hazards(safety, None)):
        notes.append(f"{name} has not been shown to survive {units.listing(unknown)}.")
    if wanted.max_memory is not None and _memory(row) > CROWDED * wanted.max_memory:
        notes.append(
            f"{name} fills ≈{units.share(_memory(row) / wanted.max_memory)} of the ceiling. That "
            "is used_memory, so little room is left for fragmentation and snapshots."
        )
    if row.doubles_at <= run.size * DOUBLING_SOON:
        notes.append(
            f"The largest hash table of {name} is about to double, "
            f"at a size of ≈{units.count(row.doubles_at)}: "
            "memory steps up there, and briefly holds both tables."
        )
    return notes
