"""The stall of the slowest item. Slow calls are made again, since the host may have paused."""

from collections.abc import Callable
from contextlib import suppress
from statistics import median

from keylab.explorer.wall_clock import real_seconds
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.layouts.entries import Entry
from keylab.lab.timing.stopwatch import Stopwatch
from keylab.servers.wire import node_clients

CLEAR_US = 100  # A call that is made by itself runs cold, so a smaller excess means nothing.
LOGGED_US = 1_000
MOST_ITEMS, SECONDS = 20, 0.5  # for each operation
OWN_COMMANDS = (b"INFO", b"CONFIG", b"LATENCY")


def log_stalls(entry: Entry) -> None:
    for node in node_clients(entry.r):
        node.config_set("slowlog-log-slower-than", LOGGED_US, "slowlog-max-len", 10_000)


def slowest_stalls(entry: Entry, reload: Callable[[], object]) -> dict[str, float]:
    """For each operation that has one, the stall of an item that is clearly slower than usual."""
    logged = [
        each[2]
        for node in entry.r.connect_to_nodes()
        for each in node.execute_command("SLOWLOG", "GET", -1)
        if each[3][0].upper() not in OWN_COMMANDS
    ]
    stalls = {name: _stall_again(entry, name, 2) for name in entry.latencies}
    usual = [median(each["stall_us"]) for each in entry.run.samples.values()]
    if logged and max(logged) > 2 * max([*stalls.values(), *usual]):
        reload()  # The first call may have used its item up, as a DEL does.
        stalls = {name: max(us, _stall_again(entry, name, 1)) for name, us in stalls.items()}
    return {name: round(us, 2) for name, us in stalls.items() if us}


def _stall_again(entry: Entry, name: str, times: int) -> float:
    """The longest stall that the same item causes every time, or 0 if it is like the median."""
    samples, operation, stopwatch = entry.run.samples[name], entry.loaded[name], Stopwatch(entry.r)
    usual = median(samples["stall_us"])
    margin, deadline, longest = max(CLEAR_US, usual / 10), real_seconds() + SECONDS, 0.0
    least_latency = median(samples["latency_us"]) + margin
    slowest = sorted(entry.latencies[name].items(), key=lambda call: call[1], reverse=True)
    for item, latency in slowest[:MOST_ITEMS]:
        if latency < max(least_latency, longest) or real_seconds() > deadline:
            break
        watchdog, stall = Watchdog(1 + latency / 100_000), latency  # ten times its latency
        with suppress(Exception, Stuck), watchdog.running(), watchdog:
            for _ in range(times):
                if stall > max(longest, usual + margin):
                    again = stopwatch.time(operation.calls([item]), operation.run)
                    stall = min(stall, again.costs["stall_us"])
            if stall > usual + margin:
                longest = max(longest, stall)
    return longest
