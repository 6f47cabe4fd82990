"""The recurring-tasks job, as the lab sees it. Lateness is measured in experiments.py."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import repeat
from random import Random
from typing import Any

from keylab.arguments import MILLISECOND
from keylab.job import Build, Call, Job, Scenario, Trial, Workload, confusable_ids
from keylab.jobs.timers.expiry import ExpiryTimers
from keylab.jobs.timers.hurrying import Heard, notice_expiry
from keylab.jobs.timers.notifications import NOTIFICATIONS_ON
from keylab.jobs.timers.recurring import Handler, Timers
from keylab.jobs.timers.scheduler import Scheduler
from keylab.layout import Client

DAY, AT_ONCE = timedelta(days=1), timedelta(0)


class Model:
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


class DailyTasks(Workload):
    def items(self) -> Iterator[tuple[str, int]]:
        return zip(self.ids.first(self.size), repeat(DAY // MILLISECOND))

    def add(self, layout: Timers, item: tuple[str, int]) -> None:
        layout.every(item[0], item[1] * MILLISECOND)

    def trials(self, operation: str) -> Iterator[Trial]:
        for name in map(self.ids.__getitem__, self.shuffled()):
            restore = [Call("every", name, DAY)]
            yield {
                "every": Trial(Call("every", name, 2 * DAY), undo=restore),
                "cancel": Trial(Call("cancel", name), undo=restore),
                "interval": Trial(Call("interval", name), DAY),
            }[operation]


class Recurring(Job):
    name, item, size_unit = "recurring tasks", "task", "tasks"
    operations = ("every", "cancel", "interval")
    base = Timers
    model, workload = Model, DailyTasks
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
