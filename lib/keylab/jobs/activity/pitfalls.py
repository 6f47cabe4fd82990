"""Exhibits: how key names and TTLs go wrong. Each has one flaw. Do not use them."""

from typing import Any

from keylab.jobs.activity.base import Tracker
from keylab.jobs.activity.rivals import LIKES, LOGIN, FoundByKeys
from keylab.layout import AS_BYTES, Client


class ProfileByPrefix(FoundByKeys):
    pitfall = "KEYS 1* also returns the keys of users 12 and 123"
    wildcard = "*"

    def keys_found(self, user: str) -> list[str]:
        return sorted(map(self.text, self.r.keys(self.prefix + user + self.wildcard)))

    def get_both(self, user: str) -> Any:
        login = likes = None
        for key in self.keys_found(user):
            if key.endswith(LOGIN):
                login = self.r.get(key)
            elif key.endswith(LIKES):
                likes = self.r.get(key)
        return login, likes


class ProfileByUnderscore(ProfileByPrefix):
    pitfall = "KEYS 1_* also returns the keys of user 1_2, and an id may itself be a pattern"
    wildcard = "_*"


class NeverSwept(Tracker):
    pitfall = "a ZSET's members never expire, so the index grows for ever"

    def put_login(self, user: str, at: int) -> None:
        self.r.zadd(self.prefix + "logins", {user: at})

    def add_like(self, user: str) -> None:
        self.r.hincrby(f"{self.prefix}user:{user}", "likes")

    def get_login(self, user: str) -> Any:
        return self.r.zscore(self.prefix + "logins", user)

    def get_both(self, user: str) -> Any:
        return self.get_login(user), self.r.hget(f"{self.prefix}user:{user}", "likes")

    def drop(self, user: str) -> None:
        self.r.zrem(self.prefix + "logins", user)
        self.r.unlink(f"{self.prefix}user:{user}")

    def logins_after(self, cutoff: int) -> list[str]:
        users = self.r.zrange(self.prefix + "logins", f"({cutoff}", "+inf", byscore=True)
        return [self.text(user) for user in users]


def repeats_in_a_shrinking_scan(r: Client, key: str = "shrinking") -> int:
    """How many members come twice from SSCAN over a set that shrinks meanwhile. It uses `key`."""
    repeats = 0
    for attempt in range(20):  # where the cursor stands when the table shrinks is a matter of luck
        staying = [f"s{attempt}:{n}" for n in range(30)]
        leaving = [f"l{attempt}:{n}" for n in range(2000)]
        r.sadd(key, *staying, *leaving)
        seen: list[bytes] = []
        cursor = 0
        while not set(seen) & {member.encode() for member in staying}:
            cursor, page = r.execute_command("SSCAN", key, cursor, "COUNT", 1, **AS_BYTES)
            seen += page
        r.srem(key, *leaving)
        r.smismember(key, leaving)  # look-ups finish the move to the smaller table
        while cursor:
            cursor, page = r.execute_command("SSCAN", key, cursor, **AS_BYTES)
            seen += page
        r.srem(key, *staying)
        repeats += len(seen) - len(set(seen))
    return repeats
