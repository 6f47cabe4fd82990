"""Refuse a size that would not fit, before any of it is loaded."""

from keylab import units
from keylab.errors import TooBig
from keylab.job import Job
from keylab.lab import machine
from keylab.lab.loading import load
from keylab.lab.memory import measure_memory
from keylab.layout import Client, Layout
from keylab.servers.wire import node_clients

PILOT_ITEMS = 2_000  # past the compact encodings, which would flatter the estimate
HEADROOM = 1.5  # for rehashing, fragmentation, scratch keys and the client's own copies


def estimate_bytes(r: Client, job: Job, layout: type[Layout], size: int, seed: int) -> float:
    """The memory needed at `size`, from a small load on a server that the lab owns."""
    items = job.workload(size, seed).item_count
    pilot = job.workload(min(size, PILOT_ITEMS), seed)
    if pilot.item_count > 10 * PILOT_ITEMS:  # each unit of size holds many items
        pilot = job.workload(max(1, pilot.size * 10 * PILOT_ITEMS // pilot.item_count), seed)
    memory = measure_memory(r, lambda: load(r, job.build(layout, r), pilot), pilot.item_count)
    needed = memory.total / pilot.item_count * items
    limit = sum(node.info("memory")["maxmemory"] for node in node_clients(r))
    if limit and needed > limit:
        raise TooBig(
            f"{layout.__name__} needs about {units.memory(needed)} at {size:,} {job.size_unit}, "
            f"and maxmemory is {units.memory(limit)}. Use a smaller size."
        )
    return needed


def require_room(needed: float, job: Job, size: int) -> None:
    if needed * HEADROOM > (free := machine.free_memory()):
        raise TooBig(
            f"{size:,} {job.size_unit} in these layouts would not fit in memory: they need about "
            f"{units.memory(needed * HEADROOM)}, and {units.memory(free)} is free. Use fewer "
            f"layouts, or measure a smaller size and call .forecast({size:_}) on the result."
        )
