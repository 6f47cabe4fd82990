"""The recommended pool: a ZSET scored by due time."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from keylab.arguments import as_id
from keylab.jobs.reminders.pool import IndexedPool, Period, as_period, seconds
from keylab.layout import Client, Command, typed
from keylab.lua import Script
from keylab.resends import receipt

CLAIM = Script(__file__, "claim.lua")
SEE = Script(__file__, "see.lua")
CLAIM_OR_GIVE_UP = Script(__file__, "claim_or_give_up.lua")


class SortedSet(IndexedPool):
    """One ZSET from id to due time, so whoever is due stands at its front."""

    prefix = "reminders:"
    stored_as = "reminders.SortedSet/1"
    index = "due"

    def put(self, user: str, due: int) -> None:
        with typed(key := self.home(user, write=True) + "due"):
            self.r.zadd(key, {user: due})

    def drop(self, user: str) -> None:
        with typed(key := self.home(user) + "due"):
            self.r.zrem(key, user)

    def get(self, user: str) -> Any:
        with typed(key := self.home(user) + "due"):
            return self.r.zscore(key, user)

    def take_from(self, home: str, now: int, due: int, limit: int) -> tuple[list[Any], bool]:
        users = CLAIM(self.r, [receipt(home), home + "due"], now, due, limit)
        return users, len(users) == limit

    def bulk(self, users: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        for home, batch in self.by_home(users):
            yield "ZADD", home + "due", *chain(*[(due, user) for user, due in batch])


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

    def put(self, user: str, due: int, until: int = 0) -> None:
        SEE(self.r, self._keys(self.home(user, write=True)), user, due, until or NEVER)

    def drop(self, user: str) -> None:
        SEE(self.r, self._keys(self.home(user)), user)

    get = SortedSet.get

    def take_from(self, home: str, now: int, due: int, limit: int) -> tuple[list[Any], bool]:
        if not self.due_in_index(home, now, 1):
            return [], False
        return CLAIM_OR_GIVE_UP(self.r, [receipt(home), *self._keys(home)], now, due, limit), True

    def _keys(self, home: str) -> list[str]:
        return [home + "due", home + "until"]

    def bulk(self, users: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        for home, batch in self.by_home(users):
            yield "ZADD", home + "due", *chain(*[(due, user) for user, due in batch])
            yield "HSET", home + "until", *chain(*[(user, NEVER) for user, _ in batch])


NEVER = seconds(datetime(2286, 1, 1, tzinfo=UTC))  # ten digits, like any other time
