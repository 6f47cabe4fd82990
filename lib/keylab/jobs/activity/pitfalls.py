"""Exhibits: how key names and TTLs go wrong. Each has one flaw. Do not use them."""

from typing import Any

from keylab.jobs.activity.recommended import Indexed
from keylab.jobs.activity.rivals import LIKES, LOGIN, FoundByKeys
from keylab.layout import AS_BYTES, Client


class ProfileByPrefix(FoundByKeys):
    pitfall = "KEYS 1* also returns the keys of users 12 and 123"
    wildcard = "*"

    def keys_found(self, user: str) -> list[str]:
        return sorted(map(self.text, self.r.keys(self.prefix + user + self.wildcard)))

    def get_both(self, user: str) -> Any:
        keys = self.keys_found(user)
        return [
            next((self.r.get(key) for key in keys if key.endswith(end)), None)
            for end in (LOGIN, LIKES)
        ]


class ProfileByUnderscore(ProfileByPrefix):
    pitfall = "KEYS 1_* also returns the keys of user 1_2, and an id may itself be a pattern"
    wildcard = "_*"


class NeverSwept(Indexed):
    pitfall = "a ZSET's members never expire, so the index grows for ever"

    def put_login(self, user: str, at: int) -> None:
        self.r.zadd(self.home(user, write=True) + "logins", {user: at})


def repeats_in_a_shrinking_scan(r: Client, key: str = "shrinking") -> int:
    """How many members come twice from SSCAN over a set that shrinks meanwhile. It uses `key`."""
    repeats = 0
    for attempt in range(20):  # where the cursor stands when the table shrinks is a matter of luck
        staying, leaving = (
            [f"{name}{attempt}:{n}" for n in range(count)]
            for name, count in (("s", 30), ("l", 2000))
        )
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
