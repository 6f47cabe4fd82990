"""Which fields hold the id, and the ids that a larger data set would have."""

from collections.abc import Callable, Mapping
from string import ascii_letters, digits
from typing import Any

DENSE = 10  # numbers this close together on average come from a counter
MOST_DIGITS = 19
ALPHABET = ascii_letters + digits


def canonical(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "_".join(name.lower().split())


def key_columns(key: str | None) -> set[str]:
    """The columns that the key may name: itself, or the parts of `title,year`."""
    return set(map(canonical, [key, *key.split(",")])) if key else {"id"}


def path_to(name: str, record: Any) -> list[str] | None:
    """The fields that lead to `name`, in any letter case, or to a nested one as in `_id.$oid`."""
    if not isinstance(record, Mapping):
        return None
    if name in record:
        return [name]
    for field in map(str, record):
        if canonical(field) == canonical(name):
            return [field]
    outer, dot, inner = name.partition(".")
    if dot and (start := path_to(outer, record)) and (rest := path_to(inner, record[start[0]])):
        return start + rest
    return None


def take(record: dict[str, Any], path: list[str]) -> Any:
    """Remove and return the value, if any. Nested objects are copied: they are the user's."""
    field, *rest = path
    if not rest:
        return record.pop(field, None)
    if not isinstance(record.get(field), Mapping):
        return None
    record[field] = dict(record[field])
    value = take(record[field], rest)
    if not record[field]:
        del record[field]
    return value


class IdPattern:
    """Either one stem and a number, as in `u17` or `0042`, or anything else."""

    def __init__(self) -> None:
        self.count = self.others = 0  # ids that fit the pattern, and ids that don't
        self.stem, self.lowest, self.highest, self.width = "", 10**MOST_DIGITS, 0, 1

    @property
    def numbered(self) -> bool:
        """A stray `Total` or `admin` doesn't stop the rest from being a counter."""
        return self.count > self.others and self.others <= max(1, self.count // 100)

    @property
    def gap(self) -> float:
        """The mean distance between the numbers."""
        return max((self.highest - self.lowest + 1) / max(self.count, 1), 1)

    @property
    def dense_integers(self) -> bool:
        return not self.others and not self.stem and self.width == 1 and self.gap <= DENSE

    def see(self, record_id: str) -> None:
        stem = record_id.rstrip(digits)
        ending = record_id[len(stem) :]
        if not 0 < len(ending) <= MOST_DIGITS or (self.count and stem != self.stem):
            self.others += 1
            return
        self.count, self.stem, number = self.count + 1, stem, int(ending)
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
            if self.gap <= DENSE:
                span = span * target // self.count
            span, lowest = max(span, target), self.lowest
            template = f"{self.stem.replace('%', '%%')}%0{self.width}d"
            return lambda index, _: template % (lowest + index * span // count)
        width = next(width for width in range(1, 64) if len(ALPHABET) ** width >= target)

        def same_length(index: int, original: str) -> str:
            code = "".join(
                ALPHABET[index // len(ALPHABET) ** place % len(ALPHABET)] for place in range(width)
            )
            return original.encode()[:-width].decode(errors="ignore") + code

        return same_length
