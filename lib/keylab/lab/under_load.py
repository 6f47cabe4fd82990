"""`under_load`: what a layout's operations do to everyone else on the server."""

import resource
from collections.abc import Mapping
from typing import Any

import psutil

from keylab.arguments import positive
from keylab.errors import TooBig
from keylab.lab.bench import (
    REPEAT_SECONDS,
    SEARCH_SECONDS,
    TIMEOUT,
    FunctionContest,
    Layouts,
    entries_of,
    refuse_unknown,
)
from keylab.lab.checks import Checks
from keylab.lab.layouts.calls import Raises
from keylab.lab.layouts.entries import Entry, Launch, launches_of, still_in
from keylab.lab.timing.traffic import IDLE_SECONDS, Traffic
from keylab.servers.processes import Binary
from keylab.show.result import Result

MOST = {"clients": 200, "neighbours": 20_000, "seconds": 600}
ROUNDS, BUDGET = 7, 0.1  # for timing the calls one at a time, before the load
FILES_PER_SERVER = 10  # for its pipe, its connections and an event loop


def under_load(
    layouts: Layouts,
    size: int | str = 10_000,
    *,
    clients: int = 1,
    neighbours: int = 2_000,
    seconds: float = 3,
    safety: bool = True,
    search_seconds: float = SEARCH_SECONDS,
    repeat_seconds: float = REPEAT_SECONDS,
    raises: Raises = (),
    tolerance: float = 0,
    timeout: float = TIMEOUT,
    name: str = "under load",
    item: str = "item",
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    servers: Mapping[str, Mapping[str, Any]] | None = None,
    **client_options: Any,
) -> Result:
    """Run `bench` at one size, and then repeat each operation in turn on freshly loaded data.

    clients: callers, at most 200. Each is a process that calls again as soon as it has an answer.
        They divide the items between them in `bench`'s order, and start again after the last.
    neighbours: GETs a second, at most 20,000, that another process sends meanwhile.
    seconds: how long each operation is repeated, at most 600.
    The other arguments are as for `bench`. The table gains these columns:

    calls_per_second, p50_us, p99_us: the callers' throughput and latency.
    round_trips_under_load: per call. Any excess over `round_trips` comes from retries.
    neighbour_p50_us, neighbour_p99_us, neighbour_max_us: the GETs' waits, from when each was due.
    idle_p50_us, idle_p99_us, idle_max_us: the same for a second in which no operation runs.
    paused_us: time in which the machine did not run the neighbour, which is left out of its waits.
    server_busy: the server's CPU time, as a share of the run.
    limited_by: what limited the throughput. It is "server" if the server was at least 90% busy,
        "cores" if all the machine's cores were, and otherwise "clients".
    """
    if not isinstance(seconds, int | float) or not seconds >= 0.1:
        raise ValueError(f"seconds must be a number from 0.1 up, not {seconds!r}")
    traffic = Traffic(
        positive(clients, "clients"), positive(neighbours, "neighbours"), seconds, timeout
    )
    for argument, most in MOST.items():
        if getattr(traffic, argument) > most:
            raise TooBig(f"{argument} can be at most {most:,}, not {getattr(traffic, argument):,}")
    launches = launches_of(Launch(config or {}, binary, None, client_options), servers)
    if "nodes" in client_options or any(launch.nodes for launch in launches.values()):
        raise ValueError("under_load runs on one server: a cluster's nodes would share the cores")
    refuse_unknown(client_options, under_load)
    entries = entries_of(layouts, launches)
    files = psutil.Process().num_fds() + clients + FILES_PER_SERVER * (len(entries) + 1)
    if files > (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
        raise TooBig(
            f"{clients} clients need about {files} open files, and this process may have {limit}. "
            "Use fewer, or run `ulimit -n 1024` before you start Python."
        )
    checks = Checks(safety, search_seconds, repeat_seconds, raises, tolerance, timeout)
    return LoadContest(traffic, checks, name, item, 0, ROUNDS, BUDGET).run(entries, [size])


class LoadContest(FunctionContest):
    def __init__(self, traffic: Traffic, *rest: Any) -> None:
        super().__init__(*rest)
        self.traffic = traffic
        self.steps_per_size += traffic.seconds + IDLE_SECONDS

    def measure(self, entries: list[Entry], bar: Any) -> None:
        super().measure(entries, bar)
        for entry in still_in(entries):
            with entry.recording_failure("under load, where each i is used many times: "):
                self._repeat_each(entry, bar)

    def _repeat_each(self, entry: Entry, bar: Any) -> None:
        if not (names := list(entry.loaded)):
            raise TypeError("it returned no operation to repeat")
        for name in names:
            bar.set_description(f"{entry.run.name}: {name} under load")
            # This also ends every connection, which forked callers would otherwise share.
            self.reload(entry, entry.run.size)
            entry.run.loads[name] = self.traffic.repeat(
                entry.r, entry.loaded[name], entry.run.size, lambda s: bar.update(s / len(names))
            )
