"""The recommended pool when memory matters: ZSETs small enough to stay compact."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha1
from struct import Struct
from typing import Any

from redis.exceptions import OutOfMemoryError

from keylab.jobs.reminders.pool import IndexedPool, Users
from keylab.layout import Client, Command, batched, flat
from keylab.lua import Script
from keylab.resends import receipt
from keylab.shards import Step

PLACE = Script(__file__, "bucket_place.lua")
READ = Script(__file__, "bucket_read.lua")
RESIZE = Script(__file__, "bucket_resize.lua")
CLAIM = Script(__file__, "bucket_claim.lua")

first_word = Struct(">I").unpack_from


def bucket_of(hashed: int, buckets: int) -> int:
    """Litwin's linear hashing. bucket_of.lua is the same rule; both are in the stored format."""
    half = 1 << (buckets.bit_length() - 1)
    number = hashed % (2 * half)
    return number if number < buckets else number - half


class Buckets(IndexedPool):
    """Many small ZSETs, and an index of each one's earliest due time.

    Buckets are split and merged one at a time (linear hashing) as users come and go. The client
    remembers how many there are, and a script that finds this out of date says so and does nothing.
    """

    prefix = "reminder_buckets:"
    stored_as = "reminders.Buckets/1"
    index = "index"
    # A bucket awaiting its split averages up to twice this, and must stay under Redis's 128.
    users_per_bucket = 40

    def __init__(self, r: Client, prefix: str | None = None, **options: Any) -> None:
        super().__init__(r, prefix, **options)
        self._buckets: dict[str, int] = {}

    def put(self, user: str, due: int) -> None:
        home = self.home(user, write=True)
        buckets, users = self._on_bucket(PLACE, home, user, due)
        if users > buckets * self.users_per_bucket:
            self._resize(home, buckets, buckets + 1)

    def drop(self, user: str) -> None:
        home = self.home(user)
        buckets, users = self._on_bucket(PLACE, home, user)
        if users < (buckets - 1) * self.users_per_bucket / 2:
            self._resize(home, buckets, buckets - 1)

    def get(self, user: str) -> Any:
        return self._on_bucket(READ, self.home(user), user)[1]

    def claim(self, home: str, entries: list[Any], limit: int, now: int, due: int) -> Step:
        start = self.encoder.encode(home)
        buckets = [start + self.encoder.encode(number) for number in entries]
        return CLAIM.request([receipt(home), home + "index", *buckets], now, due, limit)

    def _on_bucket(self, script: Script, home: str, user: str, *args: int) -> Any:
        hashed = first_word(sha1(self.encoder.encode(user)).digest())[0]
        while True:
            number = bucket_of(hashed, self._buckets.get(home, 1))
            reply = script(self.r, self._keys(script, home, number), user, hashed, number, *args)
            self._buckets[home] = reply[0]
            if len(reply) > 1:
                return reply

    def _resize(self, home: str, old: int, new: int) -> None:
        last = min(old, new)
        source = last - (1 << (last.bit_length() - 1))  # the bucket that `last` is split from
        with suppress(OutOfMemoryError):  # the user's change is made, and this can wait
            self._buckets[home] = RESIZE(self.r, self._keys(RESIZE, home, source, last), old, new)

    def _keys(self, script: Script, home: str, *numbers: int) -> list[str]:
        keys = [home + "size", home + "index", *(f"{home}{number}" for number in numbers)]
        # In a slot that is moving, Redis aborts a script that empties a key and then uses it again.
        # With a key that never exists among them, it holds the script back until the move is over.
        return [*keys, home + "absent"] if self.clustered and script is not READ else keys

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        buckets = -(-size // (len(self.homes()) * self.users_per_bucket))
        number_of = [bucket_of(low_bits, buckets) for low_bits in range(1 << buckets.bit_length())]
        earliest: dict[str, dict[int, int]] = {home: {} for home in self.homes()}
        counts: Counter[str] = Counter()
        for home, batch in self.by_home(users):
            counts[home] += len(batch)
            firsts = earliest[home]
            for user, due in batch:
                number = number_of[first_word(sha1(user.encode()).digest())[0] % len(number_of)]
                if firsts.setdefault(number, due) > due:
                    firsts[number] = due
                yield "ZADD", f"{home}{number}", due, user
        for home, count in counts.items():
            yield "HSET", home + "size", "users", count, "buckets", buckets
            for pairs in batched(earliest[home].items()):
                yield "ZADD", home + "index", *flat((due, number) for number, due in pairs)
