"""The order in which operations get the items. Checks, timing and load all use it."""

import math
from collections.abc import Iterator
from itertools import count

GOLDEN_SHARE = (math.sqrt(5) - 1) / 2  # Steps of this share cover a range evenly from the start.


def item_numbers(size: int, first: int = 0, step: int = 1) -> Iterator[int]:
    """The numbers below `size` over and over: 0, the last, and then the rest in scattered order.

    `first` and `step` pick from that order, as in a slice.
    """
    between = max(size - 2, 1)
    stride = next(n for n in count(round(between * GOLDEN_SHARE)) if math.gcd(n, between) == 1)
    for turn in count(first, step):
        place = turn % size
        yield (0, size - 1)[place] if place < 2 else 1 + (place - 1) * stride % between
