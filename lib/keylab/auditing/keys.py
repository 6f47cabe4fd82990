"""What the audit knows about keys, and what it asks of a source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

REBUILT = ("string", "list", "set", "zset", "hash", "stream")  # the types that the lab can store
COMPACT = ("listpack", "listpackex", "ziplist", "intset")
LARGE = ("hashtable", "skiplist")
LOOKED_AT = 1_000  # members, by MEMORY USAGE of a sampled key
MOST_MEMBERS, MOST_BYTES = 32_768, 2**21  # of one key, that a sample takes

# A name, a type, a weight and whether it has a TTL. The weight is a rough size in bytes, which
# steers the sampling and is never reported as a cost. There is one for every key: plain tuples.
Entry = tuple[bytes, str, int, bool]


class Place(NamedTuple):
    node: int
    db: int


class Key(NamedTuple):
    place: Place
    name: bytes
    type: str
    weight: int
    expires: bool


class Item(NamedTuple):
    """A key with its value.

    The value is bytes for a string, and a list for a list or set. It is a dict for the rest: of
    values for a hash, scores for a zset, and lists of fields and values for a stream.
    """

    name: bytes
    type: str
    value: Any
    expires: bool = False
    cut: int = 1  # the value is one part in this many of a very large key
    encoding: str = ""  # at the source, if it can tell
    fields_expire: bool = False
    reported: int = 0  # by the source's MEMORY USAGE, for a key in a large encoding
    room: int = 0  # bytes that a string has to grow in, as APPEND and SETBIT leave it

    @property
    def content(self) -> Any:
        """The value, in a form that is equal for equal values."""
        if isinstance(self.value, dict):
            return sorted(self.value.items())
        return sorted(self.value) if self.type == "set" else self.value


@dataclass
class Facts:
    """What a source says about itself."""

    kind: str  # "dump" or "server"
    version: str = "an unnamed server"
    keys: int = 0
    nodes: int = 1
    clustered: bool = False
    allocator: str = ""
    used_memory: int | None = None
    not_data: dict[str, int] = field(default_factory=dict)  # parts of used_memory
    settings: dict[str, str] = field(default_factory=dict)
    has_field_ttls: bool = False
    skipped: dict[int, int] = field(default_factory=dict)  # by db: keys whose names are unknown
    notes: list[str] = field(default_factory=list)

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))


class Source(Protocol):
    """It can only read. The lab, which flushes and kills, is given values and never a source."""

    facts: Facts  # complete once `entries` has run out

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        """Every key, a page at a time."""

    def read(self, keys: list[Key]) -> Iterator[tuple[Key, Item]]:
        """The values of those keys that still exist."""

    def close(self) -> None: ...


def cut_for(length: int, weight: int, kind: str) -> int:
    """Into how many parts to cut a key. A power of two leaves tables and allocations as full."""
    cut = 1
    too_long = MOST_BYTES if kind == "string" else MOST_MEMBERS
    while length > cut * too_long or (weight > cut * MOST_BYTES and length >= cut * 64):
        cut *= 2
    return cut
