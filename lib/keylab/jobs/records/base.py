"""What every record layout shares: its public methods, and how a field's value becomes bytes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from keylab.arguments import as_id, as_list, as_ms
from keylab.layout import AS_BYTES, Client, Layout

Record = dict[str, Any]
T = TypeVar("T")
MOST_REMEMBERED = 100_000
to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encoded(
    records: Iterable[tuple[str, Record]], encode: Callable[[Record], T]
) -> Iterator[tuple[str, T]]:
    """Yield each id with its encoded record. A record object that repeats is encoded only once."""
    # Keeping the record in the cache stops Python from reusing its id().
    known: dict[int, tuple[Record, T]] = {}
    for name, record in records:
        if not (entry := known.get(id(record))):
            entry = record, encode(record)
            if len(known) < MOST_REMEMBERED:
                known[id(record)] = entry
        yield name, entry[1]


@dataclass(frozen=True)
class Schema:
    """The fields that records may have. Those not in `json_fields` always hold text.

    Redis stores only strings, so a layout that stores fields separately needs `json_fields` to tell
    the number 7 from the text "7".
    """

    fields: tuple[str, ...]
    json_fields: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(as_list(self.fields)))
        object.__setattr__(self, "json_fields", frozenset(as_list(self.json_fields)))

    def __repr__(self) -> str:
        if not self.json_fields:
            return f"Schema({self.fields!r})"
        return f"Schema({self.fields!r}, frozenset({sorted(self.json_fields)!r}))"

    def encode(self, field: str, value: Any) -> bytes:
        return str.encode(to_json(value) if field in self.json_fields else value)

    def decode(self, field: str, stored: bytes) -> Any:
        return json.loads(stored) if field in self.json_fields else stored.decode()

    def require(self, record: Mapping[str, Any]) -> None:
        for field, value in record.items():
            if field not in self.fields:
                raise ValueError(f"there is no field {field!r}, only {', '.join(self.fields)}")
            if not isinstance(value, str) and field not in self.json_fields:
                raise TypeError(f"{field} holds text, not {value!r}")
            if isinstance(value, dict | list | tuple) and json.loads(to_json(value)) != value:
                raise TypeError(
                    f"{field} would not come back as it is: use lists, and text for keys"
                )


class Store(Layout, ABC):
    """Records that are read and written by id.

    With `ttl`, a record expires that long after its last `write`.

    On the first write, a layout of this package runs one SCAN to see what is already under its
    prefix. It then marks the prefix by storing its own name and fields at `<prefix>format`. A write
    or delete raises FormatError, and changes nothing, in these cases:

    - The prefix holds the keys of another layout.
    - The prefix holds records with unrelated fields: each schema has a field that the other lacks.
    - The id would put the key inside another data set, whose marked prefix ends in a colon.
      Checking this costs one more round trip for an id with colons, and the answers are cached for
      a minute.

    The mark has two limits. If two data sets use the same layout, and one has all the fields of the
    other, they are taken for one data set. And unmarked keys that look like this layout's records
    are taken for its own; for PlainValue, that is any string of text.

    A schema may gain a field while old clients are still running. An old client's `update_field`
    keeps the new field, and its `write` and `delete` remove it.

    If the client has a `load_balancing_strategy`, then `read`, `read_field` and `items` may be
    answered by a replica.
    """

    prefix = "record:"

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, *, ttl: timedelta | None = None
    ) -> None:
        super().__init__(r, prefix)
        self.schema, self.ttl = schema, None if ttl is None else as_ms(ttl, "ttl")
        self.expiry = ("PX", self.ttl) if self.ttl else ()  # the arguments that end a SET

    def write(self, record_id: str | int, record: Mapping[str, Any]) -> None:
        """Add the record, or replace it whole."""
        if not record:
            raise ValueError("a record needs at least one field")
        self.schema.require(record)
        self.put(as_id(record_id), dict(record))

    def read(self, record_id: str | int) -> Record | None:
        return self.get(as_id(record_id))

    def read_field(self, record_id: str | int, field: str) -> Any:
        """Return one field's value, or None if the record or the field is absent."""
        self.schema.require({field: ""})
        return self.get_field(as_id(record_id), field)

    def update_field(self, record_id: str | int, field: str, value: Any) -> None:
        """Change one field and keep the TTL. An absent record stays absent."""
        self.schema.require({field: value})
        self.put_field(as_id(record_id), field, value)

    def delete(self, record_id: str | int) -> None:
        self.drop(as_id(record_id))

    def items(self) -> Iterator[tuple[str, Record]]:
        """Yield each id and its record once, in no particular order.

        This reads in steps, so it is not a snapshot of one moment.
        """
        seen = set()
        for record_id in map(self.id_at, self.keys_under_prefix()):
            if record_id is not None and record_id not in seen:
                seen.add(record_id)
                if record := self.get(record_id):
                    yield record_id, record

    def id_at(self, key: str) -> str | None:
        """Return the id of the record that this key belongs to, or None if it belongs to none."""
        return key.removeprefix(self.prefix)

    @abstractmethod
    def put(self, record_id: str, record: Record) -> object: ...

    @abstractmethod
    def get(self, record_id: str) -> Record | None: ...

    @abstractmethod
    def put_field(self, record_id: str, field: str, value: Any) -> object: ...

    def get_field(self, record_id: str, field: str) -> Any:
        record = self.get(record_id)
        return None if record is None else record.get(field)

    def drop(self, record_id: str) -> object:
        return self.r.delete(self.prefix + record_id)

    def expect(self, capacity: int) -> None:
        """Tell the layout, before the first write, how many records to expect. Most ignore this."""

    def fetch(self, command: str, key: str, *args: Any) -> Any:
        return self.send(command, key, *args, **AS_BYTES)
