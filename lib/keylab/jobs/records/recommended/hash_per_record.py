"""A HASH for each record."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.jobs.records.base import Record, encoded
from keylab.jobs.records.recommended.key_per_record import KeyPerRecord
from keylab.layout import AS_BYTES, Command, flat
from keylab.lua import Script

REPLACE_HASH = Script(__file__, "lua/replace_hash.lua")
UPDATE_HASH = Script(__file__, "lua/update_hash.lua")


class HashPerRecord(KeyPerRecord):
    """A HASH for each record, at `<prefix><id>`, with a field for each of the record's."""

    stored_as = "records.HashPerRecord/1"

    def put(self, record_id: str, record: Record) -> None:
        # Unlike MULTI, a script follows a slot that is moving, and stays whole if MULTI is denied.
        pairs = self._flat(record)
        REPLACE_HASH(self.r, [self.key_to_write(record_id)], self.ttl or 0, *pairs)

    def get(self, record_id: str) -> Record | None:
        stored = self.fetch("HGETALL", self.key(record_id))
        if not stored:
            return None
        return {
            name.decode(): self.schema.decode(name.decode(), value)
            for name, value in stored.items()
        }

    def get_field(self, record_id: str, field: str) -> Any:
        stored = self.fetch("HGET", self.key(record_id), field.encode())
        return None if stored is None else self.schema.decode(field, stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        pair = self._flat({field: value})
        UPDATE_HASH(self.r, [self.key_to_write(record_id)], *pair)

    def fields_at(self, key: str) -> Iterable[str]:
        return [name.decode() for name in self.ask_primary("HKEYS", key, **AS_BYTES)]

    def _flat(self, record: Record) -> list[bytes]:
        return flat((name.encode(), self.schema.encode(name, record[name])) for name in record)

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.check_format(write=True)
        for name, pairs in encoded(records, self._flat):
            yield "HSET", self.key(name), *pairs
            if self.ttl:
                yield "PEXPIRE", self.key(name), self.ttl
