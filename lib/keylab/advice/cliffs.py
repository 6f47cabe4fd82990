"""Which values push a hash out of its compact encoding, and what a higher limit would change."""

from collections import Counter
from dataclasses import dataclass

from keylab import units
from keylab.advice.sampling import Sample
from keylab.jobs.records import recommended as buckets
from keylab.results.tables import about
from keylab.show.result import Result

VALUE_LIMIT, ENTRIES_LIMIT = "hash-max-listpack-value", "hash-max-listpack-entries"
HIGHEST_LIMIT = 4096  # a listpack is searched and copied whole, so it is no place for more


@dataclass
class Cliff:
    notes: list[str]
    raised: dict[str, int]  # the settings that would clear it, or as much of it as is sensible
    layouts: set[str]


def find_cliff(sample: Sample, limits: dict[str, int], with_buckets: bool) -> Cliff:
    limit, schema = limits[VALUE_LIMIT], sample.schema
    long_fields: Counter[str] = Counter()
    long_packed, crowded, needed, most_fields = 0.0, 0.0, 0, 0
    for share, (record_id, record) in sample.weighted():
        lengths = {
            field: max(len(schema.encode(field, value)), len(field.encode()))
            for field, value in record.items()
        }
        packed = (
            max(len(buckets.pack(schema, record)), len(record_id.encode())) if with_buckets else 0
        )
        long_fields.update({field: share for field, length in lengths.items() if length > limit})
        long_packed += share * (packed > limit)
        crowded += share * (len(record) > limits[ENTRIES_LIMIT])
        needed = max(
            needed, *(length * (length <= HIGHEST_LIMIT) for length in [*lengths.values(), packed])
        )
        most_fields = max(most_fields, len(record))
    cliff = Cliff([], {}, set())
    if long_fields:
        fields = [
            f"{field!r} is in {units.share(share)}" for field, share in long_fields.most_common(3)
        ]
        cliff.notes.append(
            f"One value over {limit} bytes takes a HASH out of its compact encoding: "
            f"{units.listing(fields)} of records."
        )
    if crowded:
        cliff.notes.append(
            f"{units.share(crowded)} of records have over {limits[ENTRIES_LIMIT]} fields, "
            "too many for a compact HASH."
        )
        cliff.raised[ENTRIES_LIMIT] = most_fields
    if long_fields or crowded:
        cliff.layouts.add("HashPerRecord")
    if long_packed:
        cliff.notes.append(
            f"{units.share(long_packed)} of records pack to over {limit} bytes, "
            "and each takes its whole bucket out of the compact encoding."
        )
        cliff.layouts.add("Buckets")
    if needed > limit:
        cliff.raised[VALUE_LIMIT] = 1 << (needed - 1).bit_length()
    if not cliff.notes:
        cliff.notes.append(
            f"No value is over {limit} bytes, so every HASH keeps its compact encoding."
        )
    return cliff


def effect_of_raising(both: Result, raised: dict[str, int], size: int) -> list[str]:
    """`both` compares the servers "default" and "raised"."""
    setting = units.listing([f"{name} {value}" for name, value in raised.items()])

    def server_time(rival: str, operation: str) -> str:
        return about(
            both.value(rival, operation, "server_us", both.measured_sizes[-1]), "server_us"
        )

    notes = []
    for layout in dict.fromkeys(run["layout"] for run in both.runs):
        pair = [f"{layout} (default)", f"{layout} (raised)"]
        before, after = (
            about(both.value(name, metric="bytes", size=size), "bytes") for name in pair
        )
        times = [
            f"{operation} from " + " to ".join(server_time(name, operation) for name in pair)
            for operation in both.operations
        ]
        notes.append(
            f"With {setting}, {layout} goes from {before} to {after}, "
            f"and its server time for {units.listing(times)}."
        )
    return notes
