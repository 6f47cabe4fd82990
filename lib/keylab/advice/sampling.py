"""A sample of any number of records, in bounded memory, that keeps their spread of sizes."""

import datetime
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, cycle, islice, pairwise
from numbers import Integral
from random import Random
from typing import Any
from uuid import UUID
from zlib import crc32

from keylab.advice.ids import IdPattern, path_to, take
from keylab.advice.limits import MOST_BYTES, MOST_FIELDS, MOST_NESTING, too_deep, too_large
from keylab.errors import FormatError, TooBig
from keylab.jobs.records.base import Record, Schema, to_json
from keylab.jobs.records.workload import Item, Stretched

ID_TYPES = Integral | UUID | Decimal | datetime.date  # besides text
STRATA_PER_DOUBLING = 4
KEPT_RECORDS, KEPT_BYTES = 5_000, 1_000_000  # in each stratum
IDS_REMEMBERED = 1_000_000  # past these, a repeated id is noticed only if it is in the sample


@dataclass
class Stratum:
    """Records of about one size: exact totals, and those with the lowest hash of their id."""

    room: int
    count: int = 0
    bytes: int = 0
    heap: list[tuple[int, str, int]] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)

    def offer(self, record_id: str, record: Record, size: int) -> None:
        self.count += 1
        self.bytes += size
        entry = (-crc32(record_id.encode()), record_id, size)
        if len(self.heap) < self.room:
            heapq.heappush(self.heap, entry)
        elif entry > self.heap[0]:
            del self.records[heapq.heapreplace(self.heap, entry)[1]]
        else:
            return
        self.records[record_id] = record

    @cached_property
    def kept(self) -> list[Item]:
        """For use once every record has been offered."""
        return [(name, self.records[name]) for _, name, _ in sorted(self.heap)]


class Sample:
    def __init__(self, rows: Iterable[tuple[str, Any]], key: str | None) -> None:
        self.count = 0
        self.ids = IdPattern()
        self.as_text: dict[str, str] = {}  # fields of types that JSON lacks, and the type
        self._fields: dict[str, None] = {}
        self._json_fields: set[str] = set()
        self._key = key
        self.key_paths: list[list[str]] = []  # with none, the ids are row numbers
        strata: dict[int, Stratum] = {}
        seen: set[int] = set()
        for where, row in rows:
            record_id, record, size = self._split(where, row)
            level = int(math.log2(size + 1) * STRATA_PER_DOUBLING)
            if not (stratum := strata.get(level)):
                stratum = strata[level] = Stratum(
                    max(2, min(KEPT_RECORDS, KEPT_BYTES // (size + 20 * (len(record) + 1))))
                )
            if hash(record_id) in seen or record_id in stratum.records:
                raise FormatError(
                    f"{where} repeats the id {record_id!r}: remove one, or choose another key, "
                    "which may be several columns, as in 'title,year'"
                )
            if self.count < IDS_REMEMBERED:
                seen.add(hash(record_id))
            self.count += 1
            self.ids.see(record_id)
            stratum.offer(record_id, record, size)
        if not self.count:
            raise FormatError("there are no records: the input is empty, or has only a header")
        self.strata = [strata[level] for level in sorted(strata)]
        self.mean_bytes = sum(stratum.bytes for stratum in self.strata) / self.count
        self.schema = Schema(tuple(self._fields), frozenset(self._json_fields))

    def weighted(self) -> Iterator[tuple[float, Item]]:
        """Each kept record, with the share of all records that it stands for."""
        for stratum in self.strata:
            yield from (
                (stratum.count / len(stratum.heap) / self.count, item) for item in stratum.kept
            )

    def counts(self, size: int) -> list[int]:
        """How many of `size` records each stratum gets: its true share, to within one record."""
        passed = accumulate((stratum.count for stratum in self.strata), initial=0)
        edges = [round(count / self.count * size) for count in passed]
        return [high - low for low, high in pairwise(edges)]

    def stretched(self, size: int, target: int, seed: int) -> Stretched:
        """`size` records, under ids as long as those of `target` records.

        Records repeat whole. No layout shares anything between records, so a copy costs what its
        original does, and no value is padded or made up.
        """
        chosen: list[Item] = []
        for stratum, count in zip(self.strata, self.counts(size), strict=True):
            chosen += islice(cycle(stratum.kept), count)
        Random(seed).shuffle(chosen)
        return Stretched(size, seed, chosen, self.ids.maker(size, target))

    def _split(self, where: str, row: Any) -> tuple[str, Record, int]:
        if not isinstance(row, Mapping):
            raise FormatError(
                f"{where} is a {type(row).__name__}, and must be an object with named fields"
            )
        if not self.count or any(path[0] not in row for path in self.key_paths):
            self.key_paths = self._find_key(where, row) or self.key_paths
        record = dict(row)
        parts = [self._id(where, path, take(record, path)) for path in self.key_paths]
        record_id = ":".join(parts) if parts else str(self.count + 1)
        if self.count and bool(record) != bool(self._fields):
            raise FormatError(
                f"{where} or those before it have an id and nothing else, and others have fields: "
                "remove one kind"
            )
        if not record.keys() <= self._fields.keys():
            self._add_fields(where, record)
        try:
            try:
                size = len("".join(record.values()).encode())
            except TypeError:  # not all of it is text
                record = {
                    name: self._plain(where, name, value, 1) for name, value in record.items()
                }
                typed = {
                    name: to_json(value)
                    for name, value in record.items()
                    if not isinstance(value, str)
                }
                self._json_fields.update(typed)
                size = len("".join({**record, **typed}.values()).encode())
            if size + len(record_id.encode()) > MOST_BYTES:
                raise too_large(where)
        except UnicodeError:
            raise FormatError(
                f"{where} holds half of a surrogate pair, which is not text: repair it"
            ) from None
        return record_id, record, size

    def _find_key(self, where: str, row: Mapping[str, Any]) -> list[list[str]]:
        if path := path_to(self._key or "id", row):
            return [path]
        if not self._key:
            return []
        paths = {name: path_to(name.strip(), row) for name in self._key.split(",")}
        if missing := [name for name, path in paths.items() if not path]:
            raise FormatError(
                f"{where} has no column {missing[0]!r}, only {', '.join(map(str, row))[:200]}: "
                "choose the key from these, or add a header if they are values"
            )
        return list(filter(None, paths.values()))

    def _id(self, where: str, path: list[str], value: Any) -> str:
        if isinstance(value, str) and value.strip():
            return value
        if isinstance(value, ID_TYPES) and not isinstance(value, bool):
            return str(value)
        name = ".".join(path)
        if value is None or isinstance(value, str) or value != value:
            raise FormatError(f"{where} has an empty {name}: give it one, or remove the record")
        raise FormatError(
            f"{where} has the {name} {value!r:.60}: an id must be text or a whole number "
            f"(for one within an object, give key='{name}.its_field')"
        )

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
        if isinstance(value, datetime.date | datetime.time | Decimal | UUID):
            self.as_text[name] = type(value).__name__
            return value.isoformat() if hasattr(value, "isoformat") else str(value)
        if hasattr(value, "tolist"):  # NumPy
            return self._plain(where, name, value.tolist(), depth)
        if (
            value is None
            or isinstance(value, str | int)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        if isinstance(value, float) and math.isnan(value):
            return None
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
