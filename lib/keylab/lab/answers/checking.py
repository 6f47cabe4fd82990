"""Make the same calls on every layout function, and compare the answers with the first one's."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, partial
from itertools import islice, product
from typing import Any, NamedTuple

from keylab.explorer.wall_clock import real_seconds
from keylab.lab.answers import cautions
from keylab.lab.answers.agreement import comparable, disagreement, relative_error
from keylab.lab.layouts.entries import Entry, still_in, with_servers
from keylab.lab.layouts.failures import WrongAnswer
from keylab.lab.layouts.item_order import item_numbers
from keylab.servers.wire import tap

MOST_CHECKED = 500  # calls of each operation whose answers are compared
SECONDS = 0.5  # for all of those calls
TWIN_SIZE, TWIN_CALLS = 1_000, 30  # for telling whether an answer is random


class Checked(NamedTuple):
    calls: int  # of each operation
    cautions: list[str]


class AnswerCheck(NamedTuple):
    operations: list[str]
    tolerance: float
    time_limit: Callable[[str], AbstractContextManager[None]]
    reload: Callable[[Entry, int], object]

    def run(self, entries: list[Entry]) -> Checked:
        """Timing comes afterwards. It calls a quick layout more often, so the data then differs."""
        calls, answers = self._call_all(entries)
        # A layout with an operation that has sent nothing is probably broken, so it goes last.
        ranked = sorted(entries, key=lambda entry: bool(entry.loaded.keys() - entry.sent.keys()))
        agreed: dict[str, set[str]] = {name: set() for name in self.operations}
        random_in, random = cache(self._random_operations), {}
        for (name, i), given in answers.items():
            answering = [entry for entry in still_in(ranked) if entry.run.name in given]
            if not answering or name in random:
                continue
            first, expected = answering[0], given[answering[0].run.name]
            errors = [relative_error(given[each.run.name], expected) for each in answering]
            if max(errors) > self.tolerance and name in random_in(first):
                random[name], agreed[name] = first.run.name, set()
                continue
            for entry, error in zip(answering, errors, strict=True):
                run = entry.run
                run.answer_errors[name] = max(error, run.answer_errors.get(name, 0.0))
                if error > self.tolerance:
                    said = disagreement(given[run.name], expected, first.run.name, self.tolerance)
                    with entry.recording_failure():
                        raise WrongAnswer(f"{name}({i}) {said}")
                    entry.withdraw_if_silent()  # A missing request is the more useful reason.
            if len(still_in(answering)) > 1:
                agreed[name].add(repr(expected))
        for entry, name in product(entries, random):
            entry.run.answer_errors.pop(name, None)
        same = cautions.same_answers(agreed) if len(still_in(entries)) > 1 else []
        return Checked(calls, [*cautions.not_compared(random), *same])

    def _call_all(self, entries: list[Entry]) -> tuple[int, dict[tuple[str, int], dict[str, Any]]]:
        """How many calls of each operation were made, and the answers by call and layout."""
        size, deadline = entries[0].run.size, real_seconds() + SECONDS
        answers: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        name = ""

        def note(entry: Entry, chunks: Any) -> None:
            entry.note_sent(name, chunks)

        with ExitStack() as taps:
            for entry in entries:
                taps.enter_context(tap(entry.r, partial(note, entry)))
            for calls, i in enumerate(item_numbers(size), 1):
                for name, entry in product(self.operations, entries):
                    if name in entry.loaded and entry.run.status == "ok":
                        with entry.recording_failure():
                            answers[name, i][entry.run.name] = self._answer(entry, name, i)
                enough = calls >= min(size // 2, MOST_CHECKED) or real_seconds() > deadline
                if enough and calls >= min(size, 2):  # The first two are the two ends.
                    break
        return calls, answers

    def _answer(self, entry: Entry, name: str, i: int) -> Any:
        began = real_seconds()
        with self.time_limit(f"{name}({i})"):
            answer = entry.loaded[name].whole_answer(i)
        entry.latencies[name][i] = (real_seconds() - began) * 1e6
        return comparable(answer)

    def _random_operations(self, entry: Entry) -> set[str]:
        """Those whose answers differ between two fresh loads of this one layout."""
        twin, size = Entry(entry.layout, entry.launch, entry.run), min(entry.run.size, TWIN_SIZE)
        items, runs = list(islice(item_numbers(size), min(TWIN_CALLS, size))), []
        with with_servers([twin]):
            for _ in range(2):
                answers: dict[tuple[int, str], Any] = {}
                runs.append(answers)
                with suppress(Exception):  # The answers until then still count.
                    self.reload(twin, size)
                    for i, name in product(items, twin.loaded):
                        answers[i, name] = self._answer(twin, name, i)
        one, other = runs
        return {
            name
            for i, name in one.keys() & other.keys()
            if relative_error(one[i, name], other[i, name]) > self.tolerance
        }
