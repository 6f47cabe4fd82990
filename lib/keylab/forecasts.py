"""Forecast the memory at a size that was not measured, from the sizes that were.

Times are not forecast. CPU caches, early exits, and costs that the round trip hides at small sizes
make them too hard to predict for any interval to be both right and useful.
"""

import math
from dataclasses import replace
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np
import pandas as pd
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from keylab import units
from keylab.results.runs import Curve, Memory, Run, Setup
from keylab.results.tables import Row, memory_figures

PLAIN_CURVE = [(8_193, 131_072), (16_384, 131_072)]  # Redis 7.0's, for older saved results
NOTICEABLE = 0.01  # A doubling that adds less than this share of the total gets no warning.
KEYS_PER_SLOT = 6  # With this many keys to a cluster slot on average, nearly every slot is in use.
EVEN_QUANTILES = [NormalDist().inv_cdf((n + 0.5) / 40) for n in range(40)]
IN_PROPORTION = 0.25  # Two loads are in proportion if they miss it by no more than this share.
NOISE_BYTES = 512  # A larger difference between two loads is growth, however large they are.
COMPACT_SHARE = 0.1  # Compact collections matter once this share of the growth is inside them.
# A growing string gets up to 1 MB of spare room from Redis, and then up to 25% from jemalloc.
MOST_SPARE, SIZE_CLASS_STEP = 2**20, 1.25


class Table(NamedTuple):
    """A hash table that grows with the data. In a cluster, each of `copies` slots may have one."""

    entries: float
    copies: int
    curve: Curve
    fixed: float = 0  # what each copy costs as soon as it has an entry

    def bytes_at(self, scale: float) -> float:
        mean, spread, in_use = self.entries * scale, 0.0, 1.0
        if self.copies > 1:  # Keys fall into slots at random, so the tables differ in size.
            spread, in_use = math.sqrt(mean), 1 - math.exp(-mean)
        sizes = [max(round(mean + spread * z), 1) for z in EVEN_QUANTILES]
        per_entry = sum(size * _per_entry(self.curve, size) for size in sizes) / sum(sizes)
        return self.copies * (self.fixed * in_use + mean * per_entry)


def sample_size(size: int, at_most: int) -> int:
    """`size` halved until it fits. Its hash tables are as full as they will be at `size`."""
    return round(size / (1 << max(math.ceil(math.log2(size / at_most)), 0)))


def forecast_rows(runs: list[Run], setup: Setup, size: int) -> list[Row]:
    """Forecast one layout's rows at `size`. `runs` are its measurements, smallest first."""
    above = next((index for index, run in enumerate(runs) if run.size > size), len(runs) - 1)
    nearest, before = runs[above], runs[max(above - 1, 0)]
    run, doubles_at = replace(nearest, size=size, loads={}), math.nan
    run.hold_to_max_size()
    smaller = before.memory if size < nearest.size else nearest.smaller or before.memory
    if run.memory and (refusal := _string_too_long(run.memory, smaller, size / nearest.size)):
        run.withdraw("left out", refusal)
    if run.memory:
        tables = _tables(run.memory, run.shards)
        smallest = _smallest_sample(nearest, tables, setup)
        if size < runs[0].size or nearest.size < min(size, smallest):
            sizes = f"from {smallest:,} to {size:,}" if smallest < size else f"of {size:,}"
            raise ValueError(
                f"cannot forecast a size of {size:,} from the {nearest.size:,} that were measured: "
                f"measure a size {sizes} first (in a notebook, set SIZE or SIZES near the "
                "top, and run all cells)"
            )
        run.memory, remark = _by_growth(run.memory, smaller, tables, size, size / nearest.size)
        run.reason = remark or run.reason
        if run.memory and tables and not remark:
            doubles_at = _doubles_at(tables, nearest.size, size, run.memory.total)
    figures = memory_figures(run)
    return [
        Row(run, name, "forecast", figures, 0, _growth(before, nearest, name), doubles_at)
        for name in setup["operations"]
    ]


def _string_too_long(memory: Memory, smaller: Memory | None, scale: float) -> str:
    """The reason, if the longest string would outgrow the server's limit at this scale, or ""."""
    if not smaller or smaller.items >= memory.items:
        return ""
    (before, first_key), (now, key) = smaller.longest_string, memory.longest_string
    length = now + (now - before) * (scale - 1) / (1 - smaller.items / memory.items)
    # Among many strings, a longer one under a different key is a larger record, and not growth.
    if length <= memory.string_limit or not (memory.string_bytes or key == first_key):
        return ""
    return (
        f"needs a string of ≈{units.memory(length)}, and the server refuses one over "
        f"{memory.string_limit / 2**20:g} MB (proto-max-bulk-len)"
    )


def _smallest_sample(run: Run, tables: list[Table], setup: Setup) -> int:
    # While most slots are empty, each new key also pays for a slot's tables, which would mislead.
    filling = [run.size * KEYS_PER_SLOT / table.entries for table in tables if table.copies > 1]
    return math.ceil(max([setup["smallest_sample"] * run.shards, *filling]))


def _growth(before: Run, run: Run, operation: str) -> float:
    """The exponent k for which latency grew as size**k between the two runs."""
    if before is run or operation not in before.samples or operation not in run.samples:
        return math.nan
    near, far = (median(each.samples[operation]["latency_us"]) for each in (before, run))
    return math.log(far / near, run.size / before.size)


def _by_growth(
    memory: Memory, smaller: Memory | None, tables: list[Table], size: int, scale: float
) -> tuple[Memory | None, str]:
    """Forecast the memory at `scale` times the items, by how it grew from the smaller load.

    Returns the forecast and a remark. If the growth follows no known rule, the forecast is None
    and the remark says why.
    """
    forecast = _in_proportion(memory, tables, size, scale)
    if not smaller or (share := smaller.items / memory.items) > 1 / 2:
        return forecast, ""
    seen = (
        f"took ≈{units.memory(smaller.total)} for {units.count(smaller.items)} items "
        f"and ≈{units.memory(memory.total)} for {units.count(memory.items)}"
    )
    growth = memory.total - smaller.total
    same_strings = memory.string_bytes > 0 and memory.string_bytes == smaller.string_bytes
    if same_strings or (abs(growth) <= 0.02 * memory.total and growth <= NOISE_BYTES):
        return replace(memory, items=forecast.items), f"{seen}, and is taken to stay there"
    compact_growth = memory.compact_bytes - smaller.compact_bytes
    same_keys = memory.compact_keys < 1.5 * smaller.compact_keys
    if scale > 1 and same_keys and compact_growth > COMPACT_SHARE * abs(growth):
        return None, "grows inside compact collections, which will pass their encoding's limit"
    if memory.string_bytes:
        excess = smaller.string_bytes / (memory.string_bytes * share) - 1
    else:
        excess = smaller.total / max(_total(memory, tables, share), 1) - 1
    left_compact = excess < 0 and memory.encodings.keys() != smaller.encodings.keys()
    # If only the smaller load was compact, it says nothing about how the larger one will grow.
    if scale > 1 and left_compact and tables:
        return forecast, ""
    if abs(excess) > IN_PROPORTION:
        return None, f"{seen}, which is not in proportion"
    # The two loads may differ by a fixed cost, which would not grow. The range allows for that.
    forecast.error += abs(excess) * share / (1 - share)
    return forecast, ""


def _in_proportion(memory: Memory, tables: list[Table], size: int, scale: float) -> Memory:
    total, error = _total(memory, tables, scale), memory.error
    # A larger data set has longer ids. The share of short ones falls as 1/size, hence this axis.
    if memory.extra_per_item:
        sizes, extras = zip(*memory.extra_per_item, strict=True)
        total += float(np.interp(-1 / size, [-1 / each for each in sizes], extras)) * size
    if memory.string_bytes:  # A string has anything from no spare room to the most.
        length, strings = memory.string_bytes * scale, sum(memory.encodings.values())
        most = (length + min(length, MOST_SPARE * strings)) * SIZE_CLASS_STEP
        total, error = (most + length) / 2, (most - length) / (most + length)
    factor = total / memory.total if memory.total else scale
    return replace(
        memory,
        items=memory.items * scale,
        node_bytes=[round(each * factor) for each in memory.node_bytes],
        largest_key_bytes=round(memory.largest_key_bytes * factor),
        error=error,
    )


def _total(memory: Memory, tables: list[Table], scale: float) -> float:
    """The total bytes at this scale: entries grow in proportion, and hash tables in steps."""
    steps = sum(table.bytes_at(scale) - table.bytes_at(1) * scale for table in tables)
    return memory.total * scale + steps


def _tables(memory: Memory, shards: int) -> list[Table]:
    if not memory.growth_curves:
        return [Table(entries, 1, PLAIN_CURVE) for entries in memory.tables if entries > 128]
    found = list(zip(memory.table_kinds, memory.tables, strict=True))
    curves, per_slot = memory.growth_curves, memory.slot_bytes
    tables = [Table(entries, 1, curves[kind]) for kind, entries in found if kind not in per_slot]
    slots = 1
    if memory.clustered:
        slots = shards if shards > 1 else REDIS_CLUSTER_HASH_SLOTS
    for kind, fixed in per_slot.items():
        if entries := sum(entries for each, entries in found if each == kind):
            tables.append(Table(entries / slots, slots, curves[kind], fixed))
    return tables


def _per_entry(curve: Curve, entries: int) -> float:
    """A table's bytes per entry, read from the point on the curve where a table is equally full."""
    sizes, totals = zip(*curve, strict=True)
    alike = entries / 2.0 ** (math.ceil(math.log2(entries / (sizes[0] - 1))) - 1)
    return float(np.interp(math.ceil(alike), sizes, totals)) / alike


def _doubles_at(tables: list[Table], measured: int, size: int, total: int) -> float:
    """The next size at which the largest table doubles, or NaN if that would hardly matter."""
    (entries, _, curve, _), scale = max(tables), size / measured
    edges = [entries - 1 for entries, _ in curve]
    jump, edge = max((_per_entry(curve, at + 1) - _per_entry(curve, at - 1), at) for at in edges)
    if jump * scale * sum(table.entries * table.copies for table in tables) <= NOTICEABLE * total:
        return math.nan
    full = edge * 2.0 ** math.ceil(math.log2(round(entries * scale, 6) / edge))
    return math.floor(round(full * measured / entries, 6))


def nodes_needed(runs: list[Run], usable: float) -> pd.DataFrame:
    """How many primaries hold each layout's data, given that keys and shards cannot be split."""
    answers = [(run.name, *_nodes(run, usable)) for run in runs if run.status == "ok"]
    table = pd.DataFrame(answers, columns=["rival", "bytes", "nodes", "note"])
    return table.astype({"nodes": "Int64"})


def _nodes(run: Run, usable: float) -> tuple[float, int | None, str]:
    if not run.memory:
        return math.nan, None, run.reason
    total, largest = run.memory.total, run.memory.largest_key_bytes
    if run.memory.string_bytes:  # Of a few strings, the largest is at least their mean.
        largest = total // sum(run.memory.encodings.values())
    shard = total / run.shards if run.shards > 1 else 0
    if total <= usable:
        return total, 1, ""
    if largest > usable:
        return total, None, f"one key of ≈{units.memory(largest)} cannot be split"
    if shard > usable:
        return total, None, f"its {run.shards} shards are too few: create it with a larger shards="
    piece = max(shard, largest, 1)
    return total, math.ceil(round(total / piece / (usable // piece), 6)), ""
