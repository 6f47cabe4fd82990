"""What the audit knows about keys, and what it asks of a source."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from keylab.auditing.records import Note
from keylab.auditing.sources.commands import SlowLog, Usage

REBUILT = ("string", "list", "set", "zset", "hash", "stream")  # the types that the lab can store
COMPACT = ("listpack", "listpackex", "ziplist", "intset")
LARGE = ("hashtable", "skiplist")
REMOVE = {"set": "SREM", "hash": "HDEL", "zset": "ZREM"}
UNKNOWN_IDLE = -1

# The fields of Key after `place`. There is one for every key, and a plain tuple is quicker to make.
Entry = tuple[bytes, str, int, float, int, int]
# A string's value, a member, a field and its value, a member and its score, or an entry's id
# followed by its fields and values.
Member = tuple[Any, ...]


class Place(NamedTuple):
    node: int
    db: int


class Key(NamedTuple):
    place: Place
    name: bytes
    type: str
    weight: int  # the source's own figure for its bytes: MEMORY USAGE, or an estimate from a dump
    expiry: float  # the Unix time at which it expires, or 0 if it has no TTL
    idle: int  # seconds since it was last used
    offset: int  # of its record in a dump


class ConsumerGroup(NamedTuple):
    delivered: bytes  # the last id that it was given
    consumers: int
    pending: int
    sample: list[bytes]  # of the pending entries' ids, in order and starting with the first


class Item(NamedTuple):
    """A key with its value, or with an even sample of a large value."""

    name: bytes
    type: str
    members: list[Member]
    expires: bool = False
    length: int = 0  # members of the whole key
    times: float = 1  # the whole key takes this many times the memory of `members`
    encoding: str = ""  # at the source, if it can tell
    weight: int = 0  # as in Key
    size: float = 0  # the best figure for the whole key's bytes that needs no rebuild
    misjudged: bool = False  # whether `weight` came from a few members that may not be typical
    expiring_fields: float = 0  # as a share of the members
    groups: tuple[ConsumerGroup, ...] = ()


@dataclass
class Facts:
    """What a source says about itself."""

    kind: str  # "dump" or "server"
    version: str
    now: float  # for a dump, when it was written
    run_id: str = ""  # of a server, or of the first of its nodes
    keys: int = 0
    nodes: int = 1
    clustered: bool = False
    used_memory: int | None = None
    fullest: int | None = None  # the most bytes that count against any one node's maxmemory
    not_data: dict[str, int] = field(default_factory=dict)  # parts of used_memory
    scripts: int = 0
    settings: dict[str, str] = field(default_factory=dict)
    has_field_ttls: bool = False
    readable_within: float = math.inf  # keys idle for longer are not read, to keep their times
    no_idle_times: str = ""  # why they can't be had, and which source would have them
    unchecked: bool = False  # whether it is a dump that has no checksum
    uptime: float = 0
    commands: dict[str, Usage] = field(default_factory=dict)
    complexities: dict[str, str] = field(default_factory=dict)  # by command, in the server's words
    counters: dict[str, int] = field(default_factory=dict)  # of INFO, added up over the nodes
    slow_logs: list[SlowLog | None] = field(default_factory=list)  # None for a node that refused
    health: list[str] = field(default_factory=list)
    blind_spots: list[str] = field(default_factory=list)  # data that could not be counted
    notes: list[Note] = field(default_factory=list)


class Source(Protocol):
    """A source can only read. The lab flushes its servers, so it is never handed one."""

    facts: Facts  # complete once `entries` has run out

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        """Every key, a page at a time. Each entry has the fields of a Key after its place."""

    def read(self, keys: list[Key], effort: int = 1) -> Iterator[Item]:
        """The values of those keys that still exist. More effort reads more of a large one."""

    def existing(self, db: int, names: list[bytes]) -> set[bytes]:
        """Those of the names for which a key exists."""

    def confirm(self) -> None:
        """Raise if what was read did not all come from one set of data."""

    def close(self) -> None: ...


def id_order(entry_id: bytes) -> tuple[int, ...]:
    """The two numbers of a stream entry's id, by which ids are ordered."""
    return tuple(map(int, entry_id.split(b"-")))
