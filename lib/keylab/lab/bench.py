"""`bench`: measure layouts that are written as functions, plain or async."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Any

import redis

from keylab.arguments import listed
from keylab.coroutines import is_async, running_loop_set_aside
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.answers import cautions
from keylab.lab.answers.checking import AnswerCheck
from keylab.lab.contest import Contest
from keylab.lab.hazards.functions import survival_of
from keylab.lab.layouts.calls import UserFunction, new_runner, operations_of
from keylab.lab.layouts.entries import Entry, Launch, enter, launches_of, still_in
from keylab.lab.layouts.failures import UNSENT, explained
from keylab.lab.layouts.item_order import item_numbers
from keylab.lab.memory.growth import growth_of
from keylab.lab.timing.stalls import log_stalls, slowest_stalls
from keylab.lab.timing.stopwatch import WARM_UP_CALLS, CallCosts, Series, Stopwatch
from keylab.layout import Client
from keylab.results.runs import Growth, Run, plural
from keylab.servers.processes import Binary
from keylab.servers.single import PATIENT
from keylab.servers.wire import node_clients
from keylab.show.result import Result

LayoutFunction = Callable[[Client, int], Any]
Layouts = Iterable[LayoutFunction] | Mapping[str, LayoutFunction]

TIMEOUT, SEARCH_SECONDS = 20, 3
FEW_ITEMS = 10  # that are loaded to look for growth and hazards


def bench(
    layouts: Layouts,
    sizes: Iterable[int | str] = (1_000, 10_000),
    *,
    safety: bool = True,
    search_seconds: float = SEARCH_SECONDS,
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
    safety: whether to judge races, crashes and resends. That loads each layout many times, with
        10 items.
    search_seconds: how long to look for a race or a crash in each layout that is not atomic. It
        has no effect on what is proven.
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
    checks = Checks(safety, search_seconds, tolerance, timeout)
    contest = FunctionContest(checks, name, item, seed, rounds, budget)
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


@dataclass(frozen=True)
class Checks:
    """The arguments of `bench` that say how a layout is checked."""

    safety: bool
    search_seconds: float
    tolerance: float
    timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, int | float) or not self.tolerance >= 0:
            raise ValueError(f"tolerance is a share, such as 0.02 for 2%, not {self.tolerance!r}")
        for name in ("timeout", "search_seconds"):
            if not isinstance(seconds := getattr(self, name), int | float) or not seconds > 0:
                raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}")


class FunctionContest(Contest):
    """Each layout is a function, and the answers of the first one are taken to be right."""

    proof = "shape"

    def __init__(self, checks: Checks, name: str, item: str, *rest: Any) -> None:
        super().__init__(*rest)
        self.checks, self.watchdog = checks, Watchdog(checks.timeout)
        self.name, self.item, self.size_unit = name, item, plural(item)
        # By layout and operation: its growth, and the commands that it has sent at any size.
        self.growth: dict[str, dict[str, Growth]] = {}
        self.sent: dict[str, dict[str, set[bytes]]] = defaultdict(lambda: defaultdict(set))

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
        checked = 0
        if names:
            for entry in still_in(entries):
                log_stalls(entry)
            check = AnswerCheck(
                self.operations, self.checks.tolerance, self._time_limit, self.reload
            )
            checked, self.cautions = check.run(still_in(entries))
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
            entry.withdraw_if_silent()
        for entry in (entry for entry in still_in(entries) if entry.loaded):
            run, names = entry.run, list(entry.loaded)
            with entry.recording_failure():
                keyspaces = [node.info("keyspace").values() for node in node_clients(entry.r)]
                run.uses_ttls = any(db["expires"] for each in keyspaces for db in each)
                run.slowest_stalls = slowest_stalls(entry, partial(self.reload, entry, run.size))
                if run.name not in self.growth:  # It does not depend on the size.
                    bar.set_description(f"looking for growth in {run.name}")
                    self.growth[run.name] = {name: self._growth(entry, name) for name in names}
                run.growth = self.growth[run.name]
            for name in names:
                self.sent[run.name][name] |= entry.sent[name]

    def finish(self, entry: Entry, runs: list[Run], bar: Any) -> None:
        """The search comes last, so that its many calls cannot disturb any answer or figure."""
        if self.checks.safety and runs and runs[0].samples:
            bar.set_description(f"exploring {entry.run.name}")
            sent, n = self.sent[entry.run.name], min(FEW_ITEMS, runs[0].size)
            limits = self.checks.timeout, self.checks.search_seconds
            found, further = survival_of(entry, sent, n, *limits)
            self.cautions += further
            for run in runs:
                run.safety, run.safety_by_operation, run.evidence = found

    def _growth(self, entry: Entry, name: str) -> Growth:
        n = min(FEW_ITEMS, entry.run.size)
        try:
            self.reload(entry, n)
            return growth_of(entry, name, n // 2)
        except Exception as error:
            return Growth(None, 0, f"it does not work with n={n}: {explained(error)}")

    def _sample(
        self, entry: Entry, stopwatch: Stopwatch, name: str, numbers: Iterator[int], calls: int
    ) -> CallCosts:
        operation, items = entry.loaded[name], list(islice(numbers, calls))
        with self._time_limit(f"a timed call of {name}"):
            timed = stopwatch.time(operation.calls(items), operation.run)
        # An item that comes twice keeps its first latency, since that call may have used it up.
        for item, latency in zip(items, timed.latencies_us, strict=True):
            entry.latencies[name].setdefault(item, latency)
        if timed.costs["round_trips"]:
            entry.sent.setdefault(name, set())
        return timed.costs

    @contextmanager
    def _time_limit(self, call: str) -> Iterator[None]:
        try:
            with self.watchdog:
                yield
        except Stuck as stuck:
            said = f"{call} had not returned after timeout={self.checks.timeout:g} seconds"
            raise TimeoutError(said).with_traceback(stuck.__traceback__) from None
