"""A verdict's first sentence, and its notes on the pick."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from keylab import units
from keylab.results.constraints import Constraints
from keylab.results.runs import HAZARDS, HINT, WEIGHED, Run, Safety
from keylab.results.tables import Row, about, either, hazards, share_off

DOUBLING_SOON = 1.25
CROWDED = 0.75  # of a memory ceiling
LONG_STALL_US = 1_000


def having(row: Row, wanted: Constraints, outcome: bool | None) -> list[str]:
    """The weighed hazards that have this outcome, in the operations of the mix."""
    outcomes = row.run.outcomes(wanted.mix)
    return [hazard for hazard in wanted.weighed if outcomes[hazard] is outcome]


def cost(row: Row) -> str:
    parts = [row.about("bytes") if "bytes" in row.figures else "unknown memory"]
    if "latency_us" in row.figures:
        parts.append(f"{row.about('latency_us')} per call")
    return ", ".join(parts)


def hazards_in_words(names: list[str]) -> str:
    """Such as "a race and growth"."""
    return units.listing([each if each == "growth" else f"a {each}" for each in names])


def faults(row: Row, wanted: Constraints) -> str:
    """Such as "does not survive a race, and keeps growing"."""
    failed = having(row, wanted, False)
    searched = either([f"a {hazard}" for hazard in failed if hazard in HAZARDS])
    said = [f"does not survive {searched}"] if searched else []
    return ", and ".join([*said, "keeps growing"] if "growth" in failed else said)


def headline(
    picks: list[Row], wanted: Constraints, where: str, undercut: bool, differ: bool
) -> str:
    """All the picks have the same hazards. If a loser has `undercut` them, its line says why."""
    names, first, alone = units.listing([row.name for row in picks]), picks[0], len(picks) == 1
    judged = WEIGHED if first.run.growth else HAZARDS  # Only `bench` measures growth.
    unproven = first.run.samples and {*having(first, wanted, None)} & {*judged}
    flaws = ["the layouts do different jobs"] if differ else []
    if flaw := faults(first, wanted) or ("is unproven" if unproven else ""):
        flaws.append(f"{'it' if alone else 'each'} {flaw}")
    though = f", though {' and '.join(flaws)}" if flaws else ""
    if alone:
        is_least = wanted.goal == "memory" and not wanted.min_saving and not undercut
        why = " for the least memory" if is_least else ""
        return f"Pick {names}{why} {where}{though}: {cost(first)}."
    if all(wanted.metric in row.figures for row in picks):
        return f"{names} tie on {wanted.goal} {where}{though}. The first takes {cost(first)}."
    return (
        f"Any of {names} may take the least {wanted.goal} {where}{though}. "
        "Measure at that size to tell."
    )


def loser_notes(row: Row, hazard: str, wanted: Constraints) -> list[str]:
    """How a layout that lost on this hazard grows, or why it is unproven."""
    if hazard == "growth":
        return growth_notes(row.run, wanted.mix)
    return doubt_notes(row.run, row.run.outcomes(wanted.mix)) if not faults(row, wanted) else []


def growth_notes(run: Run, operations: Collection[str]) -> list[str]:
    """A sentence if these operations keep adding memory, and one for each that is not known."""
    measured = {name: growth for name, growth in run.growth.items() if name in operations}
    notes = [
        f"The growth of “{name}” in {run.name} is unproven: {growth.reason}."
        for name, growth in measured.items()
        if growth.stops is None
    ]
    growing = [
        f"{about(growth.bytes_per_call or 0, 'bytes_per_call')} with each “{name}”"
        for name, growth in measured.items()
        if growth.stops is False and not growth.in_turn
    ]
    in_turn = max((growth.in_turn for growth in measured.values()), default=0)
    if in_turn and not growing:
        turn = units.listing([f"“{name}”" for name, growth in run.growth.items() if growth.in_turn])
        growing = [f"{about(in_turn, 'bytes_per_call')} with each turn of {turn}"]
    if growing:
        notes.append(
            f"{run.name} keeps growing: after 2,000 calls on one item, it still adds "
            f"{units.listing(growing)}. "
            "A higher cap, or pruning once keys expire, cannot be seen."
        )
    return notes


def doubt_notes(run: Run, safety: Safety) -> list[str]:
    """A sentence for each reason why a hazard was judged, and is still unproven."""
    by_reason = defaultdict(list)
    for hazard, reason in run.evidence.items():
        if safety.get(hazard) is None and run.safety.get(hazard) is None:
            by_reason[reason].append(f"a {hazard}")
    return [
        f"{run.name} has not been shown to survive {either(unknown)}: {reason}."
        for reason, unknown in by_reason.items()
    ]


def warnings(row: Row, rivals: list[Row], wanted: Constraints) -> Iterator[str]:
    """What a reader should know before taking this pick."""
    name, run = row.name, row.run
    if run.drawback:
        yield f"{name} {run.drawback}."
    if not row.memory:
        yield f"{name} stores nothing when it is loaded, so its memory shows nothing."
    if errors := [e for each, e in run.answer_errors.items() if each in wanted.mix and e]:
        yield f"The answers of {name} were up to {share_off(max(errors))}."
    yield from _hazard_warnings(run, wanted)
    if run.ttl_share == 0 and (expiring := [each.name for each in rivals if each.run.ttl_share]):
        yield f"The keys of {name} never expire, unlike those of {units.listing(expiring)}."
    stalls = [each for each in rivals if "stall_us" in each.figures]
    if row in stalls:
        gentlest = min(stalls, key=lambda each: each.figures["stall_us"].value)
        stall, least = (each.figures["stall_us"].value for each in (row, gentlest))
        if stall > LONG_STALL_US and stall >= 2 * least:
            yield (
                f"{name} stalls the server for {row.about('stall_us')} in “{row.operation}”, "
                f"and {gentlest.name} for at most {gentlest.about('stall_us')}."
            )
    if wanted.max_memory is not None and row.memory > CROWDED * wanted.max_memory:
        yield (
            f"{name} fills ≈{units.share(row.memory / wanted.max_memory)} of the ceiling. That "
            "is used_memory, so little room is left for fragmentation and snapshots."
        )
    if row.doubles_at <= run.size * DOUBLING_SOON:
        yield (
            f"The largest hash table of {name} is about to double, "
            f"at a size of ≈{units.count(row.doubles_at)}: "
            "memory steps up there, and briefly holds both tables."
        )


def _hazard_warnings(run: Run, wanted: Constraints) -> Iterator[str]:
    in_mix = run.outcomes(wanted.mix)
    failed = hazards(in_mix, False)
    if accepted := [f"a {hazard}" for hazard in wanted.accept if f"a {hazard}" in failed]:
        yield f"{run.name} does not survive {either(accepted)}{HINT}to weigh that, pass accept=[]."
    if elsewhere := [each for each in hazards(run.safety, False) if each not in failed]:
        yield f"Outside this mix, {run.name} does not survive {either(elsewhere)}."
    yield from growth_notes(run, wanted.mix)
    if doubts := doubt_notes(run, in_mix):
        yield from doubts
    elif run.samples and not failed and (unknown := hazards(in_mix, None)):
        yield f"{run.name} has not been shown to survive {either(unknown)}."
