"""Unpack the compact encodings, which a dump holds just as the server did."""

import struct
from collections.abc import Iterator
from itertools import islice

from keylab.auditing.sources.keys import Member

END = 0xFF
DELETED, SAME_FIELDS = 1, 2  # the flags of a stream's entry
LISTPACK_INTEGERS = {0xF1: 2, 0xF2: 3, 0xF3: 4, 0xF4: 8}  # bytes, by the byte before them
ZIPLIST_INTEGERS = {0xFE: 1, 0xC0: 2, 0xF0: 3, 0xD0: 4, 0xE0: 8}


def listpack(data: bytes) -> Iterator[bytes]:
    at = 6
    while (first := data[at]) != END:
        if first < 0x80:
            size, text = 1, b"%d" % first
        elif first < 0xC0:
            size = 1 + (first & 0x3F)
            text = data[at + 1 : at + size]
        elif first < 0xE0:  # 13 bits with a sign
            size, text = 2, b"%d" % ((((first & 0x1F) << 8 | data[at + 1]) ^ 0x1000) - 0x1000)
        elif first < 0xF0:
            size = 2 + ((first & 0x0F) << 8 | data[at + 1])
            text = data[at + 2 : at + size]
        elif first == 0xF0:
            size = 5 + int.from_bytes(data[at + 1 : at + 5], "little")
            text = data[at + 5 : at + size]
        else:
            size = 1 + LISTPACK_INTEGERS[first]
            text = _integer(data[at + 1 : at + size])
        yield text
        # Each entry ends with its size, at seven bits a byte. For the largest size that fits in
        # two, three or four bytes, older releases write a zero first.
        at += size + (data[at + size] == 0) + -(-size.bit_length() // 7)


def ziplist(data: bytes) -> Iterator[bytes]:
    at = 10
    while data[at] != END:
        at += 5 if data[at] == 0xFE else 1  # the size of the entry before
        first = data[at]
        if first < 0xC0:
            header = (1, 2, 5)[first >> 6]
            size = int.from_bytes(bytes([first & 0x3F]) + data[at + 1 : at + header])
            yield data[at + header : at + header + size]
        else:
            header, size = 1, ZIPLIST_INTEGERS.get(first, 0)
            yield _integer(data[at + 1 : at + 1 + size]) if size else b"%d" % (first - 0xF1)
        at += header + size


def intset(data: bytes) -> Iterator[bytes]:
    return (_integer(data[at : at + data[0]]) for at in range(8, len(data), data[0]))


def stream_entries(first_id: bytes, node: bytes) -> Iterator[Member]:
    """A node names its usual fields once, and gives each id as a signed distance from the first."""
    ms, sequence = struct.unpack(">QQ", first_id)
    parts = listpack(node)
    live, deleted, count = map(int, islice(parts, 3))
    *fields, _ = islice(parts, count + 1)
    for _ in range(live + deleted):
        flags, more_ms, more_sequence = map(int, islice(parts, 3))
        if flags & SAME_FIELDS:
            texts = [text for pair in zip(fields, parts, strict=False) for text in pair]
        else:
            texts = list(islice(parts, 2 * int(next(parts))))
        next(parts)
        if not flags & DELETED:
            yield b"%d-%d" % ((ms + more_ms) % 2**64, (sequence + more_sequence) % 2**64), *texts


def entry_id(packed: bytes) -> bytes:
    return b"%d-%d" % struct.unpack(">QQ", packed)


def _integer(data: bytes) -> bytes:
    return b"%d" % int.from_bytes(data, "little", signed=True)


READERS = {"listpack": listpack, "ziplist": ziplist, "intset": intset}
