"""Popular recipes that go wrong, on which the checks and the explorer are tried."""

import json
from itertools import islice
from typing import Any

from keylab.jobs.activity.rivals import LIKES, LOGIN, FoundByKeys
from keylab.jobs.records.base import Record, Store, to_json
from keylab.jobs.reminders import JoinedSet
from keylab.jobs.sets.base import EqualityLayout, require, undecoded
from keylab.jobs.timers import ShadowKeys
from keylab.layout import AS_BYTES, Client


class SremThenSadd(JoinedSet):
    pitfall = "a crash between SREM and SADD loses the user, and two workers both remind them"

    def take(self, now: int, due: int, limit: int) -> list[str]:
        users = []
        for member in list(islice(self.due_members(now), limit)):
            user = self.text(member).rpartition(":")[0]
            self.r.srem(self.users, member)
            self.r.sadd(self.users, f"{user}:{due}")
            users.append(user)
        return users


class SremSaddInMulti(JoinedSet):
    pitfall = "MULTI does not cover the read before it, so a user who has converted is put back"

    def take(self, now: int, due: int, limit: int) -> list[str]:
        users = []
        for member in list(islice(self.due_members(now), limit)):
            user = self.text(member).rpartition(":")[0]
            multi = self.r.pipeline(transaction=True)
            multi.srem(self.users, member)
            multi.sadd(self.users, f"{user}:{due}")
            multi.execute()
            users.append(user)
        return users


class WithoutMulti(EqualityLayout):
    pitfall = "two clients share the scratch keys, and corrupt each other's answers"

    def equal(self, a: str, b: str) -> bool:
        self.r.sdiffstore(self.key("temp1"), [self.key(a), self.key(b)])
        self.r.sdiffstore(self.key("temp2"), [self.key(b), self.key(a)])
        return not self.r.delete(self.key("temp1"), self.key("temp2"))


class ByDump(EqualityLayout):
    pitfall = "DUMP shows the encoding and the order, which equal sets need not share"

    def equal(self, a: str, b: str) -> bool:
        return bool(self.r.dump(self.key(a)) == self.r.dump(self.key(b)))


class ByJoinedMembers(EqualityLayout):
    pitfall = 'joined with commas, {"a,b"} looks like {"a", "b"}'

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        multi = undecoded(self.r.pipeline(transaction=True))
        in_a, in_b = multi.smembers(a).smembers(b).execute()
        require(a, len(in_a))
        require(b, len(in_b))
        return b",".join(sorted(in_a)) == b",".join(sorted(in_b))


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


class GetThenDel(ShadowKeys):
    pitfall = "a like between the listener's GET and its DEL is lost"

    def on_expired(self, user: str) -> None:
        if not self.r.exists(self.shadow(user)) and (count := self.r.get(self.counter(user))):
            self.table.add({user: int(count)})
            self.r.delete(self.counter(user))


class GetThenSet(Store):
    pitfall = "an update between the GET and the SET is lost, and the SET removes the TTL"

    def put(self, record_id: str, record: Record) -> None:
        self.r.set(self.prefix + record_id, to_json(record), px=self.ttl)

    def get(self, record_id: str) -> Record | None:
        stored = self.r.get(self.prefix + record_id)
        return None if stored is None else json.loads(stored)

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        record = self.get(record_id)
        if record is not None:
            self.r.set(self.prefix + record_id, to_json({**record, field: value}))


class BareHset(Store):
    pitfall = "HSET brings a deleted or expired record back, with one field and no TTL"

    def put(self, record_id: str, record: Record) -> None:
        key = self.prefix + record_id
        multi = self.r.pipeline(transaction=True)
        multi.delete(key)
        multi.hset(key, mapping={field: to_json(value) for field, value in record.items()})
        if self.ttl:
            multi.pexpire(key, self.ttl)
        multi.execute()

    def get(self, record_id: str) -> Record | None:
        stored = self.r.hgetall(self.prefix + record_id)
        if not stored:
            return None
        return {self.text(field): json.loads(value) for field, value in stored.items()}

    def put_field(self, record_id: str, field: str, value: Any) -> None:
        self.r.hset(self.prefix + record_id, field, to_json(value))
