"""The data for the activity job: users with likes, of whom a few are active."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, cycle, repeat

from keylab.arguments import from_unix_ms, unix_ms
from keylab.job import AnyOrder, Call, Trial, Workload
from keylab.jobs.activity.base import Tracker

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class UsersWithLogins(Workload):
    """Every user has a like. One in a thousand logged in within the hour."""

    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size, seed)
        active = self.ids.first(max(size // 1000, 1))
        self.logins = {user: unix_ms(NOON) - index for index, user in enumerate(active)}
        self.new_likes: Counter[str] = Counter()

    def items(self) -> Iterator[tuple[str, int, int | None]]:
        return zip(self.ids.first(self.size), repeat(1), chain(self.logins.values(), repeat(None)))

    def add(self, layout: Tracker, item: tuple[str, int, int | None]) -> None:
        user, _, at = item
        layout.like(user)
        if at is not None:
            layout.login(user, from_unix_ms(at))

    def trials(self, operation: str) -> Iterator[Trial]:
        if operation == "active":
            return repeat(Trial(Call("active", NOON), AnyOrder(self.logins)))
        return (self._on_user(operation, user) for user in cycle(self.logins))

    def _on_user(self, operation: str, user: str) -> Trial:
        if operation == "like":
            self.new_likes[user] += 1
            return Trial(Call("like", user))
        if operation == "login":
            self.logins[user] += 1
            return Trial(Call("login", user, from_unix_ms(self.logins[user])))
        login = from_unix_ms(self.logins[user])
        if operation == "last_login":
            return Trial(Call("last_login", user, NOON), login)
        profile = {"last_login": login, "likes": 1 + self.new_likes[user]}
        return Trial(Call("profile", user, NOON), profile)
