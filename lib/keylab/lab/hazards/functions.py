"""Search a layout function for races, crashes and resends, with no invariant to go by.

The code, run one call at a time, is its own model. docs/bench.md gives the rules and their limits.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import combinations, groupby
from operator import attrgetter

from keylab.errors import ExploreError
from keylab.lab.hazards.jobs import Finding, Survival, finding_of, summed_up
from keylab.lab.hazards.outcomes import WAITS, Answer, NoAnswer, Scene, grade, same
from keylab.lab.hazards.rehearsal import Rehearsal
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import explained
from keylab.results.runs import HAZARDS

FEW_ITEMS = 10
LONG_RUN = 60  # calls, which is enough for a random answer to show
MOST_REPEATS = 130  # of an operation, in search of its limit; enough for a limit of 120 calls
UNSEEN_LIMIT = (
    "each call reads a value that it then changes, without WATCH. If that is to check a limit, "
    f"{MOST_REPEATS} calls did not reach it, so load the items closer to their limit"
)


def survival_of(entry: Entry, names: list[str], size: int) -> Survival:
    """What the layout survives. Whatever goes wrong here only makes a hazard unknown."""
    rehearsal = Rehearsal(entry, min(FEW_ITEMS, size))
    try:
        with rehearsal.running():
            rehearsal.choose_item(names)
            data_repeats = _require_repeatable(rehearsal, names)
            scenes = list(_scenes(rehearsal, names))
            findings = [_finding(rehearsal, scene, data_repeats) for scene in scenes]
    except Exception as error:
        findings = [Finding(hazard, (), None, _reason(error, rehearsal.n)) for hazard in HAZARDS]
    return summed_up(findings, names)


def _require_repeatable(rehearsal: Rehearsal, names: list[str]) -> bool:
    """Refuse a layout whose answers are no model. Return whether its data repeats as well."""
    calls = names * max(LONG_RUN // len(names), 1)
    run, paused = rehearsal.one_at_a_time(calls), rehearsal.one_at_a_time(calls, paused=True)
    if failed := [each for each in run.calls[: len(names)] if isinstance(each.value, NoAnswer)]:
        raise ExploreError(f"with n={rehearsal.n}, {failed[0].call} {failed[0].value.why}")
    if all(answer.value is None for answer in run.calls):
        raise ExploreError("no operation returns anything, so there are no answers to compare")
    for one, other in zip(run.calls, paused.calls, strict=True):
        if not same(one.value, other.value):
            raise ExploreError(
                f"two plain runs already differ in what {one.call} returns, as they do when an "
                "answer holds a time or something random"
            )
    return run.digest == paused.digest


def _scenes(rehearsal: Rehearsal, names: list[str]) -> Iterator[Scene]:
    """Time may run out, so each operation's own hazards come first, and the many pairs last."""
    alone = {name: rehearsal.one_at_a_time([name]).calls[0] for name in names}
    # A write could hide what a scene has left behind, so reads go first and silent writes last.
    order = sorted(names, key=lambda name: (alone[name].wrote, alone[name].value is None))
    scene = partial(Scene, afterwards=order * 2)
    needs: dict[str, list[str]] = {}  # the calls without which an operation has nothing to write
    for name in names:
        others, doubt = [other for other in names if other != name], ""
        if alone[name].wrote:
            calls = rehearsal.one_at_a_time([name] * MOST_REPEATS).calls
            starts = [[name] * count for count in sorted({0, _calls_before_limit(calls)})]
            if calls[-1].wrote and calls[-1].first_read != calls[-2].first_read:
                doubt = UNSEEN_LIMIT
        else:  # A pop writes only after a push, and a cached read only after an invalidation.
            starts = [others]
            if rehearsal.one_at_a_time([*others, name]).calls[-1].wrote:
                needs[name] = others
        for before in starts:
            yield scene("race", [name, name], before, doubt=doubt)
            yield from (scene(hazard, [name], before) for hazard in HAZARDS[1:])
    for pair in combinations(names, 2):
        for before in ([], *(needs[name] for name in pair if name in needs)):
            yield scene("race", pair, before)


def _calls_before_limit(calls: list[Answer]) -> int:
    """If the calls stop changing, as a rate limiter's do, how many of them leave one to go."""
    settled = [len(list(equal)) for _, equal in groupby(calls, attrgetter("value", "wrote"))][-1]
    return max(MOST_REPEATS - settled - 1, 0) if settled > 1 and calls[-1].value != WAITS else 0


def _finding(rehearsal: Rehearsal, scene: Scene, data_repeats: bool) -> Finding:
    subject = " and ".join(rehearsal.labels(scene.calls))
    for name, count in Counter(scene.before).items():
        subject += f", after {count} × {name}"
    unknown = partial(Finding, scene.hazard, scene.calls, None)
    try:
        plain = rehearsal.plain_outcomes(scene)
        calls = [call for outcome in plain for call in outcome.calls]
        atomic = scene.hazard != "resend" and all(call.steps <= 1 for call in calls)
        if atomic or not any(call.wrote for call in calls):
            return Finding(scene.hazard, scene.calls, True, "")
        found, doubt = rehearsal.search(scene, partial(grade, scene, plain, data_repeats))
    except ExploreError as error:
        return unknown(f"for {subject}, {_reason(error, rehearsal.n)}")
    if found.ok and (why := doubt or scene.doubt):
        return unknown(f"for {subject}, {why}")
    return finding_of(found, scene.hazard, scene.calls, subject)


def _reason(error: Exception, n: int) -> str:
    if not isinstance(error, ExploreError):
        return f"it does not work with n={n} on a single server: {explained(error)}"
    # Only the first sentence is kept, since the rest is advice for callers of `explore`.
    return re.sub(r"^(A|The) ", lambda word: word[0].lower(), str(error).partition(". ")[0])
