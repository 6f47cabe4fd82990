"""The recurring-tasks and write-behind jobs: their models, random calls and race scenarios.

These jobs know nothing of how a layout works. To simulate the passing of time, they shorten the
TTLs and lower the scores of its keys. Expiry notifications are sent to every layout, whether or not
it listens for them.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from random import Random
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

from keylab.arguments import MILLISECOND, unix_ms
from keylab.job import Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.timers.base import Counters, LikesTable, Timers
from keylab.jobs.timers.recommended import Scheduler, WriteBehind
from keylab.jobs.timers.rivals import (
    NOTIFICATIONS_ON,
    ExpiryListener,
    ExpiryTimers,
    ShadowKeys,
    ShadowKeysWithSweep,
)
from keylab.jobs.timers.workload import AT_ONCE, DAY, DailyTasks, UsersWithLikes
from keylab.layout import PAGE, Client, Layout, escape_glob

TWO_HOURS = timedelta(hours=2)


class AfterStartUp(Call):
    """A call that first makes a new layout look for work, so that a listener has subscribed."""

    started: WeakSet[object] = WeakSet()  # noqa: RUF012

    def __init__(self, look_for_work: Call, method: str, *args: Any) -> None:
        super().__init__(method, *args)
        self.look_for_work = look_for_work

    def on(self, target: object) -> Any:
        if target not in self.started:
            self.started.add(target)
            self.look_for_work.on(target)
        return super().on(target)


class FakeSubscription:
    """Announces that these keys have expired. The explorer cannot follow a real subscription."""

    def __init__(self, expired: Sequence[Any]) -> None:
        self.expired = expired
        self.messages: deque[dict[str, Any]] = deque()

    def subscribe(self, channel: str) -> None:
        self.messages.append({"type": "subscribe", "channel": channel, "data": 1})
        for key in self.expired:
            self.messages.append({"type": "message", "channel": channel, "data": key})

    def ping(self) -> None:
        self.messages.append({"type": "pong", "channel": None, "data": b""})

    def get_message(self, timeout: float = 0) -> dict[str, Any] | None:
        return self.messages.popleft() if self.messages else None

    def close(self) -> None:
        self.messages.clear()


def hearing_of(r: Client, expired: Sequence[Any]) -> Client:
    r.pubsub = lambda: FakeSubscription(expired)
    return r


def own_keys(layout: Layout, kind: str | None = None) -> list[Any]:
    return list(layout.r.scan_iter(escape_glob(layout.prefix) + "*", count=PAGE, _type=kind))


def notice_expiry(layout: Layout) -> None:
    """Wait out a TTL of 1 ms, and then scan the keys so that Redis expires them at once."""
    time.sleep(0.002)
    own_keys(layout)


def short_lived_keys(layout: Layout) -> list[Any]:
    return [key for key in own_keys(layout) if 0 < layout.r.pttl(key) <= TWO_HOURS // MILLISECOND]


def end_leases(layout: Layout) -> None:
    """Let two hours pass for the layout's TTLs, and for ZSET scores that are Unix milliseconds."""
    for key in short_lived_keys(layout):
        layout.r.delete(key)
    now, span = unix_ms(None), TWO_HOURS // MILLISECOND
    for key in own_keys(layout, "zset"):
        for member in layout.r.zrange(key, now, now + span, byscore=True):
            layout.r.zincrby(key, -span, member)


class TasksModel:
    """A task is either due at once, or due long after the check has ended."""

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

    def run_pending(self) -> list[str]:
        ran = sorted(name for name, due in self.due.items() if due)
        self.due.clear()
        return ran


class RunPending(Call):
    """A call of `run_pending` whose answer is the names of the tasks that ran."""

    def on(self, target: Any) -> list[str]:
        notice_expiry(target)
        ran: list[str] = []
        target.run_pending(lambda name, due: ran.append(name))
        return sorted(ran)


class TimersJob(Job):
    config = NOTIFICATIONS_ON

    def expected(self, model: Any, call: Call, answer: Any) -> Any:
        """Give the model a plain call, without the steps that the Call subclasses add."""
        return Call(call.method, *call.args).on(model)


class Recurring(TimersJob):
    name, item, size_unit = "recurring tasks", "task", "tasks"
    operations = ("every", "cancel", "interval")
    base = Timers
    model, workload = TasksModel, DailyTasks
    layouts = (ExpiryTimers, Scheduler)

    def random_calls(self, rng: Random) -> Iterator[Call]:
        names, run_pending = confusable_ids(rng, 3), RunPending("run_pending")
        while True:
            name, interval = rng.choice(names), DAY * rng.randint(1, 2)
            every = AfterStartUp(run_pending, "every", name, interval, rng.choice([None, AT_ONCE]))
            yield rng.choice(
                [every, every, Call("cancel", name), Call("interval", name), run_pending]
            )

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        runs: list[str] = []
        expired: list[bytes] = []

        def a_tick_is_due(r: Client) -> None:
            runs.clear()
            timers, listener = build(r), ExpiryListener(r)
            listener.listen()
            timers.every("report", DAY, AT_ONCE)
            notice_expiry(timers)
            expired[:] = map(str.encode, listener.expired(start=""))
            listener.stop_listening()

        def handler(name: str, due: object) -> None:
            runs.append(name)

        def worker(r: Client) -> None:
            build(hearing_of(r, expired)).run_pending(handler)

        def canceller(r: Client) -> None:
            build(r).cancel("report")

        def runs_once(r: Client, results: Any) -> None:
            assert len(runs) <= 1, f"one tick ran {len(runs)} times"
            if results.crashed and not runs:
                successor = build(r)
                end_leases(successor)
                successor.run_pending(handler)
            assert runs, "the tick never ran"

        def stays_cancelled(r: Client, results: Any) -> None:
            if 1 not in results.crashed:
                assert not build(r).interval("report"), "the cancelled task is back"

        # Running a tick is not one of the timed operations, so its failures count against them all.
        return [
            Scenario("one worker", a_tick_is_due, [worker], runs_once, self.operations),
            Scenario("two workers", a_tick_is_due, [worker, worker], runs_once, self.operations),
            Scenario(
                "cancel during a tick",
                a_tick_is_due,
                [worker, canceller],
                stays_cancelled,
                ["cancel"],
            ),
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

    def two_hours_pass(self) -> None:
        self.idle = set(self.in_redis)


class TwoHoursPass(Call):
    def on(self, target: Any) -> None:
        later = target.clock() + TWO_HOURS
        target.clock = lambda: later
        for key in short_lived_keys(target):
            # Use SET, because a PEXPIRE of 1 ms can find its time already past. Redis then
            # announces a DEL and not an expiry.
            target.r.set(key, "", px=1)
        notice_expiry(target)


class Likes(TimersJob):
    name, item, size_unit = "write-behind", "user", "users"
    operations = ("like", "total")
    base = Counters
    model, workload = LikesModel, UsersWithLikes
    layouts = (ShadowKeys, ShadowKeysWithSweep, WriteBehind)

    def build(self, layout: Any, r: Client) -> Any:
        return layout(r, LikesTable(":memory:"))

    def random_calls(self, rng: Random) -> Iterator[Call]:
        users, flush = confusable_ids(rng, 3), Call("flush")
        while True:
            like = AfterStartUp(flush, "like", rng.choice(users))
            counts = Call("counts", rng.choice(users))
            yield rng.choice([like, like, counts, counts, flush, TwoHoursPass("two_hours_pass")])

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        shared = SimpleNamespace()

        def counters(r: Client) -> Any:
            layout = build(r)
            layout.table = shared.table
            return layout

        def an_idle_user_with_one_like(r: Client) -> None:
            shared.table = LikesTable(":memory:")
            layout = counters(r)
            earlier = layout.clock() - TWO_HOURS
            layout.clock = lambda: earlier
            layout.like("42")
            shared.expired = short_lived_keys(layout)
            for key in shared.expired:
                r.delete(key)

        def flusher(r: Client) -> None:
            def commit(write: Callable[..., None], *args: Any) -> None:
                r.echo("SQL commit")  # The explorer can pause a client only at a Redis command.
                write(*args)

            layout = counters(hearing_of(r, shared.expired))
            layout.table = SimpleNamespace(
                add=partial(commit, shared.table.add),
                save=partial(commit, shared.table.save),
                read=shared.table.read,
            )
            layout.flush()

        def fan(r: Client) -> bool:
            counters(r).like("42")
            return True

        def scenario(name: str, clients: list[Any], operations: Sequence[str]) -> Scenario:
            def all_counted_once(r: Client, results: Any) -> None:
                given, total = 1 + results.count(True), counters(r).total("42")
                assert given <= total <= 1 + clients.count(fan), (
                    f"likes given: {given}; in SQL and Redis together: {total}"
                )

            return Scenario(name, an_idle_user_with_one_like, clients, all_counted_once, operations)

        # A flush is not one of the timed operations, so its failures count against them all.
        return [
            scenario("one like", [fan], ["like"]),
            scenario("one flusher", [flusher], self.operations),
            scenario("a like during a flush", [flusher, fan], ["like"]),
            scenario("two flushers", [flusher, flusher], self.operations),
        ]
