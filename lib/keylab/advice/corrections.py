"""What the measured sample leaves out of a forecast: rare huge records, and ids at other sizes."""

from copy import copy
from functools import partial
from typing import Any

from keylab.advice.sampling import Item, Stratum
from keylab.jobs.records.job import Records
from keylab.lab.loading import load
from keylab.lab.memory import measure_memory
from keylab.layout import Client

BACKGROUND = 1_000
DECADES = [10**power for power in range(3, 12)]


def correct(
    r: Client, job: Records, layout: Any, rare: list[Stratum], runs: list[dict[str, Any]]
) -> None:
    """Measure each on a small load against the same load without it, and add it to the runs."""

    def workload_for(target: int | None) -> Any:
        other = copy(job)
        other.target = target
        return other.workload(BACKGROUND, 0)

    def bytes_of(target: int | None, replacements: list[Item]) -> int:
        workload = workload_for(target)
        workload.records[: len(replacements)] = replacements
        return measure_memory(r, partial(load, r, job.build(layout, r), workload), BACKGROUND).total

    def id_lengths(target: int | None) -> int:
        return sum(len(name) for name, _ in workload_for(target).items())

    if not runs:
        return
    plain, for_rare = bytes_of(job.target, []), 0.0
    for stratum in rare:  # in place of ordinary records: in a bucket, one affects its neighbours
        some, share = stratum.kept[:4], stratum.count / job.sample.count
        for_rare += (bytes_of(job.target, some) - plain) / len(some) * share
    for_ids: list[tuple[int, float]] = []
    by_length = {id_lengths(job.target): plain}
    for size in sorted({*DECADES, job.target or BACKGROUND}):
        if (length := id_lengths(size)) not in by_length:
            by_length[length] = bytes_of(size, [])
        for_ids.append((size, (by_length[length] - plain) / BACKGROUND))
    for run in runs:
        run["memory"]["node_bytes"][0] += round(for_rare * run["size"])
        run["memory"]["extra_per_item"] = for_ids
