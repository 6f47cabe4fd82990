"""The rewrites to try on a family. To add one, write a function here and mark it `@change`.

It looks at a sample, and returns None if it does not apply. Its texts may show the pattern, and
nothing from the sample: no name, field, member or value.
"""

import json
import random
import re
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from hashlib import blake2b
from statistics import mean
from typing import Any, NamedTuple

import msgpack
import zstandard

from keylab.auditing.keys import Item
from keylab.auditing.patterns import literals, splitter, variables
from keylab.auditing.settings import all_integers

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
    largest: Item | None = None  # of the whole family


class Rewrite(NamedTuple):
    name: str
    alters: str  # "names", "values" or "layout": one of each can be made together
    gives_up: str
    before: str
    after: str
    apply: Callable[[Items], Items]
    undo: Callable[[Items], Items]  # from what the server gives back, to prove that nothing is lost
    shared: tuple[Item, ...] = ()  # stored once, however many keys there are


Change = Callable[[Sample], Rewrite | None]
CHANGES: list[Change] = []
WRITE = {
    "string": "SET {key} {value}", "hash": "HSET {key} {field} {value}",
    "list": "RPUSH {key} {value}", "set": "SADD {key} {field}", "zset": "ZADD {key} score {field}",
}  # fmt: skip
LONG_VALUE = 100
DICTIONARY_BYTES = 16_384


def change(function: Change) -> Change:
    CHANGES.append(function)
    return function


@change
def fold_into_hashes(sample: Sample) -> Rewrite | None:
    if sample.type != "string" or sample.keys < 1_000 or not variables(sample.pattern):
        return None
    if sample.expiring and not sample.has_field_ttls:
        return None
    front, back = (text.encode() for text in _ends(sample.pattern))

    def id_of(item: Item) -> bytes:
        return item.name.removeprefix(front).removesuffix(back)

    known = [*sample.items, sample.largest] if sample.largest else sample.items
    longest = max(max(len(item.value), len(id_of(item))) for item in known)
    # Hashes fill by chance, so leave room under the limit.
    fill = min(100, int(0.7 * int(sample.settings["hash-max-listpack-entries"])))
    if longest > int(sample.settings["hash-max-listpack-value"]) or fill < 10:
        return None

    def apply(items: Items) -> Items:
        hashes: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        for item in items:
            hashes[zlib.crc32(id_of(item)) % max(round(len(items) / fill), 1)][id_of(item)] = (
                item.value
            )
        return [
            Item(b"%sb%d%s" % (front, n, back), "hash", fields, fields_expire=sample.expiring > 0)
            for n, fields in hashes.items()
        ]

    def undo(hashes: Items) -> Items:
        pairs = (pair for each in hashes for pair in each.value.items())
        return [Item(front + field + back, "string", value) for field, value in pairs]

    key, bucket = (f"{front.decode()}{middle}{back.decode()}" for middle in ("<id>", "b<bucket>"))
    counters = all_integers([item.value for item in sample.items])
    before = [f"SET {key} value", f"GET {key}"]
    after = [f"bucket = crc32(id) % {round(sample.keys / fill)}"]
    after += [f"HSET {bucket} <id> value", f"HGET {bucket} <id>"]
    if counters:
        before.append(f"INCR {key}")
        after.append(f"HINCRBY {bucket} <id> 1")
    if sample.expiring:
        before.append(f"EXPIRE {key} seconds")
        after.append(f"HEXPIRE {bucket} seconds FIELDS 1 <id>")
    gives_up = "eviction per key" if sample.expiring else "eviction and TTLs per key"
    name = f"fold into hashes of {fill}"
    return Rewrite(name, "layout", gives_up, "\n".join(before), "\n".join(after), apply, undo)


@change
def compress_with_zlib(sample: Sample) -> Rewrite | None:
    if not _long_values(sample.items):
        return None
    return _recoded(
        sample, "compress with zlib", "zlib.compress(value)", zlib.compress, zlib.decompress
    )


@change
def compress_with_a_dictionary(sample: Sample) -> Rewrite | None:
    if not _long_values(sample.items):
        return None
    examples = _long_values(sample.spares)  # it flatters the values that it was trained on
    random.Random(0).shuffle(examples)  # they come by size, and the trainer holds back the last
    try:
        trained = zstandard.train_dictionary(
            DICTIONARY_BYTES, [value[:16_384] for value in examples[:1_000]]
        )
    except zstandard.ZstdError:  # too few examples
        return None
    rewrite = _recoded(
        sample,
        "compress with zstd and a dictionary",
        "ZstdCompressor(dict_data=trained).compress(value)",
        zstandard.ZstdCompressor(dict_data=trained).compress,
        zstandard.ZstdDecompressor(dict_data=trained).decompress,
    )
    return rewrite._replace(
        gives_up=f"{rewrite.gives_up}; a dictionary to keep",
        after=f"trained = zstandard.train_dictionary({DICTIONARY_BYTES}, a_thousand_values)\n"
        + rewrite.after,
        shared=(Item(b"keylab:dictionary", "string", trained.as_bytes()),),
    )


@change
def pack_json(sample: Sample) -> Rewrite | None:
    if sample.type != "string" or not all(item.value[:1] in (b"{", b"[") for item in sample.items):
        return None
    first = sample.items[0].value
    separators = (", ", ": ") if b'": ' in first or b", " in first else (",", ":")

    def unpack(value: bytes) -> bytes:
        return json.dumps(msgpack.unpackb(value), separators=separators).encode()

    def pack(value: bytes) -> bytes:
        return bytes(msgpack.packb(json.loads(value)))

    try:
        for item in sample.items:
            pack(item.value)
    except (ValueError, OverflowError, RecursionError):
        return None
    return _recoded(sample, "pack JSON as MessagePack", "msgpack.packb(record)", pack, unpack)


@change
def shorter_names(sample: Sample) -> Rewrite | None:
    old = literals(sample.pattern)
    # Braces choose the slot in a cluster, so they stay.
    new = [re.sub(r"([^\W_])[^\W_]+", r"\1", text) for text in old]
    if not _can_rename(sample) or len("".join(old)) - len("".join(new)) < 8:
        return None
    return _renamed(sample, "shorter key names", _joined(new, variables(sample.pattern)), new, {})


@change
def raw_ids_in_names(sample: Sample) -> Rewrite | None:
    match = splitter(sample.pattern).fullmatch
    found = [each.groups() for item in sample.items if (each := match(item.name))]
    columns = enumerate(zip(*found, strict=True))
    codecs = {index: codec for index, ids in columns if (codec := _raw_codec(list(ids)))}
    if not codecs or not _can_rename(sample):
        return None
    parts = [
        "<raw bytes>" if index in codecs else each
        for index, each in enumerate(variables(sample.pattern))
    ]
    fixed = literals(sample.pattern)
    return _renamed(sample, "raw ids in key names", _joined(fixed, parts), fixed, codecs)


@change
def raw_members(sample: Sample) -> Rewrite | None:
    if sample.type not in ("set", "zset", "hash", "list"):
        return None
    if not (codec := _raw_codec([member for item in sample.items for member in item.value])):
        return None
    return Rewrite(
        f"raw ids as {'fields' if sample.type == 'hash' else 'members'}",
        "layout",
        "legibility",
        _write(sample, field="hex_id", value="hex_id" if sample.type == "list" else "value"),
        _write(sample, field="raw_id", value="raw_id" if sample.type == "list" else "value")
        + '\nraw_id = bytes.fromhex(hex_id.replace("-", ""))',
        _each_member(codec[0]),
        _each_member(codec[1]),
    )


@change
def shorter_fields(sample: Sample) -> Rewrite | None:
    if sample.type != "hash":
        return None
    fields = Counter(field for item in sample.items for field in item.value)
    if len(fields) > min(100, fields.total() / 20) or mean(map(len, fields)) < 4:
        return None
    short = {field: b"%c%c" % (97 + n // 26, 97 + n % 26) for n, field in enumerate(fields)}
    long = {code: field for field, code in short.items()}
    return Rewrite(
        "two-letter field names",
        "layout",
        "legibility",
        _write(sample),
        _write(sample, field="CODES[field]")
        + f"\nCODES gives two letters to each of {len(fields)} fields",
        _each_member(short.__getitem__),
        _each_member(long.__getitem__),
    )


@change
def sets_as_bitmaps(sample: Sample) -> Rewrite | None:
    if sample.type != "set":
        return None
    if not all(
        all_integers(item.value) and b"".join(item.value).isdigit() for item in sample.items
    ):
        return None
    tops = [max(map(int, item.value)) for item in sample.items]
    bits = sum(top / item.cut for top, item in zip(tops, sample.items, strict=True))
    if max(tops) >= 2**32 or bits > 400 * sum(len(item.value) for item in sample.items):
        return None

    def as_bitmap(item: Item) -> Item:
        offsets = [int(member) // item.cut for member in item.value]  # a part of a set: as dense
        bitmap = bytearray(max(offsets) // 8 + 1)
        for offset in offsets:
            bitmap[offset >> 3] |= 128 >> (offset & 7)
        return Item(item.name, "string", bytes(bitmap), item.expires, item.cut)

    def as_set(item: Item) -> Item:
        filled = ((8 * at, byte) for at, byte in enumerate(item.value) if byte)
        members = [
            b"%d" % (at + bit) for at, byte in filled for bit in range(8) if byte & 128 >> bit
        ]
        return Item(item.name, "set", members)

    key = sample.pattern
    return Rewrite(
        "bitmaps in place of sets",
        "layout",
        "SMEMBERS and SPOP; size follows the highest id",
        f"SADD {key} id\nSISMEMBER {key} id\nSCARD {key}",
        f"SETBIT {key} id 1\nGETBIT {key} id\nBITCOUNT {key}\n"
        "Set the highest id first: a bitmap that grows keeps spare room until a restart.",
        lambda items: list(map(as_bitmap, items)),
        lambda items: list(map(as_set, items)),
    )


@change
def store_once(sample: Sample) -> Rewrite | None:
    if sample.type not in WRITE or any(item.cut > 1 for item in sample.items):
        return None
    digests = {item.name: _digest(item) for item in sample.items}
    copies = Counter(digests.values())
    # Values seen once hint at as many unseen, which a sample cannot price.
    unseen = 0 if len(digests) == sample.keys else sum(count == 1 for count in copies.values())
    if len(copies) > len(digests) / 2 or unseen > len(digests) / 100:
        return None
    shared = {
        digests[item.name]: Item(b"shared:" + digests[item.name], item.type, item.value)
        for item in sample.items
    }
    return Rewrite(
        "store equal values once",
        "layout",
        "one more look-up; changing a value in place",
        _write(sample),
        "digest = 16 hex digits of a hash of the whole value\n"
        + _write(sample, key="shared:<digest>")
        + f"\nSET {sample.pattern} <digest>",
        lambda items: [Item(each.name, "string", _digest(each), each.expires) for each in items],
        lambda items: [shared[each.value]._replace(name=each.name) for each in items],
        tuple(shared.values()),
    )


Codec = tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]


def _raw_codec(ids: list[bytes]) -> Codec | None:
    if all(map(re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch, ids)):
        return (
            lambda text: bytes.fromhex(text.replace(b"-", b"").decode()),
            lambda raw: str(uuid.UUID(bytes=raw)).encode(),
        )
    if all(map(re.compile(rb"([0-9a-f]{2}){8,}").fullmatch, ids)) and not b"".join(ids).isdigit():
        return lambda text: bytes.fromhex(text.decode()), lambda raw: raw.hex().encode()
    return None


def _can_rename(sample: Sample) -> bool:
    match = splitter(sample.pattern).fullmatch
    fitting = all(match(item.name) for item in sample.items)
    return fitting and sample.type in WRITE and bool(variables(sample.pattern))


def _renamed(
    sample: Sample, name: str, pattern: str, fixed: list[str], codecs: dict[int, Codec]
) -> Rewrite:
    match, texts = splitter(sample.pattern).fullmatch, [text.encode() for text in fixed]
    originals: dict[bytes, bytes] = {}  # two keys that got one name would not both read back

    def rename(item: Item) -> Item:
        found = match(item.name)
        assert found
        parts = [
            codecs[n][0](part) if n in codecs else part for n, part in enumerate(found.groups())
        ]
        new = b"".join(text + part for text, part in zip(texts, [*parts, b""], strict=True))
        originals[new] = item.name
        return item._replace(name=new)

    return Rewrite(
        name,
        "names",
        "legibility; no other family may have the new names",
        _write(sample),
        _write(sample, key=pattern),
        lambda items: list(map(rename, items)),
        lambda items: [item._replace(name=originals[item.name]) for item in items],
    )


def _recoded(
    sample: Sample,
    name: str,
    code: str,
    pack: Callable[[bytes], bytes],
    unpack: Callable[[bytes], bytes],
) -> Rewrite:
    """Every value is packed, except in a hash, where only the fields with long values are."""
    lengths = defaultdict(list)
    for item in sample.items if sample.type == "hash" else ():
        for field, value in item.value.items():
            lengths[field].append(len(value))
    plain = {field for field, each in lengths.items() if len(each) > 1 and max(each) < LONG_VALUE}

    def each_value(function: Callable[[bytes], bytes]) -> Callable[[Items], Items]:
        def recode(value: Any) -> Any:
            if isinstance(value, dict):
                return {f: each if f in plain else function(each) for f, each in value.items()}
            return function(value) if isinstance(value, bytes) else list(map(function, value))

        return lambda items: [item._replace(value=recode(item.value)) for item in items]

    after = _write(sample, value=code)
    if plain:
        after += f"\nonly for the fields whose values reach {LONG_VALUE} bytes"
    gives_up = "reading in redis-cli; client time"
    return Rewrite(
        name, "values", gives_up, _write(sample), after, each_value(pack), each_value(unpack)
    )


def _long_values(items: Items) -> list[bytes]:
    """The values worth compressing, if they are most of the bytes. HyperLogLogs are not."""
    values: list[bytes] = []
    for item in items:
        if item.type == "string":
            values.append(item.value)
        elif item.type in ("list", "hash"):
            values += item.value if item.type == "list" else item.value.values()
    long = [value for value in values if len(value) >= 48 and not value.startswith(b"HYLL")]
    text = sum(len(value) for value in long if value[:64].count(0) < 16)  # nor are bitmaps
    return long if text > sum(map(len, values)) / 2 else []


def _each_member(function: Callable[[bytes], bytes]) -> Callable[[Items], Items]:
    def recode(value: Any) -> Any:
        if isinstance(value, dict):
            return {function(member): each for member, each in value.items()}
        return list(map(function, value))

    return lambda items: [item._replace(value=recode(item.value)) for item in items]


def _digest(item: Item) -> bytes:
    return blake2b(repr(item.content).encode(), digest_size=8).hexdigest().encode()


def _ends(pattern: str) -> tuple[str, str]:
    """The fixed text at each end, short of any hash tag, which must not be cut in half."""
    fixed = literals(pattern)
    return fixed[0].partition("{")[0], fixed[-1].rpartition("}")[2]


def _joined(fixed: list[str], parts: list[str]) -> str:
    return "".join(text + part for text, part in zip(fixed, [*parts, ""], strict=True))


def _write(sample: Sample, key: str = "", field: str = "", value: str = "value") -> str:
    field = field or ("field" if sample.type == "hash" else "member")
    return WRITE[sample.type].format(key=key or sample.pattern, field=field, value=value)
