"""The recommended pool: a ZSET scored by due time."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from keylab.arguments import as_id
from keylab.jobs.reminders.pool import IndexedPool, Period, Users, as_period, seconds
from keylab.layout import PAGE, Client, Command, flat
from keylab.lua import Script
from keylab.resends import receipt
from keylab.shards import Step

CLAIM = Script(__file__, "claim.lua")
SEE = Script(__file__, "see.lua")
CLAIM_OR_GIVE_UP = Script(__file__, "claim_or_give_up.lua")

NEVER = seconds(datetime(2286, 1, 1, tzinfo=UTC))  # ten digits, like any other time


class SortedSet(IndexedPool):
    """One ZSET from id to due time, so whoever is due stands at its front."""

    prefix = "reminders:"
    stored_as = "reminders.SortedSet/1"
    index = "due"

    def put(self, user: str, due: int) -> None:
        self.send("ZADD", self.home(user, write=True) + "due", due, user)

    def drop(self, user: str) -> None:
        self.send("ZREM", self.home(user) + "due", user)

    def get(self, user: str) -> Any:
        return self.send("ZSCORE", self.home(user) + "due", user)

    def take(self, now: int, due: int, limit: int) -> list[str]:
        homes = self.homes()
        if len(homes) > 1 or limit > PAGE:
            return super().take(now, due, limit)
        return list(map(self.text, self.claim(homes[0], [], limit, now, due)(self.r)))

    def claim(self, home: str, entries: list[Any], limit: int, now: int, due: int) -> Step:
        return CLAIM.request([receipt(home), home + "due"], now, due, limit)

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for home, batch in self.by_home(users):
            yield "ZADD", home + "due", *flat([(due, user) for user, due in batch])


class SortedSetWithLastSeen(IndexedPool):
    """SortedSet and a second time per user, to stop reminding those seen over `give_up_after` ago.

    Such a user leaves the pool when they next come due.
    """

    prefix = "reminders_seen:"
    stored_as = "reminders.SortedSetWithLastSeen/1"
    index = "due"

    def __init__(
        self,
        r: Client,
        prefix: str | None = None,
        *,
        give_up_after: Period | None = None,
        **options: Any,
    ) -> None:
        super().__init__(r, prefix, **options)
        self.give_up_after = (
            None if give_up_after is None else as_period(give_up_after, "give_up_after")
        )

    def visit(self, user: str | int, now: datetime) -> None:
        # Like the due time, this is worked out forwards: months can't be subtracted back.
        until = seconds(now, self.give_up_after) if self.give_up_after else NEVER
        self.put(as_id(user), seconds(now, self.cooldown), until)

    def put(self, user: str, due: int, until: int = NEVER) -> None:
        SEE(self.r, self._keys(self.home(user, write=True)), user, due, until)

    def drop(self, user: str) -> None:
        SEE(self.r, self._keys(self.home(user)), user)

    get = SortedSet.get

    def claim(self, home: str, entries: list[Any], limit: int, now: int, due: int) -> Step:
        return CLAIM_OR_GIVE_UP.request([receipt(home), *self._keys(home)], now, due, limit)

    def _keys(self, home: str) -> list[str]:
        return [home + "due", home + "until"]

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for home, batch in self.by_home(users):
            yield "ZADD", home + "due", *flat([(due, user) for user, due in batch])
            yield "HSET", home + "until", *flat([(user, NEVER) for user, _ in batch])
