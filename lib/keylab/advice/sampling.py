"""Sample any number of records in bounded memory, and keep the distribution of their sizes."""

import datetime
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, cycle, islice, pairwise
from numbers import Integral
from random import Random
from typing import Any
from uuid import UUID

from keylab.advice.ids import IdPattern, key_names, take
from keylab.advice.limits import MOST_BYTES, MOST_FIELDS, MOST_NESTING, too_deep, too_large
from keylab.errors import FormatError, TooBig
from keylab.jobs.records.base import Record, Schema, to_json
from keylab.jobs.records.workload import Item, Stretched

ID_TYPES = str | Integral | UUID | Decimal | datetime.date
CLASSES_PER_DOUBLING = 4
KEPT_RECORDS, KEPT_BYTES = 5_000, 1_000_000  # in each size class
IDS_REMEMBERED = 1_000_000  # a repeat of any later id goes unnoticed


@dataclass
class SizeClass:
    """Records of about the same size: their exact count and bytes, and up to `room` examples."""

    room: int
    count: int = 0
    bytes: int = 0
    kept: list[Item] = field(default_factory=list)

    def offer(self, item: Item, size: int, rng: Random) -> None:
        """Reservoir sampling: `kept` is always a random subset, in random order."""
        self.count += 1
        self.bytes += size
        if len(self.kept) < self.room:
            self.kept.insert(rng.randrange(self.count), item)
        elif (place := rng.randrange(self.count)) < self.room:
            self.kept[place] = item


class RecordSample:
    def __init__(self, rows: Iterable[tuple[str, Any]], key: str | None, seed: int = 0) -> None:
        self.count = 0
        self.ids = IdPattern()
        self.as_text: dict[str, str] = {}  # the type of each field that JSON cannot hold as it is
        self.key_names: list[str] = []
        self._fields: dict[str, None] = {}
        self._json_fields: set[str] = set()
        classes: dict[int, SizeClass] = {}
        seen: set[int] = set()
        rng = Random(seed)
        for where, row in rows:
            record_id, record = self._split(where, row, key)
            size = self._size(where, record_id, record)
            if hash(record_id) in seen:
                raise FormatError(
                    f"{where} repeats the id {record_id!r}: remove one, or choose another key, "
                    "which may be several columns, as in 'title,year'"
                )
            if self.count < IDS_REMEMBERED:
                seen.add(hash(record_id))
            self.count += 1
            self.ids.see(record_id)
            level = int(math.log2(size + 1) * CLASSES_PER_DOUBLING)
            if level not in classes:
                fitting = KEPT_BYTES // (size + 20 * (len(record) + 1))  # names take room too
                classes[level] = SizeClass(max(2, min(KEPT_RECORDS, fitting)))
            classes[level].offer((record_id, record), size, rng)
        if not self.count:
            raise FormatError("there are no records: the input is empty, or has only a header")
        self.classes = [classes[level] for level in sorted(classes)]
        self.mean_bytes = sum(each.bytes for each in self.classes) / self.count
        self.schema = Schema(tuple(self._fields), frozenset(self._json_fields))

    def weighted(self) -> list[tuple[float, Item]]:
        """Each kept record, with the share of all records that it stands for."""
        return [
            (each.count / len(each.kept) / self.count, item)
            for each in self.classes
            for item in each.kept
        ]

    def counts(self, size: int) -> list[int]:
        """Split `size` records among the size classes, in the proportions of the input."""
        passed = accumulate((each.count for each in self.classes), initial=0)
        edges = [round(count / self.count * size) for count in passed]
        return [high - low for low, high in pairwise(edges)]

    def stretched(self, size: int, target: int, seed: int) -> Stretched:
        """A workload of `size` records, with ids as long as a data set of `target` would have.

        The kept records are repeated unchanged. No layout shares anything between records, so a
        copy costs as much as its original, and no value has to be padded or invented.
        """
        chosen: list[Item] = []
        for size_class, count in zip(self.classes, self.counts(size), strict=True):
            chosen += islice(cycle(size_class.kept), count)
        Random(seed).shuffle(chosen)
        return Stretched(size, seed, chosen, self.ids.maker(size, target))

    def _split(self, where: str, row: Any, key: str | None) -> Item:
        """The row's id, and the rest of it in JSON's types."""
        if not isinstance(row, Mapping):
            raise FormatError(
                f"{where} is a {type(row).__name__}, and must be an object with named fields"
            )
        if not self.count:
            self.key_names = key_names(key, row)
        record = dict(row)
        try:
            parts = [_as_id(where, name, take(record, name)) for name in self.key_names]
        except KeyError as missing:
            raise FormatError(
                f"{where} has no column {missing}, only {', '.join(map(str, row))[:200]}: "
                "choose one of these as the key, or add a header if they are not column names"
            ) from None
        if self.count and bool(record) != bool(self._fields):
            raise FormatError(
                f"at {where}, some records have an id and nothing else, while others have fields: "
                "remove one kind"
            )
        if not record.keys() <= self._fields.keys():
            self._add_fields(where, record)
        return ":".join(parts) if parts else str(self.count + 1), {
            name: value if isinstance(value, str) else self._plain(where, name, value, 1)
            for name, value in record.items()
        }

    def _size(self, where: str, record_id: str, record: Record) -> int:
        """The bytes of the record's values."""
        typed = {name: to_json(each) for name, each in record.items() if not isinstance(each, str)}
        self._json_fields.update(typed)
        try:
            size = len("".join((record | typed).values()).encode())
            if size + len(record_id.encode()) > MOST_BYTES:
                raise too_large(where)
        except UnicodeError:
            raise FormatError(
                f"{where} holds half of a surrogate pair, which is not text: repair it"
            ) from None
        return size

    def _add_fields(self, where: str, record: Record) -> None:
        self._fields |= dict.fromkeys(record)
        if len(self._fields) > MOST_FIELDS:
            raise TooBig(
                f"{where} takes the records past the limit of {MOST_FIELDS:,} fields: "
                "nest some of them"
            )
        if odd := [name for name in record if not isinstance(name, str)]:
            raise FormatError(f"{where} has a field named {odd[0]!r}: names must be text")

    def _plain(self, where: str, name: str, value: Any, depth: int) -> Any:
        """The value in JSON's types."""
        if hasattr(value, "tolist"):  # NumPy
            value = value.tolist()
        if isinstance(value, datetime.date | datetime.time | Decimal | UUID):
            self.as_text[name] = type(value).__name__
            return value.isoformat() if hasattr(value, "isoformat") else str(value)
        if isinstance(value, str | int | None):
            return value
        if isinstance(value, float) and not math.isinf(value):
            return None if math.isnan(value) else value
        if depth >= MOST_NESTING:
            raise too_deep(where)
        if isinstance(value, list | tuple):
            return [self._plain(where, name, part, depth + 1) for part in value]
        if isinstance(value, Mapping) and all(isinstance(inner, str) for inner in value):
            return {
                inner: self._plain(where, name, part, depth + 1) for inner, part in value.items()
            }
        raise FormatError(
            f"{where} has {value!r:.60} in {name!r}, which JSON cannot hold: convert it to text"
        )


def _as_id(where: str, name: str, value: Any) -> str:
    if isinstance(value, ID_TYPES) and not isinstance(value, bool) and str(value).strip():
        return str(value)
    if value is None or isinstance(value, str) or value != value:
        raise FormatError(f"{where} has an empty {name}: give it one, or remove the record")
    raise FormatError(
        f"{where} has the {name} {value!r:.60}: an id must be text or a whole number "
        f"(for one within an object, give key='{name}.its_field')"
    )
