"""Judge a layout function's races, crashes and resends, with no invariant to go by.

The code, run one call at a time, is its own model: an outcome is right if a plain run also has it.
docs/bench.md gives the rules and their limits.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations, groupby

from keylab.errors import ExploreError
from keylab.explorer.clock import real_seconds
from keylab.explorer.safety import Finding, Survival, finding_of, summed_up
from keylab.lab.contest import Entry
from keylab.lab.failures import explained
from keylab.lab.outcomes import (
    CRASHED,
    WAITS,
    NoAnswer,
    Outcome,
    Scene,
    backed_off,
    differs_only_outside_redis,
    in_words,
    judged,
    same,
    values,
)
from keylab.lab.rehearsal import SECONDS, TOO_SLOW, Rehearsal
from keylab.results.runs import HAZARDS

FEW_ITEMS = 10
FEWEST_RUNS = 10  # Even the smallest search loads the layout this often.
LONG_RUN = 60  # calls, which is enough for a random answer to show
MOST_REPEATS = 130  # of an operation, in search of its limit; enough for a limit of 120 calls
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
        """Learn what the operations do when called one at a time, or refuse to judge them."""
        self.rehearsal, start = rehearsal, real_seconds()
        for answer in rehearsal.one_at_a_time(names).calls:
            if isinstance(answer.value, NoAnswer):
                raise RuntimeError(f"{answer.call} {answer.value.why}")
        if real_seconds() - start > SECONDS / FEWEST_RUNS:
            raise ExploreError(TOO_SLOW.format(n=rehearsal.n))
        self.alone = {name: rehearsal.one_at_a_time([name]).calls[0] for name in names}
        # A write could hide what a scene has left behind, so reads go first and silent writes last.
        order = sorted(names, key=lambda n: (self.alone[n].wrote, self.alone[n].value is None))
        rehearsal.afterwards = order * 2
        self.run, paused = (rehearsal.one_at_a_time(order * 2, each) for each in (False, True))
        if all(answer.value is None for answer in self.run.calls):
            raise ExploreError("no operation returns anything, so there are no answers to compare")
        # The pauses bring out answers that hold a time, and the long runs those that are random.
        _require_same(self.run, paused)
        many = order * (LONG_RUN // len(order))
        _require_same(rehearsal.one_at_a_time(many), rehearsal.one_at_a_time(many))
        first, second = self.run.calls[: len(order)], self.run.calls[len(order) :]
        self.answers_change = not same(values(first), values(second))
        self.data_repeats = self.run.digest == paused.digest

    def findings(self) -> list[Finding]:
        """A scene is skipped once all its operations are known to fail its hazard."""
        findings: list[Finding] = []
        for scene in self._scenes():
            failed = [f for f in findings if f.hazard == scene.hazard and f.survives is False]
            if set(scene.calls) - {name for finding in failed for name in finding.operations}:
                findings.append(self._finding(scene))
        return findings

    def _scenes(self) -> Iterator[Scene]:
        """Time may run out, so the likeliest races come first and the many pairs last."""
        starts = [(name, before) for name in self.alone for before in self._starts(name)]
        yield from (Scene("race", (name, name), before) for name, before in starts)
        for name, before in starts:
            yield from (Scene(hazard, (name,), before) for hazard in ("crash", "resend"))
            if before[-1:] == (
                name,
            ):  # A call that counts twice may show only with two calls left.
                yield Scene("resend", (name,), before[:-1])
        for pair in combinations(self.alone, 2):
            if any(self.alone[name].wrote for name in pair):
                yield Scene("race", pair)

    def _starts(self, name: str) -> Iterator[tuple[str, ...]]:
        """The calls to make before this operation meets a hazard, for each starting point."""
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
        # If its answer stops changing, as a rate limiter's does at its limit, the second starting
        # point is one call short of that.
        repeats = (name,) * MOST_REPEATS
        answers = self.rehearsal.one_at_a_time(before + repeats).calls[len(before) :]
        settled = len([list(equal) for _, equal in groupby(values(answers))][-1])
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
        seen, *allowed = (judged(scene, each) for each in (outcome, *plain))
        if any(same(values(seen), values(each)) for each in allowed):
            # Data that holds times or random ids differs in every run, so it is ignored, unless
            # the answers never change and there is nothing else to go by.
            data_counts = self.data_repeats or not self.answers_change
            if data_counts and all(outcome.digest != each.digest for each in plain):
                doubts.append(
                    "the data or its TTLs can end up as no plain run leaves them, "
                    "but no operation's answer shows it"
                )
        elif call := backed_off(scene, outcome, plain):
            doubts.append(
                f"{call.call} can give up without writing and answer {call.value!r:.60}, "
                "which is safe only if its caller expects that"
            )
        elif differs_only_outside_redis(scene, outcome, plain, varied):
            doubts.append(
                "the answers differ from a plain run's only in values that come from outside "
                "Redis, such as the time or a counter's next id"
            )
        else:
            return in_words(scene, outcome, plain)
        return ""


def _require_same(run: Outcome, again: Outcome) -> None:
    for one, other in zip(run.calls, again.calls, strict=True):
        if not same(one.value, other.value):
            raise ExploreError(
                f"two plain runs already differ in what {one.call} returns, as they do when an "
                "answer holds a time or something random"
            )


def _first_sentence(error: ExploreError) -> str:
    """The rest is advice for callers of `explore`."""
    return re.sub(r"^(A|The) ", lambda word: word[0].lower(), str(error).partition(". ")[0])
