"""The activity job: its model, its random calls and its race scenarios."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from random import Random
from typing import Any

from keylab.arguments import MILLISECOND
from keylab.job import AnyOrder, Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.activity.base import HOUR
from keylab.jobs.activity.recommended import Indexed
from keylab.jobs.activity.rivals import FieldExpiry, FoundByKeys, FoundByScan
from keylab.jobs.activity.workload import NOON, UsersWithLogins
from keylab.layout import Client


class TrackerModel:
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


class Activity(Job):
    name, item, size_unit = "activity", "user", "users"
    operations = ("active", "login", "like", "last_login", "profile")
    model, workload = TrackerModel, UsersWithLogins
    layouts = (FoundByKeys, FoundByScan, FieldExpiry, Indexed)

    def random_calls(self, rng: Random) -> Iterator[Call]:
        users, now = confusable_ids(rng), NOON
        while True:
            now += rng.choice([timedelta(0), timedelta(0), MILLISECOND, HOUR / 2])
            user = rng.choice(users)
            writes = [Call("login", user, now), Call("like", user)]
            reads = [Call("last_login", user, now), Call("profile", user, now), Call("active", now)]
            yield rng.choice([*writes, *writes, *reads, Call("forget", user)])

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        def long_ago(r: Client) -> None:
            build(r).login("42", NOON - 2 * HOUR)

        def fan(r: Client) -> None:
            build(r).like("42")

        def returning_user(r: Client) -> None:
            build(r).login("42", NOON)

        def other_user(r: Client) -> None:  # This login may sweep out user 42's old one.
            build(r).login("43", NOON)

        def counted_once_each(r: Client, results: Any) -> None:
            likes = build(r).profile("42", NOON)["likes"]
            assert 2 - len(results.crashed) <= likes <= 2, f"2 likes were counted as {likes}"

        def listed(r: Client, results: Any) -> None:
            known, active = build(r).last_login("42", NOON), "42" in build(r).active(NOON)
            assert known or 0 in results.crashed, "user 42's login is lost"
            assert bool(known) == active, "user 42's login and the active list disagree"

        return [
            Scenario("two likes", long_ago, [fan, fan], counted_once_each, ["like"]),
            Scenario(
                "a login during a sweep",
                long_ago,
                [returning_user, other_user],
                listed,
                ["login", "active"],
            ),
        ]
