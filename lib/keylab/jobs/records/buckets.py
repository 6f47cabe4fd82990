"""Packed records in hashes small enough to stay compact."""

from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import msgpack

from keylab.arguments import positive
from keylab.formats import Formatted
from keylab.jobs.records.store import Record, Schema, encoded, to_json
from keylab.jobs.records.strings import PackedString
from keylab.layout import Client, Command

ABSENT = msgpack.ExtType(0, b"")
PER_BUCKET = 100  # Redis's limit is 512, so the data can grow to about four times `capacity`


class Buckets(PackedString, Formatted):
    """`<prefix>bucket:<n>` maps ids to their values, packed in field order and without names.

    The fields and the number of buckets are fixed by the first write and kept in `<prefix>format`.
    """

    stored_as = "records.Buckets/1"
    expires = False

    def __init__(
        self,
        r: Client,
        schema: Schema,
        prefix: str | None = None,
        *,
        capacity: int = 1_000_000,
        **options: Any,
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        fields = to_json([schema.fields, sorted(schema.json_fields)])
        self.heading = f"{self.stored_as} {fields} buckets="
        self.expect(capacity)

    def expect(self, capacity: int) -> None:
        if not self.trusted_until:
            self.number = -(-positive(capacity, "capacity") // PER_BUCKET)

    def place(self, record_id: str, write: bool = False) -> tuple[Any, ...]:
        name = record_id.encode()
        return "HGET", f"{self.prefix}bucket:{crc32(name) % self.stored_number(write)}", name

    def put(self, record_id: str, record: Record) -> None:
        self.send("HSET", *self.place(record_id, write=True)[1:], self.pack(record))

    def drop(self, record_id: str) -> None:
        self.send("HDEL", *self.place(record_id)[1:])

    def pack(self, record: Record) -> bytes:
        return pack(self.schema, record)

    def unpack(self, packed: bytes) -> Record:
        fields = self.schema.fields
        if len(fields) == 1:
            return {fields[0]: self.schema.decode(fields[0], packed)}
        values = zip(fields, msgpack.unpackb(packed), strict=True)
        return {field: value for field, value in values if not isinstance(value, msgpack.ExtType)}

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.expect(size)
        buckets = self.stored_number(write=True)
        for name, packed in encoded(records, self.pack):
            yield "HSET", f"{self.prefix}bucket:{crc32(name.encode()) % buckets}", name, packed


def pack(schema: Schema, record: Record) -> bytes:
    if len(schema.fields) == 1:  # bare, so that Redis can keep a number as an integer
        return schema.encode(schema.fields[0], record[schema.fields[0]])
    return bytes(msgpack.packb([record.get(field, ABSENT) for field in schema.fields]))
