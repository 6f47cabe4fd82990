"""How late timers fire, and how many ticks are lost or doubled."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from threading import Event, Thread
from typing import TypeVar

import pandas as pd

from keylab import units
from keylab.jobs.timers.base import Handler, Timers
from keylab.jobs.timers.pitfalls import EveryListenerRuns
from keylab.jobs.timers.recommended import Scheduler
from keylab.jobs.timers.rivals import NOTIFICATIONS_ON, ExpiryTimers
from keylab.jobs.timers.workload import AT_ONCE, DAY
from keylab.lab.loading import stream
from keylab.lab.machine import origin, server_facts
from keylab.layout import Client
from keylab.results.stats import estimate
from keylab.servers.cluster import Cluster
from keylab.servers.single import server
from keylab.show.curves import Curves

T = TypeVar("T")

OWN_DATABASE = "ExpiryTimers, own database"
SLOWEST = "ExpiryTimers, slowest"
COLOURS = {"ExpiryTimers": 0, SLOWEST: 0, "Scheduler": 1, OWN_DATABASE: 2}
LEAST_LATENESS_US = 100  # Scheduler counts whole milliseconds, so it can seem early


def wait_until(condition: Callable[[], T], seconds: float = 30) -> T:
    """Call `condition` until its answer is true, and return that answer."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not come true within {seconds:g} s")
        time.sleep(0.01)
    return answer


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


class _Trial:
    """Timers due over one second, and when each one's handler ran. `stack` ends the worker."""

    def __init__(self, timers: Timers, count: int, stack: ExitStack) -> None:
        self.due: dict[str, float] = {}
        self.ran: dict[str, float] = {}
        stack.enter_context(running(timers, self._note_run))
        for number in range(count):
            delay = timedelta(milliseconds=300 + 1000 * number // count)
            self.due[str(number)] = time.monotonic() + delay.total_seconds()
            timers.every(str(number), DAY, first=delay)

    def _note_run(self, name: str, due: datetime) -> None:
        self.ran[name] = time.monotonic()

    def wait(self, seconds: float) -> None:
        """Until all have run, or the last is this late."""
        deadline = max(self.due.values()) + seconds
        while len(self.ran) < len(self.due) and time.monotonic() < deadline:
            time.sleep(0.01)

    def add_to(self, curves: Curves, series: str, others: int) -> None:
        now, ran = time.monotonic(), dict(self.ran)
        # One that has not come counts as being as late as it is by now.
        late_us = {
            name: max((ran.get(name, now) - due) * 1e6, LEAST_LATENESS_US)
            for name, due in self.due.items()
        }
        missing = [late for name, late in late_us.items() if name not in ran]
        median = estimate(list(late_us.values()))
        cut_short = any(late <= median.value for late in missing)
        point = curves.add(series, others, median, at_least=cut_short)
        point["delivered"] = len(ran)
        point["timers"] = len(self.due)
        if series == "ExpiryTimers":
            curves.add(SLOWEST, others, max(late_us.values()), at_least=bool(missing))


def lateness(other_keys: Sequence[int | str], timers: int = 200, wait: float = 12) -> Curves:
    """Median lateness among other keys with long TTLs. It waits `wait` seconds for stragglers."""
    sizes = sorted({0 if size == 0 else units.parse_count(size) for size in other_keys})
    with ExitStack() as stack:
        servers = {others: stack.enter_context(server(NOTIFICATIONS_ON)) for others in sizes}
        curves = Curves(
            x=("other keys with a TTL", "count", "log"),
            y=("median lateness", "duration", "log"),
            setup=origin({"": server_facts(servers[sizes[0]])}),
            colours=COLOURS,
        )
        for others, r in servers.items():
            stream(r, (("SET", f"session:{number}", "", "EX", 86_400) for number in range(others)))
        # One at a time: these are late by less than a thread switch.
        for others, r in servers.items():
            with ExitStack() as alone:
                trial = _Trial(Scheduler(r), timers, alone)
                trial.wait(wait)
                trial.add_to(curves, "Scheduler", others)
        trials = {
            (series, others): _Trial(ExpiryTimers(r.connect(db=db)), timers, stack)
            for others, r in servers.items()
            for series, db in (("ExpiryTimers", 0), (OWN_DATABASE, 1))
        }
        for trial in trials.values():
            trial.wait(wait)
        for (series, others), trial in trials.items():
            trial.add_to(curves, series, others)
    curves.finding = _finding(curves)
    return curves


def _finding(curves: Curves) -> str:
    *_, largest = (point for point in curves.points if point["series"] == "ExpiryTimers")
    late = units.duration(largest["y"])
    if largest["at_least"]:
        late = f"more than {late}"
    return (
        f"Among {units.count(largest['x'])} other TTL keys, an expiry notification is {late} late "
        f"({largest['delivered']} of {largest['timers']} came); "
        f"Scheduler is {units.duration(curves.value('Scheduler'))} late"
    )


def deliveries(tasks: int = 20) -> pd.DataFrame:
    """Of one tick for each task: how many are lost, and how many run twice."""
    situations = [
        ("one worker", 1, False),
        ("the worker is away", 1, True),
        ("two workers", 2, False),
    ]
    rows = []
    with server(NOTIFICATIONS_ON) as r:
        for situation, workers, away in situations:
            for layout in (EveryListenerRuns, ExpiryTimers, Scheduler):
                r.flushall()
                runs = _one_tick_each(r, [layout(r) for _ in range(workers)], tasks, away)
                doubled = [name for name, times in runs.items() if times > 1]
                rows.append((situation, layout.__name__, tasks, tasks - len(runs), len(doubled)))
    table = pd.DataFrame(rows, columns=["situation", "layout", "ticks", "lost", "doubled"])
    return table.set_index(["situation", "layout"])


def _one_tick_each(r: Client, workers: list[Timers], tasks: int, away: bool) -> Counter[str]:
    """How often each task ran. Workers that are `away` come only after every tick is due."""
    listeners = [worker for worker in workers if isinstance(worker, ExpiryTimers)]
    if not away:
        for listener in listeners:
            listener.listen()
    names = [str(number) for number in range(tasks)]
    for name in names:
        workers[0].every(name, DAY, first=AT_ONCE)
    if listeners:
        keys = [listeners[0].key(name) for name in names]
        wait_until(lambda: not r.exists(*keys))
    ran: list[str] = []
    for worker in workers:
        worker.run_pending(lambda name, due: ran.append(name))
    for listener in listeners:
        listener.stop_listening()
    return Counter(ran)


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
