"""Layouts that store a record's fields one by one."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.formats import Formatted
from keylab.jobs.records.store import Record, Schema, Store, encoded
from keylab.layout import AS_BYTES, Client, Command, flat, patiently
from keylab.lua import Script

REPLACE_HASH = Script(__file__, "replace_hash.lua")
UPDATE_HASH = Script(__file__, "update_hash.lua")
REPLACE_KEYS = Script(__file__, "replace_keys.lua")
UPDATE_KEY = Script(__file__, "update_key.lua")


class HashPerRecord(Store):
    """A HASH at `<prefix><id>`."""

    def put(self, record_id: str, record: Record) -> None:
        if self.clustered:  # unlike MULTI, a script follows a slot that is moving
            REPLACE_HASH(self.r, [self.prefix + record_id], self.ttl or 0, *self._flat(record))
            return
        pipeline = self.r.pipeline().delete(self.prefix + record_id)
        for command in self.bulk([(record_id, record)], 1):
            pipeline.execute_command(*command)
        pipeline.execute()

    def get(self, record_id: str) -> Record | None:
        stored = self.fetch("HGETALL", self.prefix + record_id)
        return {
            name.decode(): self.schema.decode(name.decode(), value)
            for name, value in stored.items()
        } or None

    def get_field(self, record_id: str, field: str) -> Any:
        stored = self.fetch("HGET", self.prefix + record_id, field.encode())
        return None if stored is None else self.schema.decode(field, stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        UPDATE_HASH(self.r, [self.prefix + record_id], *self._flat({field: value}))

    def _flat(self, record: Record) -> list[bytes]:
        return flat((name.encode(), self.schema.encode(name, record[name])) for name in record)

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        for name, pairs in encoded(records, self._flat):
            yield "HSET", self.prefix + name, *pairs
            if self.ttl:
                yield "PEXPIRE", self.prefix + name, self.ttl


class KeyPerField(Store, Formatted):
    """A string at `<prefix><id>:<field>`; on a cluster the id is the hash tag, in braces."""

    stored_as = "records.KeyPerField/1"
    heading = f"{stored_as} tagged="

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        self.number = int(self.clustered)
        # With colons escaped, id `a` and field `b:c` can't be taken for id `a:b` and field `c`.
        self._endings = {field: ":" + _escaped(field, ":") for field in schema.fields}

    def _start(self, record_id: str, tagged: int) -> str:
        return self.prefix + (f"{{{_escaped(record_id, '}') or '%'}}}" if tagged else record_id)

    def keys(self, record_id: str, fields: Iterable[str], write: bool = False) -> list[str]:
        start = self._start(record_id, self.stored_number(write))
        return [start + self._endings[field] for field in fields]

    def put(self, record_id: str, record: Record) -> None:
        keys = self.keys(record_id, dict.fromkeys([*record, *self.schema.fields]), write=True)
        REPLACE_KEYS(self.r, keys, self.ttl or 0, *map(self.schema.encode, record, record.values()))

    def get(self, record_id: str) -> Record | None:
        keys = self.keys(record_id, self.schema.fields)
        values = patiently(lambda: self.send("MGET", *keys, keys=keys, **AS_BYTES))
        stored = zip(self.schema.fields, values, strict=True)
        return {
            field: self.schema.decode(field, value) for field, value in stored if value is not None
        } or None

    def get_field(self, record_id: str, field: str) -> Any:
        stored = self.fetch("GET", *self.keys(record_id, [field]))
        return None if stored is None else self.schema.decode(field, stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        keys = self.keys(record_id, dict.fromkeys([field, *self.schema.fields]))
        UPDATE_KEY(self.r, keys, self.schema.encode(field, value))

    def drop(self, record_id: str) -> None:
        patiently(lambda: self.r.execute_command("DEL", *self.keys(record_id, self.schema.fields)))

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        def encode(record: Record) -> list[tuple[str, bytes]]:
            return [
                (self._endings[field], self.schema.encode(field, value))
                for field, value in record.items()
            ]

        expiry, tagged = self.expiry, self.stored_number(write=True)
        for name, values in encoded(records, encode):
            start = self._start(name, tagged)
            for ending, value in values:
                yield "SET", start + ending, value, *expiry


def _escaped(text: str, character: str) -> str:
    return text.replace("%", "%25").replace(character, f"%{ord(character):02X}")
