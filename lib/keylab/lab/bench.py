"""`bench`: measure layouts that are written as functions, plain or async."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from itertools import islice, product
from typing import Any

import redis

from keylab.arguments import listed
from keylab.coroutines import is_async, running_loop_set_aside
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.answers import cautions
from keylab.lab.answers.agreement import comparable, disagreement, relative_error
from keylab.lab.contest import Contest
from keylab.lab.hazards.functions import survival_of
from keylab.lab.layouts.calls import UserFunction, new_runner, operations_of
from keylab.lab.layouts.entries import Entry, Launch, enter, launches_of, still_in
from keylab.lab.layouts.failures import WrongAnswer
from keylab.lab.layouts.item_order import item_numbers
from keylab.lab.memory.growth import leaks_of
from keylab.lab.timing.stopwatch import WARM_UP_CALLS, CallCosts, Series, Stopwatch
from keylab.layout import Client
from keylab.results.runs import Leak, Run, plural
from keylab.servers.processes import Binary
from keylab.servers.single import PATIENT
from keylab.servers.wire import tap
from keylab.show.result import Result

LayoutFunction = Callable[[Client, int], Any]
Layouts = Iterable[LayoutFunction] | Mapping[str, LayoutFunction]

MOST_CHECKED = 500  # calls of each operation whose answers are compared
CHECK_SECONDS = 0.5  # for all of those calls
TIMEOUT = 20
UNSENT = "look for a missing execute() or await, or for code that uses a client other than its `r`"


def bench(
    layouts: Layouts,
    sizes: Iterable[int | str] = (1_000, 10_000),
    *,
    safety: bool = True,
    tolerance: float = 0,
    timeout: float = TIMEOUT,
    name: str = "bench",
    item: str = "item",
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    nodes: int | None = None,
    servers: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    rounds: int = 25,
    budget: float = 0.4,
    **client_options: Any,
) -> Result:
    """Measure functions `layout(r, n)`, each of which stores n items and returns what to time.

    A layout returns a dict of operations, one operation (which is named "call"), or nothing. An
    operation takes `i`, the number of an item, from 0 to n - 1. An `async def` layout is given a
    redis.asyncio client, and what its operations return is awaited. Reports describe a layout by
    the first line of its docstring.

    layouts: a list of functions, or a dict of them by name.
    sizes: the values of n, such as 5000 or "100k".
    safety: whether to search for races, crashes and resends. The search loads each layout many
        times with a small n, and takes up to 7 seconds for each.
    tolerance: the share by which a number, at any depth of an answer, may differ from the first
        layout's. The column `answer_error` has the largest difference that was seen.
    timeout: seconds after which a call that has not returned makes its layout fail. Loading has
        no limit. Outside the main thread, a call that is blocked cannot be stopped.
    name, item: the words that charts and reports use for the comparison and for one item.
    config, binary, nodes, servers, seed, rounds, budget: as for `compare`.
    client_options: for redis-py, such as `decode_responses=True`.
    """
    refuse_unknown(client_options, bench)
    launches = launches_of(Launch(config or {}, binary, nodes, client_options), servers)
    contest = FunctionContest(safety, tolerance, timeout, name, item, seed, rounds, budget)
    return contest.run(entries_of(layouts, launches), sizes)


def refuse_unknown(client_options: Mapping[str, Any], function: Callable[..., Any]) -> None:
    """Without this, a misspelt argument would reach redis-py, and fail with a confusing error."""
    takers: list[Any] = [function, redis.Redis.__init__, redis.RedisCluster.__init__]
    known = [name for taker in takers for name in inspect.signature(taker).parameters]
    if unknown := [name for name in client_options if name not in known]:
        near = get_close_matches(unknown[0], known, 1)
        hint = f" Did you mean {near[0]}=?" if near else ""
        raise TypeError(f"{function.__name__} has no argument {unknown[0]}=.{hint}")


def entries_of(layouts: Layouts, launches: Mapping[str, Launch]) -> list[Entry]:
    functions = listed(layouts.values() if isinstance(layouts, Mapping) else layouts, "layouts")
    for function in functions:
        if inspect.isclass(function) or not callable(function):
            raise TypeError(f"a layout for bench is a function of (r, n), not {function!r}")
    names = layouts if isinstance(layouts, Mapping) else map(_name, functions)
    return [
        entry
        for colour, (name, function) in enumerate(zip(names, functions, strict=True))
        for entry in enter(function, str(name), colour, launches)
    ]


def _name(function: Any) -> str:
    name: str = getattr(function, "__name__", "<lambda>")
    if name == "<lambda>":
        raise ValueError("a lambda or a partial has no name: pass a dict, as in {'name': layout}")
    return name


class FunctionContest(Contest):
    """Each layout is a function, and the answers of the first one are taken to be right."""

    def __init__(
        self, safety: bool, tolerance: float, timeout: float, name: str, item: str, *rest: Any
    ) -> None:
        super().__init__(*rest)
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise ValueError(f"tolerance is a share, such as 0.02 for 2%, not {tolerance!r}")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        self.tolerance, self.timeout, self.watchdog = tolerance, timeout, Watchdog(timeout)
        self.safety, self.name, self.item, self.size_unit = safety, name, item, plural(item)
        self.leaks: dict[str, dict[str, Leak]] = {}  # by layout and operation

    def run(self, entries: list[Entry], sizes: Iterable[int | str]) -> Result:
        with running_loop_set_aside(), self.watchdog.running():
            return super().run(entries, sizes)

    def load(self, entry: Entry, size: int) -> dict[str, UserFunction]:
        runner, r = entry.unload.enter_context(new_runner()), entry.r
        if all_async := is_async(entry.layout):
            r = r.connect_async(**{**PATIENT, **entry.launch.client_options})
            entry.unload.callback(lambda: runner.run(r.aclose()))
        layout = UserFunction(partial(entry.layout, r), runner if all_async else None)
        return {
            name: UserFunction(operation, runner if all_async or is_async(operation) else None)
            for name, operation in operations_of(layout.answer(size)).items()
        }

    def prepare(self, entries: list[Entry]) -> None:
        storing = [entry for entry in entries if entry.run.memory and entry.run.memory.encodings]
        for entry in entries:
            entry.run.reason = cautions.lost_keys(entry.r)
            if entry in storing or entry.run.reason:
                continue
            if not entry.loaded:
                entry.run.withdraw("fails", f"it stored nothing and has no operation: {UNSENT}")
            elif storing:
                entry.run.reason = f"stored nothing, though {storing[0].run.name} did: {UNSENT}"
        names = [name for entry in entries for name in entry.loaded]
        self.operations = list(dict.fromkeys([*self.operations, *names]))
        checked = self._check(still_in(entries)) if names else 0
        # Each size replaces the notes of the one before, since a result shows its largest size.
        self.notes = [note for e in still_in(entries) for note in cautions.outgrown(e.r, e.run)]
        for entry in still_in(entries):
            # No item comes twice, so an operation that uses items up has enough of them.
            per_batch = max((entry.run.size - checked - WARM_UP_CALLS) // self.rounds, 1)
            with entry.recording_failure():
                stopwatch = Stopwatch(entry.r)
                for name in entry.loaded:
                    numbers = item_numbers(entry.run.size, checked)
                    sample = partial(self._sample, entry, stopwatch, name, numbers)
                    entry.series[name] = Series(sample, per_batch, self.rounds, self.budget)

    def measure(self, entries: list[Entry], bar: Any) -> None:
        super().measure(entries, bar)
        for entry in still_in(entries):
            _withdraw_if_silent(entry)
        for entry in still_in(entries):
            if entry.run.name not in self.leaks:  # Leaks are measured at the first size only.
                bar.set_description(f"looking for leaks in {entry.run.name}")
                self.leaks[entry.run.name] = leaks_of(entry)
            entry.run.leaks = self.leaks[entry.run.name]

    def finish(self, entry: Entry, runs: list[Run], bar: Any) -> None:
        """The search comes last, so that its many calls cannot disturb any answer or figure."""
        if self.safety and runs and runs[0].samples:
            bar.set_description(f"exploring {entry.run.name}")
            found = survival_of(entry, list(runs[0].samples), runs[0].size)
            for run in runs:
                run.safety, run.safety_by_operation, run.evidence = found

    def _check(self, entries: list[Entry]) -> int:
        """Make the same calls on every layout, compare the answers, and return how many of each.

        Timing comes afterwards. It calls a quick layout more often than a slow one, so after it
        the layouts no longer hold the same data.
        """
        size, deadline = entries[0].run.size, time.monotonic() + CHECK_SECONDS
        answers: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)  # by call and layout
        calling = ""
        with ExitStack() as taps:
            for entry in entries:
                heard = partial(lambda sent, _: sent.add(calling), entry.sending)
                taps.enter_context(tap(entry.r, heard))
            for checked, i in enumerate(item_numbers(size), 1):
                for calling, entry in product(self.operations, entries):
                    if calling in entry.loaded and entry.run.status == "ok":
                        with entry.recording_failure(), self._time_limit(f"{calling}({i})"):
                            answer = comparable(entry.loaded[calling].whole_answer(i))
                            answers[calling, i][entry.run.name] = answer
                enough = checked >= min(size // 2, MOST_CHECKED) or time.monotonic() > deadline
                if enough and checked >= min(size, 2):  # The first two are the two ends.
                    break
        # A layout with an operation that has sent nothing is probably broken, so it goes last.
        ranked = sorted(entries, key=lambda entry: bool(entry.loaded.keys() - entry.sending))
        agreed: dict[str, set[str]] = {name: set() for name in self.operations}
        for (name, i), given in answers.items():
            agreed[name] |= self._compare(still_in(ranked), name, i, given)
        self.cautions = cautions.same_answers(agreed) if len(still_in(entries)) > 1 else []
        return checked

    def _compare(self, entries: list[Entry], name: str, i: int, given: dict[str, Any]) -> set[str]:
        """Withdraw layouts that disagree with the first. Return its answer if another agrees."""
        answering = [entry for entry in entries if entry.run.name in given]
        for entry in answering:
            first = answering[0].run.name
            answer, expected = given[entry.run.name], given[first]
            with entry.recording_failure():
                if (error := relative_error(answer, expected)) > self.tolerance:
                    said = disagreement(answer, expected, first, self.tolerance)
                    raise WrongAnswer(f"{name}({i}) {said}")
                entry.run.answer_errors[name] = max(error, entry.run.answer_errors.get(name, 0.0))
            if entry.run.status == "wrong":
                _withdraw_if_silent(entry)  # A missing request is the more useful reason.
        return {repr(expected)} if len(still_in(answering)) > 1 else set()

    def _sample(
        self, entry: Entry, stopwatch: Stopwatch, name: str, numbers: Iterator[int], calls: int
    ) -> CallCosts:
        operation = entry.loaded[name]
        with self._time_limit(f"a timed call of {name}"):
            costs, _ = stopwatch.time(operation.calls(islice(numbers, calls)), operation.run)
        if costs["round_trips"]:
            entry.sending.add(name)
        return costs

    @contextmanager
    def _time_limit(self, call: str) -> Iterator[None]:
        try:
            with self.watchdog:
                yield
        except Stuck as stuck:
            said = f"{call} had not returned after timeout={self.timeout:g} seconds"
            raise TimeoutError(said).with_traceback(stuck.__traceback__) from None


def _withdraw_if_silent(entry: Entry) -> None:
    if silent := [name for name in entry.loaded if name not in entry.sending]:
        entry.run.withdraw(
            "fails", f"no call of “{silent[0]}” sent a request to its server: {UNSENT}"
        )
