"""What operations still add between their 2,000th and their 4,000th call on one item."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keylab import units
from keylab.explorer.watchdog import Stuck
from keylab.lab.layouts.failures import explained
from keylab.lab.layouts.player import Player
from keylab.layout import Client
from keylab.results.runs import Growth

LENGTHS = Path(__file__).with_name("lengths.lua").read_bytes()
READINGS = range(2_000, 4_001, 500)  # the turns after which the keys are read
BATCH, IDLE_TURNS = 100, 300
MOST_BYTES = 250_000_000
HOUR = 3_600


class Size(NamedTuple):
    length: int
    bytes: int
    expires: int = -1  # when, or -1 for never


Reading = dict[tuple[int, bytes], Size]  # by database and key
ABSENT = Size(0, 0)


def growth_of(player: Player, writers: list[str]) -> dict[str, Growth]:
    """Each operation is called alone, and then those that write take turns."""
    alone = {name: _taking_turns(player, [name]) for name in player.entries[0].loaded}
    if len(writers) < 2:
        return alone
    in_turn = _taking_turns(player, writers)
    growing = [name for name in writers if alone[name].stops is False]
    if in_turn.stops is None:
        why = f"with the operations in turn, {in_turn.reason}"
        changed = {
            name: replace(alone[name], reason=why, cut_short=in_turn.cut_short)
            for name in writers
            if not alone[name].cut_short
        }
    elif in_turn.stops:
        why = "it adds memory, which the other operations take away if they keep up with it"
        changed = {name: replace(alone[name], reason=why) for name in growing}
    else:
        added = in_turn.bytes_per_call or 0
        changed = {} if growing else {name: replace(alone[name], in_turn=added) for name in writers}
    return alone | changed


def _taking_turns(player: Player, names: list[str]) -> Growth:
    """The caller's clock is an hour later at each turn, so that windows of time move on."""
    (entry,), nodes, made = player.entries, player.nodes, 0
    readings: list[Reading] = []
    writes = []
    try:
        player.load()
        for made in range(BATCH, READINGS[-1] + 1, BATCH):
            for _ in range(BATCH):
                for name in names:
                    player.call(entry, name, player.item)
                player.move_clock(HOUR)
            infos = [node.info("memory", "persistence") for node in nodes]
            changes = ("rdb_changes_since_last_save", "number_of_cached_scripts")
            writes.append(sum(info[each] for info in infos for each in changes))
            if made == IDLE_TURNS and writes[-1] == writes[0]:  # It has stopped writing.
                break
            if sum(info["used_memory"] for info in infos) > MOST_BYTES:
                why = f"{made:,} calls filled {units.memory(MOST_BYTES)}"
                return Growth(None, made, why, cut_short=True)
            if made in READINGS:
                readings.append(_reading(nodes))
    except Stuck:
        return Growth(None, made, player.too_slow, cut_short=True)
    if player.error:
        return Growth(None, made, f"when it was repeated, {explained(player.error)}")
    added = _added(readings) / (READINGS[-1] - READINGS[0]) if readings else 0
    if added and any("cmdstat_time" in node.info("commandstats") for node in nodes):
        return Growth(None, made, "it may trim by the server's clock, which cannot be moved")
    return Growth(round(added, 2), min(made, READINGS[0]))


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
