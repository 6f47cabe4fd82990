"""Time calls on the client's clock and the server's, and count what crosses the wire."""

import gc
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from keylab.job import Trial
from keylab.lab.check import mismatch
from keylab.layout import Client
from keylab.servers.wire import Request, tap, unpack

BATCH_US, MOST_PER_BATCH = 2_000, 20  # the server counts whole microseconds, so batch quick calls
TINY_US, TINY_BATCH = 4, 100  # a batch's first few calls run cold, which shows at this scale
SLOW_US = 250_000  # past this, a first call's set-up is lost in the noise and it counts
VERY_SLOW_US = 10_000_000  # past this, one sample has to do
FEWEST_REPEATS = 3
HISTOGRAM_END_US = 1_000_000
OWN_COMMANDS = ("config|resetstat", "latency|reset", "info")
RESETSTAT_REPLY = len(b"+OK\r\n")


class WrongAnswer(Exception):
    pass


class Stopwatch:
    """Measures calls on one layout, which has its server to itself."""

    def __init__(self, r: Client, layout: Any) -> None:
        self.r, self.layout = r, layout
        self.nodes = r.connect_to_nodes()
        for node in self.nodes:
            node.config_set("latency-tracking", "yes")
            node.config_set("latency-tracking-info-percentiles", 100)
            node.config_set("latency-monitor-threshold", HISTOGRAM_END_US // 2000)

    def sample(self, trials: Sequence[Trial]) -> dict[str, float]:
        """The mean cost of the trials. Answers are checked and data restored outside the timer."""
        for node in self.nodes:
            node.execute_command("LATENCY", "RESET")
            node.config_resetstat()
        writes: list[Any] = []
        collecting = gc.isenabled()
        with tap(self.r, writes.append):
            gc.disable()
            try:
                start = time.perf_counter()
                answers = [trial.call.on(self.layout) for trial in trials]
                seconds = time.perf_counter() - start
            finally:
                if collecting:
                    gc.enable()
        costs = self._costs(writes, len(trials))
        for trial, answer in zip(trials, answers, strict=True):
            if problem := mismatch(answer, trial.answer):
                raise WrongAnswer(f"{trial.call} {problem}")
            for call in trial.undo:
                call.on(self.layout)
        return {"latency_us": seconds * 1e6 / len(trials), **costs}

    def _costs(self, writes: list[Any], calls: int) -> dict[str, float]:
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
    """Microseconds and number of the outermost commands.

    commandstats counts a script or EXEC and also the commands inside, so only what the client
    sent outside MULTI is added up. A command used both ways is shared out by its calls.
    """
    microseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for info in infos:
        for field, row in info.items():
            if field.startswith("cmdstat_"):
                microseconds[field[8:]] += row["usec"]
                calls[field[8:]] += row["calls"]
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
    """From the latency histograms, which unlike SLOWLOG include EXEC."""
    prefix = "latency_percentiles_usec_"
    rows = [
        row
        for field, row in info.items()
        if field.startswith(prefix) and field[len(prefix) :] not in OWN_COMMANDS
    ]
    longest = max((row["p100"] for row in rows), default=0)
    if longest >= HISTOGRAM_END_US:
        longest = max(event[3] * 1000 for event in node.execute_command("LATENCY", "LATEST"))
    return float(longest)


class Series:
    """The samples of one operation on one layout, spread evenly over the rounds."""

    def __init__(
        self, stopwatch: Stopwatch, trials: Iterator[Trial], size: int, rounds: int, budget: float
    ) -> None:
        self.stopwatch, self.trials, self.rounds = stopwatch, trials, rounds
        self.samples: dict[str, list[float]] = {"latency_us": []}
        first = stopwatch.sample([next(trials)])
        if first["latency_us"] > SLOW_US:
            self._keep(first)
        else:
            warm = [
                stopwatch.sample([next(trials)])
                for _ in range(1 + 3 * (first["latency_us"] < BATCH_US))
            ]
            first = min(warm, key=lambda sample: sample["latency_us"])
        each = first["latency_us"]
        self.batch = max(1, min(int(BATCH_US / each), MOST_PER_BATCH, size))
        if first["server_us"] <= TINY_US and self.batch == MOST_PER_BATCH:
            self.batch = min(TINY_BATCH, size)
        affordable = max(int(budget * 1e6 / (each * self.batch)), FEWEST_REPEATS)
        self.repeats = 1 if each > VERY_SLOW_US else min(affordable, rounds)

    def take(self, round_number: int) -> None:
        """Take a sample if this round, counted from 1, is one of ours."""
        if len(self.samples["latency_us"]) < self.repeats * round_number // self.rounds:
            self._keep(self.stopwatch.sample(list(islice(self.trials, self.batch))))

    def _keep(self, sample: dict[str, float]) -> None:
        for metric, value in sample.items():
            self.samples.setdefault(metric, []).append(round(value, 2))
