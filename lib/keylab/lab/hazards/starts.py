"""Find the starts from which an operation takes each of its branches."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from keylab.lab.hazards.rehearsal import Rehearsal
from keylab.lab.hazards.scenes import MUCH_LATER, Calls, ItemCall, MadeCall
from keylab.lab.hazards.shapes import commands, working

MOST_REPEATS = 130  # of an operation, in search of its limit; enough for a limit of 120 calls
MOST_STEPS = 1_000  # in all of those repeats


class Start(NamedTuple):
    before: Calls
    made: MadeCall  # the call that was made from there


def every_item(rehearsal: Rehearsal, operations: list[str]) -> list[MadeCall]:
    """Each operation on each item. The ends come late, since they are often special."""
    items = [(rehearsal.n // 2 + offset) % rehearsal.n for offset in range(rehearsal.n)]
    return rehearsal.one_at_a_time(tuple(ItemCall(name, i) for i in items for name in operations))


def starts_of(rehearsal: Rehearsal, tour: list[MadeCall]) -> dict[str, list[Start]]:
    """For each operation, the nearest start of each branch, and the last before each change.

    So a rate limiter has three: the loaded data, one call before its limit, and at its limit. Each
    branch also has a start a year later, when a key that had a TTL must be given one afresh.
    """
    found: dict[str, dict[Hashable, Start]] = defaultdict(dict)
    for run in [tour, *_runs(rehearsal, tour)]:
        calls, branches = tuple(made.call for made in run), list(map(_branch, run))
        for at, made in enumerate(run):
            repeated = calls[at + 1 : at + 2] == (made.call,)
            turn = branches[at], branches[at + 1 if repeated else at], MUCH_LATER in calls[:at]
            known = found[made.call.operation]
            if turn not in known or at < len(known[turn].before):
                known[turn] = Start(calls[:at], made)
    found.pop(MUCH_LATER.operation, None)
    return {
        name: sorted(known.values(), key=lambda start: len(start.before))
        for name, known in found.items()
    }


def _runs(rehearsal: Rehearsal, tour: list[MadeCall]) -> Iterator[list[MadeCall]]:
    """They are for the item that most operations change, since another may be sold out or empty."""
    changed = Counter(made.call.item for made in tour if made.changed)
    item = max((made.call.item for made in tour), key=changed.__getitem__)
    calls = [made.call for made in tour if made.call.item == item]
    alone = [rehearsal.one_at_a_time((call,))[0] for call in calls]
    writing = {made.call.operation for made in [*tour, *alone] if made.changed}
    for call, first in zip(calls, alone, strict=True):
        repeats = min(MOST_REPEATS, MOST_STEPS // len(first.steps)) if first.changed else 1
        yield rehearsal.one_at_a_time((call,) * repeats)
        others = tuple(each for each in calls if each != call and each.operation in writing)
        for before in dict.fromkeys([(), *((other,) for other in others), others]):
            yield rehearsal.one_at_a_time((*before, call))
            yield rehearsal.one_at_a_time((*before, MUCH_LATER, call))


def _branch(made: MadeCall) -> Hashable:
    """What was sent, what it changed, what it found absent, and whether the answer was a yes."""
    steps = [
        (frozenset(commands([step])), step.changed, step.reply is None)
        for step in working(made.steps)
    ]
    # A loop is one branch, however many times past two it goes round.
    return tuple(dict.fromkeys(steps)), len(steps) > len(set(steps)), bool(made.answer)
