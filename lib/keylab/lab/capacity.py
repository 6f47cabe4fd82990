"""Refuse a size that would not fit, before any of it is loaded."""

from collections.abc import Callable
from contextlib import suppress

from keylab import units
from keylab.errors import TooBig
from keylab.lab import machine
from keylab.layout import Client
from keylab.results.runs import Memory, Run
from keylab.servers.wire import node_clients

PILOT_SIZES = (16, 128, 1_024, 2_048)  # the last two are past the compact encodings
LARGE_PILOT = 2_000_000  # bytes: its items are so large that their encoding hardly matters
FAR_BELOW = 200  # no change of encoding multiplies memory by this
HEADROOM = 1.5  # for rehashing, fragmentation, scratch keys and the client's own copies


def estimate_bytes(
    r: Client, pilot: Callable[[int], Memory], size: int, items: int, run: Run
) -> float:
    """The memory needed at `size`, by the slope between two small loads."""
    limit = sum(node.info("memory")["maxmemory"] for node in node_clients(r))
    room, needed = min(limit or float("inf"), machine.free_memory()), 0.0
    last: Memory | None = None
    for pilot_size in (each for each in PILOT_SIZES if each <= size):
        with suppress(Exception):  # if it fails at the size asked for, that is reported then
            before, last = last, pilot(pilot_size)
            if before:
                slope = max(last.total - before.total, 0) / (last.items - before.items)
                needed = last.total + slope * (items - last.items)
                at_most = last.total / last.items * items * FAR_BELOW
                if last.total > LARGE_PILOT or 0 < at_most < room:
                    break
    if limit and needed > limit:
        raise TooBig(
            f"{run.name} needs about {units.memory(needed)} at a size of {size:,}, "
            f"and maxmemory is {units.memory(limit)}. Use a smaller size."
        )
    return needed


def require_room(needed: float, size: int, size_unit: str) -> None:
    if needed * HEADROOM > (free := machine.free_memory()):
        raise TooBig(
            f"{size:,} {size_unit} in these layouts would not fit in memory: they need about "
            f"{units.memory(needed * HEADROOM)}, and {units.memory(free)} is free. Use fewer "
            f"layouts, or measure a smaller size and call .forecast({size:_}) on the result."
        )
