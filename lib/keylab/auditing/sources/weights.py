"""Estimate bytes without a server, and keep an even sample of a value too large to keep whole."""

import math
from collections.abc import Iterable

from keylab.auditing.sources.keys import LARGE, Item, Key, Member
from keylab.auditing.sources.releases import is_lean
from keylab.layout import batched

# What a key, a TTL and a member of each large encoding take beside their text. The first figure is
# for Redis 7.0, and the second for the lean releases. Each includes a share of the hash table.
OVERHEAD = {
    "key": (56, 24), "ttl": (42, 26), "field ttl": (30, 30),
    "hash": (36, 4), "set": (38, 9), "zset": (92, 46), "list": (-9, -9), "stream": (0, 0),
}  # fmt: skip
TABLE_HEADER, CONSUMER_BYTES, STREAM_HEADER = 150, 200, 600
NODE_ENTRIES, NODE_BYTES = 100, 4_096  # by default, a stream starts a new node at either
SLOT_BYTES = 10  # of a hash table, which stay when a key or a member goes
MOST_MEMBERS, MOST_BYTES = 32_768, 2**21  # of one key, that a sample keeps
RUN = 16  # neighbours are kept together, since they compress and pack better than strangers
LONGEST_KEPT = MOST_BYTES // RUN
LOOKED_AT = 1_000  # members that MEMORY USAGE is asked to look at
EVEN_UP_TO = 1_024  # bytes. If a member is longer, those looked at may not stand for the rest.


def allocated(size: int) -> int:
    """What jemalloc gives for a string: it has four sizes to each doubling. Small ones average."""
    if size <= 128:
        return size + 12
    step = 1 << ((size + 8).bit_length() - 3)
    return -(-(size + 9) // step) * step


def table(entries: int, version: str) -> int:
    """The bytes of a database's table of names, or of TTLs. It doubles as it fills."""
    in_64_bytes = 7 if version.startswith("Valkey") else 8
    return 64 << ((entries - 1) // in_64_bytes).bit_length() if entries else 0


def pending_bytes(version: str) -> int:
    """The bytes of one pending entry. From 8.2, Redis also indexes them by stream and by time."""
    return 300 if is_lean(version) and version.startswith("Redis") else 150


def weight_of(kind: str, members: Iterable[Member], lean: bool = False) -> int:
    """The bytes that these members take in the large encoding."""
    each = OVERHEAD.get(kind, (0, 0))[lean]
    return sum(
        each + sum([allocated(len(text)) for text in member if type(text) is bytes])
        for member in members
    )


def halvings(amount: float, most: int) -> int:
    """The power of two that divides `amount` down to `most`.

    A hash table with half the entries is just as full, so a halved sample scales up exactly.
    """
    return 1 << max(int((amount - 1) // most), 0).bit_length()


def sampled(key: Key, members: Iterable[Member], lean: bool, length: int = 0) -> Item:
    """The key with as many members as a sample may keep. `length` is given if some are unread."""
    runs: list[tuple[int, list[Member]]] = []
    count = weight = kept = longest = 0
    stride = 1
    for index, batch in enumerate(batched(members, RUN)):
        run = list(batch)
        count += len(run)
        weight += (run_weight := weight_of(key.type, run, lean))
        if run_weight > EVEN_UP_TO:
            longest = max(longest, *(len(t) for each in run for t in each if type(t) is bytes))
        if index % stride == 0:
            if run_weight > LONGEST_KEPT:
                run = [tuple(map(_clipped, member)) for member in run]
            runs.append((weight_of(key.type, run, lean), run))
            kept += runs[-1][0]
        if kept > 2 * MOST_BYTES or len(runs) * RUN > MOST_MEMBERS:
            runs, stride = runs[::2], stride * 2
            kept = sum(each for each, _ in runs)
    length = length or count
    whole = weight * length / max(count, 1)
    uneven = length > LOOKED_AT and (longest > EVEN_UP_TO or key.type in ("stream", "zset"))
    return Item(
        key.name,
        key.type,
        [member for _, run in runs for member in run],
        key.expiry > 0,
        length,
        times=whole / kept if kept else 1,
        weight=key.weight,
        size=whole + len(key.name) + TABLE_HEADER,
        misjudged=uneven,
    )


def share_freed(item: Item, removed: list[Member]) -> float:
    """The share of the key's bytes that is freed if it loses these of its sampled members."""
    if not removed:
        return 0
    share = weight_of(item.type, removed) / weight_of(item.type, item.members)
    if item.type == "stream":  # it outlives its last entry, and frees only whole nodes
        values = item.times * sum(len(value) for entry in item.members for value in entry[2::2])
        nodes = math.ceil(max(item.length / NODE_ENTRIES, values / NODE_BYTES))
        return math.floor(share * nodes) / nodes * (1 - STREAM_HEADER / max(item.size, NODE_BYTES))
    slots = SLOT_BYTES * item.length if item.encoding in LARGE else 0
    return 1 if share == 1 else share * (1 - (OVERHEAD["key"][False] + slots) / item.size)


def _clipped(text: object) -> object:
    return text[:LONGEST_KEPT] if isinstance(text, bytes) else text


def keeps_pending(index: int, pending: int) -> bool:
    """Whether this one is in the sample of a group's pending entries."""
    return index // RUN % (pending // 4_096 + 1) == 0
