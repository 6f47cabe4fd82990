"""Read values from a running server, in pieces so small that no command holds it up."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from keylab.auditing.sources.keys import LARGE, ConsumerGroup, Facts, Item, Key, Member
from keylab.auditing.sources.live.read_only import ReadOnlyConnection, refused
from keylab.auditing.sources.releases import is_lean
from keylab.auditing.sources.weights import (
    MOST_BYTES,
    OVERHEAD,
    halvings,
    keeps_pending,
    sampled,
    weight_of,
)

T = TypeVar("T")

LENGTH = {
    "string": "STRLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN",
    "stream": "XLEN",
}  # fmt: skip
PIECE_MEMBERS, PIECE_BYTES = 256, 65_536
MOST_READ_MEMBERS, MOST_READ_BYTES = 300_000, 2**27  # of one key, with an effort of 1
FIELDS_ASKED = 32  # fields of a hash whose TTLs are asked for


class Gone(Exception):
    """The key vanished or changed its type while it was being read."""


def in_brief_batches(weighed: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """A server runs a pipeline without a break, so each batch covers only a few large keys."""
    batch, total = [], 0
    for each, weight in weighed:
        batch.append(each)
        total += min(weight, PIECE_BYTES)
        if total > 4 * PIECE_BYTES:
            yield batch
            batch, total = [], 0
    yield batch


class LiveValues:
    """Reads keys of one type, in the database that the connection has selected."""

    def __init__(self, node: ReadOnlyConnection, facts: Facts, effort: int) -> None:
        self._node, self._facts, self._effort = node, facts, effort
        self._lean = is_lean(facts.version)

    def read(self, keys: list[Key]) -> Iterator[Item]:
        kind = keys[0].type
        for batch in in_brief_batches((key, key.weight) for key in keys):
            names = [key.name for key in batch]
            lengths = self._node.ask_about(LENGTH[kind], names)
            encodings = self._node.ask_about("OBJECT ENCODING", names)
            most = PIECE_BYTES if kind == "string" else PIECE_MEMBERS
            small = [
                key.name
                for key, length in zip(batch, lengths, strict=True)
                if not refused(length) and length <= most and key.weight <= PIECE_BYTES
            ]
            command, *arguments = _request(kind, 0, 2 * most)  # a limit, since a key may have grown
            replies = self._node.ask_each(command, [(name, *arguments) for name in small])
            whole = dict(zip(small, replies, strict=True))
            read = self._string if kind == "string" else self._collection
            for key, length, reply in zip(batch, lengths, encodings, strict=True):
                with suppress(Gone):
                    item = read(key, _checked(length), _checked(whole.get(key.name)))
                    encoding = reply.decode() if type(reply) is bytes else ""
                    # MEMORY USAGE is up to 50% off on hash tables, and more on uneven members.
                    size = item.size if item.misjudged or encoding in LARGE else key.weight
                    yield item._replace(encoding=encoding, size=size)

    def _string(self, key: Key, length: int, whole: bytes | None) -> Item:
        times = halvings(length, MOST_BYTES)
        if whole is None:
            starts = range(0, length // times, PIECE_BYTES)
            pieces = (self._ask(key, *_request("string", at, PIECE_BYTES)) for at in starts)
            whole = b"".join(pieces)[: length // times]
        if not whole and not self._ask(key, "EXISTS"):
            raise Gone
        return Item(key.name, "string", [(whole,)], key.expiry > 0, 1, times, weight=key.weight)

    def _collection(self, key: Key, length: int, whole: Any) -> Item:
        if not length and key.type != "stream":
            raise Gone
        members = self._in_pieces(key, length) if whole is None else _members(key.type, whole)
        item = sampled(key, members, self._lean, length)
        if key.type == "stream":  # MEMORY USAGE is far off where entries are pending
            groups = tuple(self._groups(key))
            return item._replace(groups=groups, misjudged=item.misjudged or bool(groups))
        if not item.members:
            raise Gone
        if key.type == "hash" and self._facts.has_field_ttls:
            fields = [field for field, _ in item.members[:: len(item.members) // FIELDS_ASKED + 1]]
            ttls = self._ask(key, "HTTL", "FIELDS", len(fields), *fields)
            share = sum(ttl >= 0 for ttl in ttls) / len(ttls)
            size = item.size + share * length * OVERHEAD["field ttl"][self._lean]
            return item._replace(expiring_fields=share, size=size)
        return item

    def _in_pieces(self, key: Key, length: int) -> Iterator[Member]:
        """Members from all along the key. A stream has no ranks to skip by, so it is read whole."""
        stride = max(
            halvings(length, MOST_READ_MEMBERS * self._effort),
            halvings(key.weight, MOST_READ_BYTES * self._effort),
        )
        wanted = length if key.type == "stream" else -(-length // stride)
        yield from islice(self._from_the_start(key, stride), wanted)

    def _from_the_start(self, key: Key, stride: int) -> Iterator[Member]:
        at: Any = 0
        count = 4
        while at != b"0":
            reply = self._ask(key, *_request(key.type, at, count))
            members = _members(key.type, reply)
            yield from members
            if key.type in ("set", "hash"):
                at = reply[0]
            elif not members:
                return
            else:
                at = b"(" + members[-1][0] if key.type == "stream" else at + count * stride
            fitting = PIECE_BYTES * count // max(weight_of(key.type, members), 1)
            count = max(min(fitting, 4 * count, PIECE_MEMBERS), 1)

    def _groups(self, key: Key) -> Iterator[ConsumerGroup]:
        for reply in self._ask(key, "XINFO GROUPS"):
            group = dict(zip(reply[::2], reply[1::2], strict=True))
            sample, start, index = [], b"-", 0
            while index < group[b"pending"] and (
                page := self._ask(key, "XPENDING", group[b"name"], start, "+", PIECE_MEMBERS)
            ):
                for entry, *_ in page:
                    if keeps_pending(index, group[b"pending"]):
                        sample.append(entry)
                    index += 1
                start = b"(" + page[-1][0]
            yield ConsumerGroup(
                group[b"last-delivered-id"], group[b"consumers"], group[b"pending"], sample
            )

    def _ask(self, key: Key, command: str, *arguments: Any) -> Any:
        return _checked(self._node.ask(command, key.name, *arguments))


def _checked(reply: Any) -> Any:
    if refused(reply):
        raise Gone
    return reply


def _request(kind: str, at: Any, count: int) -> tuple[Any, ...]:
    """The command and arguments that read `count` members from a rank, a cursor or an id."""
    if kind in ("set", "hash"):
        return "SSCAN" if kind == "set" else "HSCAN", at, "COUNT", count
    if kind == "stream":
        return "XRANGE", at or "-", "+", "COUNT", count
    if kind == "zset":
        return "ZRANGE", at, at + count - 1, "WITHSCORES"
    return "GETRANGE" if kind == "string" else "LRANGE", at, at + count - 1


def _members(kind: str, reply: Any) -> list[Member]:
    if kind == "stream":
        return [(entry, *fields) for entry, fields in reply]
    if kind == "zset":
        return list(zip(reply[::2], map(float, reply[1::2]), strict=True))
    if kind == "hash":
        return list(zip(reply[1][::2], reply[1][1::2], strict=True))
    return [(member,) for member in (reply[1] if kind == "set" else reply)]
