"""The rewrites to try on a family. To add one, write a function here and mark it `@change`.

It looks at a sample, and returns None if it does not apply. Its texts may show the pattern, and
nothing from the sample: no name, field, member or value.
"""

import random
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import zstandard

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
    spares: Items  # more of the family, for a change to learn on
    settings: Mapping[str, str]
    has_field_ttls: bool


class Rewrite(NamedTuple):
    name: str
    gives_up: str
    before: str
    after: str
    apply: Callable[[Items], Items]
    shared_bytes: int = 0  # stored once, however many keys there are


Change = Callable[[Sample], Rewrite | None]
CHANGES: list[Change] = []
WRITE = {"string": "SET {} {}", "hash": "HSET {} field {}", "list": "RPUSH {} {}"}
LONG_VALUE, DICTIONARY_BYTES = 100, 16_384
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
    if not _long_texts(sample.items):
        return None
    return _compressed(sample, "compress with zlib", "zlib.compress(value)", zlib.compress)


@change
def compress_with_a_dictionary(sample: Sample) -> Rewrite | None:
    if not _long_texts(sample.items):
        return None
    examples = _long_texts(sample.spares)  # it flatters the values that it was trained on
    random.Random(0).shuffle(examples)  # they come by size, and the trainer holds back the last
    try:
        trained = zstandard.train_dictionary(
            DICTIONARY_BYTES, [value[:16_384] for value in examples[:1_000]]
        )
    except zstandard.ZstdError:  # too few examples
        return None
    rewrite = _compressed(
        sample,
        "compress with zstd and a dictionary",
        "ZstdCompressor(dict_data=trained).compress(value)",
        zstandard.ZstdCompressor(dict_data=trained).compress,
    )
    return rewrite._replace(
        gives_up=f"{rewrite.gives_up}; a dictionary to keep",
        after=f"trained = zstandard.train_dictionary({DICTIONARY_BYTES}, a_thousand_values)\n"
        + rewrite.after,
        shared_bytes=len(trained),
    )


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


def _compressed(sample: Sample, name: str, code: str, pack: Callable[[bytes], bytes]) -> Rewrite:
    """Every value is packed, except in a hash, where only the fields with long values are."""
    lengths = defaultdict(list)
    for item in sample.items if sample.type == "hash" else ():
        for field, value in item.members:
            lengths[field].append(len(value))
    plain = {field for field, each in lengths.items() if len(each) > 1 and max(each) < LONG_VALUE}

    def packed(item: Item) -> Item:
        members = [m if m[0] in plain else (*m[:-1], pack(m[-1])) for m in item.members]
        return item._replace(members=members)

    write = WRITE[sample.type]
    if sample.expiring:
        write += " EX seconds" if sample.type == "string" else "\nEXPIRE <the same key> seconds"
    before, after = (write.format(sample.pattern, value) for value in ("value", code))
    if plain:
        after += f"\nonly for the fields whose values reach {LONG_VALUE} bytes"
    gives_up = "reading in redis-cli, scripts and search indexes; APPEND; client time"
    return Rewrite(name, gives_up, before, after, lambda items: list(map(packed, items)))


def _long_texts(items: Items) -> list[bytes]:
    """The values worth compressing, if they are most of the bytes and every long one is text."""
    values = [member[-1] for item in items if item.type in WRITE for member in item.members]
    long = [value for value in values if len(value) >= 48]
    is_most = sum(map(len, long)) > sum(map(len, values)) / 2
    return long if is_most and all(map(_is_text, long)) else []


def _is_text(value: bytes) -> bool:
    start = value[:256].decode(errors="replace")
    return not NOT_TEXT.search(start[:-1] if len(value) > 256 else start)  # the cut may split one
