"""`bench`: measure layouts that are written as functions, plain or async."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
from keylab.lab.checks import Checks
from keylab.lab.contest import Contest
from keylab.lab.forks import CallerError
from keylab.lab.layouts.calls import Raises, UserFunction, new_runner, operations_of
from keylab.lab.layouts.entries import Entry, Launch, enter, launches_of, still_in, with_servers
from keylab.lab.layouts.failures import UNSENT
from keylab.lab.layouts.item_order import item_numbers
from keylab.lab.repeats import Repeats
from keylab.lab.timing.stalls import log_stalls, slowest_stalls
from keylab.lab.timing.stopwatch import WARM_UP_CALLS, CallCosts, Series, Stopwatch
from keylab.layout import Client
from keylab.results.runs import Run, plural
from keylab.servers.processes import Binary
from keylab.servers.single import PATIENT
from keylab.show.result import Result

LayoutFunction = Callable[[Client, int], Any]
Layouts = Iterable[LayoutFunction] | Mapping[str, LayoutFunction]

TIMEOUT, SEARCH_SECONDS, REPEAT_SECONDS = 20, 3, 60


def bench(
    layouts: Layouts,
    sizes: Iterable[int | str] = (1_000, 10_000),
    *,
    safety: bool = True,
    search_seconds: float = SEARCH_SECONDS,
    repeat_seconds: float = REPEAT_SECONDS,
    raises: Raises = (),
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
    safety: whether to compare histories, and to judge races, crashes and resends. That loads each
        layout many times, with 10 items.
    search_seconds: how long to look for a race or a crash in each layout that is not atomic. It
        has no effect on what is proven.
    repeat_seconds: how long 4,000 calls may take, for growth and for histories. Calls that fall
        behind that pace by a twentieth of it are cut short, and then prove nothing.
    raises: an exception class, or a tuple of them, such as your own EmptyCart. These are answers,
        and are compared by their type. Any other exception makes its layout fail.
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
    checks = Checks(safety, search_seconds, repeat_seconds, raises, tolerance, timeout)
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


class FunctionContest(Contest):
    """Each layout is a function, and the answers of the first one are taken to be right."""

    proof = "shape"

    def __init__(self, checks: Checks, name: str, item: str, *rest: Any) -> None:
        super().__init__(*rest)
        self.checks, self.watchdog = checks, Watchdog(checks.timeout)
        self.name, self.item, self.size_unit = name, item, plural(item)
        self.random: set[str] = set()  # the operations whose answers could not be compared
        # By layout and operation, the commands that it has sent at any size.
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
        raises = self.checks.raises
        return {
            name: UserFunction(each, runner if all_async or is_async(each) else None, name, raises)
            for name, each in operations_of(layout.answer(size)).items()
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
            checked, random = check.run(still_in(entries))
            self.random |= random
        # Each size replaces the notes of the one before, since a result shows its largest size.
        self.notes = [note for e in still_in(entries) for note in cautions.outgrown(e.r, e.run)]
        for entry in still_in(entries):
            # No operation gets an item twice, so one that uses items up has enough of them.
            first = checked if checked <= entry.run.size // 2 else 0
            per_batch = max((entry.run.size - first - WARM_UP_CALLS) // self.rounds, 1)
            with entry.recording_failure():
                if first < checked:
                    self.reload(entry, entry.run.size)
                stopwatch = Stopwatch(entry.r)
                for name in entry.loaded:
                    numbers = item_numbers(entry.run.size, first)
                    sample = partial(self._sample, entry, stopwatch, name, numbers)
                    entry.series[name] = Series(sample, per_batch, self.rounds, self.budget)

    def measure(self, entries: list[Entry], bar: Any) -> None:
        super().measure(entries, bar)
        for entry in still_in(entries):
            entry.withdraw_if_silent()
        for entry in (entry for entry in still_in(entries) if entry.loaded):
            with entry.recording_failure():
                reload = partial(self.reload, entry, entry.run.size)
                entry.run.slowest_stalls = slowest_stalls(entry, reload)
            for name in entry.loaded:
                self.sent[entry.run.name][name] |= entry.sent[name]

    def finish(self, entries: list[Entry], runs: list[Run], bar: Any) -> None:
        """These stages come last, so that their many calls cannot disturb any answer or figure."""
        timed = [run for run in runs if run.samples]
        twins = [
            Entry(entry.layout, entry.launch, entry.run, sent=self.sent[entry.run.name])
            for entry in entries
            if any(run.name == entry.run.name for run in timed)
        ]
        repeats = Repeats(twins, timed, self.load, self.checks)
        try:
            with with_servers(twins):
                bar.set_description("looking for growth")
                repeats.measure_growth()
                if self.checks.safety:
                    bar.set_description("comparing histories")
                    self.differences = repeats.differences(self.random)
                    bar.set_description("exploring")
                    repeats.judge_hazards()
        except CallerError as error:
            repeats.cautions.append(f"The layouts could not be repeated: {error}.")
        self.cautions = [*cautions.not_compared(self.random), *repeats.cautions]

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
