"""Prove that a layout function survives each hazard, or look for a counterexample.

A pass is a proof, a failure is a counterexample, and the rest is None. docs/bench.md has the rules.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from keylab import units
from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.lab.hazards.findings import Finding, Survival, finding_of, summed_up
from keylab.lab.hazards.judging import Judge
from keylab.lab.hazards.rehearsal import Rehearsal
from keylab.lab.hazards.scenes import MUCH_LATER, Calls, ItemCall, MadeCall, NoAnswer, Scene
from keylab.lab.hazards.shapes import BOOKKEEPING, Shapes, commands
from keylab.lab.hazards.starts import Start, every_item, starts_of
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import explained
from keylab.results.runs import HAZARDS

REPEATS, PAUSE = 8, 0.0007  # of a plain run, each with pauses that are this many seconds longer
Sent = Mapping[str, set[bytes]]  # by operation, the commands that it sent at the measured sizes
Doubts = dict[tuple[str, str], str]  # by hazard and operation, why there is no proof


def survival_of(
    entry: Entry, sent: Sent, n: int, timeout: float, seconds: float
) -> tuple[Survival, list[str]]:
    """What the layout survives, and cautions. Any error here only leaves a hazard unproven."""
    rehearsal, cautions = Rehearsal(entry, n, timeout), []
    try:
        with rehearsal.running():
            search = Search(rehearsal, sent, bool(entry.launch.nodes))
            findings = search.findings(seconds)
            cautions = [
                f"“{name}” in {entry.run.name} reads after it has written, so its answer can "
                "include another client's work. Check that its callers can live with that."
                for name in search.reading_back()
            ]
    except ExploreError as error:
        findings = [Finding(hazard, (), None, _first_sentence(error)) for hazard in HAZARDS]
    except Exception as error:
        why = f"it does not work with n={n} on a single server: {explained(error)}"
        findings = [Finding(hazard, (), None, why) for hazard in HAZARDS]
    return summed_up(findings, list(sent)), cautions


class Search:
    def __init__(self, rehearsal: Rehearsal, sent: Sent, clustered: bool) -> None:
        self._rehearsal, self._sent = rehearsal, sent
        self._shapes = Shapes(rehearsal.side, clustered)
        self._tour = every_item(rehearsal, list(sent))
        self._starts = starts_of(rehearsal, self._tour)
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
            ending = endings.get((hazard, name), "the search found no failure")
            found.append(Finding(hazard, [name], None, f"“{name}” {why}, and {ending}"))
        return found

    def reading_back(self) -> list[str]:
        """The operations whose answer the proof does not cover, as with INCR and then GET."""
        return [
            name
            for name, starts in self._writers.items()
            if any(self._shapes.reads_back(made.steps) and made.answer for _, made in starts)
        ]

    def _doubts(self) -> Doubts:
        doubts: Doubts = {}
        for name, starts in self._starts.items():
            made = [start.made for start in starts]
            # Calls of one branch may differ in their keys, so every item's call is judged too.
            for each in made + [each for each in self._tour if each.call.operation == name]:
                for hazard, why in self._shapes.doubts(each.steps).items():
                    doubts.setdefault((hazard, name), why)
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
        return ""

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
    runs = [(call, len(list(same))) for call, same in groupby(before)]
    said = [
        "a year in which every TTL ran out" if call == MUCH_LATER else f"{count} × {call}"
        for call, count in runs
    ]
    if len(said) > 4:
        said = [f"{len(before)} other calls"]
    return f", after {units.listing(said)}" if said else ""


def _first_sentence(error: ExploreError) -> str:
    """The rest is advice for callers of `explore`."""
    return str(error).partition(". ")[0].removesuffix(".")
