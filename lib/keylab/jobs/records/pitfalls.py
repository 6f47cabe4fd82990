"""Exhibits: one field of a record, changed as it usually is. Do not use them."""

import json
from typing import Any

from keylab.jobs.records.base import Record, Store, to_json


class GetThenSet(Store):
    pitfall = "an update between the GET and the SET is lost, and the SET removes the TTL"

    def put(self, record_id: str, record: Record) -> None:
        self.r.set(self.prefix + record_id, to_json(record), px=self.ttl)

    def get(self, record_id: str) -> Record | None:
        stored = self.r.get(self.prefix + record_id)
        return None if stored is None else json.loads(stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        record = self.get(record_id)
        if record is not None:
            self.r.set(self.prefix + record_id, to_json({**record, field: value}))


class BareHset(Store):
    pitfall = "HSET brings a deleted or expired record back, with one field and no TTL"

    def put(self, record_id: str, record: Record) -> None:
        key = self.prefix + record_id
        multi = self.r.pipeline(transaction=True)
        multi.delete(key)
        multi.hset(key, mapping={field: to_json(value) for field, value in record.items()})
        if self.ttl:
            multi.pexpire(key, self.ttl)
        multi.execute()

    def get(self, record_id: str) -> Record | None:
        stored = self.r.hgetall(self.prefix + record_id)
        if not stored:
            return None
        return {self.text(field): json.loads(value) for field, value in stored.items()}

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        self.r.hset(self.prefix + record_id, field, to_json(value))
