"""`bench`: measure layouts that are written as plain functions."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count, islice, product
from typing import Any

from redis import ResponseError
from redis.client import Pipeline
from redis.cluster import ClusterPipeline

from keylab.lab.agreement import disagreement, relative_error
from keylab.lab.contest import Contest, Entry, Launch, enter, launches_of, listed, still_in
from keylab.lab.failures import WrongAnswer, recording_failure
from keylab.lab.timing import WARM_UP_CALLS, Sample, Series, Stopwatch
from keylab.layout import Client
from keylab.servers.processes import Binary
from keylab.servers.wire import node_clients, tap, unpack
from keylab.show.result import Result

Operation = Callable[[int], Any]
LayoutFunction = Callable[[Client, int], Mapping[str, Operation] | Operation | None]
Layouts = Iterable[LayoutFunction] | Mapping[str, LayoutFunction]

MOST_CHECKED, CHECK_SECONDS = 500, 0.5  # calls of each operation, and the time for all of them


def bench(
    layouts: Layouts,
    sizes: Iterable[int | str] = (1_000, 10_000),
    *,
    tolerance: float = 0,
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

    That is a dict of operations, one operation, or nothing. An operation takes the number of the
    call: 0, 1, 2 and so on. Each layout must give the first one's answers, with numbers off by at
    most the share `tolerance`. The other arguments are as for `compare`.
    """
    launches = launches_of(Launch(config or {}, binary, nodes, client_options), servers)
    contest = FunctionContest(tolerance, name, item, seed, rounds, budget)
    return contest.run(entries_of(layouts, launches), sizes)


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
    """A layout is a function, and the first one's answers are the right ones."""

    def __init__(self, tolerance: float, name: str, item: str, *sampling: Any) -> None:
        super().__init__(*sampling)
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise ValueError(f"tolerance is a share, such as 0.02 for 2%, not {tolerance!r}")
        self.tolerance, self.name, self.item, self.size_unit = tolerance, name, item, f"{item}s"
        self.scripts: set[bytes] = set()  # that a layout may go on to call by their hashes

    def load(self, r: Client, layout: LayoutFunction, size: int) -> dict[str, Operation]:
        with tap(r, self._note_scripts):
            returned = _finished(layout(r, size))
        if callable(returned):
            return {"call": returned}
        if isinstance(returned, list | tuple) and any(map(callable, returned)):
            raise TypeError("give each operation a name, as in {'read': lambda i: ...}")
        if not isinstance(returned, Mapping):  # nothing, or the reply to a lambda's last command
            return {}
        for name, operation in returned.items():
            if not isinstance(name, str) or not callable(operation):
                raise TypeError(
                    f"{name!r} must name a function of i: did you mean `lambda i: ...`?"
                )
        return dict(returned)

    def _note_scripts(self, chunks: list[bytes]) -> None:
        if any(b"\r\nSCRIPT\r\n" in bytes(chunk) for chunk in chunks):
            loads = (each for each in unpack(chunks) if each[:2] == [b"SCRIPT", b"LOAD"])
            self.scripts.update(request[2] for request in loads)

    def prepare(self, entries: list[Entry]) -> None:
        for entry in entries:
            stats = [node.info("stats") for node in node_clients(entry.r)]
            if any(each["expired_keys"] or each["evicted_keys"] for each in stats):
                entry.run.reason = "lost keys to expiry or eviction, so its memory may read low"
        names = [name for entry in entries for name in entry.loaded]
        self.operations = list(dict.fromkeys([*self.operations, *names]))
        for entry, script in product(entries, self.scripts):  # reading memory emptied their cache
            with suppress(ResponseError):  # it did not compile
                entry.r.script_load(script)
        checked = self._check(entries) if names else 0
        for entry in still_in(entries):
            # So that i stays below n, and an operation that uses items up has enough of them.
            per_batch = max((entry.run.size - checked - WARM_UP_CALLS) // self.rounds, 1)
            with recording_failure(entry.run):
                stopwatch = Stopwatch(entry.r)
                for name, operation in entry.loaded.items():
                    sample = partial(_sample, stopwatch, operation, count(checked))
                    entry.series[name] = Series(sample, per_batch, self.rounds, self.budget)

    def _check(self, entries: list[Entry]) -> int:
        """Make the same calls on every layout, in the same order, and return how many of each.

        Timing comes afterwards, since it calls a quick layout more often than a slow one, and any
        write would then set them apart.
        """
        deadline = time.monotonic() + CHECK_SECONDS
        for i in range(max(min(entries[0].run.size // 2, MOST_CHECKED), 1)):
            for name in self.operations:
                self._check_call(
                    [each for each in still_in(entries) if name in each.loaded], name, i
                )
            if time.monotonic() > deadline:
                break
        return i + 1

    def _check_call(self, entries: list[Entry], name: str, i: int) -> None:
        right: tuple[str, Any] | None = None
        for entry in entries:
            with recording_failure(entry.run):
                answer = _finished(entry.loaded[name](i))
                first, expected = right = right or (entry.run.name, answer)
                if (error := relative_error(answer, expected)) > self.tolerance:
                    raise WrongAnswer(f"{name}({i}) {disagreement(answer, expected, first)}")
                errors = entry.run.answer_errors
                errors[name] = max(error, errors.get(name, 0.0))


def _sample(
    stopwatch: Stopwatch, operation: Operation, numbers: Iterator[int], calls: int
) -> Sample:
    return stopwatch.time([partial(operation, i) for i in islice(numbers, calls)])[0]


def _finished(value: Any) -> Any:
    """Work that is only promised would be neither done nor timed."""
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("it is async, and bench takes ordinary functions")
    if isinstance(value, Pipeline | ClusterPipeline):
        raise TypeError("it returned a pipeline, which has yet to be sent: call its execute()")
    if isinstance(value, Iterator):
        raise TypeError(
            "it returned an iterator, which has yet to do its work: put list() round it"
        )
    return value
