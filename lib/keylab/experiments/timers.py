"""How late timers fire, how they drift, and how many ticks are lost or doubled."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from threading import Event, Thread

import pandas as pd

from keylab import units
from keylab.jobs.timers.base import Handler, Timers
from keylab.jobs.timers.job import Recurring
from keylab.jobs.timers.pitfalls import EveryListenerRuns
from keylab.jobs.timers.recommended import Scheduler
from keylab.jobs.timers.rivals import NOTIFICATIONS_ON, ExpiryTimers
from keylab.jobs.timers.workload import DAY
from keylab.lab.loading import stream
from keylab.lab.machine import origin, server_facts
from keylab.layout import Client
from keylab.results.stats import estimate
from keylab.servers.cluster import Cluster
from keylab.servers.single import server
from keylab.show.curves import Curves

COLOURS = {layout.__name__: index for index, layout in enumerate(Recurring.layouts)}
OWN_DATABASE = "ExpiryTimers, own database"
SLOWEST = "ExpiryTimers, slowest"


def wait_until(condition: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not come true within {seconds:g} s")
        time.sleep(0.01)


@contextmanager
def running(timers: Timers, handler: Handler) -> Iterator[None]:
    """A worker in a thread, for the length of the block."""
    if isinstance(timers, ExpiryTimers):
        timers.listen()
    stop = Event()
    worker = Thread(target=timers.run, args=(handler, stop), daemon=True)
    worker.start()
    try:
        yield
    finally:
        stop.set()
        worker.join()


class _Watch:
    """Timers due over one second, and when each one's handler ran."""

    def __init__(self, timers: Timers, count: int, stack: ExitStack) -> None:
        self.due: dict[str, float] = {}
        self.ran: dict[str, float] = {}
        stack.enter_context(
            running(timers, lambda name, _: self.ran.setdefault(name, time.monotonic()))
        )
        for number in range(count):
            delay = timedelta(milliseconds=300 + 1000 * number // count)
            self.due[str(number)] = time.monotonic() + delay.total_seconds()
            timers.every(str(number), DAY, first=delay)

    def wait(self, seconds: float) -> None:
        deadline = max(self.due.values()) + seconds
        wait_until(
            lambda: len(self.ran) == len(self.due) or time.monotonic() > deadline, seconds + 60
        )

    def report(self, curves: Curves, series: str, others: int) -> None:
        now, ran = time.monotonic(), dict(self.ran)
        # One that has not come counts as being as late as it is by now.
        lateness = [max(ran.get(name, now) - due, 1e-4) * 1e6 for name, due in self.due.items()]
        missing = [(now - due) * 1e6 for name, due in self.due.items() if name not in ran]
        figure = estimate(lateness)
        cut_short = bool(missing) and min(missing) <= figure.value
        point = curves.add(series, others, figure, cut_short)
        point["delivered"], point["timers"] = len(ran), len(self.due)
        if series == "ExpiryTimers":
            curves.add(SLOWEST, others, max(lateness), bool(missing))


def lateness(
    other_keys: Sequence[int] = (0, 200, 2_000, 20_000), timers: int = 200, wait: float = 12
) -> Curves:
    """Median lateness among other keys with long TTLs. It waits `wait` seconds for stragglers."""
    colours = {**COLOURS, SLOWEST: COLOURS["ExpiryTimers"], OWN_DATABASE: 2}
    x, y = ("other keys with a TTL", "count", "log"), ("median lateness", "duration", "log")
    with ExitStack() as stack:
        servers = {others: stack.enter_context(server(NOTIFICATIONS_ON)) for others in other_keys}
        curves = Curves(x, y, origin({"": server_facts(servers[other_keys[0]])}), colours=colours)
        for others, r in servers.items():
            stream(r, (("SET", f"session:{number}", "", "EX", 86_400) for number in range(others)))
        # One at a time: these are late by less than a thread switch.
        for others, r in servers.items():
            with ExitStack() as alone:
                watch = _Watch(Scheduler(r), timers, alone)
                watch.wait(wait)
                watch.report(curves, "Scheduler", others)
        watches = {
            (series, others): _Watch(ExpiryTimers(r.connect(db=db)), timers, stack)
            for others, r in servers.items()
            for series, db in (("ExpiryTimers", 0), (OWN_DATABASE, 1))
        }
        for watch in watches.values():
            watch.wait(wait)
        for (series, others), watch in watches.items():
            watch.report(curves, series, others)
    last = next(
        p for p in curves.points if (p["series"], p["x"]) == ("ExpiryTimers", max(other_keys))
    )
    late = ("more than " if last["at_least"] else "") + units.duration(last["y"])
    curves.finding = (
        f"Among {units.count(last['x'])} other TTL keys, an expiry notification is {late} late "
        f"({last['delivered']} of {timers} came); "
        f"Scheduler is {units.duration(curves.value('Scheduler'))} late"
    )
    return curves


def drift(ticks: int = 12, interval: timedelta = timedelta(milliseconds=250)) -> Curves:
    """How far the nth run falls behind n intervals."""
    x, y = ("tick", "count", "linear"), ("time behind schedule", "duration", "linear")
    runs: dict[str, list[float]] = {name: [] for name in COLOURS}
    with server(NOTIFICATIONS_ON) as r, ExitStack() as stack:
        curves = Curves(x, y, origin({"": server_facts(r)}), colours=COLOURS)
        for layout in Recurring.layouts:
            timers = layout(r)
            stack.enter_context(
                running(timers, lambda name, _: runs[name].append(time.monotonic()))
            )
            runs[layout.__name__].append(time.monotonic())
            timers.every(layout.__name__, interval)
        wait_until(
            lambda: min(map(len, runs.values())) > ticks, 30 + 3 * ticks * interval.total_seconds()
        )
    for name, (start, *times) in runs.items():
        for tick, at in enumerate(times[:ticks], 1):
            curves.add(name, tick, max(at - start - tick * interval.total_seconds(), 0) * 1e6)
    behind = units.listing(
        [f"{name} is {units.duration(curves.value(name))} behind" for name in runs]
    )
    curves.finding = (
        f"After {ticks} ticks of {units.duration(interval.total_seconds() * 1e6)}, {behind}"
    )
    return curves


def deliveries(tasks: int = 20) -> pd.DataFrame:
    """Of one tick for each task: how many are lost, and how many run twice."""
    rows = []
    with server(NOTIFICATIONS_ON) as r:
        for situation, count in {
            "one worker": 1,
            "the worker is away": 1,
            "two workers": 2,
        }.items():
            for layout in (EveryListenerRuns, ExpiryTimers, Scheduler):
                r.flushall()
                runs = _one_tick_each(
                    r, [layout(r) for _ in range(count)], tasks, away="away" in situation
                )
                doubled = sum(times > 1 for times in runs.values())
                rows.append((situation, layout.__name__, tasks, tasks - len(runs), doubled))
    table = pd.DataFrame(rows, columns=["situation", "layout", "ticks", "lost", "doubled"])
    return table.set_index(["situation", "layout"])


def _one_tick_each(r: Client, workers: list[Timers], tasks: int, away: bool) -> Counter[str]:
    listeners = [worker for worker in workers if isinstance(worker, ExpiryTimers)]
    for listener in [] if away else listeners:
        listener.listen()
    names = list(map(str, range(tasks)))
    for name in names:
        workers[0].every(name, DAY, first=timedelta(0))
    for listener in listeners:
        keys = list(map(listener.key, names))
        wait_until(lambda: not r.exists(*keys))  # noqa: B023
    runs: Counter[str] = Counter()
    for worker in workers:
        worker.run_pending(lambda name, due: runs.update([name]))
    for listener in listeners:
        listener.stop_listening()
    return runs


def heard_on_each_node(r: Cluster, keys: int = 300) -> list[int]:
    """How many of `keys` expiries a listener on each node hears. Needs NOTIFICATIONS_ON."""
    listeners = [ExpiryTimers(node) for node in r.connect_to_nodes()]
    names = [listeners[0].key(str(number)) for number in range(keys)]
    for listener in listeners:
        listener.listen()
    for name in names:
        r.set(name, "", px=1)
    wait_until(lambda: not r.exists(*names))
    return [len(list(listener.expired(listener.key("")))) for listener in listeners]
