"""Read values from a running server, in pieces so small that no command holds it up."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from keylab.auditing.keys import COMPACT, LARGE, LOOKED_AT, Item, Key, cut_for
from keylab.auditing.lines import Line, refused

LENGTH = {
    "string": "STRLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN",
    "stream": "XLEN",
}  # fmt: skip
PIECE_MEMBERS, PIECE_BYTES = 256, 65_536
LONG_STRING = 1_024
LONG_INTSET = 4_096  # SSCAN returns a compact set whole, whatever its COUNT


class Gone(Exception):
    """The key vanished or changed its type while it was being read."""


def read_values(line: Line, kind: str, keys: list[Key]) -> Iterator[tuple[Key, Item]]:
    """`keys` are of one type, in the database that the line has selected."""
    for key, item in _values(line, kind, keys):
        if item.encoding in LARGE:
            usage = line.ask("MEMORY USAGE", key.name, "SAMPLES", LOOKED_AT)
            item = item._replace(reported=usage if isinstance(usage, int) else 0)
        yield key, item


def _values(line: Line, kind: str, keys: list[Key]) -> Iterator[tuple[Key, Item]]:
    names = [(key.name,) for key in keys]
    lengths = line.ask_each(LENGTH[kind], names)
    encodings = line.ask_each("OBJECT ENCODING", names)
    small: list[tuple[Key, str]] = []
    members = size = 0
    for key, length, encoding in zip(keys, lengths, encodings, strict=True):
        if refused(length) or not isinstance(encoding, bytes):
            continue
        if key.weight > PIECE_BYTES or (kind != "string" and length > PIECE_MEMBERS):
            try:
                yield key, _in_pieces(line, key, length, encoding.decode())
            except Gone:
                continue
        else:
            small.append((key, encoding.decode()))
            members += 1 if kind == "string" else length
            size += key.weight
        if members > 4 * PIECE_MEMBERS or size > 4 * PIECE_BYTES:
            yield from _at_once(line, kind, small)
            small, members, size = [], 0, 0
    yield from _at_once(line, kind, small)


def _at_once(line: Line, kind: str, keys: list[tuple[Key, str]]) -> Iterator[tuple[Key, Item]]:
    most = 2 * PIECE_MEMBERS  # a limit even here, since a key may have grown
    command, *arguments = {
        "string": ("GETRANGE", 0, PIECE_BYTES),
        "list": ("LRANGE", 0, most),
        "set": ("SSCAN", 0, "COUNT", most),
        "zset": ("ZRANGE", 0, most, "WITHSCORES"),
        "hash": ("HSCAN", 0, "COUNT", most),
        "stream": ("XRANGE", "-", "+", "COUNT", most),
    }[kind]
    replies = line.ask_each(str(command), [(key.name, *arguments) for key, _ in keys])
    for (key, encoding), reply in zip(keys, replies, strict=True):
        if refused(reply):
            continue
        flat = reply[1] if kind in ("set", "hash") else reply
        if flat or kind in ("string", "stream"):
            yield key, _item(key, _value(kind, flat), 1, encoding)


def _in_pieces(line: Line, key: Key, length: int, encoding: str) -> Item:
    def ask(command: str, *arguments: Any) -> Any:
        reply = line.ask(command, key.name, *arguments)
        if refused(reply):
            raise Gone
        return reply

    cut = cut_for(length, key.weight, key.type)
    long_intset = key.type == "set" and encoding in COMPACT and length > LONG_INTSET
    if long_intset:
        cut = max(cut, 2)
    wanted = -(-length // cut)
    step = min(max(PIECE_BYTES * length // key.weight, 1), PIECE_MEMBERS)
    flat: Any = []
    if key.type == "string":
        starts = range(0, wanted, PIECE_BYTES)
        flat = b"".join(ask("GETRANGE", at, min(at + PIECE_BYTES, wanted) - 1) for at in starts)
    elif key.type in ("list", "zset"):
        command, *options = ("LRANGE",) if key.type == "list" else ("ZRANGE", "WITHSCORES")
        for at in range(0, wanted, step):  # spread over the whole key
            flat += ask(command, at * cut, at * cut + min(step, wanted - at) - 1, *options)
    elif key.type == "stream":
        start = b"-"
        while page := ask("XRANGE", start, "+", "COUNT", step):
            flat += page
            start = b"(" + page[-1][0]
            if len(flat) >= wanted:
                break
    elif long_intset:
        for _ in range(0, 2 * wanted, step):  # enough draws to see half of the members
            flat += ask("SRANDMEMBER", -step)
    else:
        command, words = ("SSCAN", 1) if key.type == "set" else ("HSCAN", 2)
        cursor = None
        while cursor != b"0" and len(flat) < wanted * words:
            cursor, page = ask(command, cursor or 0, "COUNT", step)
            flat += page
    if not flat:
        raise Gone
    value = _value(key.type, flat)
    value = dict(islice(value.items(), wanted)) if isinstance(value, dict) else value[:wanted]
    return _item(key, value, cut, encoding)


def _item(key: Key, value: Any, cut: int, encoding: str) -> Item:
    room = 0
    if key.type == "string" and len(value) > LONG_STRING:
        # Just short of its allocation, which MEMORY USAGE gives along with the key's own bytes.
        room = (key.weight - len(key.name) * 5 // 4 - 96) // cut - 16
    return Item(key.name, key.type, value, key.expires, cut, encoding, room=room)


def _value(kind: str, flat: Any) -> Any:
    if kind == "hash":
        return dict(zip(flat[::2], flat[1::2], strict=True))
    if kind == "zset":
        return dict(zip(flat[::2], map(float, flat[1::2]), strict=True))
    if kind == "set":
        return list(dict.fromkeys(flat))
    return dict(flat) if kind == "stream" else flat
