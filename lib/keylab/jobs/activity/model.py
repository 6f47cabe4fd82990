"""The right answers, in plain Python."""

from collections import Counter
from datetime import datetime
from typing import Any

from keylab.job import AnyOrder
from keylab.jobs.activity.tracker import HOUR


class Model:
    def __init__(self) -> None:
        self.logins: dict[str, datetime] = {}
        self.likes: Counter[str] = Counter()

    def login(self, user: str, now: datetime) -> None:
        self.logins[user] = now

    def like(self, user: str) -> None:
        self.likes[user] += 1

    def last_login(self, user: str, now: datetime) -> datetime | None:
        login = self.logins.get(user)
        return login if login and now - login < HOUR else None

    def profile(self, user: str, now: datetime) -> dict[str, Any]:
        return {"last_login": self.last_login(user, now), "likes": self.likes[user]}

    def active(self, now: datetime) -> AnyOrder:
        return AnyOrder(user for user in self.logins if self.last_login(user, now))

    def forget(self, user: str) -> None:
        self.logins.pop(user, None)
        del self.likes[user]
