"""Measure layouts side by side: a fresh server for each at each size, timed in shuffled rounds."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from random import Random
from typing import Any

from keylab import units
from keylab.arguments import positive
from keylab.lab.capacity import estimate_bytes, require_room
from keylab.lab.failures import recording_failure
from keylab.lab.growth import growth_curve, slot_bytes
from keylab.lab.machine import origin, server_facts
from keylab.lab.memory import measure_memory
from keylab.lab.progress import progress_bar
from keylab.lab.timing import Series
from keylab.layout import Client
from keylab.results.runs import Memory, Run, ServerFacts, Setup
from keylab.servers.cluster import start
from keylab.servers.processes import Binary, find_binary
from keylab.show.result import Result

MOST_SMALLER = 100_000  # items in the second load, which shows how memory grows


class Interrupted(KeyboardInterrupt):
    """The measuring was interrupted. `.result` holds the sizes that it had finished."""

    def __init__(self, result: Result) -> None:
        super().__init__("the finished sizes are in .result (in a notebook: sys.last_value.result)")
        self.result = result


@dataclass(frozen=True)
class Launch:
    """One kind of server."""

    config: Mapping[str, Any]
    binary: Binary
    nodes: int | None
    client_options: Mapping[str, Any]

    def start(self) -> Client:
        return start(self.config, self.binary, self.nodes, **self.client_options)


@dataclass
class Entry:
    """A layout on one kind of server. While a size is measured, it also has its loaded server."""

    layout: Any
    launch: Launch
    run: Run
    r: Client = None
    loaded: Any = None  # what Contest.load returned
    series: dict[str, Series] = field(default_factory=dict)


class Contest(ABC):
    """Subclasses say what a layout is: how it is checked, loaded and called."""

    name = "bench"
    item, size_unit = "item", "items"
    smallest_sample = 1_000

    def __init__(self, seed: int, rounds: int, budget: float) -> None:
        self.seed, self.rounds, self.budget = seed, positive(rounds, "rounds"), budget
        self.operations: list[str] = []
        self.notes: list[str] = []

    def items(self, size: int) -> int:
        """What memory is divided by."""
        return size

    def admit(self, r: Client, entry: Entry, largest: int) -> None:  # noqa: B027
        """Withdraw a layout that is known to be wrong before anything is loaded."""

    def explore(self, entry: Entry) -> None:  # noqa: B027
        """Note which hazards the layout survives."""

    @abstractmethod
    def load(self, r: Client, layout: Any, size: int) -> Any: ...

    @abstractmethod
    def prepare(self, entries: list[Entry]) -> None:
        """Give each loaded entry a series for each of its operations."""

    def measure(self, entries: list[Entry], bar: Any) -> None:
        """Take the figures of the loaded entries. The bar moves a step for each."""
        self.prepare(entries)
        turns = [(entry.run, series) for entry in entries for series in entry.series.values()]
        rng = Random(self.seed)
        for round_number in range(1, self.rounds + 1):
            for run, series in rng.sample(turns, len(turns)):
                if run.status == "ok":
                    with recording_failure(run):
                        series.take(round_number)
            bar.update(len(entries) / self.rounds * 0.999)  # float error must not pass the total
        for entry in still_in(entries):
            entry.run.samples = {name: series.samples for name, series in entry.series.items()}

    def run(self, entries: list[Entry], sizes: Iterable[int | str]) -> Result:
        ordered = sorted({*map(units.parse_count, listed(sizes, "sizes"))})
        names = Counter(entry.run.name for entry in entries)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two layouts are named {repeated[0]}: give each a name of its own")
        runs: list[Run] = []
        with progress_bar(len(entries) * (1 + 2 * len(ordered))) as bar:
            servers = self._admit_all(entries, ordered, bar)
            for entry in still_in(entries):
                bar.set_description(f"exploring {entry.run.name}")
                self.explore(entry)
                bar.update()
            try:
                for size in ordered:
                    runs += self._at_size(entries, size, size == ordered[-1], bar)
            except KeyboardInterrupt:
                if not runs:
                    raise
                raise Interrupted(self._result(servers, runs)) from None
        return self._result(servers, runs)

    def _admit_all(
        self, entries: list[Entry], sizes: list[int], bar: Any
    ) -> dict[str, ServerFacts]:
        """Check each layout, and refuse a size that would not fit."""
        servers, needed = {}, dict.fromkeys(reversed(sizes), 0.0)
        for name, launch in {entry.run.server: entry.launch for entry in entries}.items():
            with launch.start() as r:
                servers[name] = server_facts(r, launch.config)
                for entry in (entry for entry in entries if entry.run.server == name):
                    bar.set_description(f"checking {entry.run.name}")
                    self.admit(r, entry, sizes[-1])
                    pilot = cache(partial(self._memory, r, entry.layout))
                    for size in (size for size in needed if _entered(entry, size).status == "ok"):
                        needed[size] += estimate_bytes(r, pilot, size, self.items(size), entry.run)
                        require_room(needed[size], size, self.size_unit)
        return servers

    def _memory(self, r: Client, layout: Any, size: int) -> Memory:
        return measure_memory(r, partial(self.load, r, layout, size), self.items(size))

    def _at_size(self, entries: list[Entry], size: int, largest: bool, bar: Any) -> list[Run]:
        entries = [replace(entry, run=_entered(entry, size), series={}) for entry in entries]
        with _servers(still_in(entries)):
            for entry in still_in(entries):
                bar.set_description(f"{units.count(size)}: loading {entry.run.name}")
                if largest and (fewer := min(size // 4, MOST_SMALLER)):
                    with suppress(Exception):  # it need not work at a size that nobody asked for
                        entry.run.smaller = self._memory(entry.r, entry.layout, fewer)
                with recording_failure(entry.run):
                    self._load(entry)
                bar.update()
            bar.set_description(f"{units.count(size)}: timing")
            self.measure(still_in(entries), bar)
        return [entry.run for entry in entries]

    def _load(self, entry: Entry) -> None:
        def fill() -> None:
            entry.loaded = self.load(entry.r, entry.layout, entry.run.size)

        per_slot, program = slot_bytes(entry.r), find_binary(entry.launch.binary)
        entry.run.memory = memory = measure_memory(entry.r, fill, self.items(entry.run.size))
        memory.slot_bytes, memory.clustered = per_slot, bool(entry.launch.nodes)
        memory.growth_curves = {kind: growth_curve(program, kind) for kind in memory.table_kinds}

    def _result(self, servers: dict[str, ServerFacts], runs: list[Run]) -> Result:
        setup: Setup = {
            **origin(servers),  # type: ignore[typeddict-item]
            "job": self.name,
            "item": self.item,
            "size_unit": self.size_unit,
            "operations": self.operations or [""],
            "smallest_sample": self.smallest_sample,
            "seed": self.seed,
            "notes": list(dict.fromkeys(self.notes)),
        }
        return Result(setup, runs, constraints={} if self.operations else {"goal": "memory"})


def still_in(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.run.status == "ok"]


def _entered(entry: Entry, size: int) -> Run:
    run = replace(deepcopy(entry.run), size=size)
    run.hold_to_max_size()
    return run


@contextmanager
def _servers(entries: list[Entry]) -> Iterator[None]:
    def give_a_server(entry: Entry) -> None:
        entry.r = stack.enter_context(entry.launch.start())

    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # a cluster spends two seconds waiting
            list(pool.map(give_a_server, entries))
        yield


def enter(layout: Any, name: str, colour: int, launches: Mapping[str, Launch]) -> list[Entry]:
    """The layout on each kind of server, as yet without a size or figures."""
    summary = (layout.__doc__ or "").strip()
    blank = Run(name, "", 0, "ok", "", colour, None, {}, {}, "", summary=summary.split("\n")[0])
    return [
        Entry(layout, launch, replace(deepcopy(blank), server=server))
        for server, launch in launches.items()
    ]


def launches_of(
    shared: Launch, servers: Mapping[str, Mapping[str, Any]] | None
) -> dict[str, Launch]:
    launches = {}
    for name, own in (servers or {"": {}}).items():
        if not isinstance(own, Mapping) or own.keys() - {"config", "binary", "nodes"}:
            raise ValueError(
                f"servers[{name!r}] must be a dict with any of config, binary and nodes"
            )
        changes: dict[str, Any] = {**own, "config": {**shared.config, **(own.get("config") or {})}}
        launches[name] = replace(shared, **changes)
    return launches


def listed(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, as in {name}=[{values!r}]")
    if not (found := list(values)):
        raise ValueError(f"{name} is empty")
    return found
