"""What the interleaver knows of the data: whether it changed, and which keys may expire."""

import re
from dataclasses import dataclass

from keylab.errors import ExploreError
from keylab.explorer.story import masked
from keylab.explorer.wall_clock import real_sleep, real_time
from keylab.servers.wire import SideLine, Wording, info_number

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


class TtlRanOut(ExploreError):
    """A key expired on the real clock, so the schedule would not go the same way again."""


@dataclass
class Ttl:
    deadline_ms: int
    seconds_left: float  # Its owner's sleeps are subtracted from this.
    owner: str | None  # the client that set it; None for setup


class DataState:
    """The data during one schedule."""

    changes = 0  # the server's count of writes
    version = 0  # grows whenever a client that waits has reason to try again
    had_ttls = had_field_ttls = False

    def __init__(self, side: SideLine) -> None:
        self.side = side
        self.ttls: dict[Key, Ttl] = {}  # oldest first, which is the same order on every replay

    def look(self, client: str | None = None) -> None:
        """Catch up with the server, after a step by `client`."""
        info = self.side.ask("INFO", "persistence", "keyspace")
        changes = info_number(info, b"rdb_changes_since_last_save") - self.changes
        self.add_changes(changes)
        if not changes:
            return
        keyspace = info.rpartition(b"# Keyspace")[2]  # a search of all the rest would be slow
        deadlines = {
            (int(database), name): deadline
            for database in DATABASES_WITH_TTLS.findall(keyspace)
            for name, deadline in self.side.ask("EVAL", DEADLINES, 0, database)
        }
        self.ttls = {key: ttl for key, ttl in self.ttls.items() if key in deadlines}
        for key in sorted(deadlines, key=lambda key: (masked(key[1]), key)):
            if key not in self.ttls or self.ttls[key].deadline_ms != deadlines[key]:
                self.ttls[key] = Ttl(deadlines[key], (deadlines[key] - _now_ms()) / 1000, client)
        self.had_ttls |= bool(self.ttls)
        self.had_field_ttls |= bool(FIELDS_WITH_TTLS.search(keyspace))

    def add_changes(self, changes: int) -> None:
        """A quick replacement for `look`, after a step that is known to change no TTL."""
        self.check_real_expiry()
        if changes:
            self.changes += changes
            self.version += 1

    def check_real_expiry(self) -> None:
        if self.ttls and self.ttls[self.next_to_expire()].deadline_ms < _now_ms():
            raise TtlRanOut(
                f"The TTL of {Wording().reply(self.next_to_expire()[1])} keeps running out in the "
                "middle of a schedule. Make it longer, and pass expiries=1 to explore its expiry."
            )

    def calls(self) -> dict[bytes, bytes]:
        """How often the server has run each command, inside scripts too."""
        return dict(
            re.findall(rb"cmdstat_(\w+):calls=(\d+)", self.side.ask("INFO", "commandstats"))
        )

    def next_to_expire(self) -> Key:
        return min(self.ttls, key=lambda key: self.ttls[key].deadline_ms)

    def sleep(self, client: str, seconds: float) -> None:
        """Subtract a client's sleep from the TTLs that it or setup has set."""
        own = [ttl for ttl in self.ttls.values() if ttl.owner in (client, None)]
        for ttl in own:
            ttl.seconds_left -= seconds
            if ttl.seconds_left <= 0:
                ttl.owner = client
        if own:
            real_sleep(0.001)  # a TTL renewed within the same millisecond would look unchanged

    def overslept(self) -> dict[Key, str | None]:
        return {key: ttl.owner for key, ttl in self.ttls.items() if ttl.seconds_left <= 0}

    def expire(self, *keys: Key) -> None:
        self._set_deadlines(dict.fromkeys(keys, 1))

    def postpone_expiry(self) -> None:
        self._set_deadlines({key: ttl.deadline_ms + DAY_MS for key, ttl in self.ttls.items()})

    def _set_deadlines(self, deadlines_ms: dict[Key, int]) -> None:
        for (database, name), deadline_ms in deadlines_ms.items():
            self.side.ask("SELECT", database)
            self.side.ask("PEXPIREAT", name, deadline_ms)
        self.look()


def _now_ms() -> float:
    return real_time() * 1000
