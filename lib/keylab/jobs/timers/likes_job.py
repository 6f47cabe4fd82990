"""The write-behind job, as the lab sees it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import repeat
from random import Random
from types import SimpleNamespace
from typing import Any

from keylab.job import Build, Call, Job, Scenario, Trial, Workload, confusable_ids
from keylab.jobs.timers.hurrying import Heard, notice_expiry, own_keys
from keylab.jobs.timers.notifications import NOTIFICATIONS_ON
from keylab.jobs.timers.shadow_keys import ShadowKeys, ShadowKeysWithSweep
from keylab.jobs.timers.sql import LikesTable
from keylab.jobs.timers.write_behind import Counters, WriteBehind
from keylab.layout import Client

A_WHILE = timedelta(hours=2)


class Model:
    def __init__(self) -> None:
        self.in_sql: Counter[str] = Counter()
        self.in_redis: Counter[str] = Counter()
        self.idle: set[str] = set()

    def like(self, user: str) -> None:
        self.in_redis[user] += 1
        self.idle.discard(user)

    def flush(self) -> None:
        self.in_sql.update({user: self.in_redis.pop(user, 0) for user in self.idle})

    def counts(self, user: str) -> tuple[int, int]:
        return self.in_sql[user], self.in_redis[user]


class TwoHoursPass(Call):
    def on(self, target: Any) -> None:
        if isinstance(target, Model):
            target.idle = set(target.in_redis)
            return
        later = target.clock() + A_WHILE
        target.clock = lambda: later
        if isinstance(target, ShadowKeys):
            for key in own_keys(target):
                # PEXPIRE of 1 ms can find the time already past, and then announces a DEL.
                if target.r.pttl(key) > 0:
                    target.r.set(key, target.r.get(key), px=1)
            notice_expiry(target)


class Fans(Workload):
    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size, seed)
        self.new_likes: Counter[str] = Counter()

    def items(self) -> Iterator[tuple[str, int]]:
        return zip(self.ids.first(self.size), repeat(1))

    def add(self, layout: Counters, item: tuple[str, int]) -> None:
        layout.like(item[0])

    def trials(self, operation: str) -> Iterator[Trial]:
        for user in map(self.ids.__getitem__, self.shuffled()):
            self.new_likes[user] += operation == "like"
            yield Trial(
                Call(operation, user), 1 + self.new_likes[user] if operation == "total" else None
            )


class Likes(Job):
    name, item, size_unit = "write-behind", "user", "users"
    operations = ("like", "total")
    base = Counters
    model, workload = Model, Fans
    layouts = (ShadowKeys, ShadowKeysWithSweep, WriteBehind)
    config = NOTIFICATIONS_ON

    def build(self, layout: Any, r: Client) -> Any:
        return layout(r, LikesTable(":memory:"))

    def random_calls(self, rng: Random) -> Iterator[Call]:
        users = confusable_ids(rng, 3)
        while True:
            like, counts = Heard("like", rng.choice(users)), Call("counts", rng.choice(users))
            yield rng.choice(
                [like, like, counts, counts, Call("flush"), TwoHoursPass("two_hours_pass")]
            )

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        shared = SimpleNamespace()

        def counters(r: Client) -> Any:
            layout = build(r)
            layout.table = shared.table
            return layout

        def an_idle_user_with_one_like(r: Client) -> None:
            shared.table = LikesTable(":memory:")
            layout = counters(r)
            earlier = layout.clock() - A_WHILE
            layout.clock = lambda: earlier
            layout.like("42")
            if isinstance(layout, ShadowKeys):
                r.delete(layout.shadow("42"))

        def flusher(r: Client) -> None:
            def add(*args: Any) -> None:
                r.echo("SQL commit")  # a step, so that the commit too can come early or late
                shared.table.add(*args)

            layout = counters(r)
            layout.table = SimpleNamespace(add=add)
            if isinstance(layout, ShadowKeys):  # it has just been notified
                layout.on_expired("42")
            else:
                layout.flush()

        def fan(r: Client) -> bool:
            counters(r).like("42")
            return True

        def scenario(name: str, *clients: Any) -> Scenario:
            def all_counted_once(r: Client, results: Any) -> None:
                given, total = 1 + results.count(True), counters(r).total("42")
                assert given <= total <= 1 + clients.count(fan), (
                    f"likes given: {given}; in SQL and Redis together: {total}"
                )

            return Scenario(name, an_idle_user_with_one_like, clients, all_counted_once)

        return [
            scenario("one like", fan),
            scenario("one flusher", flusher),
            scenario("a like during a flush", flusher, fan),
            scenario("two flushers", flusher, flusher),
        ]
