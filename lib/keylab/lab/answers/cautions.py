"""What a reader of `bench`'s figures should be told, although every layout worked."""

from collections.abc import Iterable, Iterator

from keylab import units
from keylab.lab.machine import server_facts
from keylab.layout import Client
from keylab.results.runs import Run
from keylab.servers.wire import node_clients

# For each kind of collection, its name and the settings that limit its compact encodings.
KINDS = {
    "intset": ("a set", "set-max-"),
    "set": ("a set", "set-max-listpack-"),
    "hash": ("a hash", "hash-max-"),
    "zset": ("a sorted set", "zset-max-"),
}


def lost_keys(r: Client) -> str:
    stats = [node.info("stats") for node in node_clients(r)]
    lost = any(each["expired_keys"] or each["evicted_keys"] for each in stats)
    return "lost keys to expiry or eviction, so its memory may read low" if lost else ""


def outgrown(r: Client, run: Run) -> Iterator[str]:
    """For each type of collection, a note on the compact encoding's limit that it has passed."""
    for kind, longest in sorted(run.memory.outgrown.items() if run.memory else []):
        words, start = KINDS[kind]
        limits = {k: most for k, most in server_facts(r)["limits"].items() if k.startswith(start)}
        on_entries = [name for name in limits if "entries" in name and longest > limits[name]]
        # Before Redis 7.2, a set of strings has no limit, since it is never compact.
        if passed := on_entries or [name for name in limits if "value" in name]:
            what = f"of {longest:,} entries" if on_entries else "with a long value"
            settings = units.listing([f"{name} is {limits[name]:,}" for name in passed])
            yield (
                f"{run.name} has {words} {what}, past the limit of the compact "
                f"encoding ({settings}), where an entry takes several times the memory."
            )


def not_compared(random: Iterable[str]) -> list[str]:
    return [
        f"The answers of “{name}” were not compared in full, since they differ between two runs "
        "of one layout."
        for name in sorted(random)
    ]
