"""Hold `advise` against real loads."""

from collections.abc import Iterator, Sequence
from random import Random

from keylab.advice.advising import advise
from keylab.experiments.crosschecks import against_real_loads
from keylab.jobs.records.base import Record, Schema, Store
from keylab.jobs.records.recommended import Buckets, HashPerRecord, JsonString, KeyPerField
from keylab.lab.loading import stream
from keylab.layout import Client
from keylab.show.curves import Curves
from keylab.show.result import Result

FAMILIES = (JsonString, KeyPerField, HashPerRecord, Buckets)
SCHEMA = Schema(("name", "visits", "note"), frozenset({"visits"}))


def invented_records(count: int) -> Iterator[tuple[str, Record]]:
    """Ids count up from 1, no two records are alike, and one note in ten is past the cliff."""
    rng = Random(0)
    for number in range(1, count + 1):
        text = f"{rng.getrandbits(512):0128x}"
        note = text[: int(65 + 60 * rng.random() if rng.random() < 0.1 else 30 * rng.random())]
        name, visits = text[-5 - number % 9 :], int(30_000 * rng.random() ** 3)
        yield str(number), {"name": name, "visits": visits, "note": note}


def forecast_errors(sizes: Sequence[int], layouts: Sequence[type[Store]] = FAMILIES) -> Curves:
    """Advise from the first 5,000 records alone, then generate and load them all."""

    def fill(layout: type[Store], size: int, r: Client) -> None:
        stream(r, layout(r, SCHEMA, "user:").bulk(invented_records(size), size))  # type: ignore[attr-defined]

    def forecast(size: int) -> Result:
        return advise(first, size=size, prefix="user:", layouts=layouts).result

    first = [{"id": name, **record} for name, record in invented_records(5_000)]
    return against_real_loads(forecast, fill, layouts, sizes)
