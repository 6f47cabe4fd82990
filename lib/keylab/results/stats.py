"""Medians with intervals, and the rule that says when two figures tie."""

from collections.abc import Sequence
from math import comb
from statistics import median
from typing import NamedTuple

# Two identical servers can differ by a few percent throughout a run, which more samples can't show.
TIME_MARGIN = 0.05
MEMORY_MARGIN = 0.01
FEW_SAMPLES, FEW_SAMPLES_MARGIN = 6, 0.3  # under 6 samples no 95% interval exists


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def exactly(value: float) -> Estimate:
    return Estimate(value, value, value)


def estimate(samples: Sequence[float]) -> Estimate:
    """The median and its 95% interval from order statistics, which assumes no distribution.

    With fewer than six samples the interval is their range.
    """
    ordered, n = sorted(samples), len(samples)
    trimmed, outside = 0, 1
    while 2 * (outside := outside + comb(n, trimmed + 1)) <= 0.05 * 2**n:
        trimmed += 1
    return Estimate(median(ordered), ordered[trimmed], ordered[-1 - trimmed])


def time_margin(repeats: float) -> float:
    return TIME_MARGIN if repeats >= FEW_SAMPLES else FEW_SAMPLES_MARGIN


def is_beaten(own: tuple[Estimate, float], others: Sequence[tuple[Estimate, float]]) -> bool:
    """Whether another's whole interval lies below this one's, by the larger of their margins."""
    figure, margin = own
    return any(other.high * (1 + max(margin, theirs)) < figure.low for other, theirs in others)


def is_unclear(rivals: Sequence[Sequence[float]]) -> bool:
    """Whether one's median time is well above the least, and yet its samples still tie."""
    costs = [(estimate(samples), time_margin(len(samples))) for samples in rivals]
    return any(
        figure.value > min(other.value for other, _ in costs) * (1 + 2 * margin)
        and not is_beaten((figure, margin), costs)
        for figure, margin in costs
    )
