"""The recurring-tasks and write-behind jobs, as the lab sees them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from random import Random
from types import SimpleNamespace
from typing import Any

from keylab.job import Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.timers.base import Counters, Handler, LikesTable, Timers
from keylab.jobs.timers.recommended import Scheduler, WriteBehind
from keylab.jobs.timers.rivals import (
    NOTIFICATIONS_ON,
    ExpiryTimers,
    Listening,
    ShadowKeys,
    ShadowKeysWithSweep,
)
from keylab.jobs.timers.workload import AT_ONCE, DAY, DailyTasks, Fans
from keylab.layout import Client, Layout, escape_glob

A_WHILE = timedelta(hours=2)


class Heard(Call):
    """A call on a layout that is listening, if it is the kind that listens."""

    def on(self, target: object) -> Any:
        if isinstance(target, Listening):
            target.listen()
        return super().on(target)


def own_keys(layout: Layout) -> list[Any]:
    return [key for page in layout.scan(escape_glob(layout.prefix) + "*") for key in page]


def notice_expiry(layout: Layout) -> None:
    """Make the server see at once that a TTL of 1 ms has run out, by looking at the keys."""
    time.sleep(0.002)
    own_keys(layout)


class TasksModel:
    """Knows two kinds of task: due at once, and due long after the check has ended."""

    def __init__(self) -> None:
        self.intervals: dict[str, timedelta] = {}
        self.due: dict[str, bool] = {}

    def every(self, name: str, interval: timedelta, first: timedelta | None = None) -> None:
        if self.intervals.get(name) != interval:
            self.intervals[name], self.due[name] = interval, first == AT_ONCE

    def cancel(self, name: str) -> None:
        self.intervals.pop(name, None)
        self.due.pop(name, None)

    def interval(self, name: str) -> timedelta | None:
        return self.intervals.get(name)

    def run_pending(self, handler: Any) -> None:
        for name in filter(self.due.get, self.intervals):
            handler(name, None)
        self.due.clear()


class RunPending(Call):
    """Answers with the names of the tasks that ran."""

    def on(self, target: Any) -> list[str]:
        if isinstance(target, ExpiryTimers):
            notice_expiry(target)
        ran: list[str] = []
        target.run_pending(lambda name, due: ran.append(name))
        return sorted(ran)


class Recurring(Job):
    name, item, size_unit = "recurring tasks", "task", "tasks"
    operations = ("every", "cancel", "interval")
    base = Timers
    model, workload = TasksModel, DailyTasks
    layouts = (ExpiryTimers, Scheduler)
    config = NOTIFICATIONS_ON

    def random_calls(self, rng: Random) -> Iterator[Call]:
        names = confusable_ids(rng, 3)
        while True:
            name = rng.choice(names)
            every = Heard("every", name, DAY * rng.randint(1, 2), rng.choice([None, AT_ONCE]))
            yield rng.choice(
                [
                    every,
                    every,
                    Call("cancel", name),
                    Call("interval", name),
                    RunPending("run_pending"),
                ]
            )

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        runs: list[str] = []

        def a_tick_is_due(r: Client) -> None:
            runs.clear()
            timers = build(r)
            timers.every("report", DAY, AT_ONCE)
            if isinstance(timers, ExpiryTimers):
                r.delete(timers.key("report"))

        def work(timers: Any, handler: Handler) -> None:
            if isinstance(timers, ExpiryTimers):  # every listener has just been notified
                timers.on_expired("report", handler)
            else:
                timers.run_pending(handler)

        def worker(r: Client) -> None:
            work(build(r), lambda name, due: runs.append(name))

        def canceller(r: Client) -> None:
            build(r).cancel("report")

        def runs_once(r: Client, results: Any) -> None:
            assert len(runs) <= 1, f"one tick ran {len(runs)} times"
            timers = build(r)
            if results.crashed and not runs and isinstance(timers, Scheduler):
                key = timers.home("report") + "due"
                r.zincrby(key, -timers.lease, "report")  # the dead worker's lease runs out
                worker(r)
            assert runs, "the tick never ran"

        def stays_cancelled(r: Client, results: Any) -> None:
            back = 1 not in results.crashed and build(r).interval("report")
            assert not back, "the cancelled task is back"

        return [
            Scenario("one worker", a_tick_is_due, [worker], runs_once),
            Scenario("two workers", a_tick_is_due, [worker, worker], runs_once),
            Scenario("cancel during a tick", a_tick_is_due, [worker, canceller], stays_cancelled),
        ]


class LikesModel:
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
        if isinstance(target, LikesModel):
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


class Likes(Job):
    name, item, size_unit = "write-behind", "user", "users"
    operations = ("like", "total")
    base = Counters
    model, workload = LikesModel, Fans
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
