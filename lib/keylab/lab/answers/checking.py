"""Make the same calls on every layout function, and compare the answers with the first one's."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from itertools import islice, product
from typing import Any, NamedTuple

from keylab.explorer.wall_clock import real_seconds
from keylab.lab.answers.agreement import comparable, disagreement, relative_error
from keylab.lab.layouts.entries import Entry, still_in, with_servers
from keylab.lab.layouts.failures import WrongAnswer
from keylab.lab.layouts.item_order import item_numbers
from keylab.servers.wire import tap, unpack

MOST_CHECKED = 500  # calls of each operation whose answers are compared
SECONDS = 0.5  # for all of those calls
# Round trips are counted on these places in the items' order. The first calls may load a script.
COUNTED = range(2, 102)
QUICK_SECONDS = 0.01  # Until the count is done, each call adds this much to SECONDS.
TWIN_SIZE, TWIN_CALLS = 1_000, 30  # for telling whether an answer is random


class Checked(NamedTuple):
    calls: int  # of each operation
    random: set[str]  # the operations whose answers could not be compared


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
        random_in, random = cache(self._random_operations), set()
        for (name, i), given in answers.items():
            answering = [entry for entry in still_in(ranked) if entry.run.name in given]
            if not answering or name in random:
                continue
            first, expected = answering[0], given[answering[0].run.name]
            errors = [relative_error(given[each.run.name], expected) for each in answering]
            if max(errors) > self.tolerance and name in random_in(first):
                random.add(name)
                continue
            for entry, error in zip(answering, errors, strict=True):
                run = entry.run
                run.answer_errors[name] = max(error, run.answer_errors.get(name, 0.0))
                if error > self.tolerance:
                    said = disagreement(given[run.name], expected, first.run.name, self.tolerance)
                    with entry.recording_failure():
                        raise WrongAnswer(f"{name}({i}) {said}")
                    entry.withdraw_if_silent()  # A missing request is the more useful reason.
        for entry, name in product(entries, random):
            entry.run.answer_errors.pop(name, None)
        return Checked(calls, random)

    def _call_all(self, entries: list[Entry]) -> tuple[int, dict[tuple[str, int], dict[str, Any]]]:
        """How many calls of each operation were made, and the answers by call and layout.

        The first calls are the same in every run, so what a test may rely on is counted on them.
        """
        size, deadline = entries[0].run.size, real_seconds() + SECONDS
        most = max(min(size // 2, MOST_CHECKED), min(size, COUNTED.stop))
        answers: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        writes: list[Any] = []
        with ExitStack() as taps:
            for entry in entries:
                taps.enter_context(tap(entry.r, writes.append))
            for place, i in enumerate(islice(item_numbers(size), most)):
                for name, entry in product(self.operations, entries):
                    if name in entry.loaded and entry.run.status == "ok":
                        with entry.recording_failure():
                            writes.clear()
                            answers[name, i][entry.run.name] = self._answer(entry, name, i)
                            _count(entry, name, place, writes)
                slack = QUICK_SECONDS * sum(map(len, answers.values()))
                if place and real_seconds() > deadline + (slack if place < COUNTED[-1] else 0):
                    break  # The first two are the two ends.
        return place + 1, answers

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


def _count(entry: Entry, name: str, place: int, writes: list[Any]) -> None:
    if writes:
        entry.note_sent(name, unpack(chunk for write in writes for chunk in write))
    if place in COUNTED:
        entry.run.round_trips.setdefault(name, []).append(len(writes))
    if place < COUNTED.stop:
        entry.count_ttls()
