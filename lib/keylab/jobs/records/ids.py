"""The ids that a larger data set would have, judged by those of a smaller one."""

from __future__ import annotations

from collections.abc import Callable
from string import ascii_letters, digits

DENSE = 10  # numbers this close together on average come from a counter
MOST_DIGITS = 19
ALPHABET = ascii_letters + digits


class IdPattern:
    """Either one stem and a number, as in `u17` or `0042`, or anything else."""

    def __init__(self) -> None:
        self.numbered, self.count = True, 0
        self.stem, self.lowest, self.highest, self.width = "", 0, 0, 1

    def see(self, record_id: str) -> None:
        if not self.numbered:
            return
        stem = record_id.rstrip(digits)
        ending = record_id[len(stem) :]
        if not self.count and ending:
            self.stem, self.lowest = stem, 10**MOST_DIGITS
        self.count += 1
        self.numbered = stem == self.stem and 0 < len(ending) <= MOST_DIGITS
        if self.numbered:
            number = int(ending)
            self.lowest, self.highest = min(self.lowest, number), max(self.highest, number)
            if ending[0] == "0":
                self.width = max(self.width, len(ending))

    def maker(self, count: int, target: int) -> Callable[[int, str], str]:
        """Makes `count` distinct ids, as long as those of `target` records would be.

        The function takes an index below `count`, and the id that the record really had.
        """
        target = max(target, count)
        if self.numbered:
            span = self.highest - self.lowest + 1
            if span <= DENSE * self.count:
                span = span * target // self.count
            span = max(span, target)
            return lambda index, _: (
                f"{self.stem}{self.lowest + index * span // count:0{self.width}}"
            )
        width = next(width for width in range(1, 64) if len(ALPHABET) ** width >= target)

        def same_length(index: int, original: str) -> str:
            code = "".join(
                ALPHABET[index // len(ALPHABET) ** place % len(ALPHABET)] for place in range(width)
            )
            return original.encode()[:-width].decode(errors="ignore") + code

        return same_length
