"""A layout on one kind of server, as it passes through a contest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from keylab.errors import TooBig
from keylab.lab.layouts.failures import UNSENT, WrongAnswer, explained
from keylab.lab.timing.stopwatch import Series
from keylab.layout import Client
from keylab.results.runs import Run
from keylab.servers.cluster import start
from keylab.servers.processes import Binary
from keylab.servers.wire import Request, node_clients


@dataclass(frozen=True)
class Launch:
    """How to start one kind of server."""

    config: Mapping[str, Any]
    binary: Binary
    nodes: int | None
    client_options: Mapping[str, Any]

    def start(self) -> Client:
        return start(self.config, self.binary, self.nodes, **self.client_options)


@dataclass(eq=False)
class Entry:
    """A layout on one kind of server. While a size is measured, it also has its loaded server."""

    layout: Any
    launch: Launch
    run: Run
    r: Client = None
    loaded: Any = None  # what Contest.load returned
    unload: ExitStack = field(default_factory=ExitStack)  # closes what Contest.load opened
    series: dict[str, Series] = field(default_factory=dict)
    # By operation: the commands that it has sent, and each item's latency in microseconds.
    sent: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    latencies: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    too_big: dict[int, TooBig] = field(default_factory=dict)  # by size
    most_keys: int = 1  # that `count_ttls` has seen

    @contextmanager
    def recording_failure(self, when: str = "") -> Iterator[None]:
        """One layout's failure is a finding, and must not cost the others their figures."""
        try:
            yield
        except Exception as error:
            if isinstance(error, WrongAnswer):
                self.run.withdraw("wrong", str(error))
            else:
                self.run.withdraw("fails", when + explained(error))
            self.r.close()  # An endless script would take a core from the others.

    def note_sent(self, operation: str, requests: Iterable[Request]) -> None:
        self.sent[operation].update(request[0].upper() for request in requests)

    def count_ttls(self) -> None:
        """The share is that of the moment with the most keys, since a call may delete some."""
        databases = [db for node in node_clients(self.r) for db in node.info("keyspace").values()]
        if (keys := sum(db["keys"] for db in databases)) >= self.most_keys:
            self.most_keys, self.run.ttl_share = keys, sum(db["expires"] for db in databases) / keys

    def withdraw_if_silent(self) -> None:
        if silent := [name for name in self.loaded if name not in self.sent]:
            why = f"no call of “{silent[0]}” sent a request to its server: {UNSENT}"
            self.run.withdraw("fails", why)


def still_in(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.run.status == "ok"]


@contextmanager
def with_servers(entries: list[Entry]) -> Iterator[None]:
    def give_a_server(entry: Entry) -> None:
        entry.r = stack.enter_context(entry.launch.start())
        entry.unload = stack.enter_context(ExitStack())

    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # Each cluster waits two seconds for its nodes to meet.
            list(pool.map(give_a_server, entries))
        yield


def enter(layout: Any, name: str, colour: int, launches: Mapping[str, Launch]) -> list[Entry]:
    """An entry for the layout on each kind of server, with no size or figures yet."""
    summary = (layout.__doc__ or "").strip()
    blank = Run(name, "", 0, "ok", "", colour, None, {}, {}, "", summary=summary.split("\n")[0])
    return [
        Entry(layout, launch, replace(deepcopy(blank), server=server, colour=own))
        for own, (server, launch) in enumerate(launches.items(), colour * len(launches))
    ]


def launches_of(
    shared: Launch, servers: Mapping[str, Mapping[str, Any]] | None
) -> dict[str, Launch]:
    launches = {}
    for name, own in (servers or {"": {}}).items():
        if not isinstance(own, Mapping) or own.keys() - {"config", "binary", "nodes"}:
            raise ValueError(
                f"servers[{name!r}] must be a dict with any of config, binary and nodes"
            )
        changes: dict[str, Any] = {**own, "config": {**shared.config, **(own.get("config") or {})}}
        launches[name] = replace(shared, **changes)
    return launches
