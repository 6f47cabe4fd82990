"""Correct measured memory for rare huge records and longer ids, and bound its sampling error."""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from keylab.advice.question import Question
from keylab.jobs.records.workload import Stretched
from keylab.lab.memory.readings import measure_memory
from keylab.layout import Client
from keylab.results.runs import Memory, Run

Fill = Callable[[Client, Stretched], object]
Costs = list[tuple[float, float]]  # pairs of a share of the records and the bytes of each of them

SMALL_LOAD = 1_000  # records in the extra loads that measure a correction
DECADES = [10**power for power in range(3, 12)]
NOTICEABLE = 0.001  # A smaller share of the total is not worth correcting.
# These cover 95% of samples from long-tailed sizes, as the tests show by simulation.
STANDARD_ERRORS, UNSEEN_RECORDS = 2.5, 8
SIZE_CLASS_SPREAD = 0.05  # what the allocator's rounding adds to the spread of sizes


def _bytes(r: Client, fill: Fill, workload: Stretched) -> int:
    return measure_memory(r, lambda: fill(r, workload), workload.size).total


def allow_for_rounding(r: Client, question: Question, memory: Memory, fill: Fill) -> None:
    """Correct for rare, huge records, whose number in the measured set had to be rounded.

    By its share of the input, such a record might belong there 0.1 or 2.5 times, but it appears 0
    or 2 times. Its cost is measured separately, and the missing fraction is added or subtracted.
    """
    sample, size = question.sample, question.measured
    for size_class, included in zip(sample.classes, sample.counts(size), strict=True):
        missing = size_class.count / sample.count * size - included
        if abs(missing) * (size_class.bytes / size_class.count - sample.mean_bytes) > (
            NOTICEABLE * memory.total
        ):
            workload = sample.stretched(SMALL_LOAD, question.target, question.seed)
            without = _bytes(r, fill, workload)
            workload.records = [size_class.kept[0], *workload.records[1:]]
            memory.node_bytes[0] += round(missing * (_bytes(r, fill, workload) - without))


def allow_for_ids(r: Client, question: Question, run: Run, fill: Fill) -> None:
    """Correct for the length of the ids, which grows with the size of the data set.

    The run was loaded with ids as long as those at the target size. This resets its memory to what
    it would be with the ids of its own size. It also records, for each power of ten, how much the
    ids of that size add to a record, so that any size can be forecast.
    """
    assert run.memory
    by_length: dict[int, float] = {}
    costs = []
    for size in DECADES:
        workload = question.sample.stretched(SMALL_LOAD, size, question.seed)
        length = sum(len(name) for name, _ in workload.items())
        if length not in by_length:
            by_length[length] = _bytes(r, fill, workload) / SMALL_LOAD
        costs.append(by_length[length])
    costs = list(accumulate(costs, max))  # longer ids never cost less, whatever the noise
    # Between two powers of ten, the share of shorter ids falls as 1/size.
    own, target = np.interp([-1 / run.size, -1 / question.target], -1 / np.array(DECADES), costs)
    run.memory.node_bytes[0] += round((own - target) * run.size)
    run.memory.extra_per_item = [
        (size, float(cost - own)) for size, cost in zip(DECADES, costs, strict=True)
    ]
    run.smaller = None  # The set repeats its records, so a smaller load would show nothing.


def allow_for_sampling(memory: Memory, count: int, costs: Costs, doubt: float = 0) -> None:
    """Set the 95% bound for an input of `count` records, widened by `doubt` bytes a record."""
    each, mean = max(memory.total / memory.items, 1), sum(share * cost for share, cost in costs)
    memory.items_read = count
    memory.sampling_error = (margin(costs, count, each) + doubt) / max(each, mean / 2)


def margin(costs: Costs, count: int, each: float) -> float:
    """How far the mean of `count` records may lie from that of all, in bytes.

    A sample from a long tail usually lacks the largest records, and so has both too low a mean and
    too small a spread. Hence the allowance for a few more like its largest.
    """
    mean = sum(share * cost for share, cost in costs)
    spread = math.sqrt(sum(share * (cost - mean) ** 2 for share, cost in costs))
    error = math.hypot(spread, SIZE_CLASS_SPREAD * each) / math.sqrt(count)
    largest = max(cost for _, cost in costs)
    return STANDARD_ERRORS * error + UNSEEN_RECORDS * (largest - mean) / count
