"""Ways to store a record: packed into a string, field by field, or in a shared HASH."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import msgpack

from keylab.arguments import positive
from keylab.formats import Formatted
from keylab.jobs.records.base import Record, Schema, Store, encoded, to_json
from keylab.layout import AS_BYTES, Client, Command, flat, patiently
from keylab.lua import Script

SWAP = Script(__file__, "lua/swap.lua")
REPLACE_HASH = Script(__file__, "lua/replace_hash.lua")
UPDATE_HASH = Script(__file__, "lua/update_hash.lua")
REPLACE_KEYS = Script(__file__, "lua/replace_keys.lua")
UPDATE_KEY = Script(__file__, "lua/update_key.lua")
ABSENT = msgpack.ExtType(0, b"")
PER_BUCKET = 100  # Redis's limit is 512, so the data can grow to about four times `capacity`


class PackedString(Store):
    """Subclasses say how a record is packed. To change a field is to rewrite the record."""

    @abstractmethod
    def pack(self, record: Record) -> bytes: ...

    @abstractmethod
    def unpack(self, packed: bytes) -> Any: ...

    def put(self, record_id: str, record: Record) -> None:
        self.r.set(self.prefix + record_id, self.pack(record), px=self.ttl)

    def place(self, record_id: str) -> tuple[Any, ...]:
        """The command that reads the packed record."""
        return "GET", self.prefix + record_id

    def get(self, record_id: str) -> Record | None:
        packed = self.fetch(*self.place(record_id))
        return None if packed is None else self.unpack(packed)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        _, key, *within = read = self.place(record_id)
        while (old := self.fetch(*read)) is not None:
            if SWAP(self.r, [key], old, self.pack({**self.unpack(old), field: value}), *within):
                return

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        prefix, expiry = self.prefix, self.expiry
        return (
            ("SET", prefix + name, packed, *expiry) for name, packed in encoded(records, self.pack)
        )


class JsonString(PackedString):
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return to_json(record).encode()

    def unpack(self, packed: bytes) -> Any:
        return json.loads(packed)


class MsgpackString(PackedString):
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return bytes(msgpack.packb(record))

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed)


class CompressedString(JsonString):
    """JSON through zlib, each record by itself."""

    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return zlib.compress(super().pack(record))

    def unpack(self, packed: bytes) -> Any:
        return super().unpack(zlib.decompress(packed))


class PlainValue(PackedString):
    """For records of one field: the value itself, which Redis keeps as an integer if it is one."""

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        if len(schema.fields) != 1:
            raise ValueError(f"PlainValue holds records of one field, not {len(schema.fields)}")
        self.field = schema.fields[0]

    def pack(self, record: Record) -> bytes:
        return self.schema.encode(self.field, record[self.field])

    def unpack(self, packed: bytes) -> Any:
        return {self.field: self.schema.decode(self.field, packed)}

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        self.r.set(self.prefix + record_id, self.pack({field: value}), xx=True, keepttl=True)

    bulk = PackedString.bulk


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
