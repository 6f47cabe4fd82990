"""Which layout to pick under the user's constraints, and why each of the others lost."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Real
from typing import Any

from keylab import units
from keylab.results.stats import Estimate
from keylab.results.tables import (
    HAZARDS,
    Row,
    about,
    about_in,
    as_columns,
    best_of,
    failed,
    latency_over,
    one_of,
)

DOUBLING_SOON = 1.25


@dataclass(frozen=True)
class Constraints:
    mix: Mapping[str, float]
    max_memory: float | None = None
    max_stall_ms: float | None = None
    rtt_ms: float = 0
    goal: str = "time"

    @classmethod
    def of(
        cls,
        operations: Sequence[str],
        mix: Mapping[str, float] | None = None,
        max_memory: float | str | None = None,
        **others: Any,
    ) -> Constraints:
        mix = dict.fromkeys(operations, 1) if mix is None else mix
        if not isinstance(mix, Mapping):
            raise TypeError(f"mix gives each operation a weight, as in {{{operations[0]!r}: 1}}")
        for operation in mix:
            one_of(operation, operations, "operation")
        return cls(mix, None if max_memory is None else units.parse_memory(max_memory), **others)

    def __post_init__(self) -> None:
        one_of(self.goal, ("time", "memory"), "goal")
        amounts: dict[str, Any] = {
            **self.mix,
            "rtt_ms": self.rtt_ms,
            "max_stall_ms": self.max_stall_ms or 0,
        }
        for name, amount in amounts.items():
            if not isinstance(amount, Real) or not 0 <= float(amount) < math.inf:
                raise ValueError(f"{name} must be a number from 0 up, not {amount!r}")
        if not any(self.mix.values()):
            raise ValueError("the mix needs an operation with a weight above zero")


@dataclass(frozen=True)
class Verdict:
    winners: list[str]  # several if they tie, the smallest in memory first; none if all are out
    losers: dict[str, str]  # why each lost
    headline: str
    notes: list[str]
    rows: list[Row]  # for each rival: memory, and the mix's mean latency and longest stall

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
    names = dict.fromkeys(row["rival"] for row in rows)
    rivals = [_under_mix([row for row in rows if row["rival"] == name], wanted) for name in names]
    right = [rival for rival in rivals if rival["status"] == "ok" and not rival["pitfall"]]
    untimed = any(math.isnan(rival["latency_us"]) for rival in right)
    if untimed and (wanted.goal == "time" or wanted.max_stall_ms is not None):
        raise ValueError(
            "times are forecast only from two or more sizes: measure another, or use goal='memory'"
        )
    any_safe = any(all(rival[hazard] is True for hazard in HAZARDS) for rival in right)
    losers = {
        rival["rival"]: why for rival in rivals if (why := _ruled_out(rival, wanted, any_safe))
    }
    running = [rival for rival in rivals if rival["rival"] not in losers]
    if not running:
        return Verdict([], losers, f"No layout meets the constraints {where}.", [], rivals)

    metric = "latency_us" if wanted.goal == "time" else "bytes"
    best = best_of(running, metric)
    winners = sorted(
        (rival for rival in running if rival["rival"] in best), key=lambda rival: rival["bytes"]
    )
    leader = min(winners, key=lambda rival: rival[metric])
    for rival in running:
        if rival["rival"] not in best:
            ratio = rival[metric] / leader[metric] if leader[metric] else math.inf
            more = f"≈{units.times(ratio)}"
            losers[rival["rival"]] = f"takes {more} the {wanted.goal}, {about_in(rival, metric)}"
    names_won = [rival["rival"] for rival in winners]
    first = winners[0]
    figures = about(first["bytes"], "bytes") + (
        "" if untimed else f", {about_in(first, 'latency_us')} per call"
    )
    why = " for the least memory" * (wanted.goal == "memory")
    headline = f"Pick {first['rival']}{why} {where}: {figures}."
    if len(winners) > 1:
        headline = (
            f"{units.listing(names_won)} tie on {wanted.goal} {where}. The first takes {figures}."
        )
    ordered = {name: losers[name] for name in names if name in losers}
    return Verdict(
        names_won,
        ordered,
        headline,
        [note for rival in winners for note in _warnings(rival)],
        rivals,
    )


def _under_mix(rows: list[Row], wanted: Constraints) -> Row:
    """One row for a rival: its mean latency over the mix on the user's network, and worst stall."""
    used = [row for row in rows if wanted.mix.get(row["operation"])]
    total = sum(wanted.mix.values())

    def mean(end: int) -> float:
        weighted = (
            wanted.mix[row["operation"]] * latency_over(row, wanted.rtt_ms)[end] for row in used
        )
        return sum(weighted) / total

    worst = max(used, key=lambda row: row["stall_us"])
    repeats = min(row["repeats"] for row in used)
    return {**worst, **as_columns("latency_us", Estimate(*map(mean, range(3)))), "repeats": repeats}


def _ruled_out(rival: Row, wanted: Constraints, any_safe: bool) -> str:
    if rival["status"] != "ok":
        verb = {"wrong": "is wrong", "fails": "fails", "left out": "is left out"}[rival["status"]]
        return f"{verb}: {rival['reason']}"
    if rival["pitfall"]:
        return f"is a pitfall: {rival['pitfall']}"
    reasons = []
    if any_safe and failed(rival):
        reasons.append(f"does not survive {units.listing(failed(rival))}")
    if wanted.max_memory is not None and rival["bytes"] > wanted.max_memory:
        reasons.append(
            f"needs {about(rival['bytes'], 'bytes')}, over the ceiling of "
            f"{units.memory(wanted.max_memory)}"
        )
    # A forecast has to stay under the ceiling over its whole interval.
    stall = rival["stall_us_high" if rival["basis"] == "forecast" else "stall_us"]
    if wanted.max_stall_ms is not None and stall > wanted.max_stall_ms * 1000:
        reasons.append(
            f"stalls the server for {about_in(rival, 'stall_us')} in {rival['operation']}, "
            f"over the ceiling of {units.duration(wanted.max_stall_ms * 1000)}"
        )
    return "; it also ".join(reasons)


def _warnings(rival: Row) -> list[str]:
    name, notes = rival["rival"], []
    if failed(rival):
        notes.append(
            f"Beware: {name} does not survive {units.listing(failed(rival))}, "
            "and no rival survives all three."
        )
    elif unknown := [f"a {hazard}" for hazard in HAZARDS if rival[hazard] is not True]:
        notes.append(f"{name} has not been shown to survive {units.listing(unknown)}.")
    if rival["doubles_at"] <= rival["size"] * DOUBLING_SOON:
        notes.append(
            f"The largest hash table of {name} is about to double, "
            f"at a size of ≈{units.count(rival['doubles_at'])}: "
            "memory steps up there, and briefly holds both tables."
        )
    return notes
