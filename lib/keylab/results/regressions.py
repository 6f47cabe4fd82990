"""What has got worse since a saved result. Only what is the same in every run is compared."""

from collections.abc import Callable, Iterator

from keylab import units
from keylab.results.runs import HAZARDS, NONE_FOUND, WORST_FIRST, Run, Setup
from keylab.results.tables import row_of
from keylab.results.verdict_words import growth_notes
from keylab.results.verdicts import STATUS

MORE_MEMORY, FEWER_TTLS = 0.1, 0.1
NOISE_BYTES = 500  # by which two readings of the same data can differ


def regressions(
    old_setup: Setup, old: list[Run], setup: Setup, new: list[Run], amount: Callable[[int], str]
) -> list[str]:
    """`amount` puts a size into words."""
    for server in old_setup["servers"].keys() & setup["servers"].keys():
        then, now = (each["servers"][server]["version"] for each in (old_setup, setup))
        if then != now:
            raise ValueError(
                f"The baseline is from {then}, and this result from {now}. Their memory cannot "
                "be compared, so save a new baseline on this server."
            )
    runs, found = {(run.name, run.size): run for run in new}, []
    for before in (run for run in old if run.status == "ok"):
        run, at = runs.get((before.name, before.size)), f"at {amount(before.size)}"
        if not run:
            found.append(f"{before.name} is missing {at}.")
        elif run.status != "ok":
            found.append(f"{run.name} {STATUS[run.status]} {at}: {run.reason}.")
        else:
            found += [f"{run.name} {at} {each}." for each in _costlier(before, run)]
            found += _less_safe(before, run)
    if old_setup.get("differences") == []:
        found += [f"The jobs now differ. {each.story}" for each in setup.get("differences") or []]
    return list(dict.fromkeys(found))  # Hazards are the same at every size.


def _costlier(before: Run, run: Run) -> Iterator[str]:
    then, now = (each.memory.total if each.memory else 0 for each in (before, run))
    if now > max(then * (1 + MORE_MEMORY), then + NOISE_BYTES):
        yield f"takes ≈{units.memory(now)} of memory, up from ≈{units.memory(then)}"
    shares = before.ttl_share or 0, 1 if run.ttl_share is None else run.ttl_share
    if round(shares[0] - shares[1], 6) > FEWER_TTLS:
        earlier, later = map(units.share, shares)
        yield f"has a TTL on {later} of its keys, down from {earlier}"
    for name in before.samples:
        if name not in run.samples:
            yield f"is missing the operation “{name}”"
            continue
        was, trips = _round_trips(before, run, name)
        if trips > was:
            yield f"makes {trips:.4g} round trips for each “{name}”, up from {was:.4g}"


def _round_trips(before: Run, run: Run, name: str) -> tuple[float, float]:
    """Slow calls are counted on fewer items, so only the items that both have are compared."""
    if both := list(zip(*(each.round_trips.get(name, []) for each in (before, run)), strict=False)):
        return sum(then for then, _ in both) / len(both), sum(now for _, now in both) / len(both)
    then, now = (row_of(each, name, "").figures["round_trips"] for each in (before, run))
    return then.high, now.low


def _less_safe(before: Run, run: Run) -> Iterator[str]:
    shared = [name for name in before.samples if name in run.samples]

    def worse_at(hazard: str) -> list[str]:
        """What was unproven and now fails counts only if it had been followed to the end."""
        settled = before.evidence.get(hazard, "").endswith(NONE_FOUND)
        if hazard == "growth":
            settled = not any(growth.cut_short for growth in before.growth.values())
        outcomes = {
            name: [each.outcomes([name])[hazard] for each in (before, run)] for name in shared
        }
        return [
            name
            for name, (then, now) in outcomes.items()
            if WORST_FIRST.index(now) < WORST_FIRST.index(then) and (then or settled)
        ]

    for hazard in HAZARDS:
        if names := units.listing([f"“{name}”" for name in worse_at(hazard)]):
            why = run.evidence.get(hazard, "it was not judged")
            doubt = f"{run.name} is no longer proven to survive a {hazard}: {why}"
            yield f"{run.name} is less safe in {names}. {run.counterexamples.get(hazard, doubt)}."
    yield from growth_notes(run, worse_at("growth"))
