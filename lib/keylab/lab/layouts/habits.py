"""What a layout's operations do on a few items, which decides how they are repeated."""

from itertools import product
from typing import NamedTuple

from keylab.explorer.server_clock import USE_SERVER_TIME
from keylab.lab.layouts.player import Player


class Habits(NamedTuple):
    operations: list[str]
    writers: list[str]  # the operations that run a writing command, even inside a script
    uses_server_clock: bool


def habits_of(player: Player) -> Habits:
    """Each operation is called twice on each item, since one may need the work of another."""
    player.load()
    (entry,), items = player.entries, range(player.n)
    ran: dict[str, set[str]] = {name: set() for name in entry.loaded}
    for turn, (item, name) in enumerate(product([*items, *items], ran)):
        player.call(entry, name, item)
        if player.error and turn < len(ran):  # At the measured sizes, these calls worked.
            raise player.error
        for node in player.nodes:
            ran[name] |= {field.removeprefix("cmdstat_") for field in node.info("commandstats")}
            node.config_resetstat()
    writing = set(player.nodes[0].acl_cat("write"))
    return Habits(
        list(ran),
        [name for name in ran if ran[name] & writing],
        any(each.upper().encode() in USE_SERVER_TIME for name in ran for each in ran[name]),
    )
