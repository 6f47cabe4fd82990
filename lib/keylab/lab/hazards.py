"""Judge a layout function's races, crashes and resends, with no invariant to go by.

The code, run one call at a time, is its own model: an outcome is right if a plain run also has it.
docs/bench.md gives the rules and their limits.
"""

import re
from collections.abc import Iterator, Mapping, Sized
from functools import partial
from itertools import combinations, groupby
from typing import Any

from keylab.errors import ExploreError
from keylab.explorer.clock import real_seconds
from keylab.explorer.safety import Finding, Survival, finding_of, summed_up
from keylab.lab.agreement import difference, relative_error
from keylab.lab.contest import Entry
from keylab.lab.failures import explained
from keylab.lab.rehearsal import (
    CRASHED,
    SECONDS,
    WAITS,
    Answer,
    NoAnswer,
    Outcome,
    Rehearsal,
    Scene,
)
from keylab.results.runs import HAZARDS

FEW_ITEMS = 10
MOST_REPEATS = 130  # of an operation, in search of its limit; enough for a limit of 120 calls
ROUNDING = 1e-12  # A sum of floats depends on the order of its terms.
TIMED_OUT = NoAnswer("raised TimeoutError")


def survival_of(entry: Entry, names: list[str], smallest_size: int) -> Survival:
    """What the layout survives. Whatever goes wrong here only makes a hazard unknown."""
    deadline = real_seconds() + SECONDS
    for n in dict.fromkeys([min(FEW_ITEMS, smallest_size), smallest_size]):
        rehearsal = Rehearsal(entry, n, deadline)
        try:
            with rehearsal.running():
                return summed_up(Judge(rehearsal, names).findings(), names)
        except ExploreError as error:
            why = _first_sentence(error)
            break
        except Exception as error:  # The layout may need more items, so the next size is tried.
            why = f"it did not work with n={n} on a single server: {explained(error)}"
    return summed_up([Finding(hazard, (), None, why) for hazard in HAZARDS], names)


class Judge:
    def __init__(self, rehearsal: Rehearsal, names: list[str]) -> None:
        """Learn what the operations do when called one at a time, and whether that repeats."""
        self.rehearsal = rehearsal
        for answer in rehearsal.one_at_a_time(names).calls:
            if isinstance(answer.value, NoAnswer):
                raise RuntimeError(f"{answer.call} {answer.value.why}")
        self.alone = {name: rehearsal.one_at_a_time([name]).calls[0] for name in names}
        # A write could hide what a scene has left behind, so reads go first and silent writes last.
        order = sorted(names, key=lambda n: (self.alone[n].wrote, self.alone[n].value is None))
        rehearsal.afterwards = order * 2
        self.run, paused = (rehearsal.one_at_a_time(order * 2, each) for each in (False, True))
        for one, other in zip(self.run.calls, paused.calls, strict=True):
            if not _same(one.value, other.value):
                raise ExploreError(
                    f"two plain runs already differ in what {one.call} returns, as they do "
                    "when an answer holds a time or something random"
                )
        if all(answer.value is None for answer in self.run.calls):
            raise ExploreError("no operation returns anything, so there are no answers to compare")
        # Data that holds times or random ids differs in every run. Even so, it is all there is to
        # go by if the answers never change.
        first, second = self.run.calls[: len(order)], self.run.calls[len(order) :]
        self.answers_change = not _same(_values(first), _values(second))
        self.data_repeats = self.run.digest == paused.digest

    def findings(self) -> list[Finding]:
        findings: list[Finding] = []
        for scene in self._scenes():
            failed = [f for f in findings if f.hazard == scene.hazard and f.survives is False]
            if set(scene.calls) - {name for finding in failed for name in finding.operations}:
                findings.append(self._finding(scene))
        return findings

    def _scenes(self) -> Iterator[Scene]:
        """Crashes and resends come first, since their searches are short."""
        starts = [(name, before) for name in self.alone for before in self._starts(name)]
        for name, before in starts:
            yield from (Scene(hazard, (name,), before) for hazard in ("crash", "resend"))
            if before[-1:] == (name,):  # A call that counts twice may only show with two to go.
                yield Scene("resend", (name,), before[:-1])
        yield from (Scene("race", (name, name), before) for name, before in starts)
        for pair in combinations(self.alone, 2):
            if any(self.alone[name].wrote for name in pair):
                yield Scene("race", pair)

    def _starts(self, name: str) -> Iterator[tuple[str, ...]]:
        """Calls after which this operation has something to write, or is at its last chance to."""
        before: tuple[str, ...] = ()
        if not self.alone[name].wrote:  # It may need another call first, as a pop needs a push.
            order = self.rehearsal.afterwards
            wrote = [
                at for at, each in enumerate(order) if each == name and self.run.calls[at].wrote
            ]
            if not wrote:
                return
            before = tuple(order[: wrote[0]])
        yield before
        # If its answer settles, as a rate limiter's does, also start just before it has.
        repeats = (name,) * MOST_REPEATS
        answers = self.rehearsal.one_at_a_time(before + repeats).calls[len(before) :]
        settled = len([list(equal) for _, equal in groupby(_values(answers))][-1])
        if 1 < settled < MOST_REPEATS - 1 and answers[-1].value != WAITS:
            self.answers_change = True
            yield before + repeats[settled + 1 :]

    def _finding(self, scene: Scene) -> Finding:
        subject = " and ".join(self.rehearsal.labels(scene.calls))
        if made := [(name, len(list(equal))) for name, equal in groupby(scene.before)]:
            subject += " after " + ", ".join(f"{count} × {name}" for name, count in made)
        try:
            found = self._search(scene, subject, None)
            if found.survives is False:  # Look again, with everything outside Redis varied.
                found = self._search(scene, subject, self.rehearsal.plain_outcomes(scene, True))
        except ExploreError as error:
            why = f"for {subject}, {_first_sentence(error)}"
            return Finding(scene.hazard, scene.calls, None, why)
        return found

    def _search(self, scene: Scene, subject: str, varied: list[Outcome] | None) -> Finding:
        plain = self.rehearsal.plain_outcomes(scene)
        calls = [call for outcome in plain for call in outcome.calls]
        atomic = scene.hazard != "resend" and all(call.steps <= 1 for call in calls)
        if atomic or not any(call.wrote for call in calls):
            return Finding(scene.hazard, scene.calls, True, "")
        doubts: list[str] = []
        judge = partial(self._problem, scene, plain, varied or plain, doubts)
        found = finding_of(self.rehearsal.search(scene, judge), scene.hazard, scene.calls, subject)
        if found.survives and doubts:
            return found._replace(survives=None, evidence=f"for {subject}, {doubts[0]}")
        return found

    def _problem(
        self,
        scene: Scene,
        plain: list[Outcome],
        varied: list[Outcome],
        doubts: list[str],
        outcome: Outcome,
    ) -> str:
        """What is wrong with the outcome, or "". If that cannot be told, `doubts` gets why."""
        first = outcome.calls[0]
        # A client that does not resend raises instead. That is a crash, which is judged by itself.
        if (first.value == CRASHED and not first.wrote) or (
            scene.hazard == "resend" and first.value == TIMED_OUT
        ):
            return ""
        seen, *allowed = (_judged(scene, each) for each in (outcome, *plain))
        if any(_same(_values(seen), _values(each)) for each in allowed):
            data_counts = self.data_repeats or not self.answers_change
            if data_counts and all(outcome.digest != each.digest for each in plain):
                doubts.append(
                    "the data or its TTLs can end up as no plain run leaves them, "
                    "but no operation's answer shows it"
                )
        elif call := _backed_off(scene, outcome, plain):
            doubts.append(
                f"{call.call} can give up without writing and answer {call.value!r:.60}, "
                "which is safe only if its caller expects that"
            )
        elif any(
            _fits(_values(seen), _values(one), _values(_judged(scene, other)), {})
            for one, other in zip(allowed, varied, strict=True)
        ):
            doubts.append(
                "the answers differ from a plain run's only in values that come from outside "
                "Redis, such as the time or a counter's next id"
            )
        else:
            return _in_words(scene, outcome, plain)
        return ""


def _first_sentence(error: ExploreError) -> str:
    """The rest is advice for callers of `explore`."""
    return re.sub(r"^(A|The) ", lambda word: word[0].lower(), str(error).partition(". ")[0])


def _same(one: Any, other: Any) -> bool:
    return relative_error(one, other) <= ROUNDING


def _values(answers: list[Answer]) -> list[Any]:
    return [answer.value for answer in answers]


def _judged(scene: Scene, outcome: Outcome) -> list[Answer]:
    """A call that crashes returns nothing, so only the later answers count."""
    return outcome.later if scene.hazard == "crash" else outcome.calls + outcome.later


def _first_difference(scene: Scene, outcome: Outcome, plain: Outcome) -> int:
    pairs = zip(_judged(scene, outcome), _judged(scene, plain), strict=True)
    return next(at for at, (one, other) in enumerate(pairs) if not _same(one.value, other.value))


def _backed_off(scene: Scene, outcome: Outcome, plain: list[Outcome]) -> Answer | None:
    """A call that should have written, did not, and said so, as one does that finds a lock taken.

    A later call may back off only if some key has a TTL, since it would otherwise do so for ever.
    """
    for each in plain:
        at = _first_difference(scene, outcome, each)
        call, *usual = (_judged(scene, one)[at] for one in (outcome, *plain))
        said_so = not any(_same(call.value, answer.value) for answer in usual)
        temporary = outcome.has_ttls or any(call is own for own in outcome.calls)
        if said_so and temporary and not call.wrote and _judged(scene, each)[at].wrote:
            return call
    return None


def _fits(answer: Any, one: Any, other: Any, chosen: dict[str, Any]) -> bool:
    """Whether the answer equals two plain runs' answers wherever those two agree.

    Where they differ, it may have any value, but must have that value wherever it comes again.
    """
    if _same(one, other):
        return _same(answer, one)
    all_three = answer, one, other
    if all(isinstance(each, Mapping) and each.keys() == one.keys() for each in all_three[1:]):
        same_keys = isinstance(answer, Mapping) and answer.keys() == one.keys()
        return same_keys and all(_fits(answer[key], one[key], other[key], chosen) for key in one)
    if all(isinstance(each, Sized) and not isinstance(each, str | bytes) for each in all_three):
        if len(one) == len(other) != len(answer):
            return False
        if isinstance(one, list | tuple) and len(one) == len(other):
            return all(map(partial(_fits, chosen=chosen), *all_three))
    return _same(answer, chosen.setdefault(repr((one, other)), answer))


def _in_words(scene: Scene, outcome: Outcome, plain: list[Outcome]) -> str:
    """For each plain run, the first answer in which the outcome differs from it."""
    conditions = {
        "race": [f"{call.call} ran first" for call in outcome.calls],
        "crash": ["the whole call was made", "none of it was"],
        "resend": ["no reply was lost"],
    }
    said: dict[str, list[str]] = {}
    for condition, each in zip(conditions[scene.hazard], plain, strict=True):
        at = _first_difference(scene, outcome, each)
        got, usual = _judged(scene, outcome)[at], _judged(scene, each)[at]
        value, expected = difference(got.value, usual.value)
        when = "" if any(got is call for call in outcome.calls) else "afterwards "
        contrast = f"{when}{got.call} gives {value}, but would give {expected}"
        said.setdefault(contrast, []).append(condition)
    return ";\n     ".join(f"{contrast} if {' or '.join(ifs)}" for contrast, ifs in said.items())
