"""Layouts with no index on time, which have to read every user to find who is due.

Each one updates the users that it found with a script that checks them again. Another worker may
have claimed them in the meantime, or the scan may have returned them twice.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from keylab.arguments import as_id
from keylab.jobs.reminders.base import Pool, Users
from keylab.layout import PAGE, Command, batched, escape_glob, flat
from keylab.lua import Script

MOVE_KEYS = Script(__file__, "lua/move_keys.lua")
MOVE_MEMBERS = Script(__file__, "lua/move_members.lua")
MOVE_HASHES = Script(__file__, "lua/move_hashes.lua")
MOVE_FIELDS = Script(__file__, "lua/move_fields.lua")


class PlainKeys(Pool):
    """A string per user: `potential_user:<id>` holds the due time."""

    prefix = "potential_"
    drawback = "scans every key in the database to find who is due"

    def key(self, user: str) -> str:
        return f"{self.prefix}user:{user}"

    def put(self, user: str, due: int) -> None:
        self.r.set(self.key(user), due)

    def drop(self, user: str) -> None:
        self.r.delete(self.key(user))

    def get(self, user: str) -> Any:
        return self.r.get(self.key(user))

    def take(self, now: int, due: int, limit: int) -> list[str]:
        moved = []
        for keys in batched(islice(self.due_keys(now), limit)):
            moved += MOVE_KEYS(self.r, keys, now, due)
        return [self.text(key).removeprefix(self.key("")) for key in moved]

    def due_keys(self, now: int) -> Iterator[Any]:
        for keys in batched(self.r.scan_iter(escape_glob(self.key("")) + "*", count=PAGE)):
            for key, due in zip(keys, self.r.mget(keys), strict=True):
                if due is not None and int(due) <= now:
                    yield key

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        start = self.key("")
        for batch in batched(users):
            yield "MSET", *flat([(start + user, due) for user, due in batch])


class JoinedSet(Pool):
    """One SET of `<id>:<due time>`. Finding a user's member takes a scan, so every visit does."""

    prefix = "joined:"
    drawback = "scans the whole pool for every operation, even on one user"

    @property
    def users(self) -> str:
        return self.prefix + "users"

    def put(self, user: str, due: int) -> None:
        self.replace(user, f"{user}:{due}")

    def drop(self, user: str) -> None:
        self.replace(user, None)

    def replace(self, user: str, member: str | None) -> None:
        def attempt(pipeline: Any) -> None:
            old = self.members_of(user, pipeline)
            pipeline.multi()
            if old:
                pipeline.srem(self.users, *old)
            if member:
                pipeline.sadd(self.users, member)

        # Without WATCH, a claim or a visit during the scan would leave the user two members.
        self.r.transaction(attempt, self.users)

    def get(self, user: str) -> Any:
        members = self.members_of(user, self.r)
        return members[0].rpartition(":")[2] if members else None

    def members_of(self, user: str, r: Any) -> list[str]:
        matches = map(self.text, r.sscan_iter(self.users, escape_glob(user) + ":*", count=PAGE))
        # The pattern for `a` also matches the members of `a:b`.
        return [member for member in matches if member.rpartition(":")[0] == user]

    def take(self, now: int, due: int, limit: int) -> list[str]:
        moved = []
        for members in batched(islice(self.due_members(now), limit)):
            moved += MOVE_MEMBERS(self.r, [self.users], due, *members)
        return [self.text(user) for user in moved]

    def due_members(self, now: int) -> Iterator[Any]:
        # Match the type of the replies, bytes or text, because decoding them all is slower.
        colon = self.encoder.decode(b":")
        for member in self.r.sscan_iter(self.users, count=PAGE):
            if int(member.rpartition(colon)[2]) <= now:
                yield member

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for batch in batched(users):
            yield "SADD", self.users, *[f"{user}:{due}" for user, due in batch]


class HashPerUser(Pool):
    """A HASH per user, which also caches their API key. Only users in the pool have a `due`."""

    prefix = "bot:"
    drawback = "scans every key in the database to find who is due"

    def key(self, user: str) -> str:
        return f"{self.prefix}user:{user}"

    def cache_api_key(self, user: str | int, api_key: str) -> None:
        self.r.hset(self.key(as_id(user)), "api_key", api_key)

    def put(self, user: str, due: int) -> None:
        self.r.hset(self.key(user), "due", due)

    def drop(self, user: str) -> None:
        self.r.hdel(self.key(user), "due")

    def get(self, user: str) -> Any:
        return self.r.hget(self.key(user), "due")

    def take(self, now: int, due: int, limit: int) -> list[str]:
        moved: list[Any] = []
        for keys in batched(self.r.scan_iter(escape_glob(self.key("")) + "*", count=PAGE)):
            moved += MOVE_HASHES(self.r, keys, now, due, limit - len(moved))
            if len(moved) == limit:
                break
        return [self.text(key).removeprefix(self.key("")) for key in moved]

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        start = self.key("")
        return (("HSET", start + user, "due", due) for user, due in users)


class OneHash(Pool):
    """One HASH from id to due time."""

    prefix = "hashed:"
    drawback = "scans the whole pool to find who is due"

    @property
    def users(self) -> str:
        return self.prefix + "users"

    def put(self, user: str, due: int) -> None:
        self.r.hset(self.users, user, due)

    def drop(self, user: str) -> None:
        self.r.hdel(self.users, user)

    def get(self, user: str) -> Any:
        return self.r.hget(self.users, user)

    def take(self, now: int, due: int, limit: int) -> list[str]:
        found = (user for user, at in self.r.hscan_iter(self.users, count=PAGE) if int(at) <= now)
        moved = []
        for users in batched(islice(found, limit)):
            moved += MOVE_FIELDS(self.r, [self.users], now, due, *users)
        return [self.text(user) for user in moved]

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        return (("HSET", self.users, *flat(batch)) for batch in batched(users))
