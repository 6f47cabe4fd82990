"""The order in which operations get the items. Checks, timing and load all use it."""

import math
from collections.abc import Iterator
from itertools import count

GOLDEN_SHARE = (math.sqrt(5) - 1) / 2  # Steps of this share cover a range evenly from the start.


def item_numbers(size: int, first: int = 0, step: int = 1) -> Iterator[int]:
    """The numbers below `size` over and over: 0, the last, and then the rest in scattered order.

    The steps are taken modulo `size`, so at a round size, any 100 in a row meet "every fifth item"
    or "every other" in its true share, give or take the last. `first` and `step` pick from that
    order, as in a slice.
    """
    stride = next(n for n in count(round(size * GOLDEN_SHARE)) if math.gcd(n, size) == 1) % size
    swapped = {stride: size - 1, size - 1: stride}  # so that the last comes second
    for turn in count(first, step):
        number = turn * stride % size
        yield swapped.get(number, number)
