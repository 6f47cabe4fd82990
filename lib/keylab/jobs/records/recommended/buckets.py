"""Records grouped into many small hashes, which Redis keeps in its compact encoding."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import msgpack

from keylab.arguments import positive
from keylab.jobs.records.base import Record, Schema, encoded
from keylab.jobs.records.recommended.marked import MarkedStore
from keylab.layout import AS_BYTES, Client, Command, batched, send_for_each
from keylab.lua import Script

SWAP_FIELD = Script(__file__, "lua/swap_field.lua")
PUT_EXPIRING = Script(__file__, "lua/put_expiring.lua")
ABSENT = msgpack.ExtType(0, b"")
# The first bytes of a MessagePack array. UTF-8 text never starts with them.
PACKED_ARRAY = re.compile(rb"[\x90-\x9f]|\xdc[\x00-\x7f]")
# Redis's limit for a compact hash is 512 fields, so the data can grow to about four times
# `capacity`.
PER_BUCKET = 100
NO_HEXPIRE = (
    "Buckets cannot expire a single record on a server without HEXPIRE: "
    "use Redis 7.4 or Valkey 9, another layout, or no ttl"
)


class Buckets(MarkedStore):
    """Small hashes that each map about 100 ids to their records, packed without field names.

    `capacity` is the number of records that you expect. The first write fixes the number of buckets
    from it. The buckets stay in the compact encoding up to about four times that many records, as
    long as no packed record is longer than 64 bytes.

    A `ttl` needs HEXPIRE (Redis 7.4 or Valkey 9). On other servers, a write with a `ttl` raises
    ValueError and stores nothing. On servers that have HEXPIRE, `update_field` also calls
    HPEXPIRETIME, so an ACL must allow that.

    A running client reads the format key only once a minute. So after Redis has been emptied, wait
    a minute before you start a client with a different `capacity` or order of fields.
    """

    stored_as = "records.Buckets/2"
    also_opens = ("records.Buckets/1",)
    parameter_name = "buckets"
    drawback = "gives up eviction per record, INCR and, on a server without HEXPIRE, TTLs"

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
        self.expect(capacity)

    def expect(self, capacity: int) -> None:
        if not self.trusted_until:
            self.parameter = -(-positive(capacity, "capacity") // PER_BUCKET)

    def own_format(self) -> str:
        # If the server cannot expire a field, refuse before anything is written, even the format.
        if self.ttl and not PUT_EXPIRING(self.r, [self._bucket("")]):
            raise ValueError(NO_HEXPIRE)
        # Checking once is enough: a data set that is created under that prefix later will find our
        # keys there, and be refused.
        self.require_own(self.prefix + "bucket:")
        return super().own_format()

    def follow(self, stored: str) -> bool:
        current = super().follow(stored)
        shared = set(self.schema.fields) & set(self.stored_schema.fields)
        if retyped := shared & (self.schema.json_fields ^ self.stored_schema.json_fields):
            raise self.refusal(stored, f"{min(retyped)!r} cannot change between text and JSON")
        return current

    def put(self, record_id: str, record: Record) -> None:
        self.check_format(write=True)
        bucket, name = self._bucket(record_id), record_id.encode()
        packed = pack(self.stored_schema, record)
        if not self.ttl:
            self.send("HSET", bucket, name, packed)
        elif not PUT_EXPIRING(self.r, [bucket], name, packed, self.ttl):
            raise ValueError(NO_HEXPIRE)

    def get(self, record_id: str) -> Record | None:
        self.check_format()
        packed = self.fetch("HGET", self._bucket(record_id), record_id.encode())
        return None if packed is None else self._own_fields(packed)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        self.check_format()
        bucket, name = self._bucket(record_id), record_id.encode()
        while (old := self.ask_primary("HGET", bucket, name, **AS_BYTES)) is not None:
            self.check_format(write=True)
            record = {**self._unpack(old), field: value}
            if SWAP_FIELD(self.r, [bucket], old, pack(self.stored_schema, record), name):
                return

    def drop(self, record_id: str) -> None:
        self.require_own(self.prefix + "bucket:")
        self.send("HDEL", self._bucket(record_id), record_id.encode())

    def items(self) -> Iterator[tuple[str, Record]]:
        def read(r: Client, key: str) -> Any:
            return r.execute_command("HGETALL", key, keys=[key], **AS_BYTES)

        self.check_format()
        for keys in batched((f"{self.prefix}bucket:{n}" for n in range(self.parameter)), 100):
            for bucket in send_for_each(self.r, keys, read):
                for name, packed in bucket.items():
                    yield name.decode(), self._own_fields(packed)

    def fields_at(self, key: str) -> Iterable[str]:
        if not re.fullmatch(r"bucket:\d+", key.removeprefix(self.prefix)):
            raise ValueError(f"{key!r} is not a bucket")
        self.ask_primary("HLEN", key)  # This raises if the key is not a HASH.
        return self.schema.fields

    def _bucket(self, record_id: str) -> str:
        return f"{self.prefix}bucket:{crc32(record_id.encode()) % self.parameter}"

    def _own_fields(self, packed: bytes) -> Record:
        record = self._unpack(packed)
        return {field: record[field] for field in self.schema.fields if field in record}

    def _unpack(self, packed: bytes) -> Record:
        if not PACKED_ARRAY.match(packed):  # It was written while the schema had one field.
            first = self.stored_schema.fields[0]
            return {first: self.stored_schema.decode(first, packed)}
        values = msgpack.unpackb(packed)
        if len(values) > len(self.stored_schema.fields):  # Another client has added a field.
            self.read_format()
        pairs = zip(self.stored_schema.fields[: len(values)], values, strict=True)
        return {field: value for field, value in pairs if not isinstance(value, msgpack.ExtType)}

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.expect(size)
        # This method is not a generator, so the format is written now and not in the middle of the
        # load.
        self.check_format(write=True)
        return self._puts(records)

    def _puts(self, records: Iterable[tuple[str, Record]]) -> Iterator[Command]:
        for name, packed in encoded(records, lambda record: pack(self.stored_schema, record)):
            bucket = self._bucket(name)
            yield "HSET", bucket, name, packed
            if self.ttl:
                yield "HPEXPIRE", bucket, self.ttl, "FIELDS", 1, name


def pack(schema: Schema, record: Record) -> bytes:
    # Store the value unpacked, so that Redis can keep a number as an integer.
    if len(schema.fields) == 1:
        return schema.encode(schema.fields[0], record[schema.fields[0]])
    return bytes(msgpack.packb([record.get(field, ABSENT) for field in schema.fields]))
