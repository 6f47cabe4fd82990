"""From raw runs to the table that every chart and verdict reads."""

from typing import Any, NamedTuple

import pandas as pd

from keylab import units
from keylab.results.stats import MEMORY_MARGIN, Estimate, estimate, lowest, time_margin

Row = dict[str, Any]
HAZARDS = ("race", "crash", "resend")


class Metric(NamedTuple):
    label: str
    unit: str  # a key of units.FORMATS


METRICS = {
    "bytes_per_item": Metric("memory per {item}", "memory"),
    "server_us": Metric("server time", "duration"),
    "latency_us": Metric("latency", "duration"),
    "stall_us": Metric("stall", "duration"),
    "round_trips": Metric("round-trip count", "count"),
    "commands": Metric("command count", "count"),
    "wire_bytes": Metric("traffic", "memory"),
    "bytes": Metric("memory", "memory"),
    "fullest_node_share": Metric("share of memory on the fullest node", "share"),
}
SAMPLED = ("server_us", "latency_us", "stall_us", "round_trips", "commands", "wire_bytes")
COLUMNS = [
    "layout", "size", "operation", *METRICS,
    *(f"{metric}_{end}" for metric in SAMPLED for end in ("low", "high")),
    "repeats", *HAZARDS, "status", "reason", "pitfall", "basis", "growth", "doubles_at",
    "node_bytes", "largest_key_bytes", "shards", "encodings", "server", "rival", "colour",
]  # fmt: skip


def rows_of(run: dict[str, Any], operations: list[str], basis: str) -> list[Row]:
    """A row per operation. A rival that was not measured has its reason and no figures."""
    shared = {name: run[name] for name in run.keys() & set(COLUMNS)}
    shared |= {hazard: run["safety"].get(hazard) for hazard in HAZARDS}
    rival = f"{run['layout']} ({run['server']})" if run["server"] else run["layout"]
    shared |= {"rival": rival, "basis": basis}
    if memory := run["memory"]:
        total = sum(memory["node_bytes"])
        shared |= {name: memory[name] for name in ("node_bytes", "largest_key_bytes", "encodings")}
        shared |= {"bytes": total, "bytes_per_item": total / memory["items"]}
        shared["fullest_node_share"] = max(memory["node_bytes"]) / total if total else 1.0
    rows = []
    for operation in operations:
        row = {**shared, "operation": operation}
        for metric, samples in run["samples"].get(operation, {}).items():
            row |= as_columns(metric, estimate(samples)) | {"repeats": len(samples)}
        rows.append(row)
    return rows


def frame(rows: list[Row]) -> pd.DataFrame:
    # True, False or None, whichever of them this table happens to hold.
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(HAZARDS, object))


def as_columns(metric: str, figure: Estimate) -> Row:
    return {metric: figure.value, f"{metric}_low": figure.low, f"{metric}_high": figure.high}


def figure_in(row: Row, metric: str) -> Estimate:
    value: float = row[metric]
    return Estimate(value, row.get(f"{metric}_low", value), row.get(f"{metric}_high", value))


def latency_over(row: Row, rtt_ms: float) -> Estimate:
    """A row's latency if each of its round trips crossed a network."""
    pairs = zip(figure_in(row, "latency_us"), figure_in(row, "round_trips"), strict=True)
    return Estimate(*(local + trips * rtt_ms * 1000 for local, trips in pairs))


def best_of(rows: list[Row], metric: str, name: str = "rival") -> list[str]:
    """Those that nothing clearly beats on this metric."""

    def margin(row: Row) -> float:
        if metric.endswith("_us"):
            return time_margin(row["repeats"])
        return 0 if metric in ("round_trips", "commands") else MEMORY_MARGIN

    figures = {row[name]: figure_in(row, metric) for row in rows}
    return lowest(figures, {row[name]: margin(row) for row in rows})


def failed(row: Row) -> list[str]:
    return [f"a {hazard}" for hazard in HAZARDS if row[hazard] is False]


def label(row: Row, name: str = "rival") -> str:
    return str(row[name]) + " (pitfall)" * bool(row["pitfall"] and name == "rival")


def about(value: float, metric: str) -> str:
    """A measured figure in words. The sign tells readers, and nbval, that it varies by run."""
    return "≈" + units.FORMATS[METRICS[metric].unit](value)


def about_in(row: Row, metric: str) -> str:
    """A row's figure in words. A forecast time is only ever given as its interval."""
    if row["basis"] == "forecast" and metric in SAMPLED:
        return " to ".join(about(end, metric) for end in figure_in(row, metric)[1:])
    return about(row[metric], metric)


def one_of(value: Any, known: Any, what: str) -> Any:
    if value not in known:
        raise ValueError(f"there is no {what} {value!r}, only {', '.join(map(str, known))}")
    return value
