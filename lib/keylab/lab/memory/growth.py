"""How much memory an operation goes on adding when it is called again and again on one item."""

import time
from itertools import repeat

from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.layouts.calls import Calls, UserFunction
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import explained
from keylab.lab.layouts.item_order import item_numbers
from keylab.lab.memory.readings import used_bytes
from keylab.layout import Client
from keylab.results.runs import Leak
from keylab.servers.wire import node_clients

SECONDS = 2.5  # for all the operations of one layout
FEWEST_CALLS, FIRST_CALLS, MOST_CALLS = 20, 1_000, 16_000
FIRST_BYTES = 25_000_000  # An operation that sends large values gets fewer calls, to bound memory.
NOISE_BYTES = 512
CLEAR_BYTES = 16_384  # A capped list or stream swings by less, as it adds and drops whole nodes.
PATIENCE = 1.5  # seconds for one call


def leaks_of(entry: Entry) -> dict[str, Leak]:
    """The growth of each operation of a layout that has been loaded and timed."""
    leaks, size, deadline = {}, entry.run.size, time.monotonic() + SECONDS
    for index, (name, operation) in enumerate(entry.loaded.items()):
        seconds = (deadline - time.monotonic()) / (len(entry.loaded) - index)
        if min(entry.run.samples[name]["latency_us"]) / 1e6 > seconds / FEWEST_CALLS:
            leaks[name] = Leak(None, 0, "it is too slow to be called many times")
        else:  # Items at the end of the order are the least likely to have been used up.
            item = next(item_numbers(size, max(size - 1 - index, 0)))
            affordable = FIRST_BYTES // max(*entry.run.samples[name]["wire_bytes"], 1)
            first = int(min(FIRST_CALLS, max(affordable, FEWEST_CALLS)))
            leaks[name] = _leak_of(entry.r, operation, item, first, seconds)
    return leaks


def _leak_of(r: Client, operation: UserFunction, item: int, first: int, seconds: float) -> Leak:
    """Make the `first` calls, or as many as there is time for, and see what as many again add.

    While the growth is too small to be sure of, the number of calls is doubled again.
    """
    start, watchdog, made = time.monotonic(), Watchdog(PATIENCE), 0

    def calls(total: int, share_of_time: float) -> Calls:
        nonlocal made
        for call in operation.calls(repeat(item)):
            watchdog.watch()
            yield call
            made += 1
            if made >= total or time.monotonic() - start > seconds * share_of_time:
                break

    def call_until(total: int, share_of_time: float) -> None:
        with watchdog:
            operation.run(calls(total, share_of_time), lambda answer: None)

    try:
        with watchdog.running():
            writes = _writes(r)
            call_until(first // 2, 0.05)
            if _writes(r) == writes:  # It only reads.
                return Leak(0, made)
            call_until(first, 0.45)
            used = used_bytes(r)
            while True:
                calls_before, used_before = made, used
                call_until(2 * made, 1)
                added = (used := used_bytes(r)) - used_before
                if added <= NOISE_BYTES:
                    return Leak(0, calls_before)
                time_for_more = time.monotonic() - start < seconds / 2
                if added > CLEAR_BYTES or made >= MOST_CALLS or not time_for_more:
                    return Leak(round(added / (made - calls_before), 2), calls_before)
    except Stuck:
        return Leak(None, made, f"call {made + 1:,} on one item did not return")
    except Exception as error:
        return Leak(None, made, f"call {made + 1:,} on one item raised {explained(error)}")


def _writes(r: Client) -> int:
    """A script with a value pasted into its text changes no key, but stays in the cache."""
    infos = (node.info() for node in node_clients(r))
    return sum(i["rdb_changes_since_last_save"] + i["number_of_cached_scripts"] for i in infos)
