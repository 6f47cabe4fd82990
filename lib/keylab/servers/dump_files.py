"""Open a dump's file safely, and read what its header says."""

import gzip
import mmap
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import anycrc

from keylab.errors import FormatError

CHUNK, GZIP = 2**22, b"\x1f\x8b"
CRC = anycrc.Model("CRC64-REDIS")
NO_CHECKSUM = bytes(8)  # as written under `rdbchecksum no`
HEADER_BYTES = 512
LACKS_WRITES = (
    "This is only the snapshot at the start of an append-only file, so every later write is "
    "missing. For all the data, take a dump with `redis-cli --rdb dump.rdb`."
)
MARK_BYTES = 40  # that `redis-cli --rdb -` leaves after the checksum
# The last opcode and the checksum. They are followed by nothing, by redis-cli's mark, or by the
# commands or the annotation of an append-only file.
ENDING = re.compile(rb"\xff(?=.{8}(?:\Z|[0-9a-f]{40}\Z|\*\d+\r\n\$|#TS:))", re.DOTALL)


class DumpFile(NamedTuple):
    path: Path
    data: mmap.mmap  # unpacked
    end: int  # the offset after the last opcode, where the checksum starts
    checked: bool  # whether it has a checksum, which then holds
    lacks_writes: bool = False  # whether it is only the start of an append-only file or folder

    @property
    def version(self) -> str:
        """Of the server that wrote it, such as "Redis 7.0.15"."""
        for name, program in ((b"valkey-ver", "Valkey"), (b"redis-ver", "Redis")):
            if release := _field(self.data, name, rb"\d{1,4}(\.\d{1,4})*"):
                return f"{program} {release.decode()}"
        return "an unnamed server"

    @property
    def used_memory(self) -> int:
        """The bytes that this server used, or 0 if the dump does not say."""
        return int(_field(self.data, b"used-mem", rb"\d{1,14}") or 0)

    @property
    def written(self) -> int:
        """The Unix time at which it was written. Without one in its header, that of its file."""
        return int(_field(self.data, b"ctime", rb"\d{1,10}") or self.path.stat().st_mtime)


def is_a_dump(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith((b"REDIS", b"VALKEY", GZIP))


def mapped(path: Path) -> DumpFile:
    """The dump, unpacked and with its checksum verified. It outlives the file being replaced."""
    if path.is_dir():
        raise FormatError(
            f"{path} is a folder, and no dump. If it holds append-only files, take a dump with "
            "`redis-cli --rdb dump.rdb`, since their base file lacks the later writes."
        )
    if not path.is_file():
        shown = "A URL" if re.search("@|:/", str(path)) else path  # which may hold a password
        raise FormatError(f"{shown} is not a file: name a dump, or for an audit a URL")
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if file.read(2) == GZIP:
            file = stack.enter_context(tempfile.TemporaryFile())
            try:
                with gzip.open(path) as zipped:
                    shutil.copyfileobj(zipped, file)
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise FormatError(f"{path} is a gzip file that is cut short or damaged") from None
        file.seek(0)
        if not (header := re.fullmatch(rb"REDIS(\d{4})|VALKEY(\d{3})", file.read(9))):
            raise FormatError(f"{path} is not a Redis dump, nor a gzipped one")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if int(header[1] or header[2]) < 5:  # checksums came with version 5
            return DumpFile(path, data, len(data), False)
        # Most dumps end with their file, and need not be searched for their end.
        last = ENDING.finditer(data, len(data) - 9 - MARK_BYTES)
        end = _first_sound(file, last) or _first_sound(file, ENDING.finditer(data))
    if not end:
        raise FormatError(f"{path} is cut short or damaged: its checksum is wrong")
    # A replica may keep the dump that it was sent as its base, and then only the name shows it.
    is_base = _field(data, b"aof-base", rb"1") or ".base.rdb" in path.name
    return DumpFile(
        path,
        data,
        end,
        checked=data[end : end + 8] != NO_CHECKSUM,
        lacks_writes=bool(is_base) or data[end + 8 : end + 9] in (b"*", b"#"),
    )


def _field(data: mmap.mmap, name: bytes, form: bytes) -> bytes:
    """A field of the header, if it has this form. It is a short text, or a packed integer."""
    _, _, rest = data[:HEADER_BYTES].partition(b"\xfa%c%b" % (len(name), name))
    if rest[:1] >= b"\xc0":
        text = b"%d" % int.from_bytes(rest[1 : 1 + 2 ** (rest[0] & 3)], "little", signed=True)
    else:
        text = rest[1 : 1 + int.from_bytes(rest[:1])]
    return text if re.fullmatch(form, text) else b""


def _first_sound(file: IO[bytes], endings: Iterable[re.Match[bytes]]) -> int | None:
    """The first of these endings whose checksum is right, or was switched off."""
    file.seek(0)
    crc = 0
    for ending in endings:
        while chunk := file.read(min(CHUNK, ending.end() - file.tell())):
            crc = CRC.calc(chunk, crc)
        if ending.string[ending.end() : ending.end() + 8] in (
            crc.to_bytes(8, "little"),
            NO_CHECKSUM,
        ):
            return ending.end()
    return None
