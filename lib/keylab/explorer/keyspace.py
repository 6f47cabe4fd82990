"""What the scheduler knows of the data: whether it changed, and which keys may expire."""

import re
from dataclasses import dataclass
from time import time_ns

from keylab.explorer.story import masked
from keylab.servers.wire import SideLine, info_number

Key = tuple[int, bytes]  # database and name

DATABASES_WITH_TTLS = re.compile(rb"db(\d+):keys=\d+,expires=[1-9]")
FIELDS_WITH_TTLS = re.compile(rb"(subexpiry|keys_with_volatile_items)=[1-9]")  # Redis, Valkey
DEADLINES = """
redis.call('SELECT', ARGV[1])
local found = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local deadline = redis.call('PEXPIRETIME', key)
  if deadline > 0 then found[#found + 1] = {key, deadline} end
end
return found
"""
DAY_MS = 86_400_000


@dataclass
class Ttl:
    deadline_ms: int
    seconds_left: float  # less what its owner has slept since
    owner: str | None  # the client that set it; None for setup


class Keyspace:
    """The data during one schedule."""

    def __init__(self, side: SideLine) -> None:
        self._side = side
        self.changes = 0  # the server's count of writes
        self.version = 0  # grows whenever a client that waits has reason to try again
        self.ttls: dict[Key, Ttl] = {}  # oldest first, which is the same order on every replay
        self.had_ttls = self.had_field_ttls = False
        self.ran_out: Key | None = None  # a key whose TTL passed on the real clock

    def look(self, client: str | None = None) -> None:
        """Catch up with the server, after a step by `client`."""
        info = self._side.ask("INFO", "persistence", "keyspace")
        self.note_real_expiry()
        changes = info_number(info, b"rdb_changes_since_last_save")
        if changes == self.changes:
            return
        self.changes = changes
        self.version += 1
        deadlines = {
            (int(database), name): deadline
            for database in DATABASES_WITH_TTLS.findall(info)
            for name, deadline in self._side.ask("EVAL", DEADLINES, 0, database)
        }
        self.ttls = {key: ttl for key, ttl in self.ttls.items() if key in deadlines}
        for key in sorted(deadlines, key=lambda key: (masked(key[1]), key)):
            if key not in self.ttls or self.ttls[key].deadline_ms != deadlines[key]:
                self.ttls[key] = Ttl(deadlines[key], (deadlines[key] - _now_ms()) / 1000, client)
        if self.ttls:
            self.had_ttls = True
        if FIELDS_WITH_TTLS.search(info):
            self.had_field_ttls = True

    def assume(self, changes: int) -> None:
        """Instead of `look`, after a step that is known to make so many changes, to no TTL."""
        self.note_real_expiry()
        if changes:
            self.changes += changes
            self.version += 1

    def note_real_expiry(self) -> None:
        if self.ttls and self.ttls[self.next_to_expire()].deadline_ms < _now_ms():
            self.ran_out = self.next_to_expire()

    def time_calls(self) -> bytes:
        """Changes whenever a client or a script reads the server's clock."""
        info: bytes = self._side.ask("INFO", "commandstats")
        return info.partition(b"cmdstat_time:")[2].partition(b",")[0]

    def next_to_expire(self) -> Key:
        return min(self.ttls, key=lambda key: self.ttls[key].deadline_ms)

    def sleep(self, client: str, seconds: float) -> None:
        """A client that sleeps past a TTL that it or setup gave will find the key gone."""
        for ttl in self.ttls.values():
            if ttl.owner in (client, None):
                ttl.seconds_left -= seconds
                if ttl.seconds_left <= 0:
                    ttl.owner = client

    def overslept(self) -> dict[Key, str | None]:
        return {key: ttl.owner for key, ttl in self.ttls.items() if ttl.seconds_left <= 0}

    def expire(self, key: Key) -> None:
        self._set_deadline(key, 1)
        self.look()

    def postpone_expiry(self) -> None:
        for key, ttl in self.ttls.items():
            self._set_deadline(key, ttl.deadline_ms + DAY_MS)
        self.look()

    def _set_deadline(self, key: Key, deadline_ms: int) -> None:
        self._side.ask("SELECT", key[0])
        self._side.ask("PEXPIREAT", key[1], deadline_ms)


def _now_ms() -> float:
    return time_ns() / 1e6
