"""The activity job, as the lab sees it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, cycle, repeat
from random import Random
from typing import Any

from keylab.arguments import MILLISECOND, from_unix_ms, unix_ms
from keylab.job import AnyOrder, Build, Call, Job, Scenario, Trial, Workload, confusable_ids
from keylab.jobs.activity.indexed import FieldExpiry, Indexed
from keylab.jobs.activity.model import Model
from keylab.jobs.activity.named_keys import FoundByKeys, FoundByScan
from keylab.jobs.activity.tracker import HOUR, Tracker
from keylab.layout import Client

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class Visitors(Workload):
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
        self.logins[user] += operation == "login"
        login = from_unix_ms(self.logins[user])
        if operation == "login":
            return Trial(Call("login", user, login))
        profile = {"last_login": login, "likes": 1 + self.new_likes[user]}
        return Trial(Call(operation, user, NOON), profile if operation == "profile" else login)


class Activity(Job):
    name, item, size_unit = "activity", "user", "users"
    operations = ("active", "login", "like", "last_login", "profile")
    base = Tracker
    model, workload = Model, Visitors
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

        def other_user(r: Client) -> None:  # whose login may sweep
            build(r).login("43", NOON)

        def counted_once_each(r: Client, results: Any) -> None:
            likes = build(r).profile("42", NOON)["likes"]
            assert 2 - len(results.crashed) <= likes <= 2, f"2 likes were counted as {likes}"

        def listed(r: Client, results: Any) -> None:
            known, active = build(r).last_login("42", NOON), "42" in build(r).active(NOON)
            assert known or 0 in results.crashed, "user 42's login is lost"
            assert bool(known) == active, "user 42's login and the active list disagree"

        return [
            Scenario("two likes", long_ago, [fan, fan], counted_once_each),
            Scenario("a login during a sweep", long_ago, [returning_user, other_user], listed),
        ]
