"""Pilot loads, which refuse a size that would not fit and show how memory grows."""

from collections.abc import Callable
from contextlib import suppress

from keylab import units
from keylab.errors import TooBig
from keylab.lab import machine
from keylab.layout import Client
from keylab.results.runs import Memory, Run
from keylab.servers.wire import node_clients

SMALLEST_PILOT, LARGEST_PILOT, PILOT_STEP = 5, 100_000, 8
TELLING_ITEMS = 1_000  # A smaller load may be mostly fixed costs, or still compact.
HEADROOM = 1.5  # for rehashing, fragmentation, scratch keys and the client's own copies


def pilot(r: Client, load: Callable[[int], Memory], run: Run, items: int, taken: float) -> float:
    """Load ever more, up to a quarter of `run.size`, and return the bytes that it will need.

    Each load is extrapolated from the one before: a small one only as far as the next, and the
    others to `items`. The last is kept as `run.smaller`. `taken` is what other layouts will need.
    """
    largest, needed = min(run.size // 4, LARGEST_PILOT), 0.0
    sizes = (largest // PILOT_STEP**power for power in reversed(range(5)))
    for size in (size for size in sizes if size >= SMALLEST_PILOT):
        before = run.smaller
        with suppress(Exception):  # A layout need not work at a size that nobody asked for.
            run.smaller = load(size)
        if before and (last := run.smaller) and last.items > before.items:
            slope = max(last.total - before.total, 0) / (last.items - before.items)
            telling = size == largest or last.items >= TELLING_ITEMS
            reach = items if telling else last.items * PILOT_STEP
            needed = last.total + slope * (reach - last.items)
            _require_room(r, run, needed, taken)
    return needed


def _require_room(r: Client, run: Run, needed: float, taken: float) -> None:
    limit = sum(node.info("memory")["maxmemory"] for node in node_clients(r))
    if limit and needed > limit:
        raise TooBig(
            f"{run.name} needs about {units.memory(needed)} at a size of {run.size:,}, "
            f"and maxmemory is {units.memory(limit)}. Use a smaller size."
        )
    if (total := (needed + taken) * HEADROOM) > (free := machine.free_memory()):
        raise TooBig(
            f"At a size of {run.size:,}, these layouts would not fit in memory: they need about "
            f"{units.memory(total)}, and {units.memory(free)} is free. Use fewer layouts, or "
            f"measure a smaller size and call .forecast({run.size:_}) on the result."
        )
