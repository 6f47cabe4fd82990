"""Hold `advise` against real loads."""

from collections.abc import Iterator
from random import Random

import keylab
from keylab.jobs.records.base import Record, Schema
from keylab.jobs.records.recommended import Buckets, HashPerRecord, JsonString, KeyPerField
from keylab.lab.memory.readings import bytes_of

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


def forecast_errors(size, layouts=FAMILIES):
    """Advise from the first 5,000 records alone, then load them all: name, forecast, real."""
    first = [{"id": name, **record} for name, record in invented_records(5_000)]
    result = keylab.advise(first, size=size, prefix="user:", layouts=layouts).result
    for layout in layouts:
        with keylab.server() as r:
            commands = layout(r, SCHEMA, "user:").bulk(invented_records(size), size)
            real = bytes_of(r, commands)
        yield layout.__name__, result.value(layout.__name__, metric="bytes"), real
