"""Find the fields that hold the id, and invent the ids that a larger data set would have."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from string import ascii_letters, digits
from typing import Any

from keylab.advice.limits import MOST_FIELDS

DENSE = 10  # Numbers that are at most this far apart on average are taken to be a counter.
MOST_DIGITS = 19
ALPHABET = ascii_letters + digits


@lru_cache(MOST_FIELDS)
def canonical(name: str) -> str:
    """A column's name in lower case, with underscores for spaces."""
    return "_".join(name.lower().split())


def key_columns(key: str | None) -> set[str]:
    """The columns that `key` may mean: the whole text, or each part of one like `title,year`."""
    return set(map(canonical, [key, *key.split(",")])) if key else {"id"}


def key_names(key: str | None, first: Mapping[str, Any]) -> list[str]:
    """The fields of the first record that make up the id. If empty, the ids are row numbers."""
    if (whole := _field(key or "id", first)) in first:
        return [whole]
    return [name.strip() for name in key.split(",")] if key else []


def _field(name: str, record: Mapping[str, Any]) -> str:
    """The record's own spelling of `name`, if it has one."""
    spellings = (field for field in record if canonical(str(field)) == canonical(name))
    return name if name in record else next(spellings, name)


def take(record: dict[str, Any], name: str) -> Any:
    """Remove and return a field, or a nested one as in `_id.$oid`. KeyError if there is none."""
    field = _field(name, record)
    if field in record:
        return record.pop(field)
    outer, _, inner = name.partition(".")
    field = _field(outer, record)
    if not isinstance(record.get(field), Mapping):
        raise KeyError(name)
    record[field] = dict(record[field])  # a copy, since the nested object is the user's
    value = take(record[field], inner)
    if not record[field]:
        del record[field]
    return value


class IdPattern:
    """Learns whether the ids are a fixed stem followed by a number, as in `u17` or `0042`."""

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
