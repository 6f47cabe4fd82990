"""`under_load`: what a layout's operations do to everyone else on the server."""

from collections.abc import Mapping
from typing import Any

from keylab.arguments import positive
from keylab.errors import TooBig
from keylab.lab.bench import FunctionContest, Layouts, entries_of
from keylab.lab.contest import Entry, Launch, launches_of, still_in
from keylab.lab.crowd import Crowd
from keylab.lab.failures import recording_failure
from keylab.servers.processes import Binary
from keylab.show.result import Result

MOST = {"clients": 200, "neighbours": 20_000, "seconds": 600}
ROUNDS, BUDGET = 7, 0.1  # of the calls that are timed alone


def under_load(
    layouts: Layouts,
    size: int | str = 10_000,
    *,
    clients: int = 1,
    neighbours: int = 2_000,
    seconds: float = 3,
    tolerance: float = 0,
    name: str = "under load",
    item: str = "item",
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    servers: Mapping[str, Mapping[str, Any]] | None = None,
    **client_options: Any,
) -> Result:
    """`bench`, and then each operation in turn is repeated by `clients` callers for `seconds`.

    Meanwhile another process sends `neighbours` GETs a second, and notes how long each waits.
    """
    if not isinstance(seconds, int | float) or not seconds >= 0.1:
        raise ValueError(f"seconds must be a number from 0.1 up, not {seconds!r}")
    crowd = Crowd(positive(clients, "clients"), positive(neighbours, "neighbours"), seconds)
    for argument, most in MOST.items():
        if getattr(crowd, argument) > most:
            raise TooBig(f"{argument} can be at most {most:,}, not {getattr(crowd, argument):,}")
    launches = launches_of(Launch(config or {}, binary, None, client_options), servers)
    if "nodes" in client_options or any(launch.nodes for launch in launches.values()):
        raise ValueError("under_load runs on one server: a cluster's nodes would share the cores")
    contest = LoadContest(crowd, tolerance, name, item, 0, ROUNDS, BUDGET)
    return contest.run(entries_of(layouts, launches), [size])


class LoadContest(FunctionContest):
    def __init__(self, crowd: Crowd, *others: Any) -> None:
        super().__init__(*others)
        self.crowd = crowd

    def measure(self, entries: list[Entry], bar: Any) -> None:
        writes = {entry.run.name: _writes(entry) for entry in entries}
        super().measure(entries, bar)
        for entry in still_in(entries):
            with recording_failure(entry.run):
                if not entry.loaded:
                    raise TypeError("it returned no operation to repeat")
                for name in list(entry.loaded):
                    bar.set_description(f"{entry.run.name}: {name} under load")
                    if _writes(entry) != writes[entry.run.name]:  # each starts from the same data
                        entry.r.execute_command("FLUSHALL", "SYNC")
                        entry.loaded = self.load(entry.r, entry.layout, entry.run.size)
                        writes[entry.run.name] = _writes(entry)
                    entry.run.loads[name] = self.crowd.repeat(entry.r, entry.loaded[name])


def _writes(entry: Entry) -> int:
    return int(entry.r.info("persistence")["rdb_changes_since_last_save"])
