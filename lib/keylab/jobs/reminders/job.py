"""The reminders job: its model, its random calls and its race scenarios."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from keylab.job import Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.reminders.base import MONTH
from keylab.jobs.reminders.recommended import Buckets, SortedSet
from keylab.jobs.reminders.rivals import HashPerUser, JoinedSet, OneHash, PlainKeys
from keylab.jobs.reminders.workload import Cohorts
from keylab.layout import Client

JANUARY, FEBRUARY, MARCH = (datetime(2026, month, 1, tzinfo=UTC) for month in (1, 2, 3))


class PoolModel:
    def __init__(self) -> None:
        self.due: dict[str, datetime] = {}

    def visit(self, user: str | int, now: datetime) -> None:
        self.due[str(user)] = now.astimezone(UTC).replace(microsecond=0) + MONTH

    def convert(self, user: str | int) -> None:
        self.due.pop(str(user), None)

    def due_at(self, user: str | int) -> datetime | None:
        return self.due.get(str(user))

    def claim_due(self, now: datetime, limit: int = 100, prefer: Sequence[str] = ()) -> list[str]:
        """If more than `limit` users are due, any of them will do. Those in `prefer` go first."""
        due = sorted((user for user in self.due if self.due[user] <= now), key=self.due.__getitem__)
        claimed = list(dict.fromkeys([*(user for user in prefer if user in due), *due]))[:limit]
        for user in claimed:
            self.visit(user, now)
        return claimed


class Reminders(Job):
    name, item, size_unit = "reminders", "user", "users"
    operations = ("claim_due", "visit", "convert", "due_at")
    model, workload = PoolModel, Cohorts
    smallest_sample = 5_200  # Below this, the index of Buckets is still in the compact encoding.
    layouts = (PlainKeys, JoinedSet, HashPerUser, OneHash, SortedSet, Buckets)

    def random_calls(self, rng: Random) -> Iterator[Call]:
        users, now = confusable_ids(rng), JANUARY
        while True:
            now += rng.choice([timedelta(0), timedelta(seconds=1), timedelta(days=15), MONTH])
            user = rng.choice(users)
            yield rng.choice([
                Call("visit", user, now), Call("visit", user, now), Call("convert", user),
                Call("due_at", user), Call("claim_due", now, rng.choice([1, 2, 100])),
            ])  # fmt: skip

    def expected(self, model: PoolModel, call: Call, answer: Any) -> Any:
        if call.method == "claim_due" and isinstance(answer, list):
            return model.claim_due(*call.args, prefer=answer)  # type: ignore[misc]
        return call.on(model)

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        def one_user_due(r: Client) -> None:
            build(r).visit("42", JANUARY)

        def worker(r: Client) -> Any:
            return build(r).claim_due(FEBRUARY)

        def converter(r: Client) -> None:
            build(r).convert("42")

        def visitor(r: Client) -> None:
            build(r).visit("42", FEBRUARY + timedelta(days=1))

        def reminded_once(r: Client, results: Any) -> None:
            reminders = sum(len(claimed) for claimed in results if claimed)
            assert reminders <= 1, f"user 42 was reminded {reminders} times"
            assert build(r).due_at("42"), "user 42 is lost from the pool"
            assert reminders or results.crashed, "user 42 was claimed, but no worker was told"

        def stays_converted(r: Client, results: Any) -> None:
            if 1 not in results.crashed:
                assert not build(r).due_at("42"), "user 42 converted, and is back in the pool"

        def there_once(r: Client, results: Any) -> None:
            claimed = build(r).claim_due(MARCH + MONTH)
            assert claimed == ["42"], f"user 42 is in the pool {len(claimed)} times"

        return [
            Scenario("one worker", one_user_due, [worker], reminded_once, ["claim_due"]),
            Scenario("two workers", one_user_due, [worker, worker], reminded_once, ["claim_due"]),
            Scenario(
                "convert during a sweep",
                one_user_due,
                [worker, converter],
                stays_converted,
                ["claim_due", "convert"],
            ),
            Scenario(
                "visit during a sweep",
                one_user_due,
                [worker, visitor],
                there_once,
                ["claim_due", "visit"],
            ),
        ]
