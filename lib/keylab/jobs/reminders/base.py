"""What every reminder pool shares: its public methods, their checks, and the cool-down."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from dateutil.relativedelta import relativedelta

from keylab.arguments import as_id, as_utc, positive
from keylab.layout import Client, Layout

Period: TypeAlias = timedelta | relativedelta
Users = Iterable[tuple[str, int]]  # id and due time
MONTH = relativedelta(months=1)


class Pool(Layout, ABC):
    """Users, and when each is due a reminder. Times are kept in whole seconds, rounded down.

    `cooldown` is a timedelta or a relativedelta, by default one calendar month in UTC. A layout
    implements the four abstract methods, in which ids are text and times are Unix seconds.
    """

    prefix = "pool:"

    def __init__(
        self, r: Client, prefix: str | None = None, *, cooldown: Period = MONTH, **options: Any
    ) -> None:
        super().__init__(r, prefix, **options)
        self.cooldown = as_period(cooldown, "cooldown")

    def visit(self, user: str | int, now: datetime) -> None:
        """Make the user due one cool-down after `now`, adding them to the pool if they are new."""
        self.put(as_id(user), seconds(now, self.cooldown))

    def convert(self, user: str | int) -> None:
        """Take the user out of the pool, if they are in it."""
        self.drop(as_id(user))

    def due_at(self, user: str | int) -> datetime | None:
        due = self.get(as_id(user))
        return None if due is None else datetime.fromtimestamp(int(due), UTC)

    def claim_due(self, now: datetime, limit: int = 100) -> list[str]:
        """Return up to `limit` users who are due, and make each due one cool-down after `now`.

        The recommended pools hand out each reminder at most once. If the caller dies before it
        sends the reminders, those users come up again a cool-down later.

        On one server, a claim of up to 1,000 users is atomic. On a cluster, it first asks each node
        who is most overdue and then claims those users, atomically within each shard. If a shard
        fails, the failure is logged and the users claimed from the other shards are returned. The
        error is raised only if no user was claimed.
        """
        return self.take(seconds(now), seconds(now, self.cooldown), positive(limit, "limit"))

    @abstractmethod
    def put(self, user: str, due: int) -> object: ...

    @abstractmethod
    def drop(self, user: str) -> object: ...

    @abstractmethod
    def get(self, user: str) -> Any:
        """Return the due time as any value that int() accepts, or None if the user is absent."""

    @abstractmethod
    def take(self, now: int, due: int, limit: int) -> list[str]:
        """Find up to `limit` users due at or before `now`, move them to `due`, and return them."""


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
