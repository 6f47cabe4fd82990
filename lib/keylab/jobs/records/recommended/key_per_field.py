"""A key for each field of each record."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from keylab.errors import FormatError
from keylab.jobs.records.base import Record, Schema, encoded
from keylab.jobs.records.recommended.marked import MarkedStore
from keylab.layout import AS_BYTES, Client, Command, waiting_for_slot
from keylab.lua import Script

REPLACE_KEYS = Script(__file__, "lua/replace_keys.lua")
UPDATE_KEY = Script(__file__, "lua/update_key.lua")


class KeyPerField(MarkedStore):
    """A string for each field of each record, at `<prefix><id>:<field>`.

    On a cluster the id is put in braces as the hash tag, so data from a single server has to be
    written again. Also on a cluster, each `write` and `delete` takes an extra round trip to read
    the format key, in case another client has added a field.
    """

    stored_as = "records.KeyPerField/2"
    also_opens = ("records.KeyPerField/1",)
    parameter_name = "tagged"
    drawback = "pays for a key, and for any TTL, once for every field"

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        self.parameter = int(self.clustered)
        self._format_read = ""

    def follow(self, stored: str) -> bool:
        current = super().follow(stored)
        self.require_hash_tags(stored, self.parameter > 0)
        self._format_read = stored
        return current

    def keys(self, record_id: str, fields: Iterable[str]) -> list[str]:
        start = self._start(record_id)
        # With colons escaped, id `a` and field `b:c` can't be taken for id `a:b` and field `c`.
        return [start + _escaped(field, ":") for field in fields]

    def put(self, record_id: str, record: Record) -> None:
        """Replace the record. This also deletes fields that only a newer schema has."""
        values = [self.schema.encode(field, value) for field, value in record.items()]
        # The format key is in another slot, where the script cannot check it. So read it again
        # first.
        if self.clustered:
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
        self.ask_primary("GET", key, **AS_BYTES)  # This raises if the key is not a string.
        _, field = key.removeprefix(self.prefix).rsplit(":", 1)
        return [unquote(field)]

    def id_at(self, key: str) -> str | None:
        self.check_format()
        start, colon, _ = key.removeprefix(self.prefix).rpartition(":")
        # If a field is called "format", then `<id>:format` holds its value, which could be mistaken
        # for the format key of another data set.
        if "format" in self.stored_schema.fields:
            key = self.prefix + start
        if not colon or self.other_prefix(key):
            return None
        if not self.parameter:
            return start
        return "" if start == "{%}" else unquote(start[1:-1])

    def _start(self, record_id: str) -> str:
        if not self.parameter:
            return f"{self.prefix}{record_id}:"
        tag = _escaped(record_id, "}") if record_id else "%"
        return f"{self.prefix}{{{tag}}}:"

    def _write(
        self, script: Script, record_id: str, first: Iterable[str], last: list[str], *args: Any
    ) -> Any:
        """Run a script on a record's keys.

        Its KEYS are those of the `first` fields, then those of all other fields, and then `last`.
        """
        start = self._start(record_id)
        self.require_own(start.removesuffix(":"))
        fields = dict.fromkeys([*first, *self.stored_schema.fields, *self.schema.fields])
        # `<prefix><id>:` could be another data set's prefix. The script looks for a format there,
        # since asking first would cost every write a round trip.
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
        for name, values in encoded(records, encode):
            start = self._start(name)
            for ending, value in values:
                yield "SET", start + ending, value, *self.expiry


def _escaped(text: str, character: str) -> str:
    return text.replace("%", "%25").replace(character, f"%{ord(character):02X}")
