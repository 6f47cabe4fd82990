"""A dump as a source, or the dumps of all of a cluster's shards."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import redis

from keylab.auditing.records import Note
from keylab.auditing.sources.dump.rdb import MALFORMED, Rdb, UnknownType
from keylab.auditing.sources.keys import UNKNOWN_IDLE, Entry, Facts, Item, Key, Place
from keylab.auditing.sources.live.server import Live
from keylab.auditing.sources.releases import is_from
from keylab.errors import FormatError, TooBig
from keylab.layout import batched
from keylab.servers.copies import holding
from keylab.servers.dump_files import CHUNK, LACKS_WRITES, DumpFile, mapped
from keylab.servers.single import settings

EMPTY_SERVER_BYTES = 1_000_000
NO_CHECKSUM = Note("The dump has no checksum, so a few wrong bytes could go unnoticed.")
NO_COMMANDS = Note(
    "A dump does not show what keeps a server busy or slow. An audit of its URL does."
)
IN_A_SERVER = 0  # the offset of a key that is read from a server's copy of the dump


class Dumps:
    def __init__(self, paths: list[Path], program: str) -> None:
        self._program, self._shards = program, [Rdb(mapped(path)) for path in paths]
        self._copies: dict[int, Live] = {}
        self.facts = _facts(self._shards)
        self._stack = ExitStack()
        # A hash of every name, to answer `existing` in memory that does not grow with the keys.
        self._hashes = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def close(self) -> None:
        self._stack.close()

    def confirm(self) -> None:
        """A file stays as it was."""

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        for node, shard in enumerate(self._shards):
            counted, keys_before = 0, self.facts.keys
            for db, page in self._pages(node):
                names = [entry[0] for entry in page]
                if node and not counted and len(self.existing(db, names)) > len(names) / 2:
                    raise FormatError(
                        f"{shard.file.path} has the keys of another of these files. Name the "
                        "shards of one backup together, and an older dump with --since or since=."
                    )
                self._hashes.write(_hashed(db, names).tobytes())
                counted += len(page)
                self.facts.keys = keys_before + shard.declared_keys
                if self.facts.no_idle_times and any(each[4] != UNKNOWN_IDLE for each in page):
                    self.facts.no_idle_times = ""
                yield Place(node, db), page

    def read(self, keys: list[Key], effort: int = 1) -> Iterator[Item]:
        for key in keys:
            if key.offset != IN_A_SERVER:
                with _refusing_damage((shard := self._shards[key.place.node]).file):
                    item = shard.item(key)
                if item.members or item.type == "stream":  # old servers saved empty collections
                    yield item
        for node, copy in self._copies.items():
            there = [key for key in keys if key.offset == IN_A_SERVER and key.place.node == node]
            yield from copy.read([key._replace(place=Place(0, key.place.db)) for key in there])

    def existing(self, db: int, names: list[bytes]) -> set[bytes]:
        wanted = _hashed(db, names)
        found = np.zeros(len(names), bool)
        self._hashes.seek(0, 0 if names else 2)  # with no names to look for, nothing need be read
        while chunk := self._hashes.read(CHUNK):
            present = np.sort(np.frombuffer(chunk, np.int64))
            found |= present.take(present.searchsorted(wanted), mode="clip") == wanted
        return {name for name, is_found in zip(names, found, strict=True) if is_found}

    def _pages(self, node: int) -> Iterator[tuple[int, list[Entry]]]:
        shard, counted = self._shards[node], 0
        try:
            with _refusing_damage(shard.file):
                for db, page in shard.pages():
                    counted += len(page)
                    yield db, page
                if not shard.file.checked and shard.declared_keys not in (0, counted):
                    raise ValueError("it has another number of keys than it declares")
        except UnknownType as unknown:
            try:
                # With the TTLs that they had at the start of 1970, no keys expire meanwhile.
                process = holding(shard.file, settings({"databases": 1_024}), self._program, then=0)
            except (FormatError, TooBig):
                self.facts.blind_spots.append(_what_was_missed(shard, unknown.args[0], counted))
                self.facts.notes.append(Note("", hint=_how_to_read(shard)))
            else:
                self._stack.callback(lambda: process.stop())  # it runs while it is referred to
                copy = Live(redis.Redis(unix_socket_path=process.socket_path))
                self._copies[node] = self._stack.enter_context(closing(copy))
                yield from self._not_yet_counted(copy)

    def _not_yet_counted(self, copy: Live) -> Iterator[tuple[int, list[Entry]]]:
        moved = copy.facts.now  # the seconds by which its expiry times are later than the dump's
        entries = ((place.db, entry) for place, page in copy.entries() for entry in page)
        for db, in_db in groupby(entries, itemgetter(0)):
            for batch in batched(in_db, 100_000):  # each look-up reads all the hashes
                counted = self.existing(db, [entry[0] for _, entry in batch])
                rest = (entry for _, entry in batch if entry[0] not in counted)
                yield db, [(*e[:3], e[3] and e[3] - moved, UNKNOWN_IDLE, IN_A_SERVER) for e in rest]


def _what_was_missed(shard: Rdb, code: int, counted: int) -> str:
    """Say how much of the dump was read. Raise if nothing was, or if it cannot be trusted."""
    cause = (
        f"has a record of type or opcode {code}, which keylab does not know and the server here "
        "does not load."
    )
    refusal = f"{cause} {_how_to_read(shard)}"
    if not shard.file.checked:
        raise FormatError(f"{shard.file.path} has no checksum, and may be corrupt. It {refusal}")
    if not counted:
        raise FormatError(f"{shard.file.path} {refusal}")
    missed = max(shard.declared_keys - counted, 1)  # later databases have declared nothing yet
    return f"Only a part of the dump could be read: at least {missed:,} keys were not. It {cause}"


def _how_to_read(shard: Rdb) -> str:
    return (
        f"To read all of the dump, name the program of {shard.version} with binary= or "
        "KEYLAB_SERVER, on a machine with the memory to load it."
    )


@contextmanager
def _refusing_damage(file: DumpFile) -> Iterator[None]:
    try:
        yield
    except MALFORMED:
        cause = "is cut short or damaged"
        if file.checked:
            cause = "has a right checksum, but is written in a form that keylab does not know"
        raise FormatError(f"{file.path} {cause} (near byte {file.data.tell():,})") from None


def _hashed(db: int, names: list[bytes]) -> np.ndarray:
    return np.fromiter(map(hash, names), np.int64, len(names)) ^ db


def _facts(shards: list[Rdb]) -> Facts:
    used = [shard.file.used_memory for shard in shards]
    unchecked = not all(shard.file.checked for shard in shards)
    return Facts(
        "dump",
        shards[0].version,
        now=min(shard.file.written for shard in shards),
        nodes=len(shards),
        clustered=len(shards) > 1,
        used_memory=sum(used) if all(used) else None,
        fullest=max(used),
        not_data={"the empty server": EMPTY_SERVER_BYTES * len(shards)},
        has_field_ttls=is_from(shards[0].version, redis=(7, 4), valkey=(9, 0)),
        no_idle_times="a dump has them only under an LRU policy. Audit the running primary",
        unchecked=unchecked,
        blind_spots=[LACKS_WRITES] if any(shard.file.lacks_writes for shard in shards) else [],
        notes=[NO_CHECKSUM, NO_COMMANDS] if unchecked else [NO_COMMANDS],
    )
