"""The rewrites to try on a family. To add one, write a function here and list it in REWRITES.

It looks at a family's sample, and returns None if it does not apply. Its texts may show the
pattern, but nothing from the sample: no name, field, member or value.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from keylab.auditing.families.patterns import literals, variables
from keylab.auditing.families.sampling import Family
from keylab.auditing.memory.accounting import Account
from keylab.auditing.sources.keys import Item, Member
from keylab.auditing.sources.settings import POLICY, all_integers

Items = list[Item]


class Rewrite(NamedTuple):
    name: str
    gives_up: str
    before: str
    after: str
    apply: Callable[[Items], Items]


WRITE = {"string": "SET {} {}", "hash": "HSET {} field {}", "list": "RPUSH {} {}"}
LONG_VALUE = 100
# Nothing in a value shows that it is a lock. A name can only withhold a rewrite, never cause one.
LOCK = re.compile(r"(?<![a-z])(?:(?:red)?lock|lease|mutex|semaphore)|Lock|Lease|Mutex|LOCK")
# A bitmap or a HyperLogLog has such bytes. The server must read those, so they get no rewrite.
NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")


def fold_into_hashes(family: Family, account: Account) -> Rewrite | None:
    (pattern, _, kind), settings, expires = family.id, account.settings, family.expiring.keys
    if kind != "string" or family.whole.keys < 1_000 or not variables(pattern):
        return None
    values = [item.members[0][0] for item in family.items]
    # Keys with one value are flags, and SET NX needs a flag or a lock to be a key.
    is_lock = len(set(values)) == 1 or LOCK.search(pattern)
    has_field_ttls = account.source.facts.has_field_ttls and account.rebuilder.has_field_ttls
    # A volatile policy evicts only keys with a TTL of their own. An unknown policy may be one.
    keeps_ttls = has_field_ttls and not settings.get(POLICY, "volatile").startswith("volatile")
    if is_lock or not all(map(_is_text, values)) or (expires and not keeps_ttls):
        return None
    # The fixed text at each end, short of any hash tag, which must not be cut in half.
    front = literals(pattern)[0].partition("{")[0]
    back = literals(pattern)[-1].rpartition("}")[2]

    def id_of(item: Item) -> bytes:
        return item.name.removeprefix(front.encode()).removesuffix(back.encode())

    longest = max(map(len, [*values, *map(id_of, family.items)]))
    # Hashes fill by chance, so leave room under the limit.
    fill = min(100, int(0.7 * int(settings["hash-max-listpack-entries"])))
    if longest > int(settings["hash-max-listpack-value"]) or fill < 10:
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
    before = f"SET {key} value\nGET {key}\nINCR {key}"
    after = (
        f"bucket = crc32(id) % {round(family.whole.keys / fill)}\n"
        f"HSET {bucket} <id> value\nHGET {bucket} <id>\nHINCRBY {bucket} <id> 1"
    )
    if expires:
        before += f"\nEXPIRE {key} seconds"
        after += f"\nHEXPIRE {bucket} seconds FIELDS 1 <id>"
    gives_up = "eviction, WATCH and SET NX per key" + ("" if expires else ", and TTLs")
    return Rewrite(f"fold into hashes of {fill}", gives_up, before, after, apply)


def compress_with_zlib(family: Family, account: Account) -> Rewrite | None:
    """Every value is compressed, except in a hash, where only the fields with long values are."""
    if family.id.type not in WRITE:
        return None
    members = [member for item in family.items for member in item.members]
    long = [member[-1] for member in members if len(member[-1]) >= LONG_VALUE]
    if not long or not all(map(_is_text, long)):
        return None
    long_fields = {member[0] for member in members if len(member[-1]) >= LONG_VALUE}

    def compressed(member: Member) -> Member:
        if family.id.type == "hash" and member[0] not in long_fields:
            return member
        return *member[:-1], zlib.compress(member[-1])

    def apply(items: Items) -> Items:
        return [item._replace(members=list(map(compressed, item.members))) for item in items]

    write = WRITE[family.id.type]
    if family.expiring.keys:
        write += " EX seconds" if family.id.type == "string" else "\nEXPIRE <the same key> seconds"
    before, after = (
        write.format(family.id.pattern, each) for each in ("value", "zlib.compress(value)")
    )
    if family.id.type == "hash":
        after += f"\nonly for the fields whose values reach {LONG_VALUE} bytes"
    gives_up = "reading in redis-cli, scripts and search indexes; APPEND; client time"
    return Rewrite("compress with zlib", gives_up, before, after, apply)


def sets_as_bitmaps(family: Family, account: Account) -> Rewrite | None:
    texts = [member[0] for item in family.items for member in item.members]
    if family.id.type != "set" or not (all_integers(texts) and b"".join(texts).isdigit()):
        return None
    tops = [max(int(member) for (member,) in item.members) for item in family.items]
    if max(tops) >= 2**32 or sum(tops) > 400 * sum(item.length for item in family.items):
        return None

    def as_bitmap(item: Item) -> Item:
        # Only the bitmap's size matters. A sample of a set gets the same share of that size.
        size = max(int(member) for (member,) in item.members) / 8 / item.times
        return Item(item.name, "string", [(bytes(int(size) + 1),)], item.expires, 1, item.times)

    key = family.id.pattern
    expire = f"\nEXPIRE {key} seconds" if family.expiring.keys else ""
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
    return not NOT_TEXT.search(start[:-1] if len(value) > 256 else start)  # may end mid-character


REWRITES = (fold_into_hashes, compress_with_zlib, sets_as_bitmaps)
