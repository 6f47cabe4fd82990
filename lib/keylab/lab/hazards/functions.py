"""Prove that a layout function survives each hazard, or look for a counterexample.

A pass is a proof, a failure is a counterexample, and the rest is None. docs/bench.md has the rules.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.lab.hazards.findings import Finding, Survival, finding_of, summed_up
from keylab.lab.hazards.judging import Judge
from keylab.lab.hazards.rehearsal import Rehearsal
from keylab.lab.hazards.scenes import Calls, ItemCall, MadeCall, Scene, in_words
from keylab.lab.hazards.shapes import BOOKKEEPING, Shapes, commands
from keylab.lab.hazards.starts import Start, every_item, starts_of
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import NoAnswer, explained
from keylab.results.runs import HAZARDS, HINT, NONE_FOUND, Growth

REPEATS, PAUSE = 8, 0.0007  # of a plain run, each with pauses that are this many seconds longer
Doubts = dict[tuple[str, str], str]  # by hazard and operation, why there is no proof


def survival_of(
    entry: Entry, growth: Mapping[str, Growth], n: int, timeout: float, seconds: float
) -> Survival:
    """What the layout survives. Any error here only leaves a hazard unproven."""
    rehearsal = Rehearsal(entry, n, timeout)
    try:
        with rehearsal.running():
            findings = Search(rehearsal, entry, growth).findings(seconds)
    except ExploreError as error:
        findings = [Finding(hazard, (), None, _first_sentence(error)) for hazard in HAZARDS]
    except Exception as error:
        why = f"it does not work with n={n} on a single server: {explained(error)}"
        findings = [Finding(hazard, (), None, why) for hazard in HAZARDS]
    return summed_up(findings, list(growth))


class Search:
    def __init__(self, rehearsal: Rehearsal, entry: Entry, growth: Mapping[str, Growth]) -> None:
        """A proof relies on the calls for `growth`, which reach branches that no start does."""
        self._rehearsal, self._sent, self._growth = rehearsal, entry.sent, growth
        self._shapes = Shapes(rehearsal.side, bool(entry.launch.nodes))
        self._tour = every_item(rehearsal, list(growth))
        self._starts = starts_of(rehearsal, self._tour)
        # Each run starts at the same moment, so what refuses that would have hidden its branches.
        if {*_raising(every_item(rehearsal, list(growth)))} - {*_raising(self._tour)}:
            raise ExploreError("its calls raise when they are replayed with the clock set back")
        self._writers = {
            name: starts
            for name, starts in self._starts.items()
            if any(self._shapes.writing(start.made.steps) for start in starts)
        }

    def findings(self, seconds: float) -> list[Finding]:
        """Only the races and crashes share the `seconds`, since their search can prove nothing."""
        doubts = self._doubts()
        found = [each for starts in self._writers.values() for each in self._resend(starts)]
        self._rehearsal.limit_to(seconds)
        endings: Doubts = {}
        for scene in self._scenes() if doubts else ():
            blamed = [each for each in doubts if _concerns(scene, *each)]
            if blamed:
                finding = self._finding(scene)._replace(operations=[name for _, name in blamed])
                if finding.survives is False:
                    found.append(finding)
                    doubts = {each: why for each, why in doubts.items() if each not in blamed}
                elif finding.survives is None:
                    endings = dict.fromkeys(blamed, finding.evidence) | endings
        for (hazard, name), why in doubts.items():
            doubt, mark, hint = why.partition(HINT)
            ending = endings.get((hazard, name), NONE_FOUND) + mark + hint
            found.append(Finding(hazard, [name], None, f"“{name}” {doubt}, and {ending}"))
        return found

    def _doubts(self) -> Doubts:
        doubts: Doubts = {}
        for name, starts in self._starts.items():
            made = [start.made for start in starts]
            # Calls of one branch may differ in their keys, so every item's call is judged too.
            for each in made + [each for each in self._tour if each.call.operation == name]:
                for hazard, why in self._shapes.doubts(each.steps).items():
                    doubts.setdefault((hazard, name), why)
                if each.returns_what_it_popped:
                    doubts.setdefault(("crash", name), "returns an item that it popped")
            if commands(step for each in made for step in each.steps) & {b"PUBLISH", b"SPUBLISH"}:
                doubts["resend", name] = "publishes a message, which a resend would repeat"
            if why := self._unlike_the_measured(name, made):
                doubts = {(hazard, name): why for hazard in HAZARDS} | doubts
        return doubts

    def _unlike_the_measured(self, name: str, made: list[MadeCall]) -> str:
        if all(isinstance(each.answer, NoAnswer) for each in made):
            return f"never returns with n={self._rehearsal.n} (it {made[0].answer.why})"
        seen = BOOKKEEPING | commands(step for each in made for step in each.steps)
        unseen = self._sent[name] - seen - (set() if name in self._writers else self._shapes.reads)
        if unseen:
            return f"sent {min(unseen).decode()} when it was measured, but not when it was judged"
        growth = self._growth[name]
        return f"was not followed far enough, since {growth.reason}" if growth.cut_short else ""

    def _resend(self, starts: list[Start]) -> list[Finding]:
        """This search is small and complete, so finding nothing is a proof."""
        found = []
        for before, made in starts:
            found.append(self._finding(Scene("resend", (made.call,), before)))
            if found[-1].survives is False:
                break
        return found

    def _scenes(self) -> list[Scene]:
        """Time may run out, so the scenes with the fewest steps come first."""
        steps = {
            name: max(len(start.made.steps) for start in starts)
            for name, starts in self._writers.items()
        }
        scenes: dict[tuple[Calls, Calls], Scene] = {}
        for starts in self._writers.values():
            for before, made in starts:
                for calls in [(made.call,), *((made.call, each) for each in self._rivals(made))]:
                    hazard = "race" if len(calls) > 1 else "crash"
                    scene = Scene(hazard, calls, before, self._afterwards(calls))
                    scenes.setdefault((tuple(sorted(calls)), before), scene)
        return sorted(
            scenes.values(),
            key=lambda scene: (
                sum(steps[call.operation] for call in scene.calls),
                len(scene.before),
                len(set(scene.calls)),
            ),
        )

    def _rivals(self, made: MadeCall) -> Iterator[ItemCall]:
        """Each writing operation on the same item, and on one other item that shares a key."""
        keys = self._shapes.keys(made.steps)
        for name in self._writers:
            yield ItemCall(name, made.call.item)
            for other in self._tour:
                elsewhere = other.call.operation == name and other.call.item != made.call.item
                if elsewhere and keys & self._shapes.keys(other.steps):
                    yield other.call
                    break

    def _afterwards(self, calls: Calls) -> Calls:
        """Every read of every item, then the scene's own calls again, and then their items' reads.

        A second call shows a lock that stays taken, or a cache that is stale. One that answers
        nothing comes last, since it could only hide that.
        """
        reads = [made.call for made in self._tour if made.call.operation not in self._writers]
        silent = {made.call for made in self._tour if made.answer is None}
        again = sorted(dict.fromkeys(calls), key=silent.__contains__)
        return (*reads, *again, *(read for read in reads if read.item == calls[0].item))

    def _finding(self, scene: Scene) -> Finding:
        operations = [call.operation for call in scene.calls]
        subject = " and ".join(scene.labels) + _after(scene.before)
        with suppress(ExploreError):
            if self._search(scene, 1)[0].ok:
                return Finding(scene.hazard, operations, True, "")
        try:  # What differed may only be random, which more plain runs will show.
            found, judge = self._search(scene, REPEATS)
        except ExploreError as error:
            why = f"the search stopped at {subject}: {_first_sentence(error)}"
            return Finding(scene.hazard, operations, None, why)
        if found.ok and not judge.sees_all_data:
            why = f"{subject} stores something random, so two runs cannot be compared"
            return Finding(scene.hazard, operations, None, why)
        return finding_of(found, scene.hazard, operations, subject)

    def _search(self, scene: Scene, repeats: int) -> tuple[Exploration, Judge]:
        plain = [
            [self._rehearsal.plain_outcome(scene, last, PAUSE * each) for each in range(repeats)]
            for last in ((False,) if scene.hazard == "resend" else (False, True))
        ]
        judge = Judge(scene, plain)
        return self._rehearsal.search(scene, judge.plain, judge.failure), judge


def _concerns(scene: Scene, hazard: str, operation: str) -> bool:
    return scene.hazard == hazard and any(call.operation == operation for call in scene.calls)


def _after(before: Calls) -> str:
    if len(list(groupby(before))) > 4:
        return f", after {len(before)} other calls"
    return f", after {in_words(before)}" if before else ""


def _raising(run: list[MadeCall]) -> list[ItemCall]:
    return [made.call for made in run if isinstance(made.answer, NoAnswer)]


def _first_sentence(error: ExploreError) -> str:
    """The rest is advice for callers of `explore`, unless it is a hint for those of `bench`."""
    return str(error) if HINT in str(error) else str(error).partition(". ")[0].removesuffix(".")
