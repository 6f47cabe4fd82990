"""Callers that repeat an operation, and a neighbour that sends GETs on a fixed schedule."""

import os
import select
import socket
import sys
import time
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Literal

import numpy as np
import psutil

from keylab.lab.forks import Waited, forked
from keylab.lab.layouts.calls import Calls, UserFunction
from keylab.lab.layouts.item_order import item_numbers
from keylab.layout import Client
from keylab.results.runs import Load
from keylab.servers.wire import pack, tap

GET, NIL = pack(("GET", "keylab:neighbour")), b"$-1\r\n"  # The key is absent, so no data is added.
CONNECTIONS = 16  # A single one would fill its buffer in a stall, and be slow to drain after it.
IDLE_SECONDS = 1
PAUSE_SECONDS = 0.02  # Waking this late suggests that a virtual machine was paused.
SATURATED = 0.9  # The server's thread, or all the cores, count as the limit when this busy.
TIMELINE_POINTS = 600
NICENESS = 10  # Real callers are on other machines, so ours give way to the server.


@dataclass(frozen=True)
class Traffic:
    clients: int
    neighbours: int  # GETs a second
    seconds: float
    timeout: float  # how long a call may go on after the time is up

    def repeat(self, r: Client, operation: UserFunction, size: int, waited: Waited) -> Load:
        neighbour = partial(self._waits, r.process.socket_path)
        callers = [
            partial(self._calls, r, operation, item_numbers(size, first, self.clients))
            for first in range(self.clients)
        ]
        # The system is asked how busy the server is, because INFO would queue behind the callers.
        server = psutil.Process(r.info("server")["process_id"])
        patience = self.seconds + self.timeout
        with forked([partial(neighbour, min(self.seconds, IDLE_SECONDS))]) as forks:
            forks.start()
            ((idle, _),) = forks.results(patience, waited)
        with forked([partial(neighbour, self.seconds), *callers]) as forks:
            start, server_before = time.monotonic(), sum(server.cpu_times()[:2])
            psutil.cpu_percent()
            forks.start()
            (waits, paused), *calls = forks.results(patience, waited)
            cores_busy = psutil.cpu_percent() / 100
            elapsed = max(end for _, _, end in calls) - start
            busy = min((sum(server.cpu_times()[:2]) - server_before) / elapsed, 1)
        latencies = np.concatenate([each for each, _, _ in calls])
        limited_by: Literal["server", "clients", "cores"] = "server"
        if busy < SATURATED:
            limited_by = "cores" if cores_busy >= SATURATED else "clients"
        return Load(
            self.clients,
            len(latencies) / elapsed,
            *_percentiles(latencies)[:2],
            sum(round_trips for _, round_trips, _ in calls) / len(latencies),
            busy,
            limited_by,
            *_percentiles(waits),
            *_percentiles(idle),
            self._timeline(waits),
            round(paused * 1e6),
        )

    def _calls(
        self, r: Client, operation: UserFunction, numbers: Iterator[int]
    ) -> tuple[Any, int, float]:
        """One caller's latencies, its round trips, and when it ended."""
        os.nice(NICENESS)
        if sys.platform == "linux":  # Otherwise a reply would wake it on the server's own core.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        operation.after_fork()
        moments, round_trips = array("d"), count()

        def until_time_is_up() -> Calls:
            moments.append(time.monotonic())
            for call in operation.calls(numbers):
                yield call
                moments.append(time.monotonic())
                if moments[-1] - moments[0] > self.seconds:
                    break

        with tap(r, lambda _: next(round_trips)):
            operation.run(until_time_is_up(), lambda answer: None)
        return np.diff(moments), next(round_trips), moments[-1]

    def _waits(self, path: str, seconds: float) -> tuple[list[float], float]:
        """Each GET's wait from when it was due, and the time for which the machine stood still.

        GETs are sent on schedule even if earlier ones are unanswered, or a stall would be hidden.
        """
        waits = [0.0] * max(round(seconds * self.neighbours), 1)
        connections = [socket.socket(socket.AF_UNIX) for _ in range(CONNECTIONS)]
        unanswered: dict[socket.socket, deque[int]] = {
            connection: deque() for connection in connections
        }
        for connection in connections:
            connection.connect(path)
        start, sent, paused = time.monotonic(), 0, 0.0
        while (
            owing := [connection for connection in connections if unanswered[connection]]
        ) or sent < len(waits):
            wake = start + sent / self.neighbours if sent < len(waits) else time.monotonic() + 1
            ready = select.select(owing, [], [], max(wake - time.monotonic(), 0))[0]
            # If this process woke late while few replies were owed, the machine had paused.
            if (late := time.monotonic() - wake) > PAUSE_SECONDS and len(owing) <= 2:
                start, paused = start + late, paused + late
            for connection in ready:
                replies, now = connection.recv(65_536), time.monotonic() - start
                if not replies or replies.strip(NIL):
                    raise ConnectionError(f"a neighbour's GET was refused: {replies[:80]!r}")
                for _ in range(replies.count(b"\n")):
                    number = unanswered[connection].popleft()
                    waits[number] = max(now - number / self.neighbours, 0)
            while sent < len(waits) and start + sent / self.neighbours <= time.monotonic():
                connection = connections[sent % CONNECTIONS]
                connection.sendall(GET)
                unanswered[connection].append(sent)
                sent += 1
        return waits, paused

    def _timeline(self, waits: list[float]) -> list[tuple[float, float]]:
        step = -(-len(waits) // TIMELINE_POINTS)
        return [
            (round(first / self.neighbours, 4), round(max(waits[first : first + step]) * 1e6))
            for first in range(0, len(waits), step)
        ]


def _percentiles(seconds: Any) -> tuple[float, float, float]:
    p50, p99, longest = np.percentile(seconds, [50, 99, 100]).tolist()
    return round(p50 * 1e6, 1), round(p99 * 1e6, 1), round(longest * 1e6, 1)
