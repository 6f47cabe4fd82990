"""Measure layouts side by side: a fresh server for each at each size, timed in shuffled rounds."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from keylab import units
from keylab.arguments import listed, positive
from keylab.errors import TooBig
from keylab.explorer.wall_clock import thawed
from keylab.lab import machine
from keylab.lab.layouts.entries import Entry, still_in, with_servers
from keylab.lab.memory.capacity import HEADROOM, pilot
from keylab.lab.memory.hash_tables import slot_bytes, table_curve
from keylab.lab.memory.readings import measure_memory
from keylab.lab.progress import progress_bar
from keylab.results.runs import Difference, Memory, Proof, Run, ServerFacts, Setup
from keylab.results.stats import is_unclear
from keylab.servers import copies
from keylab.servers.processes import find_binary
from keylab.show.result import Result


class Interrupted(KeyboardInterrupt):
    """The measuring was interrupted. `.result` holds the sizes that it had finished."""

    def __init__(self, result: Result) -> None:
        super().__init__("the finished sizes are in .result (in a notebook: sys.last_value.result)")
        self.result = result


class Contest(ABC):
    """Subclasses say what a layout is: how it is checked, loaded and called."""

    name = "bench"
    proof: Proof = "scenarios"
    item, size_unit = "item", "items"
    smallest_sample = 1_000
    extra_rounds = 0  # that are timed only while it is unclear which layout is the quickest
    steps_per_size: float = 2  # The progress bar moves once for loading and once for timing.

    def __init__(self, seed: int, rounds: int, budget: float) -> None:
        self.seed, self.rounds, self.budget = seed, positive(rounds, "rounds"), budget
        self.operations: list[str] = []
        self.notes: list[str] = []
        self.cautions: list[str] = []
        self.differences: list[Difference] | None = None  # None unless histories were compared

    def items(self, size: int) -> int:
        """The number of items at this size, by which memory is divided."""
        return size

    def admit(self, entry: Entry) -> None:  # noqa: B027
        """Withdraw a layout that is known to be wrong before anything is loaded."""

    def explore(self, entries: list[Entry], stack: ExitStack) -> None:  # noqa: B027
        """Start to search for hazards, in processes that `stack` ends."""

    def finish(self, entries: list[Entry], runs: list[Run], bar: Any) -> None:  # noqa: B027
        """Add to the successful runs, after every size has been measured."""

    @abstractmethod
    def load(self, entry: Entry, size: int) -> Any: ...

    @abstractmethod
    def prepare(self, entries: list[Entry]) -> None:
        """Give each loaded entry a series for each of its operations."""

    def measure(self, entries: list[Entry], bar: Any) -> None:
        """Time the loaded entries, and move the progress bar one step for each."""
        bar.set_description("timing")
        self.prepare(entries)
        turns = [(entry, series) for entry in entries for series in entry.series.values()]
        rng = Random(self.seed)
        for round_number in range(1, self.rounds + self.extra_rounds + 1):
            if round_number > self.rounds and not self._is_unclear(still_in(entries)):
                break
            for entry, series in rng.sample(turns, len(turns)):
                if entry.run.status == "ok":
                    with entry.recording_failure():
                        series.take(round_number)
            bar.update(len(entries) / self.rounds)
        for entry in still_in(entries):
            entry.run.samples = {name: series.samples for name, series in entry.series.items()}

    def _is_unclear(self, entries: list[Entry]) -> bool:
        return any(
            is_unclear([entry.series[name].samples["latency_us"] for entry in entries])
            for name in self.operations
        )

    def run(self, entries: list[Entry], sizes: Iterable[int | str]) -> Result:
        ordered = sorted({*map(units.parse_count, listed(sizes, "sizes"))})
        names = Counter(entry.run.name for entry in entries)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two layouts are named {repeated[0]}: give each a name of its own")
        runs: list[Run] = []
        steps = len(entries) * (1 + self.steps_per_size * len(ordered))
        # The servers that run the pilot loads are used again for the largest size.
        with thawed(), progress_bar(steps) as bar, with_servers(entries), ExitStack() as stack:
            servers = {e.run.server: machine.server_facts(e.r, e.launch.config) for e in entries}
            for entry in entries:
                bar.set_description(f"checking {entry.run.name}")
                self.admit(entry)
                bar.update()
            self.explore(still_in(entries), stack)
            _require_room(entries, ordered[-1], sum(self._pilot(e, ordered) for e in entries))
            try:
                for size in ordered:
                    sized = [_at(entry, size) for entry in entries]
                    with with_servers(still_in(sized) if size < ordered[-1] else []):
                        self._load_and_measure(still_in(sized), bar)
                    runs += [entry.run for entry in sized]
                self.finish(entries, [run for run in runs if run.status == "ok"], bar)
            except KeyboardInterrupt:
                if not runs:
                    raise
                raise Interrupted(self._result(servers, runs)) from None
            return self._result(servers, runs)

    def _pilot(self, entry: Entry, sizes: list[int]) -> float:
        """Find the largest size at which the layout fits, and return the bytes it needs there."""
        for size in reversed([size for size in sizes if _at(entry, size).run.status == "ok"]):
            entry.run.size, entry.run.smaller = size, None
            try:
                return pilot(entry.r, partial(self.reload, entry), entry.run, self.items(size))
            except TooBig as error:
                entry.too_big[size] = error
                entry.r.flushall()
        return 0

    def reload(self, entry: Entry, size: int) -> Memory:
        """Empty the entry's server, load it with this size, and read its memory."""

        def fill() -> None:
            entry.loaded = self.load(entry, size)

        entry.unload.close()
        return measure_memory(entry.r, fill, self.items(size))

    def _load_and_measure(self, entries: list[Entry], bar: Any) -> None:
        for entry in entries:
            bar.set_description(f"{units.count(entry.run.size)}: loading {entry.run.name}")
            with entry.recording_failure():
                per_slot, program = slot_bytes(entry.r), find_binary(entry.launch.binary)
                entry.run.memory = memory = self.reload(entry, entry.run.size)
                memory.slot_bytes, memory.clustered = per_slot, bool(entry.launch.nodes)
                memory.growth_curves = {k: table_curve(program, k) for k in memory.table_kinds}
                entry.count_ttls()
            bar.update()
        self.measure(still_in(entries), bar)

    def _result(self, servers: dict[str, ServerFacts], runs: list[Run]) -> Result:
        setup: Setup = {
            **machine.origin(servers),  # type: ignore[typeddict-item]
            "job": self.name,
            "item": self.item,
            "size_unit": self.size_unit,
            "operations": self.operations or [""],
            "smallest_sample": self.smallest_sample,
            "seed": self.seed,
            "notes": list(dict.fromkeys(self.notes)),
            "cautions": self.cautions,
            "proof": self.proof,
            "differences": self.differences,
        }
        return Result(setup, runs, constraints={} if self.operations else {"goal": "memory"})


def _require_room(entries: list[Entry], size: int, needed: float) -> None:
    """Refuse a size at which no layout fits, or at which those that fit alone don't together."""
    refusals = [entry.too_big[size] for entry in entries if size in entry.too_big]
    if refusals and not still_in([_at(entry, size) for entry in entries]):
        raise refusals[0]
    if (total := needed * HEADROOM) > (free := copies.free_memory()):
        raise TooBig(
            f"At a size of {size:,}, these layouts would not fit in memory together: they need "
            f"about {units.memory(total)}, and {units.memory(free)} is free. Use fewer layouts, or "
            f"measure a smaller size and call .forecast({size:_}) on the result."
        )


def _at(entry: Entry, size: int) -> Entry:
    """A copy of the entry for this size. Only its largest size keeps the pilot's figures."""
    smaller = entry.run.smaller if size == entry.run.size else None
    run = replace(deepcopy(entry.run), size=size, smaller=smaller)
    run.hold_to_max_size()
    if size in entry.too_big:
        run.withdraw("left out", str(entry.too_big[size]).removesuffix("."))
    return replace(entry, run=run, series={}, sent=defaultdict(set), latencies=defaultdict(dict))
