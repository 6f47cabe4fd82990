"""`bench`: measure layouts that are written as functions, plain or async."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Any

import redis

from keylab.coroutines import is_async, running_loop_set_aside
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab import cautions
from keylab.lab.agreement import disagreement, relative_error
from keylab.lab.calls import UserFunction, new_runner
from keylab.lab.contest import Contest, Entry, Launch, enter, launches_of, listed, still_in
from keylab.lab.failures import WrongAnswer
from keylab.lab.item_order import item_numbers
from keylab.lab.timing import WARM_UP_CALLS, CallCosts, Series, Stopwatch
from keylab.layout import Client
from keylab.results.runs import plural
from keylab.servers.processes import Binary
from keylab.servers.single import PATIENT
from keylab.show.result import Result

Operation = Callable[[int], Any]
LayoutFunction = Callable[[Client, int], Any]
Layouts = Iterable[LayoutFunction] | Mapping[str, LayoutFunction]

MOST_CHECKED, CHECK_SECONDS = 500, 0.5  # calls of each operation, and the time for all of them
TIMEOUT = 20


def bench(
    layouts: Layouts,
    sizes: Iterable[int | str] = (1_000, 10_000),
    *,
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

    That is a dict of operations, one operation (named "call"), or nothing. An operation takes `i`,
    the number of an item, from 0 to n - 1. An `async def` layout is given a redis.asyncio client,
    and what its operations return is awaited. The first line of a docstring goes into reports.

    layouts: a list of functions, or a dict of them by name.
    sizes: the values of n, such as 5000 or "100k".
    tolerance: the share by which a number, at any depth of an answer, may differ from the first
        layout's. The column `answer_error` has the largest share that was reached.
    timeout: seconds after which a call that has not returned makes its layout fail. Loading has
        no limit. Outside the main thread, a call that is blocked cannot be stopped.
    name, item: what charts and reports call the comparison, and one item.
    config, binary, nodes, servers, seed, rounds, budget: as for `compare`.
    client_options: for redis-py, such as `decode_responses=True`.
    """
    refuse_unknown(client_options, bench)
    launches = launches_of(Launch(config or {}, binary, nodes, client_options), servers)
    contest = FunctionContest(tolerance, timeout, name, item, seed, rounds, budget)
    return contest.run(entries_of(layouts, launches), sizes)


def refuse_unknown(client_options: Mapping[str, Any], function: Callable[..., Any]) -> None:
    """A misspelt argument would pass for a client option, and redis-py would get the blame."""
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
    """A layout is a function, and the first one's answers are taken to be the right ones."""

    def __init__(self, tolerance: float, timeout: float, name: str, item: str, *rest: Any) -> None:
        super().__init__(*rest)
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise ValueError(f"tolerance is a share, such as 0.02 for 2%, not {tolerance!r}")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        self.tolerance, self.timeout, self.watchdog = tolerance, timeout, Watchdog(timeout)
        self.name, self.item, self.size_unit = name, item, plural(item)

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
            for name, operation in _operations(layout.answer(size)).items()
        }

    def prepare(self, entries: list[Entry]) -> None:
        for entry in entries:
            entry.run.reason = cautions.lost_keys(entry.r)
        names = [name for entry in entries for name in entry.loaded]
        self.operations = list(dict.fromkeys([*self.operations, *names]))
        checked = self._check(entries) if names else 0
        # Each size replaces the notes of the one before, as a result shows its largest.
        self.notes = [note for e in still_in(entries) for note in cautions.outgrown(e.r, e.run)]
        for entry in still_in(entries):
            # No item comes twice, so an operation that uses items up has enough of them.
            per_batch = max((entry.run.size - checked - WARM_UP_CALLS) // self.rounds, 1)
            with entry.recording_failure():
                stopwatch = Stopwatch(entry.r)
                for name in entry.loaded:
                    numbers = item_numbers(entry.run.size, checked)
                    sample = partial(self._sample, stopwatch, name, entry.loaded[name], numbers)
                    entry.series[name] = Series(sample, per_batch, self.rounds, self.budget)

    def _check(self, entries: list[Entry]) -> int:
        """Make the same calls on every layout, in the same order, and return how many of each.

        Timing comes afterwards, since it calls a quick layout more often than a slow one, and any
        write would then set them apart.
        """
        size, deadline = entries[0].run.size, time.monotonic() + CHECK_SECONDS
        both_ends = min(size, 2)
        agreed: dict[str, set[str]] = {name: set() for name in self.operations}
        for checked, i in enumerate(item_numbers(size), 1):
            for name in self.operations:
                agreed[name] |= self._check_call(still_in(entries), name, i)
            enough = checked >= min(size // 2, MOST_CHECKED) or time.monotonic() > deadline
            if enough and checked >= both_ends:
                break
        self.cautions = cautions.same_answers(agreed) if len(still_in(entries)) > 1 else []
        return checked

    def _check_call(self, entries: list[Entry], name: str, i: int) -> set[str]:
        """Withdraw the layouts that answer otherwise. Return the answer, if any shared it."""
        right: tuple[str, Any] | None = None
        agreeing = 0
        for entry in (entry for entry in entries if name in entry.loaded):
            with entry.recording_failure(), self._time_limit(f"{name}({i})"):
                answer = entry.loaded[name].answer(i)
                first, expected = right = right or (entry.run.name, answer)
                if (error := relative_error(answer, expected)) > self.tolerance:
                    said = disagreement(answer, expected, first, self.tolerance)
                    raise WrongAnswer(f"{name}({i}) {said}")
                entry.run.answer_errors[name] = max(error, entry.run.answer_errors.get(name, 0.0))
                agreeing += 1
        return {repr(expected)} if agreeing > 1 else set()

    def _sample(
        self,
        stopwatch: Stopwatch,
        name: str,
        operation: UserFunction,
        numbers: Iterator[int],
        calls: int,
    ) -> CallCosts:
        with self._time_limit(f"a timed call of {name}"):
            return stopwatch.time(operation.calls(islice(numbers, calls)), operation.run)[0]

    @contextmanager
    def _time_limit(self, call: str) -> Iterator[None]:
        try:
            with self.watchdog:
                yield
        except Stuck as stuck:
            said = f"{call} had not returned after timeout={self.timeout:g} seconds"
            raise TimeoutError(said).with_traceback(stuck.__traceback__) from None


def _operations(returned: Any) -> Mapping[str, Operation]:
    if callable(returned):
        return {"call": returned}
    if isinstance(returned, list | tuple) and any(map(callable, returned)):
        raise TypeError("give each operation a name, as in {'read': lambda i: ...}")
    if not isinstance(returned, Mapping):  # It is nothing, or the reply to a lambda's last command.
        return {}
    for name, operation in returned.items():
        if not isinstance(name, str) or not callable(operation):
            raise TypeError(f"{name!r} must name a function of i: did you mean `lambda i: ...`?")
    return returned
