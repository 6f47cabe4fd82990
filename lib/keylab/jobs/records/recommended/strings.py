"""A record packed into one string: as JSON, MessagePack, compressed JSON or a bare value."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack

from keylab.formats import SWAP
from keylab.jobs.records.base import Record, Schema, encoded, to_json
from keylab.jobs.records.recommended.key_per_record import KeyPerRecord
from keylab.layout import AS_BYTES, Client, Command

REWRITES = "rewrites the whole record to change one field"


class PackedString(KeyPerRecord):
    """A record in one string, packed as a subclass says. Changing a field rewrites the string."""

    @abstractmethod
    def pack(self, record: Record) -> bytes: ...

    @abstractmethod
    def unpack(self, packed: bytes) -> Any: ...

    def put(self, record_id: str, record: Record) -> None:
        packed = self.pack(record)
        self.r.set(self.key_to_write(record_id), packed, px=self.ttl)

    def get(self, record_id: str) -> Record | None:
        packed = self.fetch("GET", self.key(record_id))
        return None if packed is None else self.unpack(packed)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        key = self.key_to_write(record_id)
        while (old := self.ask_primary("GET", key, **AS_BYTES)) is not None:
            if SWAP(self.r, [key], old, self.pack({**self.unpack(old), field: value})):
                return

    def fields_at(self, key: str) -> Iterable[str]:
        packed = self.ask_primary("GET", key, **AS_BYTES)
        record = {} if packed is None else self.unpack(packed)
        if not isinstance(record, dict):
            raise ValueError(f"{key!r} holds no record")
        return record

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.check_format(write=True)
        return (
            ("SET", self.key(name), packed, *self.expiry)
            for name, packed in encoded(records, self.pack)
        )


class JsonString(PackedString):
    """A string for each record, which holds it as JSON."""

    stored_as = "records.JsonString/1"
    drawback = REWRITES
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return to_json(record).encode()

    def unpack(self, packed: bytes) -> Any:
        return json.loads(packed)


class MsgpackString(PackedString):
    """A string for each record, which holds it as MessagePack, a binary counterpart of JSON."""

    stored_as = "records.MsgpackString/1"
    drawback = f"{REWRITES}, and is unreadable in redis-cli"
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return bytes(msgpack.packb(record))

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed)


class CompressedString(JsonString):
    """A string for each record, which holds it as JSON compressed with zlib."""

    stored_as = "records.CompressedString/1"
    drawback = f"{REWRITES}, and is unreadable in redis-cli"
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return zlib.compress(super().pack(record))

    def unpack(self, packed: bytes) -> Any:
        return super().unpack(zlib.decompress(packed))


class PlainValue(PackedString):
    """A string for each record, which holds the bare value of the record's only field.

    If the value is an integer, Redis stores it in its compact integer encoding.
    """

    stored_as = "records.PlainValue/1"
    drawback = "can never gain a second field"
    bulk = PackedString.bulk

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
        packed = self.pack({field: value})
        self.r.set(self.key_to_write(record_id), packed, xx=True, keepttl=True)
