"""A dump as a source. It is decoded twice, key by key, so its size and age don't matter."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import rdb

from keylab.auditing.dump_streams import loaded
from keylab.auditing.keys import Entry, Facts, Item, Key, Place, cut_for
from keylab.auditing.live import Live
from keylab.errors import FormatError
from keylab.servers.processes import Binary

PAGE = 2_000
CONTENT = {
    "string": "value", "hash": "values", "list": "values", "set": "members", "sorted_set": "values",
}  # fmt: skip


class Dump:
    def __init__(self, path: str | os.PathLike[str], binary: Binary = None) -> None:
        self.path, self._binary = Path(path), binary
        self._open = ExitStack()
        self._streams: Live | None = None
        self.facts = Facts("dump")
        if self.path.exists() and not self.path.is_file():
            raise FormatError(f"{self.path} is not a file: name a dump, such as dump.rdb")
        # One descriptor for both passes, because a server replaces its dump whenever it saves.
        self._file = self._open.enter_context(self.path.open("rb", buffering=0))

    def close(self) -> None:
        self._open.close()

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        place = Place(0, 0)
        page: list[Entry] = []
        missing: Counter[int] = Counter()
        about: dict[bytes, bytes] = {}
        for record in self._records():
            kind = record["type"]
            if kind == "string":
                name = record["key"]
                weight = len(name) + len(record["value"]) + 64
                page.append((name, kind, weight, record["expiry"] is not None))
            elif kind in CONTENT:
                name = record["key"]
                weight = len(name) + _weight(kind, record[CONTENT[kind]]) + 80
                kind = "zset" if kind == "sorted_set" else kind
                page.append((name, kind, weight, record["expiry"] is not None))
            elif kind == "resize_db":
                missing[place.db] += record["db_size"]
                self.facts.keys += record["db_size"]
            elif kind == "aux_field":
                about[record["key"]] = record["value"]
            if len(page) == PAGE or kind in ("select_db", "checksum"):
                missing[place.db] -= len(page)
                yield place, page
                place, page = Place(0, record.get("db", place.db)), []
        self._describe(about)
        # The decoder passes over streams and module values without a word.
        for place, page in self._stream_entries(sorted(+missing)):
            missing[place.db] -= len(page)
            yield place, page
        self.facts.skipped = dict(+missing)

    def _stream_entries(self, dbs: list[int]) -> Iterator[tuple[Place, list[Entry]]]:
        if dbs and (copy := loaded(self._file, self.facts.used_memory, dbs, self._binary)):
            self._open.enter_context(copy)
            self._streams = self._open.enter_context(closing(Live(copy)))
            yield from self._streams.entries("stream")

    def read(self, keys: list[Key]) -> Iterator[tuple[Key, Item]]:
        if self._streams:
            yield from self._streams.read([key for key in keys if key.type == "stream"])
        wanted: dict[int, dict[bytes, Key]] = {}
        for key in keys:
            wanted.setdefault(key.place.db, {})[key.name] = key
        here = wanted.get(0, {})
        for record in self._records():
            if record.get("key") in here and record["type"] in CONTENT:
                key = here[record["key"]]
                value = record[CONTENT[record["type"]]]
                if value or key.type == "string":  # old servers could save an empty collection
                    yield key, _item(key, value)
            elif record["type"] == "select_db":
                here = wanted.get(record["db"], {})

    def _records(self) -> Iterator[Any]:
        self._file.seek(0)
        header = self._file.read(9)
        self._file.seek(0)
        if not header.startswith((b"REDIS", b"VALKEY")):
            raise FormatError(f"{self.path} is not a Redis dump (if it is compressed, unpack it)")
        try:
            decoder = rdb.RdbDecoder(f"/dev/fd/{self._file.fileno()}")
        except ValueError:
            raise FormatError(
                f"{self.path} is cut short, or newer than the dumps of Redis 8.6 and Valkey 8: "
                "audit the running server instead"
            ) from None
        record: Any = {}
        try:
            for record in decoder:
                yield record
        except (ValueError, OSError):  # the decoder's own words may quote the data
            record = {}
        if len(record.get("checksum", b"?")) != (8 if decoder.version >= 5 else 0):
            raise FormatError(
                f"{self.path} is cut short or damaged, or holds a type that cannot be read"
            )

    def _describe(self, about: dict[bytes, bytes]) -> None:
        for field, program in ((b"redis-ver", "Redis"), (b"valkey-ver", "Valkey")):
            numbers = about.get(field, b"").split(b".")
            if all(map(bytes.isdigit, numbers)):
                self.facts.version = f"{program} {about[field].decode()}"
                first_with_field_ttls = (7, 4) if program == "Redis" else (9, 0)
                self.facts.has_field_ttls = self.facts.release >= first_with_field_ttls
        if about.get(b"used-mem", b"").isdigit():
            self.facts.used_memory = int(about[b"used-mem"])
        if self.facts.has_field_ttls:
            self.facts.notes.append("TTLs on hash fields, if any, were not read and not priced.")


def _weight(kind: str, value: Any) -> int:
    """Rough, but with the step between encodings, so that each side of it is sampled."""
    length = len(value)
    if kind == "hash":
        sizes = [*map(len, value), *map(len, value.values())]
        per_member = 4 if length <= 512 and max(sizes, default=0) <= 64 else 64
    elif kind == "sorted_set":
        sizes = [len(member) for _, member in value]
        per_member = 10 if length <= 128 and max(sizes, default=0) <= 64 else 100
    elif kind == "set" and length <= 512 and b"".join(value).isdigit():
        return 4 * length
    else:
        sizes = list(map(len, value))
        per_member = 48 if kind == "set" else 3
    return sum(sizes) + per_member * length


def _item(key: Key, value: Any) -> Item:
    cut = cut_for(len(value), key.weight, key.type)
    if key.type == "string":
        value = value[: len(value) // cut]
    elif key.type == "hash":
        value = dict(list(value.items())[::cut])
    elif key.type == "zset":
        value = {member: score for score, member in value[::cut]}
    else:
        value = value[::cut]
    return Item(key.name, key.type, value, key.expires, cut)
