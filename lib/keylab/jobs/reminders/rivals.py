"""Layouts with no index on time: finding who is due means reading everyone."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from keylab.arguments import as_id
from keylab.jobs.reminders.base import Pool, Users
from keylab.layout import PAGE, Command, batched, escape_glob, flat, typed
from keylab.lua import Script
from keylab.lua.resends import receipt

MOVE_KEYS = Script(__file__, "lua/move_keys.lua")
MOVE_MEMBERS = Script(__file__, "lua/move_members.lua")
MOVE_FIELDS = Script(__file__, "lua/move_fields.lua")
READ_FIELD = Script(__file__, "lua/read_field.lua")


class ScanningPool(Pool):
    """Scans until enough users are found, then moves those who are still due in one script."""

    def take(self, now: int, due: int, limit: int) -> list[str]:
        found: dict[Any, None] = {}  # a scan may repeat itself
        for entry in self.find(now):
            found[entry] = None
            if len(found) == limit:
                break
        return [self.text(user) for batch in batched(found) for user in self.move(batch, now, due)]

    @abstractmethod
    def find(self, now: int) -> Iterator[Any]:
        """The keys, members or fields of users who are due."""

    @abstractmethod
    def move(self, entries: list[Any], now: int, due: int) -> Any:
        """Move those that are still due, and return their ids."""

    def key(self, user: str) -> str:
        return f"{self.prefix}user:{user}"

    def user_pages(self) -> Iterator[list[Any]]:
        return self.scan(escape_glob(self.key("")) + "*")

    def user_of(self, key: Any) -> str:
        return self.text(key).removeprefix(self.key(""))


class PlainKeys(ScanningPool):
    """A string per user: `potential_user:<id>` holds the due time."""

    prefix = "potential_"

    def put(self, user: str, due: int) -> None:
        self.send("SET", self.key(user), due, "GET")  # a plain SET would overwrite any type

    def drop(self, user: str) -> None:
        self.send("GETDEL", self.key(user))

    def get(self, user: str) -> Any:
        return self.send("GET", self.key(user))

    def find(self, now: int) -> Iterator[Any]:
        for keys in self.user_pages():
            # MGET says nil both for a key that has gone and for a wrong type: the script tells.
            dues = zip(keys, self.r.mget(keys), strict=True)
            yield from [key for key, due in dues if due is None or int(due) <= now]

    def move(self, entries: list[Any], now: int, due: int) -> Any:
        return MOVE_KEYS(
            self.r, [receipt(self.prefix), *entries], now, due, *map(self.user_of, entries)
        )

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        start = self.key("")
        return (
            ("MSET", *flat([(start + user, due) for user, due in batch]))
            for batch in batched(users)
        )


class OneKeyPool(ScanningPool):
    @property
    def users(self) -> str:
        return self.prefix + "users"

    def receipt(self) -> str:
        return receipt(f"{self.prefix}{{{self.users}}}:")  # on a cluster, in that key's slot


class JoinedSet(OneKeyPool):
    """One SET of `<id>:<due time>`. To find a user's member takes a scan, and so does a visit."""

    prefix = "joined:"

    def put(self, user: str, due: int | None) -> None:
        def replace(pipeline: Any) -> None:
            old = self.members_of(user, pipeline)
            pipeline.multi()
            if old:
                pipeline.srem(self.users, *old)
            if due is not None:
                pipeline.sadd(self.users, f"{user}:{due}")

        # Without WATCH, a claim or a visit during the scan would leave the user two members.
        self.node_of(self.users).transaction(replace, self.users)

    def drop(self, user: str) -> None:
        self.put(user, None)

    def get(self, user: str) -> Any:
        return next((member.rpartition(":")[2] for member in self.members_of(user, self.r)), None)

    def members_of(self, user: str, r: Any) -> list[str]:
        with typed(self.users):
            matches = map(self.text, r.sscan_iter(self.users, escape_glob(user) + ":*", PAGE))
            # The pattern for `a` also matches the members of `a:b`.
            return [member for member in matches if member.rpartition(":")[0] == user]

    def find(self, now: int) -> Iterator[Any]:
        colon = self.encoder.decode(b":")
        with typed(self.users):
            members = self.r.sscan_iter(self.users, count=PAGE)
            yield from (member for member in members if int(member.rpartition(colon)[2]) <= now)

    def move(self, entries: list[Any], now: int, due: int) -> Any:
        return MOVE_MEMBERS(self.r, [self.receipt(), self.users], due, *entries)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for batch in batched(users):
            yield "SADD", self.users, *[f"{user}:{due}" for user, due in batch]


class HashPerUser(ScanningPool):
    """A HASH per user, which also caches their API key. Only users in the pool have a `due`."""

    prefix = "bot:"

    def cache_api_key(self, user: str | int, api_key: str) -> None:
        self.send("HSET", self.key(as_id(user)), "api_key", api_key)

    def put(self, user: str, due: int) -> None:
        self.send("HSET", self.key(user), "due", due)

    def drop(self, user: str) -> None:
        self.send("HDEL", self.key(user), "due")

    def get(self, user: str) -> Any:
        return self.send("HGET", self.key(user), "due")

    def find(self, now: int) -> Iterator[Any]:
        for keys in self.user_pages():
            dues = zip(keys, READ_FIELD(self.r, keys, "due"), strict=True)
            yield from [key for key, due in dues if due and int(due) <= now]

    def move(self, entries: list[Any], now: int, due: int) -> Any:
        pairs = flat([("due", self.user_of(key)) for key in entries])
        return MOVE_FIELDS(self.r, [receipt(self.prefix), *entries], now, due, *pairs)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        start = self.key("")
        return (("HSET", start + user, "due", due) for user, due in users)


class OneHash(OneKeyPool):
    """One HASH from id to due time."""

    prefix = "hashed:"

    def put(self, user: str, due: int) -> None:
        self.send("HSET", self.users, user, due)

    def drop(self, user: str) -> None:
        self.send("HDEL", self.users, user)

    def get(self, user: str) -> Any:
        return self.send("HGET", self.users, user)

    def find(self, now: int) -> Iterator[Any]:
        with typed(self.users):
            fields = self.r.hscan_iter(self.users, count=PAGE)
            yield from (user for user, due in fields if int(due) <= now)

    def move(self, entries: list[Any], now: int, due: int) -> Any:
        keys = [self.receipt(), *[self.users] * len(entries)]
        return MOVE_FIELDS(self.r, keys, now, due, *flat([(user, user) for user in entries]))

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        return (("HSET", self.users, *flat(batch)) for batch in batched(users))
