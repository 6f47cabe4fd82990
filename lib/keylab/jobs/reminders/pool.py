"""What every reminder pool shares: its public methods, their checks, and the cool-down."""

import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from dateutil.relativedelta import relativedelta

from keylab.arguments import as_id, as_utc, positive
from keylab.layout import FAILURES, PAGE, Client, Layout
from keylab.shards import Sharded, Step

Period: TypeAlias = timedelta | relativedelta
Users = Iterable[tuple[str, int]]  # id and due time
MONTH = relativedelta(months=1)
SPARE = 4  # each shard is asked for this many times its even share, since luck is not even
log = logging.getLogger("keylab.reminders")


class Pool(Layout, ABC):
    """Users and when each is due. Times are kept in whole seconds; fractions are dropped.

    A layout implements the four abstract methods, in which ids are text and times Unix seconds.
    """

    prefix = "pool:"

    def __init__(
        self, r: Client, prefix: str | None = None, *, cooldown: Period = MONTH, **options: Any
    ) -> None:
        super().__init__(r, prefix, **options)
        self.cooldown = as_period(cooldown, "cooldown")

    def visit(self, user: str | int, now: datetime) -> None:
        """Put the user in the pool, or move them, due one cool-down after `now`."""
        self.put(as_id(user), seconds(now, self.cooldown))

    def convert(self, user: str | int) -> None:
        """Take the user out of the pool, if they are in it."""
        self.drop(as_id(user))

    def due_at(self, user: str | int) -> datetime | None:
        due = self.get(as_id(user))
        return None if due is None else datetime.fromtimestamp(int(due), UTC)

    def claim_due(self, now: datetime, limit: int = 100) -> list[str]:
        """Up to `limit` users who are due, each now due one cool-down from `now`."""
        return self.take(seconds(now), seconds(now, self.cooldown), positive(limit, "limit"))

    @abstractmethod
    def put(self, user: str, due: int) -> object: ...

    @abstractmethod
    def drop(self, user: str) -> object: ...

    @abstractmethod
    def get(self, user: str) -> Any:
        """The due time, as anything that int() takes, or None."""

    @abstractmethod
    def take(self, now: int, due: int, limit: int) -> list[str]:
        """Up to `limit` users due at or before `now`, each moved to `due`."""


class IndexedPool(Pool, Sharded):
    """A pool with a ZSET in each shard that says what is due first."""

    index: str  # the ZSET's name within a shard

    def take(self, now: int, due: int, limit: int) -> list[str]:
        claimed: list[str] = []
        fruitless = None
        try:
            while len(claimed) < limit:
                plan, before = self.plan(now, min(limit - len(claimed), PAGE)), len(claimed)
                if not plan or plan == fruitless:  # a replica that lags keeps naming the same users
                    break
                steps = {home: self.claim(home, *part, now, due) for home, part in plan.items()}
                for users in self.in_shards(steps):
                    claimed += map(self.text, users)
                fruitless = plan if len(claimed) == before else None
        except FAILURES:
            # Raising would swallow the users already claimed. A later call meets the error.
            if not claimed:
                raise
            log.warning("A claim ended early, after %d users", len(claimed), exc_info=True)
        return claimed

    def plan(self, now: int, limit: int) -> dict[str, tuple[list[Any], int]]:
        """For each shard with users due: its index's due entries, and its share of `limit`."""
        homes, entries = self.homes(), defaultdict(list)
        if len(homes) == 1:  # scores would only slow it down
            index = homes[0] + self.index
            first = self.send("ZRANGE", index, "-inf", now, "BYSCORE", "LIMIT", 0, limit)
            return {homes[0]: (first, limit)} if first else {}
        fronts = self.fronts(self.index, min(limit, SPARE * limit // len(homes) + SPARE), now)
        for home, entry in fronts[:limit]:
            entries[home].append(entry)
        total = min(len(fronts), limit)
        return {home: (own, len(own) * limit // total) for home, own in entries.items()}

    @abstractmethod
    def claim(self, home: str, entries: list[Any], limit: int, now: int, due: int) -> Step:
        """The request that claims up to `limit` users in one shard. It carries a receipt."""


def seconds(moment: datetime, later: Period | None = None) -> int:
    moment = as_utc(moment)
    return math.floor((moment + later if later else moment).timestamp())


def as_period(period: Period, name: str) -> Period:
    if not isinstance(period, Period):
        raise TypeError(f"{name} must be a timedelta or a relativedelta, not {period!r}")
    starts = [datetime(2023, 1, 31, tzinfo=UTC), datetime(2024, 12, 31, 23, 59, 59, tzinfo=UTC)]
    if any(start + period <= start or (start + period).microsecond for start in starts):
        raise ValueError(f"{name} must be positive and in whole seconds, not {period!r}")
    return period
