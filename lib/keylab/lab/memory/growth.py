"""What an operation still adds between its 2,000th and its 4,000th call on one item."""

from collections.abc import Iterable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from keylab import units
from keylab.explorer.wall_clock import real_seconds, real_time, wall_clock
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import explained
from keylab.layout import Client
from keylab.results.runs import Growth
from keylab.servers.wire import node_clients, tap

LENGTHS = Path(__file__).with_name("lengths.lua").read_bytes()
READINGS = range(2_000, 4_001, 500)  # the calls after which the keys are read
BATCH, IDLE_CALLS = 100, 300
SECONDS = 10  # for all the calls of one operation
MOST_BYTES = 250_000_000
HOUR = 3_600


class Size(NamedTuple):
    length: int
    bytes: int
    expires: int = -1  # when, or -1 for never


Reading = dict[tuple[int, bytes], Size]  # by database and key
ABSENT = Size(0, 0)


def growth_of(entry: Entry, name: str, item: int) -> Growth:
    """The caller's clock is an hour later at each call, so that windows of time turn."""
    operation = entry.loaded[name]
    nodes, watchdog, began = node_clients(entry.r), Watchdog(SECONDS / 5), real_seconds()
    readings: list[Reading] = []
    writes, made = [], 0

    def count(answer: object) -> None:
        nonlocal made
        made += 1

    try:
        for node in nodes:
            node.config_resetstat()
        with watchdog.running(), wall_clock(lambda: real_time() + made * HOUR):
            while made < READINGS[-1]:
                with tap(entry.r, partial(entry.note_sent, name)), watchdog:
                    operation.run(operation.calls(repeat(item, BATCH)), count)
                infos = [node.info("memory", "persistence") for node in nodes]
                changes = ("rdb_changes_since_last_save", "number_of_cached_scripts")
                writes.append(sum(info[each] for info in infos for each in changes))
                if made == IDLE_CALLS and writes[-1] == writes[0]:  # It has stopped writing.
                    return Growth(0, made)
                if sum(info["used_memory"] for info in infos) > MOST_BYTES:
                    return Growth(None, made, f"{made:,} calls filled {units.memory(MOST_BYTES)}")
                if real_seconds() - began > SECONDS * max(made / READINGS[-1], 0.2):
                    raise Stuck
                if made in READINGS:
                    readings.append(_reading(nodes))
    except Stuck:
        return Growth(None, made, f"it is too slow for {READINGS[-1]:,} calls in {SECONDS} s")
    except Exception as error:
        return Growth(None, made, f"call {made + 1:,} on one item raised {explained(error)}")
    added = _added(readings) / (READINGS[-1] - READINGS[0])
    if added and any("cmdstat_time" in node.info("commandstats") for node in nodes):
        return Growth(None, made, "it may trim by the server's clock, which cannot be moved")
    return Growth(round(added, 2), READINGS[0])


def _reading(nodes: list[Client]) -> Reading:
    reading: Reading = {}
    for number, node in enumerate(nodes):
        databases = [name.removeprefix("db") for name in node.info("keyspace")]
        rows = node.execute_command("EVAL", LENGTHS, 0, *databases, NEVER_DECODE=True)
        reading |= {(db, key): Size(*size) for db, key, *size in rows}
        # A script with a value pasted into its text changes no key, but stays in the cache.
        info = node.info("memory")
        scripts = Size(info["number_of_cached_scripts"], info["used_memory_scripts"])
        reading[-1 - number, b"scripts"] = scripts
    return reading


def _added(readings: list[Reading]) -> int:
    """The bytes of what kept growing. What only swings, or stops at a cap, adds nothing.

    A key with a TTL counts only if the TTL is renewed, because otherwise it will expire.
    """
    first, last = readings[0], readings[-1]
    counted = {
        key
        for key, size in first.items()
        if _rises(each.get(key, ABSENT).length for each in readings)
        and (last[key].expires < 0 or last[key].expires > size.expires)
    }
    lasting = [{key for key, size in each.items() if size.expires < 0} for each in readings]
    if _rises(map(len, lasting)):
        counted |= lasting[0] ^ lasting[-1]
    return max(
        sum(last.get(key, ABSENT).bytes - first.get(key, ABSENT).bytes for key in counted), 0
    )


def _rises(values: Iterable[int]) -> bool:
    """It never falls, and rises in both halves, each of which is longer than a month."""
    series = list(values)
    return series == sorted(series) and series[0] < series[len(series) // 2] < series[-1]
