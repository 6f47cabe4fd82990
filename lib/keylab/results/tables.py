"""From raw runs to the rows that every table, chart and verdict reads."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from keylab import units
from keylab.results.runs import HAZARDS, Run, Safety
from keylab.results.stats import MEMORY_MARGIN, Estimate, estimate, exactly, is_beaten, time_margin


class Metric(NamedTuple):
    label: str
    unit: str  # a key of units.FORMATS


OF_MEMORY = {
    "bytes_per_item": Metric("memory per {item}", "memory"),
    "bytes": Metric("memory", "memory"),
    "fullest_node_share": Metric("share of memory on the fullest node", "share"),
    "ttl_share": Metric("share of keys with a TTL", "share"),
}
SAMPLED = {
    "server_us": Metric("server time", "duration"),
    "latency_us": Metric("latency", "duration"),
    "stall_us": Metric("stall", "duration"),
    "round_trips": Metric("round-trip count", "count"),
    "commands": Metric("command count", "count"),
    "wire_bytes": Metric("traffic", "memory"),
}
OF_GROWTH = {"bytes_per_call": Metric("growth per call", "memory")}
UNDER_LOAD = {
    "calls_per_second": Metric("calls a second", "count"),
    "p50_us": Metric("callers' p50", "duration"),
    "p99_us": Metric("callers' p99", "duration"),
    "round_trips_under_load": Metric("round trips under load", "count"),
    "server_busy": Metric("the server's busy time", "share"),
    "neighbour_p50_us": Metric("neighbours' p50", "duration"),
    "neighbour_p99_us": Metric("neighbours' p99", "duration"),
    "neighbour_max_us": Metric("neighbours' longest wait", "duration"),
    "idle_p50_us": Metric("neighbours' p50 when idle", "duration"),
    "idle_p99_us": Metric("neighbours' p99 when idle", "duration"),
    "idle_max_us": Metric("neighbours' longest wait when idle", "duration"),
}
METRICS = {**OF_MEMORY, **SAMPLED, **OF_GROWTH, **UNDER_LOAD}
IDLE_FACTOR = 2  # Waits on an idle server differ this much from one second to the next.
UNKNOWN = exactly(math.nan)


@dataclass(frozen=True)
class Row:
    """One operation of one run. A figure that was neither measured nor forecast is absent."""

    run: Run
    operation: str
    basis: str  # measured, recorded or forecast
    figures: dict[str, Estimate]
    repeats: int = 0
    growth: float = math.nan  # latency's exponent between the two nearest measured sizes
    doubles_at: float = math.nan

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def label(self) -> str:
        return f"{self.name} (pitfall)" if self.run.pitfall else self.name

    @property
    def memory(self) -> float:
        return self.figures["bytes"].value if "bytes" in self.figures else math.inf

    def about(self, metric: str) -> str:
        """A figure in words. Memory that is uncertain by more than 2% is given with its range."""
        value, low, high = self.figures[metric]
        if metric in OF_MEMORY and high > value * 1.02:
            return f"{about(value, metric)} ({about(low, metric)} to {about(high, metric)})"
        return about(value, metric)

    def with_times_of(self, other: "Row") -> "Row":
        times = {metric: other.figures[metric] for metric in SAMPLED if metric in other.figures}
        return replace(self, figures=self.figures | times, repeats=other.repeats)

    def latency_over(self, rtt_ms: float) -> Estimate:
        """The latency if each round trip crossed a network."""
        pairs = zip(self.figures["latency_us"], self.figures["round_trips"], strict=True)
        return Estimate(*(local + trips * rtt_ms * 1000 for local, trips in pairs))


def memory_figures(run: Run) -> dict[str, Estimate]:
    if not (memory := run.memory):
        return {}
    unread = max(1 - memory.items_read / round(memory.items), 0)
    error = memory.error + memory.sampling_error * math.sqrt(unread)
    total = Estimate(*(memory.total * max(1 + side * error, 0) for side in (0, -1, 1)))
    ttls = {} if run.ttl_share is None else {"ttl_share": exactly(run.ttl_share)}
    return ttls | {
        "bytes": total,
        "bytes_per_item": Estimate(*(end / memory.items for end in total)),
        "fullest_node_share": exactly(max(memory.node_bytes) / memory.total if memory.total else 1),
    }


def row_of(run: Run, operation: str, basis: str) -> Row:
    figures, repeats = memory_figures(run), 0
    if operation in run.samples:
        samples = run.samples[operation]
        figures |= {metric: estimate(samples[metric]) for metric in SAMPLED}
        repeats = len(samples["latency_us"])
        if slowest := run.slowest_stalls.get(operation):
            figures["stall_us"] = exactly(slowest)
        if counted := run.round_trips.get(operation):
            figures["round_trips"] = exactly(sum(counted) / len(counted))
    if (growth := run.growth.get(operation)) and growth.bytes_per_call is not None:
        figures["bytes_per_call"] = exactly(growth.bytes_per_call)
    if load := run.loads.get(operation):
        figures |= {metric: exactly(getattr(load, metric)) for metric in UNDER_LOAD}
    return Row(run, operation, basis, figures, repeats)


def frame(rows: list[Row]) -> pd.DataFrame:
    # The hazards are True, False or None, whichever of them this table happens to hold.
    return pd.DataFrame(map(_columns, rows)).astype(dict.fromkeys(HAZARDS, object))


def _columns(row: Row) -> dict[str, Any]:
    run, memory, load = row.run, row.run.memory, row.run.loads.get(row.operation)
    columns: dict[str, Any] = {"layout": run.layout, "size": run.size, "operation": row.operation}
    for metric in [*OF_MEMORY, *SAMPLED, *OF_GROWTH]:
        columns[metric] = row.figures.get(metric, UNKNOWN).value
    if load:
        columns |= {
            name: getattr(load, name)
            for name in [*UNDER_LOAD, "limited_by", "clients", "paused_us"]
        }
    for metric in ["bytes", *SAMPLED]:
        _, columns[f"{metric}_low"], columns[f"{metric}_high"] = row.figures.get(metric, UNKNOWN)
    answer_errors = {} if row.basis == "forecast" else run.answer_errors
    return columns | {
        "repeats": row.repeats or math.nan,
        "answer_error": answer_errors.get(row.operation, math.nan),
        **{hazard: run.safety.get(hazard) for hazard in HAZARDS},
        "status": run.status,
        "reason": run.reason,
        "pitfall": run.pitfall,
        "basis": row.basis,
        "growth": row.growth,
        "doubles_at": row.doubles_at,
        "node_bytes": memory.node_bytes if memory else None,
        "largest_key_bytes": memory.largest_key_bytes if memory else None,
        "shards": run.shards,
        "encodings": memory.encodings if memory and row.basis != "forecast" else None,
        "server": run.server,
        "rival": run.name,
    }


def best_of(rows: list[Row], metric: str) -> list[Row]:
    """The rows that no other row clearly beats on this metric."""
    costs = [_cost(row, metric) for row in rows]
    return [row for row, cost in zip(rows, costs, strict=True) if not is_beaten(cost, costs)]


def within_idle(rows: Sequence[Row], metric: str) -> bool:
    """Whether the metric is a neighbour's wait, and is so short that it may be only noise."""
    idle = metric.replace("neighbour_", "idle_")
    if idle == metric:
        return False
    longest, when_idle = (max(row.figures[name].value for row in rows) for name in (metric, idle))
    return longest <= when_idle * IDLE_FACTOR


def _cost(row: Row, metric: str) -> tuple[Estimate, float]:
    """The figure as something to keep low, and the margin by which another has to beat it."""
    figure = row.figures[metric]
    if metric == "calls_per_second":
        each = 1 / figure.value  # If the server was not the limit, the true cost may be any lower.
        servers_own = row.run.loads[row.operation].limited_by == "server"
        return Estimate(each, each if servers_own else 0, each), time_margin(1)
    if metric in UNDER_LOAD:  # A wait that may be all noise may really be as low as 0.
        return figure._replace(low=0) if within_idle([row], metric) else figure, time_margin(1)
    if metric in OF_MEMORY:  # A sample's error is much the same for every layout, so is left out.
        return exactly(figure.value), MEMORY_MARGIN
    if metric.endswith("_us"):
        return figure, time_margin(row.repeats)
    return figure, MEMORY_MARGIN if METRICS[metric].unit == "memory" else 0


def hazards(safety: Safety, outcome: bool | None) -> list[str]:
    """The hazards that have this outcome, as in ["a race", "a crash"]."""
    return [f"a {hazard}" for hazard in HAZARDS if safety.get(hazard) is outcome]


def either(names: Sequence[str]) -> str:
    """A list to follow a "not", as in "a race or a crash"."""
    return " or ".join(units.listing(names).rsplit(" and ", 1))


def about(value: float, metric: str) -> str:
    """A measured figure in words. The ≈ tells readers and nbval that it varies between runs."""
    return "≈" + units.FORMATS[METRICS[metric].unit](value)


def share_off(error: float) -> str:
    """How far off an answer is, in words. The smallest errors must not be rounded to 0%."""
    return f"≈{units.share(error)} off" if error >= 1e-6 else f"{error * 100:.1e}% off"


def one_of(value: str, known: Collection[str], what: str) -> str:
    if value not in known:
        raise ValueError(f"there is no {what} {value!r}, only {', '.join(known)}")
    return value
