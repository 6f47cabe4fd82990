"""The RDB format: walk over a dump's keys without unpacking them, and unpack the few that matter.

It follows rdb.c and rdb.h of Redis and Valkey, from Redis 4 to Redis 8.8 and Valkey 9. It knows
neither Redis 8.8's arrays (type 28) nor the metadata that a module may put on a key (opcode 243).
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import lzf

from keylab.auditing.sources.dump import packed
from keylab.auditing.sources.keys import UNKNOWN_IDLE, ConsumerGroup, Entry, Item, Key, Member
from keylab.auditing.sources.releases import is_lean
from keylab.auditing.sources.weights import (
    MOST_BYTES,
    OVERHEAD,
    TABLE_HEADER,
    allocated,
    halvings,
    keeps_pending,
    pending_bytes,
    sampled,
)
from keylab.servers.dump_files import DumpFile

SLOT_INFO, FUNCTION, MODULE_AUX, IDLE, FREQUENCY, AUX = 244, 245, 247, 248, 249, 250
RESIZE_DB, EXPIRY_MS, SELECT_DB, END = 251, 252, 254, 255
STRING, MODULE = 0, 7
# In place of a string's length, this marks LZF, and -1 to -3 mark an integer of 1, 2 or 4 bytes.
COMPRESSED = -4
MOST_LZF_GAIN = 100  # LZF unpacks three bytes to 264 at most
MOST_DATABASES = 2**31
MOST_UNPACKED = 2**25  # a longer compressed string is never unpacked
PAGE = 2_000
STREAM_BYTES = 4_600  # its header, and the room that its last node is given
NODE_BYTES = 16
SHARED_INTEGER_BYTES = 4


class Form(NamedTuple):
    """How a value is written.

    `parts` spells one member: t is text, d is a score as a double, and n and e are a field's
    expiry as a number and as eight bytes. Without `packing`, a count and that many members follow.
    With it, they are packed in one string, or in a counted row of nodes.
    """

    type: str
    encoding: str
    parts: str = "t"
    packing: str = ""
    header: int = 0  # bytes before the members


FORMS = {
    1: Form("list", "quicklist"),
    2: Form("set", "hashtable"),
    4: Form("hash", "hashtable", "tt"),
    5: Form("zset", "skiplist", "td"),
    10: Form("list", "ziplist", "t", "ziplist"),
    11: Form("set", "intset", "t", "intset"),
    12: Form("zset", "ziplist", "tt", "ziplist"),
    13: Form("hash", "ziplist", "tt", "ziplist"),
    14: Form("list", "quicklist", "t", "ziplist"),
    16: Form("hash", "listpack", "tt", "listpack"),
    17: Form("zset", "listpack", "tt", "listpack"),
    18: Form("list", "quicklist", "t", "listpack"),
    20: Form("set", "listpack", "t", "listpack"),
    24: Form("hash", "hashtable", "ntt", header=8),
    25: Form("hash", "listpackex", "ttn", "listpack", header=8),
    **dict.fromkeys((15, 19, 21, 26, 27), Form("stream", "stream", "t", "stream")),
}
# The two programs number their types alike up to 21.
VALKEY_FORMS = {code: form for code, form in FORMS.items() if code <= 21}
VALKEY_FORMS[22] = Form("hash", "hashtable", "tte")


# What Python raises for a length, a count or a number that the data cannot bear out.
MALFORMED = (ValueError, LookupError, ArithmeticError, RuntimeError, struct.error)


class UnknownType(Exception):
    """A record whose length is unknown, so that nothing after it can be found."""


class Rdb:
    """Where the data makes no sense, reading it raises one of `MALFORMED`."""

    def __init__(self, file: DumpFile) -> None:
        self.file, self.data, self._byte = file, file.data, file.data.read_byte
        self._forms = VALKEY_FORMS if self.data[:6] == b"VALKEY" else FORMS
        self.version = file.version
        self.declared_keys = 0  # in the databases that `pages` has come to
        self._lean = is_lean(self.version)

    def pages(self) -> Iterator[tuple[int, list[Entry]]]:
        """Each page of keys, with its database."""
        byte, tell, text, skip = self._byte, self.data.tell, self._text, self._skip
        key_bytes, ttl_bytes = OVERHEAD["key"][self._lean], OVERHEAD["ttl"][self._lean]
        types = {STRING, MODULE, *self._forms}
        db, expiry, idle, self.declared_keys = 0, 0.0, UNKNOWN_IDLE, 0
        page: list[Entry] = []
        self.data.seek(9)
        while (code := byte()) != END:
            if code in types:
                offset, name = tell() - 1, text()
                if code != STRING:
                    kind, weight = self._weigh(code)
                elif (size := skip()) > SHARED_INTEGER_BYTES:
                    kind, weight = "string", allocated(size)
                else:  # keys that hold a small integer may share one object, and its idle time
                    kind, weight, idle = "string", 0, UNKNOWN_IDLE
                weight += len(name) + (key_bytes + ttl_bytes if expiry else key_bytes)
                page.append((name, kind, weight, expiry, idle, offset))
                expiry, idle = 0, UNKNOWN_IDLE
                if len(page) == PAGE:
                    yield db, page
                    page = []
                    self._release()
            elif code == EXPIRY_MS:
                expiry = int.from_bytes(self.data.read(8), "little") / 1_000
            elif code == IDLE:
                idle = self._number()
            elif code == SELECT_DB:
                yield db, page
                db, page = self._number(), []
                _require(db < MOST_DATABASES)
            elif not self._pass_over(code):
                yield db, page
                raise UnknownType(code)
        _require(tell() == self.file.end)
        yield db, page

    def item(self, key: Key) -> Item:
        self._release()
        self.data.seek(key.offset)
        code = self._byte()
        self._skip()
        if code == STRING:
            start, size = self.data.tell(), self._skip()
            self.data.seek(start)
            times = halvings(size, MOST_BYTES)
            members = [(self._text(size // times),)]
            return Item(
                key.name, "string", members, key.expiry > 0, 1, times, "", key.weight, key.weight
            )
        form = self._forms[code]
        item = sampled(key, self._members(form), self._lean)
        groups = self._groups(code) if form.type == "stream" else ()
        if len(form.parts) == 3:  # each field has its expiry after its value
            expiring = sum(expiry > 0 for *_, expiry in item.members) / len(item.members)
            pairs = [member[:2] for member in item.members]
            item = item._replace(members=pairs, expiring_fields=expiring)
        return item._replace(
            encoding=form.encoding,
            size=key.weight - self._weigh_pending(groups),  # the weight has seen every member
            misjudged=False,
            groups=groups,
        )

    def _pass_over(self, code: int) -> bool:
        """Read past a record that is no key, if its form is known."""
        if code == RESIZE_DB:
            self.declared_keys += self._numbers(2)[0]
        elif code == SLOT_INFO:
            self._numbers(3)
        elif code == FREQUENCY:
            self._byte()
        elif code in (FUNCTION, AUX):
            for _ in range(2 if code == AUX else 1):
                self._skip()
        elif code == MODULE_AUX:
            self._module_value()
        else:
            return False
        return True

    def _weigh(self, code: int) -> tuple[str, int]:
        if code == MODULE:
            return "module", self._module_value()
        form = self._forms[code]
        self.data.seek(form.header, 1)
        if form.packing:
            weight = sum(allocated(self._skip()) + NODE_BYTES for _ in self._nodes(form))
        else:
            each = OVERHEAD[form.type][self._lean]
            if len(form.parts) == 3:
                each += OVERHEAD["field ttl"][self._lean]
            weight = TABLE_HEADER + sum(
                each + sum(map(self._weigh_part, form.parts)) for _ in self._counted()
            )
        if form.type == "stream":
            weight += STREAM_BYTES + self._weigh_pending(self._groups(code))
        return form.type, weight

    def _weigh_pending(self, groups: tuple[ConsumerGroup, ...]) -> int:
        return pending_bytes(self.version) * sum(group.pending for group in groups)

    def _weigh_part(self, part: str) -> int:
        if part == "t":
            return allocated(self._skip())
        self._part(part)
        return 0

    def _members(self, form: Form) -> Iterator[Member]:
        self.data.seek(form.header, 1)
        if not form.packing:
            for _ in self._counted():
                yield _member(form, list(map(self._part, form.parts)))
            return
        for first_id, is_packed in self._nodes(form):
            node = self._text()
            if not is_packed or len(node) == MOST_UNPACKED:  # one very long member
                yield (packed.entry_id(first_id), b"", node) if first_id else (node,)
            elif first_id:
                yield from packed.stream_entries(first_id, node)
            else:
                parts = zip(*[packed.READERS[form.packing](node)] * len(form.parts), strict=True)
                yield from (_member(form, each) for each in parts)

    def _part(self, part: str) -> Any:
        if part == "t":
            return self._text()
        if part == "n":
            return self._number()
        return struct.unpack("<d" if part == "d" else "<q", self.data.read(8))[0]

    def _nodes(self, form: Form) -> Iterator[tuple[bytes, bool]]:
        """Stop before each node. Give a stream node's first id, and whether the node is packed."""
        if form.encoding not in ("quicklist", "stream"):
            yield b"", True
            return
        for _ in self._counted():
            first_id = self._text() if form.type == "stream" else b""
            yield first_id, form.packing != "listpack" or self._number() == 2

    def _groups(self, code: int) -> tuple[ConsumerGroup, ...]:
        """Read all that follows a stream's entries. Each newer type adds something."""
        self._numbers(3 if code == 15 else 8)
        groups = []
        for _ in range(self._number()):
            self._skip()
            delivered = b"%d-%d" % tuple(self._numbers(2 if code == 15 else 3)[:2])
            sample, pending = [], self._number()
            for index in range(pending):
                entry = self.data.read(24)
                self._number()
                if keeps_pending(index, pending):
                    sample.append(packed.entry_id(entry[:16]))
            for _ in range(consumers := self._number()):
                self._skip()
                self.data.seek(8 if code < 21 else 16, 1)
                self.data.seek(16 * self._number(), 1)
            if code >= 27:  # the entries that were given back with XNACK
                self.data.seek(16 * self._number(), 1)
            groups.append(ConsumerGroup(delivered, consumers, pending, sample))
        if code >= 26:  # what XADD's IDMP option remembers of each producer
            for _ in range(self._numbers(3)[2]):
                self._skip()
                for _ in range(self._number()):
                    self._skip()
                    self._numbers(2)
            self._numbers(2)
        return tuple(groups)

    def _module_value(self) -> int:
        """Its bytes in the dump. Each part says what it is, so the module isn't needed."""
        start = self.data.tell()
        self._number()
        while part := self._number():
            if part in (3, 4):  # a float or a double
                self.data.seek(4 if part == 3 else 8, 1)
            else:
                self._skip() if part == 5 else self._number()
        return self.data.tell() - start

    def _counted(self) -> Iterator[None]:
        for index in range(1, self._number() + 1):
            yield
            if index % PAGE == 0:
                self._release()

    def _release(self) -> None:
        """The pages of the file that have been read would otherwise count as our memory."""
        self.data.madvise(mmap.MADV_DONTNEED)

    def _numbers(self, count: int) -> list[int]:
        return [self._number() for _ in range(count)]

    def _number(self, of_a_string: bool = False) -> int:
        """A count or a length. A string may have a mark below zero in place of its length."""
        first = self._byte()
        if first < 0x40:
            return first
        if first < 0x80:
            return (first & 0x3F) << 8 | self._byte()
        if first <= 0x81:
            return int.from_bytes(self.data.read(4 if first == 0x80 else 8))
        _require(of_a_string and 0xC0 <= first <= 0xC3)
        return 0xBF - first

    def _skip(self) -> int:
        """Read past a string, and give its length."""
        stored = size = self._number(True)
        if size == COMPRESSED:
            stored, size = self._numbers(2)
            _require(size <= MOST_LZF_GAIN * stored)
        elif size < 0:
            return len(self._integer(size))
        self.data.seek(stored, 1)
        return size

    def _text(self, most: int = MOST_UNPACKED) -> bytes:
        """A string, or its start. Zeros stand in for one that is too long to unpack."""
        size = self._number(True)
        if 0 <= size <= most:
            return self.data.read(size)
        if size > most:
            start = self.data.read(most)
            self.data.seek(size - most, 1)
            return start
        if size != COMPRESSED:
            return self._integer(size)
        stored, size = self._numbers(2)
        if size > MOST_UNPACKED:
            self.data.seek(stored, 1)
            return bytes(most)
        text = lzf.decompress(self.data.read(stored), size)
        _require(text is not None and len(text) == size)
        return bytes(text[:most])

    def _integer(self, marker: int) -> bytes:
        return b"%d" % int.from_bytes(self.data.read(1 << (-marker - 1)), "little", signed=True)


def _member(form: Form, parts: Any) -> Member:
    if form.type == "zset":
        return parts[0], float(parts[1])
    if len(parts) < 3:
        return tuple(parts)
    expiry, field, value = parts if form.parts[0] == "n" else (parts[2], *parts[:2])
    return field, value, int(expiry)


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the dump contradicts itself")
