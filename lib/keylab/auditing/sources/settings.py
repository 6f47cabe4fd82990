"""The server settings that decide what data costs."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from keylab.auditing.sources.keys import COMPACT, Item

# For each way to keep a collection compact: the limit on members, and on the longest of them.
LIMITS = {
    "hash": ("hash-max-listpack-entries", "hash-max-listpack-value"),
    "zset": ("zset-max-listpack-entries", "zset-max-listpack-value"),
    "set": ("set-max-listpack-entries", "set-max-listpack-value"),
    "intset": ("set-max-intset-entries",),
}
COMPRESS_DEPTH = "list-compress-depth"
ENCODING = (
    *(name for names in LIMITS.values() for name in names),
    "list-max-listpack-size", COMPRESS_DEPTH,
    "stream-node-max-bytes", "stream-node-max-entries",
)  # fmt: skip
POLICY = "maxmemory-policy"
EVICTION = ("maxmemory", POLICY)  # under LRU and LFU, keys don't share small integers
INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
ASKED = ("hash-max-*", "zset-max-*", "set-max-*", "list-*", "stream-node-*")


def relevant(config: Mapping[str, Any]) -> dict[str, str]:
    """The settings that bear on memory, by their present names. No other is used or saved."""
    renamed = {name.lower().replace("ziplist", "listpack"): value for name, value in config.items()}
    return {name: str(renamed[name]).lower() for name in (*ENCODING, *EVICTION) if name in renamed}


def needs(item: Item) -> dict[str, int]:
    """The lowest limits under which this key is compact. A string or a list has no such limits."""
    if item.type not in LIMITS:
        return {}
    texts = [text for member in item.members for text in member if type(text) is bytes]
    if item.type == "set" and all_integers(texts):
        return {LIMITS["intset"][0]: item.length}
    return dict(zip(LIMITS[item.type], (item.length, max(map(len, texts))), strict=True))


def fits(needed: Mapping[str, int], settings: Mapping[str, str]) -> bool:
    return all(least <= int(settings.get(name, 0)) for name, least in needed.items())


def evident(items: Iterable[Item], assumed: Mapping[str, str]) -> dict[str, str]:
    """The assumed settings, changed where the source's keys show that they must be others."""
    settings = dict(assumed)
    for item in items:
        for name, least in needs(item).items() if item.encoding in COMPACT else ():
            if name in settings and least > int(settings[name]):
                settings[name] = str(1 << (least - 1).bit_length())  # the next power of two
    return settings


def all_integers(texts: list[bytes]) -> bool:
    """As Redis sees it: in their shortest form, and within 64 bits."""
    if not all(map(INTEGER.fullmatch, texts)):
        return False
    return all(-(2**63) <= int(text) < 2**63 for text in texts if len(text) > 18)
