"""Other ways to keep logins: keys related only by their names, and fields that expire."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.arguments import positive
from keylab.jobs.activity.base import Tracker, Users
from keylab.jobs.activity.recommended import HashPerUser
from keylab.layout import PAGE, Command, batched, escape_glob, on_each, typed
from keylab.lua import Script

LOGIN, LIKES = "_last_login", "_profile_likes"
LOGIN_WITH_TTL = Script(__file__, "lua/login_with_ttl.lua")


class FoundByKeys(Tracker):
    """Logins expire by TTL, and KEYS finds those that are left: one command over every key."""

    prefix = "named:"

    def put_login(self, user: str, at: int) -> None:
        self.send("SET", self.prefix + user + LOGIN, at, "PX", self.window, "GET")

    def add_like(self, user: str) -> None:
        self.send("INCR", self.prefix + user + LIKES)

    def get_login(self, user: str) -> Any:
        return self.send("GET", self.prefix + user + LOGIN)

    def get_both(self, user: str) -> Any:
        return on_each(self.r, self.keys_of(user), lambda r, key: r.get(key))

    def drop(self, user: str) -> None:
        self.r.unlink(*self.keys_of(user))

    def keys_of(self, user: str) -> list[str]:
        return [self.prefix + user + LOGIN, self.prefix + user + LIKES]

    def logins_after(self, cutoff: int) -> Iterator[str]:
        found = (key for page in self.pages(escape_glob(self.prefix) + "*" + LOGIN) for key in page)
        for keys in batched(found):
            for key, at in zip(keys, self.r.mget(keys), strict=True):
                if at is not None and int(at) > cutoff:
                    yield self.text(key)[len(self.prefix) : -len(LOGIN)]

    def pages(self, pattern: str) -> Iterable[list[Any]]:
        every_node = {"target_nodes": "primaries"} if self.clustered else {}
        return [self.r.keys(pattern, **every_node)]

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for user, likes, at in users:
            yield "SET", self.prefix + user + LIKES, likes
            if at is not None:
                yield "SET", self.prefix + user + LOGIN, at, "PX", self.window


class FoundByScan(FoundByKeys):
    """The same keys, found by SCAN: as much work as KEYS, in steps of `count`."""

    bulk = FoundByKeys.bulk
    count = PAGE

    def pages(self, pattern: str) -> Iterable[list[Any]]:
        return self.scan(pattern, self.count)

    @classmethod
    def with_count(cls, count: int) -> type[FoundByScan]:
        return type(
            f"ScanCount{count}", (cls,), {"count": positive(count, "count"), "bulk": cls.bulk}
        )


class FieldExpiry(HashPerUser):
    """A HASH per user, and a HASH of login times whose fields expire by themselves."""

    prefix = "expiring:"
    stored_as = "activity.FieldExpiry/1"
    logins_type, login_script = "hash", LOGIN_WITH_TTL
    needs = ("HEXPIRE",)

    def logins_after(self, cutoff: int) -> Iterator[str]:
        for home in self.homes():
            with typed(key := home + "logins"):
                logins = self.r.hscan_iter(key, count=PAGE)
                yield from (self.text(user) for user, at in logins if int(at) > cutoff)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for home, batch in self.by_home(users):
            for user, likes, at in batch:
                yield "HSET", f"{home}user:{user}", "likes", likes
                if at is not None:
                    yield "HSET", home + "logins", user, at
                    yield "HPEXPIRE", home + "logins", self.window, "FIELDS", 1, user
