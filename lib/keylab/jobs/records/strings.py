"""Layouts that pack a whole record into the string at `<prefix><id>`."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack

from keylab.jobs.records.store import Record, Schema, Store, encoded, to_json
from keylab.layout import Client, Command
from keylab.lua import Script

SWAP = Script(__file__, "swap.lua")


class PackedString(Store):
    """Subclasses say how a record is packed. To change a field is to rewrite the record."""

    readers = ("pack", "unpack")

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
    def pack(self, record: Record) -> bytes:
        return to_json(record).encode()

    def unpack(self, packed: bytes) -> Any:
        return json.loads(packed)


class MsgpackString(PackedString):
    def pack(self, record: Record) -> bytes:
        return bytes(msgpack.packb(record))

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed)


class CompressedString(JsonString):
    """JSON through zlib, each record by itself."""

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
