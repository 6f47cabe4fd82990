"""Which values push a hash out of its compact encoding, and what a higher limit would change."""

import math
from collections import Counter
from typing import NamedTuple

from keylab import units
from keylab.advice.corrections import Costs
from keylab.advice.sampling import Sample
from keylab.jobs.records import Buckets, HashPerRecord, KeyPerField, Store
from keylab.jobs.records.recommended import PER_BUCKET, pack
from keylab.results.tables import about
from keylab.show.result import Result

VALUE_LIMIT, ENTRIES_LIMIT = "hash-max-listpack-value", "hash-max-listpack-entries"
HIGHEST_LIMIT = 4096  # a listpack is searched and copied whole, so it is no place for more
ENTRY_BYTES = 64  # roughly what a key costs, or a field of a hash that is not compact


class Shape(NamedTuple):
    """The lengths of one kept record."""

    share: float  # of all records, which it stands for
    bytes: int
    fields: dict[str, int]  # the longer of name and value
    packed: int  # the longer of id and value in a bucket


class Cliffs:
    def __init__(self, sample: Sample, limits: dict[str, int], layouts: list[type[Store]]) -> None:
        self.count, schema = sample.count, sample.schema
        self.longest, self.most_fields = limits[VALUE_LIMIT], limits[ENTRIES_LIMIT]
        bucketed = any(issubclass(layout, Buckets) for layout in layouts)
        self.shapes = []
        for share, (name, record) in sample.weighted():
            values = {field: len(schema.encode(field, value)) for field, value in record.items()}
            size = len(name) + sum(map(len, values)) + sum(values.values())
            fields = {field: max(length, len(field.encode())) for field, length in values.items()}
            packed = max(len(pack(schema, record)), len(name.encode())) if bucketed else 0
            self.shapes.append(Shape(share, size, fields, packed))

    def is_past(self, layout: type[Store], shape: Shape) -> bool:
        if issubclass(layout, HashPerRecord):
            return max(shape.fields.values()) > self.longest or len(shape.fields) > self.most_fields
        return issubclass(layout, Buckets) and shape.packed > self.longest

    def share_past(self, layout: type[Store]) -> float:
        return min(sum(shape.share for shape in self.shapes if self.is_past(layout, shape)), 1)

    def costs(self, layout: type[Store]) -> tuple[Costs, float]:
        """Roughly what each record takes, and the bytes per record that buckets leave in doubt."""
        costs: Costs = []
        for shape in self.shapes:
            entries = 0
            if issubclass(layout, KeyPerField) or self.is_past(layout, shape):
                entries = len(shape.fields)
            costs.append((shape.share, shape.bytes + ENTRY_BYTES * entries))
        near = max(shape.packed for shape in self.shapes) > self.longest / 2
        if not (issubclass(layout, Buckets) and near):
            return costs, 0
        # One long record converts a hundred neighbours, so a small error in their share is large.
        share = self.share_past(layout)
        error = 2 * math.sqrt(share / self.count)
        shares = [max(share - error, 0), share, min(share + error + 3 / self.count, 1)]
        most, compact, least = ((1 - each) ** PER_BUCKET for each in shares)
        return costs, ENTRY_BYTES * max(most - compact, compact - least)

    def notes(self) -> list[str]:
        notes = []
        long: Counter[str] = Counter()
        for shape in self.shapes:
            long.update({name: shape.share for name, n in shape.fields.items() if n > self.longest})
        if long:
            fields = [f"{name!r} is in {units.share(share)}" for name, share in long.most_common(3)]
            notes.append(
                f"One value over {self.longest} bytes takes a HASH out of its compact encoding: "
                f"{units.listing(fields)} of records."
            )
        if share := sum(each.share for each in self.shapes if len(each.fields) > self.most_fields):
            notes.append(
                f"{units.share(share)} of records have over {self.most_fields} fields, "
                "too many for a compact HASH."
            )
        if share := self.share_past(Buckets):
            notes.append(
                f"{units.share(share)} of records pack to over {self.longest} bytes, "
                "and each takes its whole bucket out of the compact encoding."
            )
        return notes

    def raised(self) -> dict[str, int]:
        """The settings that would clear the cliffs, or as much of them as is sensible."""
        settings = {}
        lengths = (n for shape in self.shapes for n in [*shape.fields.values(), shape.packed])
        if (needed := max((n for n in lengths if n <= HIGHEST_LIMIT), default=0)) > self.longest:
            settings[VALUE_LIMIT] = 1 << (needed - 1).bit_length()
        if (fields := max(len(shape.fields) for shape in self.shapes)) > self.most_fields:
            settings[ENTRIES_LIMIT] = fields
        return settings


def effect_of_raising(
    before: Result, after: Result, raised: dict[str, int], size: int
) -> list[str]:
    setting = units.listing([f"{name} {value}" for name, value in raised.items()])

    def change(layout: str, operation: str, metric: str, size: int) -> str:
        values = (each.value(layout, operation, metric, size) for each in (before, after))
        return "from " + " to ".join(about(value, metric) for value in values)

    return [
        f"With {setting}, {run.layout} goes {change(run.layout, 'write', 'bytes', size)}, and its "
        f"server time for read_field {change(run.layout, 'read_field', 'server_us', run.size)} "
        f"and for write {change(run.layout, 'write', 'server_us', run.size)}."
        for run in after.runs
        if run.memory
    ]
