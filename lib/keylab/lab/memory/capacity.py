"""Small trial loads, which show how a layout's memory grows and whether a size will fit."""

from collections.abc import Callable

from keylab import units
from keylab.errors import TooBig
from keylab.forecasts import SIZE_CLASS_STEP
from keylab.layout import Client
from keylab.results.runs import Memory, Run
from keylab.servers import copies
from keylab.servers.wire import node_clients

SMALLEST_PILOT, LARGEST_PILOT, PILOT_STEP = 5, 100_000, 8
RELIABLE_ITEMS = 1_000  # A smaller load may be mostly fixed costs, or still in a compact encoding.
HEADROOM = 1.5  # for rehashing, fragmentation, scratch keys and the client's own copies


def pilot(r: Client, load: Callable[[int], Memory], run: Run, items: int) -> float:
    """Estimate the bytes that the layout needs for `items`, and raise TooBig if they won't fit.

    The loads grow to a quarter of `run.size`, and the last is kept as `run.smaller`. A small load
    is used only to check that the next one will fit. Nothing is extrapolated past a load that
    failed: the layout is expected to fail at the full size too, and to give its own reason there.
    """
    largest, needed = min(run.size // 4, LARGEST_PILOT), 0.0
    sizes = (largest // PILOT_STEP**power for power in reversed(range(5)))
    for size in (size for size in sizes if size >= SMALLEST_PILOT):
        before = run.smaller
        try:
            run.smaller = last = load(size)
        except Exception:  # A layout need not work at a size that nobody asked for.
            needed = before.total if before else 0
            continue
        if before and last.items > before.items:
            reliable = size == largest or last.items >= RELIABLE_ITEMS
            needed = _extrapolated(before, last, items if reliable else last.items * PILOT_STEP)
            _require_room(r, run.size, needed)
    return needed


def _extrapolated(before: Memory, last: Memory, items: float) -> float:
    slope = max(last.total - before.total, 0) / (last.items - before.items)
    needed = last.total + slope * (items - last.items)
    strings = sum(last.encodings.values())
    # The same few strings, such as bitmaps, cannot grow past the server's limit for a string.
    if last.string_bytes and strings == sum(before.encodings.values()):
        return min(needed, strings * last.string_limit * SIZE_CLASS_STEP)
    return needed


def _require_room(r: Client, size: int, needed: float) -> None:
    limit = sum(node.info("memory")["maxmemory"] for node in node_clients(r))
    if limit and needed > limit:
        raise TooBig(
            f"a size of {size:,} needs ≈{units.memory(needed)}, and maxmemory is "
            f"{units.memory(limit)}. Use a smaller size."
        )
    if needed * HEADROOM > (free := copies.free_memory()):
        raise TooBig(
            f"a size of {size:,} would not fit in memory: it needs ≈{units.memory(needed)} and "
            f"half as much again to work in, and ≈{units.memory(free)} is free. Measure a smaller "
            f"size, and call .forecast({size:_}) on the result."
        )
