"""Measure rivals side by side at one size: a fresh server each, sampled in shuffled rounds."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from random import Random
from typing import Any

from keylab import units
from keylab.forecasts import past_its_limit
from keylab.job import Job
from keylab.lab.growth import growth_curve, slot_bytes
from keylab.lab.loading import load
from keylab.lab.memory import measure_memory
from keylab.lab.timing import Series, Stopwatch, WrongAnswer
from keylab.layout import Client, Layout
from keylab.servers.cluster import start
from keylab.servers.processes import find_binary
from keylab.shards import Sharded


@dataclass
class Rival:
    """A layout on one kind of server, and what is known of it before measuring."""

    layout: type[Layout]
    server: str
    launch: dict[str, Any]  # the arguments of `start`
    colour: int
    status: str = "ok"  # or "wrong", "fails" or "left out"
    reason: str = ""
    safety: dict[str, bool | None] = field(default_factory=dict)

    def run(self, size: int) -> dict[str, Any]:
        """The record that a result keeps for this rival at one size, as yet without figures."""
        run: dict[str, Any] = {
            "layout": self.layout.__name__,
            "server": self.server,
            "size": size,
            "status": self.status,
            "reason": self.reason,
            "max_size": self.layout.max_size,
            "pitfall": self.layout.pitfall,
            "safety": self.safety,
            "colour": self.colour,
            "memory": None,
            "samples": {},
        }
        too_large = self.status == "ok" and size > (run["max_size"] or size)
        return run | past_its_limit(run["max_size"]) if too_large else run


@dataclass(frozen=True)
class Plan:
    job: Job
    operations: Sequence[str]
    seed: int
    rounds: int
    budget: float


def measure_size(plan: Plan, rivals: Sequence[Rival], size: int, bar: Any) -> list[dict[str, Any]]:
    """One run per rival. The bar moves two steps for each rival that is measured."""
    runs = [rival.run(size) for rival in rivals]
    entered = [
        (rival, run) for rival, run in zip(rivals, runs, strict=True) if run["status"] == "ok"
    ]
    timed: list[tuple[dict[str, Any], str, Series]] = []
    with _servers([rival for rival, _ in entered]) as clients:
        for (rival, run), r in zip(entered, clients, strict=True):
            bar.set_description(f"{units.count(size)}: loading {run['layout']}")
            with _recording_failure(run):
                timed += [(run, *pair) for pair in _prepare(plan, rival, r, run).items()]
            bar.update()
        bar.set_description(f"{units.count(size)}: timing")
        rng = Random(plan.seed)
        for round_number in range(1, plan.rounds + 1):
            for run, _, series in rng.sample(timed, len(timed)):
                if run["status"] == "ok":
                    with _recording_failure(run):
                        series.take(round_number)
            bar.update(len(entered) / plan.rounds * 0.999)  # float error must not pass the total
    for run, operation, series in timed:
        if run["status"] == "ok":
            run["samples"][operation] = series.samples
    return runs


def _prepare(plan: Plan, rival: Rival, r: Client, run: dict[str, Any]) -> dict[str, Series]:
    workload = plan.job.workload(run["size"], plan.seed)
    per_slot = {"slot_bytes": slot_bytes(r), "clustered": bool(rival.launch["nodes"])}
    memory = measure_memory(
        r, lambda: load(r, plan.job.build(rival.layout, r), workload), workload.item_count
    )
    program = find_binary(rival.launch["binary"])
    curves = {kind: growth_curve(program, kind) for kind in dict.fromkeys(memory.table_kinds)}
    run["memory"] = {**asdict(memory), "growth_curves": curves, **per_slot}
    layout = plan.job.build(rival.layout, r)
    if isinstance(layout, Sharded):
        run["shards"] = len(layout.homes())
    stopwatch = Stopwatch(r, layout)
    return {
        operation: Series(
            stopwatch, workload.trials(operation), run["size"], plan.rounds, plan.budget
        )
        for operation in plan.operations
    }


@contextmanager
def _servers(rivals: Sequence[Rival]) -> Iterator[list[Client]]:
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # a cluster spends two seconds waiting
            clients = list(
                pool.map(lambda rival: stack.enter_context(start(**rival.launch)), rivals)
            )
        yield clients


@contextmanager
def _recording_failure(run: dict[str, Any]) -> Iterator[None]:
    """One rival's failure is a finding, and must not cost the others their figures."""
    try:
        yield
    except WrongAnswer as error:
        run.update(status="wrong", reason=str(error), memory=None)
    except Exception as error:
        run.update(status="fails", reason=f"{type(error).__name__}: {error}", memory=None)
