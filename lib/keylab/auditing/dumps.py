"""A dump as a source, or the dumps of all of a cluster's shards."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from keylab.auditing.dump_files import CHUNK, loaded, mapped
from keylab.auditing.keys import UNKNOWN_IDLE, Entry, Facts, Item, Key, Place
from keylab.auditing.live import Live
from keylab.auditing.rdb import Rdb, UnknownType
from keylab.errors import FormatError
from keylab.lab.machine import free_memory

EMPTY_SERVER_BYTES = 1_000_000
IN_A_SERVER = 0  # the offset of a key that is read from a server's copy of the dump
FULLY_KNOWN = b"REDIS0012"  # up to this version, the only type that Rdb lacks is the zipmap
ZIPMAP = 9


class Dumps:
    def __init__(self, paths: list[Path], program: str) -> None:
        self._paths, self._program = paths, program
        with ExitStack() as stack:
            self._files = [Rdb(stack.enter_context(mapped(path))) for path in paths]
            # A hash of every name, to answer `existing` in memory that does not grow with them.
            self._hashes = stack.enter_context(tempfile.TemporaryFile())
            for node, file in enumerate(self._files):
                with self._refusing_damage(node):
                    file.read_header()
            self._stack = stack.pop_all()
        self._copies: dict[int, Live] = {}
        self.facts = _facts([file.about for file in self._files])

    def close(self) -> None:
        self._stack.close()

    def confirm(self) -> None:
        """A file stays as it was."""

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        for node, file in enumerate(self._files):
            file.lean, counted, keys_before = self.facts.is_lean, 0, self.facts.keys
            for db, page in self._pages(node):
                names = [entry[0] for entry in page]
                if node and not counted and len(self.existing(db, names)) > len(names) / 2:
                    raise FormatError(
                        f"{self._paths[node]} has the keys of another of these files. Name the "
                        "shards of one backup together, and an older dump with --since or since=."
                    )
                self._hashes.write(_hashed(db, names).tobytes())
                counted += len(page)
                self.facts.keys = keys_before + file.declared_keys
                if self.facts.no_idle_times and any(each[4] != UNKNOWN_IDLE for each in page):
                    self.facts.no_idle_times = ""
                yield Place(node, db), page
            self.facts.unread += max(file.declared_keys - counted, 0)

    def read(self, keys: list[Key], effort: int = 1) -> Iterator[Item]:
        for key in keys:
            if key.offset != IN_A_SERVER:
                with self._refusing_damage(key.place.node):
                    item = self._files[key.place.node].item(key)
                if item.members or item.type == "stream":  # old servers saved empty collections
                    yield item
        for node, copy in self._copies.items():
            there = [key for key in keys if key.offset == IN_A_SERVER and key.place.node == node]
            yield from copy.read([key._replace(place=Place(0, key.place.db)) for key in there])

    def existing(self, db: int, names: list[bytes]) -> set[bytes]:
        wanted = _hashed(db, names)
        found = np.zeros(len(names), bool)
        self._hashes.seek(0)
        while chunk := self._hashes.read(CHUNK):
            present = np.sort(np.frombuffer(chunk, np.int64))
            found |= present.take(present.searchsorted(wanted), mode="clip") == wanted
        return {name for name, is_found in zip(names, found, strict=True) if is_found}

    def _pages(self, node: int) -> Iterator[tuple[int, list[Entry]]]:
        file = self._files[node]
        with self._refusing_damage(node):
            try:
                yield from file.pages()
                return
            except UnknownType as unknown:
                if file.data[:9] <= FULLY_KNOWN and unknown.args != (ZIPMAP,):
                    raise ValueError from None
        fits = int(file.about.get(b"used-mem", 0)) < free_memory() / 2
        if fits and (server := loaded(file.data, self._program)):
            copy = Live(self._stack.enter_context(server))
            self._copies[node] = self._stack.enter_context(closing(copy))
            yield from self._not_yet_counted(copy)
        else:
            file.declared_keys = max(file.declared_keys, 1)  # it may not have got that far
            self.facts.notes.append(
                "The dump was read only as far as a type that keylab does not know. To read the "
                f"rest, name the server program of {self.facts.version} with binary= or "
                "KEYLAB_SERVER, on a machine with the memory to load the dump."
            )

    def _not_yet_counted(self, copy: Live) -> Iterator[tuple[int, list[Entry]]]:
        rest: list[Entry] = []
        db = 0
        for place, page in chain(copy.entries(), [(Place(0, -1), [])]):
            if place.db != db or len(rest) > 100_000:  # each look-up reads all the hashes
                counted = self.existing(db, [entry[0] for entry in rest])
                yield db, [entry for entry in rest if entry[0] not in counted]
                db, rest = place.db, []
            rest += [(*entry[:4], UNKNOWN_IDLE, IN_A_SERVER) for entry in page]

    @contextmanager
    def _refusing_damage(self, node: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, OverflowError, RuntimeError, struct.error):
            raise FormatError(f"{self._paths[node]} is cut short or damaged") from None


def _hashed(db: int, names: list[bytes]) -> np.ndarray:
    return np.fromiter(map(hash, names), np.int64, len(names)) ^ db


def _facts(abouts: list[dict[bytes, bytes]]) -> Facts:
    facts = Facts("dump", nodes=len(abouts), clustered=len(abouts) > 1)
    for field, program in ((b"redis-ver", "Redis"), (b"valkey-ver", "Valkey")):
        if all(map(bytes.isdigit, abouts[0].get(field, b"").split(b"."))):
            facts.version = f"{program} {abouts[0][field].decode()}"
    facts.has_field_ttls = facts.is_from(redis=(7, 4), valkey=(9, 0))
    if all(about.get(name, b"").isdigit() for about in abouts for name in (b"used-mem", b"ctime")):
        facts.used_memory = sum(int(about[b"used-mem"]) for about in abouts)
        facts.now = min(int(about[b"ctime"]) for about in abouts)
    facts.not_data = {"the empty server": EMPTY_SERVER_BYTES * len(abouts)}
    facts.no_idle_times = (
        "a dump has idle times only under an LRU policy. Audit the running primary"
    )
    return facts
