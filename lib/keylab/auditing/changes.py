"""The rewrites to try on a family. To add one, write a function here and mark it `@change`.

It looks at a sample, and returns None if it does not apply. Its texts may show the pattern, and
nothing from the sample: no name, field, member or value.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from keylab.auditing.keys import Item, Member
from keylab.auditing.patterns import literals, variables
from keylab.auditing.settings import all_integers
from keylab.auditing.words import LOCK_WORDS, words_in

Items = list[Item]


class Sample(NamedTuple):
    pattern: str
    type: str
    keys: int  # in the whole family
    expiring: int
    items: Items
    settings: Mapping[str, str]
    has_field_ttls: bool


class Rewrite(NamedTuple):
    name: str
    gives_up: str
    before: str
    after: str
    apply: Callable[[Items], Items]


Change = Callable[[Sample], Rewrite | None]
CHANGES: list[Change] = []
WRITE = {"string": "SET {} {}", "hash": "HSET {} field {}", "list": "RPUSH {} {}"}
LONG_VALUE = 100
# A bitmap or a HyperLogLog has such bytes, and the server must still be able to read it.
NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")


def change(function: Change) -> Change:
    CHANGES.append(function)
    return function


@change
def fold_into_hashes(sample: Sample) -> Rewrite | None:
    if sample.type != "string" or sample.keys < 1_000 or not variables(sample.pattern):
        return None
    values = [item.members[0][0] for item in sample.items]
    # Keys with one value are flags, and SET NX needs a flag or a lock to be a key.
    is_lock = len(set(values)) == 1 or not LOCK_WORDS.isdisjoint(words_in(sample.pattern))
    # A volatile policy evicts only keys with a TTL of their own. An unknown policy may be one.
    policy = sample.settings.get("maxmemory-policy", "volatile")
    keeps_ttls = sample.has_field_ttls and not policy.startswith("volatile")
    if is_lock or not all(map(_is_text, values)) or (sample.expiring and not keeps_ttls):
        return None
    # The fixed text at each end, short of any hash tag, which must not be cut in half.
    front = literals(sample.pattern)[0].partition("{")[0]
    back = literals(sample.pattern)[-1].rpartition("}")[2]

    def id_of(item: Item) -> bytes:
        return item.name.removeprefix(front.encode()).removesuffix(back.encode())

    longest = max(map(len, [*values, *map(id_of, sample.items)]))
    # Hashes fill by chance, so leave room under the limit.
    fill = min(100, int(0.7 * int(sample.settings["hash-max-listpack-entries"])))
    if longest > int(sample.settings["hash-max-listpack-value"]) or fill < 10:
        return None

    def apply(items: Items) -> Items:
        hashes: dict[int, list[Member]] = defaultdict(list)
        for item in items:
            bucket = zlib.crc32(id_of(item)) % max(round(len(items) / fill), 1)
            hashes[bucket].append((id_of(item), *item.members[0]))
        expiring = sum(item.expires for item in items) / len(items)
        return [
            Item(f"{front}#{n}{back}".encode(), "hash", fields, expiring_fields=expiring)
            for n, fields in hashes.items()
        ]

    key, bucket = f"{front}<id>{back}", f"{front}#<bucket>{back}"
    before = [f"SET {key} value", f"GET {key}"]
    after = [f"bucket = crc32(id) % {round(sample.keys / fill)}"]
    after += [f"HSET {bucket} <id> value", f"HGET {bucket} <id>"]
    if all_integers(values):
        before.append(f"INCR {key}")
        after.append(f"HINCRBY {bucket} <id> 1")
    if sample.expiring:
        before.append(f"EXPIRE {key} seconds")
        after.append(f"HEXPIRE {bucket} seconds FIELDS 1 <id>")
    gives_up = "eviction, WATCH and SET NX per key" + ("" if sample.expiring else ", and TTLs")
    name = f"fold into hashes of {fill}"
    return Rewrite(name, gives_up, "\n".join(before), "\n".join(after), apply)


@change
def compress_with_zlib(sample: Sample) -> Rewrite | None:
    """Every value is compressed, except in a hash, where only the fields with long values are."""
    if sample.type not in WRITE:
        return None
    members = [member for item in sample.items for member in item.members]
    long = [member[-1] for member in members if len(member[-1]) >= LONG_VALUE]
    if not long or not all(map(_is_text, long)):
        return None
    long_fields = {member[0] for member in members if len(member[-1]) >= LONG_VALUE}

    def compressed(member: Member) -> Member:
        if sample.type == "hash" and member[0] not in long_fields:
            return member
        return *member[:-1], zlib.compress(member[-1])

    def apply(items: Items) -> Items:
        return [item._replace(members=list(map(compressed, item.members))) for item in items]

    write = WRITE[sample.type]
    if sample.expiring:
        write += " EX seconds" if sample.type == "string" else "\nEXPIRE <the same key> seconds"
    before, after = (
        write.format(sample.pattern, each) for each in ("value", "zlib.compress(value)")
    )
    if sample.type == "hash":
        after += f"\nonly for the fields whose values reach {LONG_VALUE} bytes"
    gives_up = "reading in redis-cli, scripts and search indexes; APPEND; client time"
    return Rewrite("compress with zlib", gives_up, before, after, apply)


@change
def sets_as_bitmaps(sample: Sample) -> Rewrite | None:
    texts = [member[0] for item in sample.items for member in item.members]
    if sample.type != "set" or not (all_integers(texts) and b"".join(texts).isdigit()):
        return None
    tops = [max(int(member) for (member,) in item.members) for item in sample.items]
    if max(tops) >= 2**32 or sum(tops) > 400 * sum(item.length for item in sample.items):
        return None

    def as_bitmap(item: Item) -> Item:
        # Only its size matters here, and a part of a set gets that part of the size.
        size = max(int(member) for (member,) in item.members) / 8 / item.times
        return Item(item.name, "string", [(bytes(int(size) + 1),)], item.expires, 1, item.times)

    key = sample.pattern
    expire = f"\nEXPIRE {key} seconds" if sample.expiring else ""
    return Rewrite(
        "bitmaps in place of sets",
        "SMEMBERS, SPOP, and SINTER with other sets; size follows the highest id",
        f"SADD {key} id\nSISMEMBER {key} id\nSCARD {key}{expire}",
        f"SETBIT {key} id 1\nGETBIT {key} id\nBITCOUNT {key}{expire}\n"
        "Set the highest id first: a bitmap that grows keeps spare room.",
        lambda items: list(map(as_bitmap, items)),
    )


def _is_text(value: bytes) -> bool:
    start = value[:256].decode(errors="replace")
    return not NOT_TEXT.search(start[:-1] if len(value) > 256 else start)  # the cut may split one
