"""The right answers, in plain Python."""

from collections.abc import Sequence
from datetime import UTC, datetime

from keylab.jobs.reminders.pool import MONTH, Period


class Model:
    def __init__(self, cooldown: Period = MONTH) -> None:
        self.cooldown = cooldown
        self.due: dict[str, datetime] = {}

    def visit(self, user: str | int, now: datetime) -> None:
        self.due[str(user)] = now.astimezone(UTC).replace(microsecond=0) + self.cooldown

    def convert(self, user: str | int) -> None:
        self.due.pop(str(user), None)

    def due_at(self, user: str | int) -> datetime | None:
        return self.due.get(str(user))

    def claim_due(self, now: datetime, limit: int = 100, prefer: Sequence[str] = ()) -> list[str]:
        """When more than `limit` are due, any of them will do: `prefer` says which."""
        due = sorted((user for user in self.due if self.due[user] <= now), key=self.due.__getitem__)
        claimed = list(dict.fromkeys([*(user for user in prefer if user in due), *due]))[:limit]
        for user in claimed:
            self.visit(user, now)
        return claimed
