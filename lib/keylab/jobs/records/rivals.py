"""Another way to store records: all of them in one key."""

import json
from collections.abc import Iterator
from typing import Any

from keylab.jobs.records.base import Record, Store, to_json
from keylab.layout import PAGE


class OneHash(Store):
    """One HASH from id to the record as JSON."""

    expires = False
    drawback = "keeps every record in one key, which a cluster cannot spread"

    @property
    def records(self) -> str:
        return self.prefix + "all"

    def put(self, record_id: str, record: Record) -> None:
        self.r.hset(self.records, record_id, to_json(record))

    def get(self, record_id: str) -> Record | None:
        stored = self.r.hget(self.records, record_id)
        return None if stored is None else json.loads(stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        def attempt(pipeline: Any) -> None:
            stored = pipeline.hget(self.records, record_id)
            pipeline.multi()
            if stored is not None:
                record = {**json.loads(stored), field: value}
                pipeline.hset(self.records, record_id, to_json(record))

        # WATCH takes a whole key, so a write to any other record also starts this again.
        self.r.transaction(attempt, self.records)

    def drop(self, record_id: str) -> None:
        self.r.hdel(self.records, record_id)

    def items(self) -> Iterator[tuple[str, Record]]:
        for record_id, stored in dict(self.r.hscan_iter(self.records, count=PAGE)).items():
            yield self.text(record_id), json.loads(stored)
