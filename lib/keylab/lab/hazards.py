"""Search a layout function for races, crashes and resends, with no invariant to go by.

The code, run one call at a time, is its own model. docs/bench.md gives the rules and their limits.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import combinations, groupby, product

from keylab.errors import ExploreError
from keylab.explorer.safety import Finding, Survival, finding_of, summed_up
from keylab.lab.contest import Entry
from keylab.lab.failures import explained
from keylab.lab.outcomes import WAITS, NoAnswer, Scene, grade, same, values
from keylab.lab.rehearsal import Rehearsal
from keylab.results.runs import HAZARDS

FEW_ITEMS = 10
LONG_RUN = 60  # calls, which is enough for a random answer to show
MOST_REPEATS = 130  # of an operation, in search of its limit; enough for a limit of 120 calls


def survival_of(entry: Entry, names: list[str], size: int) -> Survival:
    """What the layout survives. Whatever goes wrong here only makes a hazard unknown."""
    rehearsal = Rehearsal(entry, min(FEW_ITEMS, size))
    try:
        with rehearsal.running():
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
    for name in names:
        if alone[name].wrote:
            starts = [[name] * count for count in sorted({0, _calls_before_limit(rehearsal, name)})]
        else:  # It may have something to write after the others, as a pop has after a push.
            starts = [[other for other in names if other != name]]
        for before, hazard in product(starts, HAZARDS):
            yield scene(hazard, [name, name] if hazard == "race" else [name], before)
    yield from (scene("race", pair, []) for pair in combinations(names, 2))


def _calls_before_limit(rehearsal: Rehearsal, name: str) -> int:
    """If the answer stops changing, as a rate limiter's does, the calls that leave one to go."""
    answers = values(rehearsal.one_at_a_time([name] * MOST_REPEATS).calls)
    settled = [len(list(equal)) for _, equal in groupby(answers)][-1]
    return max(MOST_REPEATS - settled - 1, 0) if settled > 1 and answers[-1] != WAITS else 0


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
        varied = rehearsal.plain_outcomes(scene, varied=True)
        found, doubt = rehearsal.search(scene, partial(grade, scene, plain, varied, data_repeats))
    except ExploreError as error:
        return unknown(f"for {subject}, {_reason(error, rehearsal.n)}")
    if found.ok and doubt:
        return unknown(f"for {subject}, {doubt}")
    return finding_of(found, scene.hazard, scene.calls, subject)


def _reason(error: Exception, n: int) -> str:
    if not isinstance(error, ExploreError):
        return f"it does not load with n={n} on a single server: {explained(error)}"
    # Only the first sentence is kept, since the rest is advice for callers of `explore`.
    return re.sub(r"^(A|The) ", lambda word: word[0].lower(), str(error).partition(". ")[0])
