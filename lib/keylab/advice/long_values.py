"""Which values push a hash out of its compact encoding, and what a higher limit would change."""

import math
from collections import Counter
from typing import NamedTuple

from keylab import units
from keylab.advice.corrections import Costs
from keylab.advice.sampling import RecordSample
from keylab.jobs.records import Buckets, HashPerRecord, KeyPerField, Store
from keylab.jobs.records.recommended import PER_BUCKET, pack
from keylab.show.result import Result

VALUE_LIMIT = "hash-max-listpack-value"
HIGHEST_LIMIT = 4096  # a listpack is searched and copied whole, which is slow with longer values
ENTRY_BYTES = 64  # roughly what a key costs, or a field of a hash that is not compact


class Lengths(NamedTuple):
    """The lengths of one kept record, in bytes."""

    share: float  # the share of all records that this one stands for
    whole: int  # the id, the field names and the values together
    fields: dict[str, int]  # for each field, the longer of its name and its value
    packed: int  # the longer of its id and its packed form, which a bucket stores


class ValueLimit:
    """Compares the sampled records with the longest value that a compact hash may hold."""

    def __init__(self, sample: RecordSample, longest: int, layouts: list[type[Store]]) -> None:
        self.count, self.longest, schema = sample.count, longest, sample.schema
        bucketed = any(issubclass(layout, Buckets) for layout in layouts)
        self.records = []
        for share, (name, record) in sample.weighted():
            values = {field: len(schema.encode(field, value)) for field, value in record.items()}
            whole = len(name) + sum(map(len, values)) + sum(values.values())
            fields = {field: max(length, len(field.encode())) for field, length in values.items()}
            packed = max(len(pack(schema, record)), len(name.encode())) if bucketed else 0
            self.records.append(Lengths(share, whole, fields, packed))

    def is_past(self, layout: type[Store], record: Lengths) -> bool:
        if issubclass(layout, HashPerRecord):
            return max(record.fields.values()) > self.longest
        return issubclass(layout, Buckets) and record.packed > self.longest

    def share_past(self, layout: type[Store]) -> float:
        return min(sum(each.share for each in self.records if self.is_past(layout, each)), 1)

    def costs(self, layout: type[Store]) -> Costs:
        """Roughly what each record takes, which is enough to show their spread."""
        return [
            (each.share, each.whole + ENTRY_BYTES * len(each.fields))
            if issubclass(layout, KeyPerField) or self.is_past(layout, each)
            else (each.share, each.whole)
            for each in self.records
        ]

    def doubt(self, layout: type[Store]) -> float:
        """The uncertainty, in bytes per record, from not knowing how many buckets stay compact.

        One long record converts a bucket of a hundred, so a small error in the share of long
        records makes a large error in memory.
        """
        near = max(each.packed for each in self.records) > self.longest / 2
        if not (issubclass(layout, Buckets) and near):
            return 0
        share = self.share_past(layout)
        error = 2 * math.sqrt(share / self.count)
        # The rule of three: a kind of record that is absent from n rows may still be 3 in n.
        shares = [max(share - error, 0), share, min(share + error + 3 / self.count, 1)]
        most, compact, least = ((1 - each) ** PER_BUCKET for each in shares)
        return ENTRY_BYTES * max(most - compact, compact - least)

    def notes(self) -> list[str]:
        notes = []
        long: Counter[str] = Counter()
        for each in self.records:
            long.update({name: each.share for name, n in each.fields.items() if n > self.longest})
        if long:
            fields = [
                f"{name!r} is that long in {units.share(share)}"
                for name, share in long.most_common(3)
            ]
            notes.append(
                f"One value over {self.longest} bytes takes a HASH out of its compact encoding. "
                f"The field {units.listing(fields)} of records."
            )
        if share := self.share_past(Buckets):
            notes.append(
                f"{units.share(share)} of records pack to over {self.longest} bytes, "
                "and each takes its whole bucket out of the compact encoding."
            )
        return notes

    def enough(self) -> int:
        """The smallest power of two that fits every value, ignoring those over HIGHEST_LIMIT."""
        lengths = (n for each in self.records for n in [*each.fields.values(), each.packed])
        needed = max((n for n in lengths if n <= HIGHEST_LIMIT), default=0)
        return 1 << (needed - 1).bit_length()


def effect_of_raising(limit: int, layout: str, before: Result, after: Result) -> str:
    def change(operation: str, metric: str) -> str:
        figures = (each.about(layout, operation, metric) for each in (before, after))
        return "from " + " to ".join(figures)

    return (
        f"With {VALUE_LIMIT} {limit}, {layout} goes {change('write', 'bytes_per_item')} a "
        f"record. Its server time goes {change('read_field', 'server_us')} for read_field, "
        f"and {change('write', 'server_us')} for write."
    )
