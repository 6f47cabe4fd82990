"""Packed records in hashes small enough to stay compact."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from zlib import crc32

import msgpack

from keylab.arguments import positive
from keylab.errors import FormatError
from keylab.jobs.records.store import Record, Schema, Store, encoded, to_json
from keylab.layout import Client, Command
from keylab.lua import Script
from keylab.shards import stored_format

SWAP = Script(__file__, "swap_field.lua")

ABSENT = msgpack.ExtType(0, b"")
PER_BUCKET = 100  # Redis's limit is 512, so the data can grow to about four times `capacity`


class Buckets(Store):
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
        self._settled = False
        self.expect(capacity)

    def expect(self, capacity: int) -> None:
        if not self._settled:
            self._buckets = -(-positive(capacity, "capacity") // PER_BUCKET)

    def key(self, record_id: str, write: bool = False) -> str:
        if not self._settled:
            self._follow_stored_format(write)
        return f"{self.prefix}bucket:{crc32(record_id.encode()) % self._buckets}"

    def _follow_stored_format(self, write: bool) -> None:
        shape = (
            f"{self.stored_as} {to_json([self.schema.fields, sorted(self.schema.json_fields)])} "
            "buckets="
        )
        if stored := stored_format(self, f"{shape}{self._buckets}", write):
            if not stored.startswith(shape):
                raise FormatError(
                    f"{self.prefix}format says {stored}, which is not this layout and schema"
                )
            self._buckets, self._settled = json.loads(stored[len(shape) :]), True

    def put(self, record_id: str, record: Record) -> None:
        self.fetch(
            "HSET", self.key(record_id, write=True), record_id.encode(), pack(self.schema, record)
        )

    def get(self, record_id: str) -> Record | None:
        packed = self.fetch("HGET", self.key(record_id), record_id.encode())
        return None if packed is None else unpack(self.schema, packed)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        key, name = self.key(record_id), record_id.encode()
        while (old := self.fetch("HGET", key, name)) is not None:
            if SWAP(
                self.r,
                [key],
                name,
                old,
                pack(self.schema, {**unpack(self.schema, old), field: value}),
            ):
                return

    def drop(self, record_id: str) -> None:
        self.fetch("HDEL", self.key(record_id), record_id.encode())

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.expect(size)
        for name, packed in encoded(records, partial(pack, self.schema)):
            yield "HSET", self.key(name, True), name, packed


def pack(schema: Schema, record: Record) -> bytes:
    if len(schema.fields) == 1:  # bare, so that Redis can keep a number as an integer
        return schema.encode(schema.fields[0], record[schema.fields[0]])
    return bytes(msgpack.packb([record.get(field, ABSENT) for field in schema.fields]))


def unpack(schema: Schema, packed: bytes) -> Record:
    if len(schema.fields) == 1:
        return {schema.fields[0]: schema.decode(schema.fields[0], packed)}
    values = zip(schema.fields, msgpack.unpackb(packed), strict=True)
    return {field: value for field, value in values if not isinstance(value, msgpack.ExtType)}
