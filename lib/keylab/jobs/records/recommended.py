"""Ways to store a record: packed into a string, field by field, or in a shared HASH."""

import json
import re
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any, ClassVar
from urllib.parse import unquote
from zlib import crc32

import msgpack
from redis.exceptions import OutOfMemoryError

from keylab.arguments import positive
from keylab.errors import FormatError, WrongType
from keylab.formats import FORMAT, SWAP, Formatted
from keylab.jobs.records.base import Record, Schema, Store, encoded, to_json
from keylab.layout import AS_BYTES, Client, Command, batched, flat, send_for_each, waiting_for_slot
from keylab.lua import Script

SWAP_FIELD = Script(__file__, "lua/swap_field.lua")
PUT_EXPIRING = Script(__file__, "lua/put_expiring.lua")
REPLACE_HASH = Script(__file__, "lua/replace_hash.lua")
UPDATE_HASH = Script(__file__, "lua/update_hash.lua")
REPLACE_KEYS = Script(__file__, "lua/replace_keys.lua")
UPDATE_KEY = Script(__file__, "lua/update_key.lua")
FORMAT_ID = "format\0"  # stands for the id "format" in a key, since the format has that name
SAMPLE = 100  # keys that are read to tell whose an unmarked prefix is
ABSENT = msgpack.ExtType(0, b"")
PACKED_ARRAY = re.compile(rb"[\x90-\x9f]|\xdc[\x00-\x7f]")  # no UTF-8 text starts so
PER_BUCKET = 100  # Redis's limit is 512, so the data can grow to about four times `capacity`
OTHER_DATA = (
    "that is another data set than this client's. Use another prefix; or, if it is the same one, "
    "keep all of its fields in the schema"
)
NO_HEXPIRE = (
    "Buckets cannot expire a single record on a server without HEXPIRE: "
    "use Redis 7.4 or Valkey 9, another layout, or no ttl"
)
REWRITES = "rewrites the whole record to change one field"


class MarkedStore(Store, Formatted):
    """A store whose format names its layout and fields, so that no other writes over its records.

    Two schemas are of one data set if one has all the fields of the other. The format keeps every
    field that a writer has had, in the order in which they came.
    """

    number_name: ClassVar[str] = ""  # of the number that its key names depend on, if any
    number = 0

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        self.stored_schema = self._schema_to_store = schema

    @abstractmethod
    def fields_at(self, key: str) -> Iterable[str]:
        """The fields stored at this key. ValueError or WrongType if it is not this layout's."""

    def own_format(self) -> str:
        schema = self._with_the_fields_found()
        text = f"{self.stored_as} {to_json([schema.fields, sorted(schema.json_fields)])}"
        return f"{text} {self.number_name}={self.number}" if self.number_name else text

    def follow(self, stored: str) -> bool:
        parts = FORMAT.fullmatch(stored)
        if not parts or parts[1] not in (self.stored_as, *self.also_opens):
            raise self.refusal(stored)
        if self.number_name and not parts[3]:
            raise self.refusal(stored)
        self.number = int(parts[3] or 0)
        if not parts[2]:  # version 1 of KeyPerField named no fields
            return False
        fields, json_fields = json.loads(parts[2])
        theirs = Schema(tuple(fields), frozenset(json_fields))
        both = _joined(theirs, self.schema)
        if both is None:
            raise self.refusal(stored, OTHER_DATA)
        self.stored_schema, self._schema_to_store = theirs, both
        return both == theirs

    def check_before_delete(self) -> None:
        with suppress(OutOfMemoryError):  # only the marking is left undone
            self.check_format(write=True)

    def _with_the_fields_found(self) -> Schema:
        """Records can be older than their format key. Refuse a prefix that holds other data."""
        keys = filterfalse(self._is_a_format_or_under_one, self.keys_under_prefix())
        found: dict[str, None] = {}
        foreign = None
        for key in islice(keys, SAMPLE):
            try:
                found |= dict.fromkeys(self.fields_at(key))
            except (ValueError, WrongType, zlib.error):
                foreign = key
        if foreign is not None and not found:
            raise FormatError(
                f"{foreign!r} is no record of {type(self).__name__}, so the prefix "
                f"{self.prefix!r} holds other data: use another prefix"
            )
        both = _joined(self._schema_to_store, Schema(tuple(found)))
        if both is None:
            raise FormatError(f"the records under {self.prefix!r} have {list(found)}: {OTHER_DATA}")
        return both

    def _is_a_format_or_under_one(self, key: str) -> bool:
        if key == self.prefix + "format":
            return self.has_format(self.prefix)
        return self.other_prefix(key) is not None


def _joined(old: Schema, new: Schema) -> Schema | None:
    """The old fields and then the added ones, or None if these are different data sets."""
    shared = set(old.fields) & set(new.fields)
    if shared not in (set(old.fields), set(new.fields)):
        return None
    added = tuple(field for field in new.fields if field not in shared)
    return Schema(old.fields + added, old.json_fields | new.json_fields.intersection(added))


class KeyPerRecord(MarkedStore):
    """A record at `<prefix><id>`. Reads go straight there, and only writes check the format."""

    def key(self, record_id: str) -> str:
        if record_id == FORMAT_ID:
            raise ValueError(f"the id {FORMAT_ID!r} is reserved")
        if record_id == "format" and not self._record_is_at_format():
            return self.prefix + FORMAT_ID
        return self.prefix + record_id

    def key_to_write(self, record_id: str) -> str:
        key = self.require_own(self.key(record_id))
        self.check_format(write=True)
        return key

    def drop(self, record_id: str) -> None:
        key = self.require_own(self.key(record_id))
        self.check_before_delete()
        self.r.delete(key)

    def id_at(self, key: str) -> str | None:
        if self.other_prefix(key):
            return None
        return "format" if key == self.prefix + FORMAT_ID else key.removeprefix(self.prefix)

    def read_format(self, write: bool = False) -> None:
        try:
            super().read_format(write)
        except (FormatError, WrongType):
            if not self._record_is_at_format():
                raise
            self._with_the_fields_found()
            self.trust()  # the prefix stays unmarked for as long as that record is there

    def _record_is_at_format(self) -> bool:
        """Whether a record with the id "format" was written before prefixes were marked."""
        try:
            stored = self.stored_format(self.prefix)
        except WrongType:
            return True
        return stored is not None and not FORMAT.fullmatch(stored)


class PackedString(KeyPerRecord):
    """Subclasses say how a record is packed. To change a field is to rewrite the record."""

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
        expiry = self.expiry
        return (
            ("SET", self.key(name), packed, *expiry) for name, packed in encoded(records, self.pack)
        )


class JsonString(PackedString):
    stored_as = "records.JsonString/1"
    drawback = REWRITES
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return to_json(record).encode()

    def unpack(self, packed: bytes) -> Any:
        return json.loads(packed)


class MsgpackString(PackedString):
    stored_as = "records.MsgpackString/1"
    drawback = f"{REWRITES}, and is unreadable in redis-cli"
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return bytes(msgpack.packb(record))

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed)


class CompressedString(JsonString):
    """JSON through zlib, each record by itself."""

    stored_as = "records.CompressedString/1"
    drawback = f"{REWRITES}, and is unreadable in redis-cli"
    bulk = PackedString.bulk

    def pack(self, record: Record) -> bytes:
        return zlib.compress(super().pack(record))

    def unpack(self, packed: bytes) -> Any:
        return super().unpack(zlib.decompress(packed))


class PlainValue(PackedString):
    """For records of one field: the value itself, which Redis keeps as an integer if it is one."""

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


class HashPerRecord(KeyPerRecord):
    """A HASH at `<prefix><id>`."""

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


class KeyPerField(MarkedStore):
    """A string at `<prefix><id>:<field>`; on a cluster the id is the hash tag, in braces."""

    stored_as = "records.KeyPerField/2"
    also_opens = ("records.KeyPerField/1",)
    number_name = "tagged"
    drawback = "pays for a key, and for any TTL, once for every field"

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        self.number = int(self.clustered)
        self._format_read = ""

    def follow(self, stored: str) -> bool:
        current = super().follow(stored)
        self.require_hash_tags(stored, self.number > 0)
        self._format_read = stored
        return current

    def keys(self, record_id: str, fields: Iterable[str]) -> list[str]:
        start = self._start(record_id)
        # With colons escaped, id `a` and field `b:c` can't be taken for id `a:b` and field `c`.
        return [start + _escaped(field, ":") for field in fields]

    def put(self, record_id: str, record: Record) -> None:
        """This also deletes the fields that only clients with a newer schema know."""
        values = [self.schema.encode(field, value) for field, value in record.items()]
        if self.clustered:  # the format is in another slot, where the script cannot look
            self.trusted_until = 0.0
        while True:
            if record:
                self.check_format(write=True)
            else:
                self.check_before_delete()
            expected = "" if self.clustered else self._format_read
            formats = [self.prefix + "format"] if expected else []
            if self._write(
                REPLACE_KEYS, record_id, record, formats, expected, self.ttl or 0, *values
            ):
                return
            self.trusted_until, self._format_read = 0.0, ""

    def drop(self, record_id: str) -> None:
        self.put(record_id, {})

    def get(self, record_id: str) -> Record | None:
        self.check_format()
        keys = self.keys(record_id, self.schema.fields)
        values = waiting_for_slot(lambda: self.send("MGET", *keys, keys=keys, **AS_BYTES))
        record = {
            field: self.schema.decode(field, value)
            for field, value in zip(self.schema.fields, values, strict=True)
            if value is not None
        }
        return record or None

    def get_field(self, record_id: str, field: str) -> Any:
        self.check_format()
        stored = self.fetch("GET", *self.keys(record_id, [field]))
        return None if stored is None else self.schema.decode(field, stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        self.check_format(write=True)
        self._write(UPDATE_KEY, record_id, [field], [], self.schema.encode(field, value))

    def fields_at(self, key: str) -> Iterable[str]:
        self.ask_primary("GET", key, **AS_BYTES)  # for its type
        _, field = key.removeprefix(self.prefix).rsplit(":", 1)
        return [unquote(field)]

    def id_at(self, key: str) -> str | None:
        self.check_format()
        start, colon, _ = key.removeprefix(self.prefix).rpartition(":")
        if "format" in self.stored_schema.fields:  # then <id>:format is a value, and no mark
            key = self.prefix + start
        if not colon or self.other_prefix(key):
            return None
        if not self.number:
            return start
        return "" if start == "{%}" else unquote(start[1:-1])

    def _start(self, record_id: str) -> str:
        if not self.number:
            return f"{self.prefix}{record_id}:"
        tag = _escaped(record_id, "}") if record_id else "%"
        return f"{self.prefix}{{{tag}}}:"

    def _write(
        self, script: Script, record_id: str, first: Iterable[str], last: list[str], *args: Any
    ) -> Any:
        """Run a script on the keys of the `first` fields, of the other fields, and on `last`."""
        start = self._start(record_id)
        self.require_own(start.removesuffix(":"))
        fields = dict.fromkeys([*first, *self.stored_schema.fields, *self.schema.fields])
        # Every record's keys start like a data set's. The script looks, to save a round trip.
        formats = [] if self.clustered or "format" in fields else [start + "format"]
        keys = [*self.keys(record_id, fields), *last, *formats]
        reply = script(self.r, keys, len(fields), len(formats), *args)
        if reply == -1:
            raise FormatError(f"{start!r} is the prefix of another data set: use another id")
        return reply

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        def encode(record: Record) -> list[tuple[str, bytes]]:
            return [
                (_escaped(field, ":"), self.schema.encode(field, value))
                for field, value in record.items()
            ]

        self.check_format(write=True)
        expiry = self.expiry
        for name, values in encoded(records, encode):
            start = self._start(name)
            for ending, value in values:
                yield "SET", start + ending, value, *expiry


def _escaped(text: str, character: str) -> str:
    return text.replace("%", "%25").replace(character, f"%{ord(character):02X}")


class Buckets(MarkedStore):
    """`<prefix>bucket:<n>` maps ids to their values, packed in the format's order, without names.

    The first write fixes the number of buckets. A record that is older than a field ends before it.
    """

    stored_as = "records.Buckets/2"
    also_opens = ("records.Buckets/1",)
    number_name = "buckets"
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
        self._can_expire = False  # until the server has been asked

    def expect(self, capacity: int) -> None:
        if not self.trusted_until:
            self.number = -(-positive(capacity, "capacity") // PER_BUCKET)

    def own_format(self) -> str:
        self.require_own(self.prefix + "bucket:")  # records that come later find ours, and refuse
        return super().own_format()

    def follow(self, stored: str) -> bool:
        current = super().follow(stored)
        shared = set(self.schema.fields) & set(self.stored_schema.fields)
        if retyped := shared & (self.schema.json_fields ^ self.stored_schema.json_fields):
            raise self.refusal(stored, f"{min(retyped)!r} cannot change between text and JSON")
        return current

    def put(self, record_id: str, record: Record) -> None:
        self._check_before_write()
        bucket, name = self._bucket(record_id), record_id.encode()
        packed = pack(self.stored_schema, record)
        if not self.ttl:
            self.send("HSET", bucket, name, packed)
        elif not PUT_EXPIRING(self.r, [bucket], name, packed, self.ttl):
            raise ValueError(NO_HEXPIRE)

    def _check_before_write(self) -> None:
        """A server that cannot keep the TTL is refused before even the format is written."""
        if self.ttl and not self._can_expire:
            self._can_expire = bool(PUT_EXPIRING(self.r, [self._bucket("")]))
            if not self._can_expire:
                raise ValueError(NO_HEXPIRE)
        self.check_format(write=True)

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
        for keys in batched((f"{self.prefix}bucket:{n}" for n in range(self.number)), 100):
            for bucket in send_for_each(self.r, keys, read):
                for name, packed in bucket.items():
                    yield name.decode(), self._own_fields(packed)

    def fields_at(self, key: str) -> Iterable[str]:
        if not re.fullmatch(r"bucket:\d+", key.removeprefix(self.prefix)):
            raise ValueError(f"{key!r} is no bucket")
        self.ask_primary("HLEN", key)  # for its type
        return self.schema.fields

    def _bucket(self, record_id: str) -> str:
        return f"{self.prefix}bucket:{crc32(record_id.encode()) % self.number}"

    def _own_fields(self, packed: bytes) -> Record:
        record = self._unpack(packed)
        return {field: record[field] for field in self.schema.fields if field in record}

    def _unpack(self, packed: bytes) -> Record:
        if not PACKED_ARRAY.match(packed):  # written while there was one field
            first = self.stored_schema.fields[0]
            return {first: self.stored_schema.decode(first, packed)}
        values = msgpack.unpackb(packed)
        if len(values) > len(self.stored_schema.fields):  # another client has added a field
            self.read_format()
        pairs = zip(self.stored_schema.fields[: len(values)], values, strict=True)
        return {field: value for field, value in pairs if not isinstance(value, msgpack.ExtType)}

    def bulk(self, records: Iterable[tuple[str, Record]], size: int) -> Iterator[Command]:
        self.expect(size)
        self._check_before_write()  # now, and not when the first command is taken
        return self._puts(records)

    def _puts(self, records: Iterable[tuple[str, Record]]) -> Iterator[Command]:
        for name, packed in encoded(records, lambda record: pack(self.stored_schema, record)):
            bucket = self._bucket(name)
            yield "HSET", bucket, name, packed
            if self.ttl:
                yield "HPEXPIRE", bucket, self.ttl, "FIELDS", 1, name


def pack(schema: Schema, record: Record) -> bytes:
    if len(schema.fields) == 1:  # bare, so that Redis can keep a number as an integer
        return schema.encode(schema.fields[0], record[schema.fields[0]])
    return bytes(msgpack.packb([record.get(field, ABSENT) for field in schema.fields]))
