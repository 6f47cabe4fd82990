"""Other ways to keep logins: keys related only by their names, and fields that expire."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keylab.arguments import positive
from keylab.jobs.activity.base import Tracker, Users
from keylab.layout import PAGE, Command, batched, escape_glob

LOGIN, LIKES = "_last_login", "_profile_likes"


class FoundByKeys(Tracker):
    """Logins expire by TTL, and KEYS finds those that are left by walking every key at once."""

    prefix = "named:"
    drawback = "stalls the server for a walk of every key to list who is active"

    def put_login(self, user: str, at: int) -> None:
        self.r.set(self.prefix + user + LOGIN, at, px=self.window)

    def add_like(self, user: str) -> None:
        self.r.incr(self.prefix + user + LIKES)

    def get_login(self, user: str) -> Any:
        return self.r.get(self.prefix + user + LOGIN)

    def get_both(self, user: str) -> Any:
        return self.r.mget(self.prefix + user + LOGIN, self.prefix + user + LIKES)

    def drop(self, user: str) -> None:
        self.r.unlink(self.prefix + user + LOGIN, self.prefix + user + LIKES)

    def logins_after(self, cutoff: int) -> Iterator[str]:
        for keys in batched(self.matching(escape_glob(self.prefix) + "*" + LOGIN)):
            for key, at in zip(keys, self.r.mget(keys), strict=True):
                if at is not None and int(at) > cutoff:
                    yield self.text(key).removeprefix(self.prefix).removesuffix(LOGIN)

    def matching(self, pattern: str) -> Any:
        return self.r.keys(pattern)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for user, likes, at in users:
            yield "SET", self.prefix + user + LIKES, likes
            if at is not None:
                yield "SET", self.prefix + user + LOGIN, at, "PX", self.window


class FoundByScan(FoundByKeys):
    """The same keys, found by SCAN: as much work as KEYS, in steps of `count`."""

    drawback = "scans every key in the database to list who is active"
    bulk = FoundByKeys.bulk
    count = PAGE

    def matching(self, pattern: str) -> Any:
        return self.r.scan_iter(pattern, count=self.count)

    @classmethod
    def with_count(cls, count: int) -> type[FoundByScan]:
        attributes = {"count": positive(count, "count"), "bulk": cls.bulk}
        return type(f"ScanCount{count}", (cls,), attributes)


class FieldExpiry(Tracker):
    """A HASH per user, and a HASH of login times whose fields expire by themselves."""

    prefix = "expiring:"
    needs = ("HEXPIRE",)
    drawback = "needs Redis 7.4 or Valkey 9"

    def put_login(self, user: str, at: int) -> None:
        multi = self.r.pipeline(transaction=True)  # HSET clears a field's TTL
        multi.hset(self.prefix + "logins", user, at)
        multi.hpexpire(self.prefix + "logins", self.window, user)
        multi.execute()

    def add_like(self, user: str) -> None:
        self.r.hincrby(f"{self.prefix}user:{user}", "likes")

    def get_login(self, user: str) -> Any:
        return self.r.hget(self.prefix + "logins", user)

    def get_both(self, user: str) -> Any:
        multi = self.r.pipeline(transaction=True)
        multi.hget(self.prefix + "logins", user)
        multi.hget(f"{self.prefix}user:{user}", "likes")
        return multi.execute()

    def drop(self, user: str) -> None:
        multi = self.r.pipeline(transaction=True)
        multi.hdel(self.prefix + "logins", user)
        multi.unlink(f"{self.prefix}user:{user}")
        multi.execute()

    def logins_after(self, cutoff: int) -> Iterator[str]:
        logins = self.r.hscan_iter(self.prefix + "logins", count=PAGE)
        return (self.text(user) for user, at in logins if int(at) > cutoff)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for user, likes, at in users:
            yield "HSET", f"{self.prefix}user:{user}", "likes", likes
            if at is not None:
                yield "HSET", self.prefix + "logins", user, at
                yield "HPEXPIRE", self.prefix + "logins", self.window, "FIELDS", 1, user
