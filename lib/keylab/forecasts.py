"""Figures for a size that was not measured, from the sizes that were."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from keylab import units
from keylab.results.stats import Estimate
from keylab.results.tables import SAMPLED, Row, as_columns, figure_in, rows_of

Curve = list[tuple[int, int]]  # see measure/growth.py
PLAIN_CURVE = [(8_193, 131_072), (16_384, 131_072)]  # Redis 7.0's, for a result that has none
NOTICEABLE = 0.01  # a doubling that adds less of the total is not worth a warning
LEAST_GROWTH = 0.5
KEYS_PER_SLOT = 6
EVEN_QUANTILES = [NormalDist().inv_cdf((n + 0.5) / 40) for n in range(40)]


class Table(NamedTuple):
    """A hash table that grows with the data, or one such in each of `copies` cluster slots."""

    entries: float
    copies: int
    curve: Curve
    fixed: float = 0  # bytes of each copy, whatever it holds

    def bytes_at(self, scale: float) -> float:
        mean = self.entries * scale
        spread = math.sqrt(mean) * (self.copies > 1)  # keys fall into slots by chance
        sizes = [max(round(mean + spread * z), 1) for z in EVEN_QUANTILES]
        per_entry = sum(size * _per_entry(self.curve, size) for size in sizes) / sum(sizes)
        return self.copies * (self.fixed + mean * per_entry)


def sample_size(size: int, at_most: int) -> int:
    """`size` halved until it fits. Its hash tables are as full as they will be at `size`."""
    return round(size / (1 << max(math.ceil(math.log2(size / at_most)), 0)))


def past_its_limit(max_size: int) -> dict[str, Any]:
    reason = f"takes a size of at most {max_size:,}"
    return {"status": "left out", "reason": reason, "memory": None, "samples": {}}


def forecast_rows(runs: list[dict[str, Any]], setup: dict[str, Any], size: int) -> list[Row]:
    """The rows of one rival at `size`, from its runs in order of size."""
    above = next((index for index, run in enumerate(runs) if run["size"] > size), len(runs) - 1)
    nearest = runs[above]
    operations, smallest = setup["operations"], setup["smallest_sample"] * nearest.get("shards", 1)
    if size > (nearest.get("max_size") or size):
        nearest = {**nearest, **past_its_limit(nearest["max_size"])}
    if nearest["status"] != "ok":
        return rows_of({**nearest, "size": size}, operations, "forecast")
    tables = _tables(nearest["memory"], nearest.get("shards", 1))
    for table in tables:
        if table.copies > 1:  # until every slot is in use, each key seems to cost a slot too
            smallest = max(smallest, math.ceil(nearest["size"] * KEYS_PER_SLOT / table.entries))
    if size < runs[0]["size"] or nearest["size"] < min(size, smallest):
        raise ValueError(
            f"cannot forecast a size of {size:,} from {nearest['size']:,}: "
            f"measure a size from {min(size, smallest):,} to {size:,} first"
        )
    scale = size / nearest["size"]
    run = {
        **nearest,
        "size": size,
        "memory": _memory(nearest["memory"], tables, size, scale),
        "samples": {},
    }
    rows = rows_of(run, operations, "forecast")
    if tables:
        entries, _, curve, _ = max(tables)
        jump, edge = _doubling(curve)
        added = jump * scale * sum(table.entries * table.copies for table in tables)
        if added > NOTICEABLE * rows[0]["bytes"]:
            full = edge * 2.0 ** math.ceil(math.log2(round(entries * scale, 6) / edge))
            for row in rows:
                row["doubles_at"] = math.floor(round(full * nearest["size"] / entries, 6))
    if above and runs[above - 1]["status"] == "ok":  # growth takes two sizes to see
        smaller, larger = (rows_of(each, operations, "") for each in runs[above - 1 : above + 1])
        for row, near, far in zip(rows, smaller, larger, strict=True):
            row |= _times(near, far, size)
    return rows


def _times(near: Row, far: Row, size: int) -> Row:
    fits = {metric: _along(near, far, metric, size) for metric in SAMPLED}
    (latency, growth), (server, server_growth) = fits["latency_us"], fits["server_us"]
    if server_growth and not growth:  # so far, the client's fixed cost has hidden it
        added = (max(end - far["server_us"], 0) for end in server)
        fits["latency_us"] = Estimate(*map(sum, zip(latency, added, strict=True))), server_growth
    columns = {"repeats": min(near["repeats"], far["repeats"]), "growth": fits["latency_us"][1]}
    for metric, (figure, _) in fits.items():
        columns |= as_columns(metric, figure)
    return columns


def _tables(memory: dict[str, Any], shards: int) -> list[Table]:
    if "table_kinds" not in memory:
        return [Table(entries, 1, PLAIN_CURVE) for entries in memory["tables"] if entries > 128]
    found = list(zip(memory["table_kinds"], memory["tables"], strict=True))
    curves, per_slot = memory["growth_curves"], memory.get("slot_bytes", {})
    tables = [Table(entries, 1, curves[kind]) for kind, entries in found if kind not in per_slot]
    slots = shards if shards > 1 else REDIS_CLUSTER_HASH_SLOTS
    slots = slots if memory.get("clustered") else 1
    for kind, fixed in per_slot.items():
        if entries := sum(entries for each, entries in found if each == kind):
            tables.append(Table(entries / slots, slots, curves[kind], fixed))
    return tables


def _per_entry(curve: Curve, entries: int) -> float:
    """Bytes per entry of a table just as full, within the doubling that the curve covers."""
    sizes, totals = zip(*curve, strict=True)
    alike = entries / 2.0 ** (math.ceil(math.log2(entries / (sizes[0] - 1))) - 1)
    return float(np.interp(math.ceil(alike), sizes, totals)) / alike


def _doubling(curve: Curve) -> tuple[float, int]:
    """The bytes per entry that a doubling adds, and a number of entries that just fits before."""
    edges = [entries - 1 for entries, _ in curve]
    return max((_per_entry(curve, edge + 1) - _per_entry(curve, edge - 1), edge) for edge in edges)


def _memory(memory: dict[str, Any], tables: list[Table], size: int, scale: float) -> dict[str, Any]:
    """Entries grow in proportion, and hash tables in steps."""
    measured = sum(memory["node_bytes"])
    steps = sum(table.bytes_at(scale) - table.bytes_at(1) * scale for table in tables)
    # A job may say what longer ids add at other sizes. Short ids' share falls as 1/size.
    sizes, extras = zip(*memory.get("extra_per_item", [(size, 0)]), strict=True)
    extra = float(np.interp(-1 / size, [-1 / each for each in sizes], extras)) * size
    factor = scale + (steps + extra) / measured if measured else scale
    return {
        **memory,
        "items": memory["items"] * scale,
        "node_bytes": [round(each * factor) for each in memory["node_bytes"]],
        "largest_key_bytes": round(memory["largest_key_bytes"] * factor),
        "encodings": None,
    }


def _along(smaller: Row, larger: Row, metric: str, size: int) -> tuple[Estimate, float]:
    """Follow the power law through two sizes, and give its exponent.

    Sizes are timed one after another, so a busy moment can pass for slow growth, and extrapolation
    would blow it up. Anything under LEAST_GROWTH is therefore flat.
    """
    near, far = figure_in(smaller, metric), figure_in(larger, metric)
    span = math.log(larger["size"] / smaller["size"])
    if (
        near.low <= 0
        or far.low <= 0
        or far.value < near.value * max(math.exp(LEAST_GROWTH * span), 2)
    ):
        return Estimate(far.value, min(near.low, far.low), max(near.high, far.high)), 0.0
    reach = math.log(size / larger["size"]) / span

    def through(start: float, end: float) -> float:
        return float(end * (end / start) ** reach)

    corners = [through(start, end) for start in near[1:] for end in far[1:]]
    figure = Estimate(through(near.value, far.value), min(corners), max(corners))
    return figure, math.log(far.value / near.value) / span


def nodes_needed(rows: list[Row], usable: float) -> pd.DataFrame:
    """How many primaries hold each rival's data, given that keys and shards cannot be split."""
    answers = []
    for row in rows:
        shards = row["shards"] if row["shards"] > 1 else math.inf
        nodes, note = None, ""
        if row["largest_key_bytes"] > usable:
            note = f"one key of ≈{units.memory(row['largest_key_bytes'])} cannot be split"
        elif row["bytes"] / shards > usable:
            note = f"its {shards:.0f} shards are too few: create it with a larger shards="
        else:
            piece = max(row["bytes"] / shards, row["largest_key_bytes"], 1)
            pieces_per_node = usable // piece
            nodes = math.ceil(round(row["bytes"] / piece / pieces_per_node, 6))
            nodes = 1 if row["bytes"] <= usable else nodes
        answers.append({"rival": row["rival"], "bytes": row["bytes"], "nodes": nodes, "note": note})
    return pd.DataFrame(answers, columns=["rival", "bytes", "nodes", "note"]).astype(
        {"nodes": "Int64"}
    )
