"""Time calls on the client's clock and the server's, and count what crosses the wire."""

import gc
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, NamedTuple

from keylab.errors import KeylabError
from keylab.lab.layouts.calls import Calls, Keep, call_each
from keylab.layout import Client
from keylab.results.runs import Samples
from keylab.servers.wire import Request, tap, unpack

CallCosts = dict[str, float]  # the mean cost of a call, by metric

BATCH_US, MOST_PER_BATCH = 2_000, 20  # the server counts whole microseconds, so batch quick calls
TINY_US, TINY_BATCH = 4, 50  # For tiny calls, a longer batch hides the first few, which run cold.
SLOW_US = 250_000  # A first call this slow is kept, as any warming up is too small to show.
VERY_SLOW_US = 10_000_000  # A call slower than this gets only one sample.
FEWEST_REPEATS, WARM_UP_CALLS = 3, 5
HISTOGRAM_END_US = 1_000_000
OWN_COMMANDS = ("config|resetstat", "latency|reset", "info")
RESETSTAT_REPLY = len(b"+OK\r\n")


class Timed(NamedTuple):
    costs: CallCosts
    answers: list[Any]
    latencies_us: list[float]  # of each call


class Stopwatch:
    """Measures calls on one layout, which has its server to itself."""

    def __init__(self, r: Client) -> None:
        self.r = r
        self.nodes = r.connect_to_nodes()
        for node in self.nodes:
            node.config_set("latency-tracking", "yes")
            node.config_set("latency-tracking-info-percentiles", 100)
            node.config_set("latency-monitor-threshold", HISTOGRAM_END_US // 2000)

    def time(self, calls: Calls, run: Callable[[Calls, Keep], None] = call_each) -> Timed:
        """`run` makes the calls, or awaits them."""
        for node in self.nodes:
            node.execute_command("LATENCY", "RESET")
            node.config_resetstat()
        writes: list[Any] = []
        answers: list[Any] = []
        moments = []

        def clocked(ready: Calls) -> Calls:
            moments.append(time.perf_counter())
            for call in ready:
                yield call
                moments.append(time.perf_counter())

        with tap(self.r, writes.append), ExitStack() as restore:
            if gc.isenabled():
                restore.callback(gc.enable)
            gc.disable()
            run(clocked(list(calls)), answers.append)
        latencies = [(end - start) * 1e6 for start, end in pairwise(moments)]
        costs = {"latency_us": sum(latencies) / len(answers), **self._costs(writes, len(answers))}
        return Timed(costs, answers, latencies)

    def _costs(self, writes: list[Any], calls: int) -> CallCosts:
        infos = [node.info("commandstats", "latencystats", "stats") for node in self.nodes]
        chunks = [chunk for write in writes for chunk in write]
        requests = unpack(chunks)
        server_us, steps = _server_time(requests, infos)
        received = sum(info["total_net_output_bytes"] - RESETSTAT_REPLY for info in infos)
        stall_us = server_us / calls
        if steps > calls:
            stall_us = min(stall_us, max(map(_longest_command, self.nodes, infos)))
        return {
            "server_us": server_us / calls,
            "stall_us": stall_us,
            "round_trips": len(writes) / calls,
            "commands": len(requests) / calls,
            "wire_bytes": (sum(map(len, chunks)) + received) / calls,
        }


def _server_time(requests: list[Request], infos: list[dict[str, Any]]) -> tuple[float, int]:
    """The server's time in microseconds, and the number of top-level commands.

    commandstats counts a script or EXEC and also the commands inside, so only what the client
    sent outside MULTI is added up. If a command ran both inside and outside, its time is split
    in proportion to its calls.
    """
    microseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for info in infos:
        for field, row in info.items():
            if field.startswith("cmdstat_"):
                microseconds[field.removeprefix("cmdstat_")] += row["usec"]
                calls[field.removeprefix("cmdstat_")] += row["calls"]
    if not requests and (unseen := calls.keys() - OWN_COMMANDS):
        raise KeylabError(
            f"the server ran {min(unseen).upper()} for a client that keylab cannot see, such as "
            "one of another library or process. Use a redis-py client, plain or asyncio"
        )
    outermost: Counter[str] = Counter()
    queueing = False
    for request in requests:
        name = request[0].decode().lower()
        if name in ("multi", "exec", "discard"):
            queueing = name == "multi"
        elif queueing:
            continue
        if name not in calls:  # a subcommand, as in object|encoding
            name = b"|".join(request[:2]).decode(errors="replace").lower()
        outermost[name] += 1
    total = sum(
        microseconds[name] * min(sent / calls[name], 1)
        for name, sent in outermost.items()
        if calls[name]
    )
    return total, outermost.total()


def _longest_command(node: Client, info: dict[str, Any]) -> float:
    """In microseconds, from the latency histograms. Unlike SLOWLOG, they include EXEC."""
    prefix = "latency_percentiles_usec_"
    rows = [
        row
        for field, row in info.items()
        if field.startswith(prefix) and field.removeprefix(prefix) not in OWN_COMMANDS
    ]
    longest = max((row["p100"] for row in rows), default=0)
    if longest >= HISTOGRAM_END_US:
        longest = max(event[3] * 1000 for event in node.execute_command("LATENCY", "LATEST"))
    return float(longest)


class Series:
    """The samples of one operation on one layout, spread evenly over the rounds."""

    def __init__(
        self, sample: Callable[[int], CallCosts], most_calls: int, rounds: int, budget: float
    ) -> None:
        """`sample(n)` times n calls. It is never asked for more than `most_calls`."""
        self.sample, self.rounds = sample, rounds
        self.samples: Samples = {"latency_us": []}
        first = sample(1)
        if first["latency_us"] > SLOW_US:
            self._keep(first)
        else:
            more = WARM_UP_CALLS - 1 if first["latency_us"] < BATCH_US else 1
            first = min((sample(1) for _ in range(more)), key=lambda each: each["latency_us"])
        each = first["latency_us"]
        self.batch = max(1, min(int(BATCH_US / each), MOST_PER_BATCH, most_calls))
        if first["server_us"] <= TINY_US and self.batch == MOST_PER_BATCH:
            self.batch = min(TINY_BATCH, most_calls)
        affordable = max(int(budget * 1e6 / (each * self.batch)), FEWEST_REPEATS)
        self.repeats = 1 if each > VERY_SLOW_US else min(affordable, rounds)

    def take(self, round_number: int) -> None:
        """Take a sample if one is due in this round. Rounds are counted from 1."""
        if len(self.samples["latency_us"]) < self.repeats * round_number // self.rounds:
            self._keep(self.sample(self.batch))

    def _keep(self, sample: CallCosts) -> None:
        for metric, value in sample.items():
            self.samples.setdefault(metric, []).append(round(value, 2))
