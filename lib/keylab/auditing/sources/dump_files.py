"""Open a dump's file safely, and hand it to a private server where keylab can't read it itself."""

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
from redis import RedisError

from keylab.errors import FormatError
from keylab.layout import Client
from keylab.servers.single import Server, server
from keylab.servers.wire import pack

CHUNK, GZIP = 2**22, b"\x1f\x8b"
CRC = anycrc.Model("CRC64-REDIS")
NO_CHECKSUM = bytes(8)  # as written under `rdbchecksum no`
HEADER_BYTES, BASE_FIELD = 512, b"\xfa\x08aof-base\xc0\x01"
MARK_BYTES = 40  # that `redis-cli --rdb -` leaves after the checksum
# The last opcode and the checksum. They are followed by nothing, by redis-cli's mark, or by the
# commands or the annotation of an append-only file.
ENDING = re.compile(rb"\xff(?=.{8}(?:\Z|[0-9a-f]{40}\Z|\*\d+\r\n\$|#TS:))", re.DOTALL)
# Loading a dump drops the keys that have expired since. Loading an append-only file does not, so
# the dump becomes the base of one, and this script in its tail moves the expiry times on.
KEEP_KEYS_ALIVE = """
for db = 0, 1023 do
  redis.call('SELECT', db)
  local cursor = '0'
  repeat
    local page = redis.call('SCAN', cursor, 'COUNT', 1000)
    cursor = page[1]
    for _, key in ipairs(page[2]) do
      if redis.call('PEXPIRETIME', key) > 0 then redis.call('EXPIRE', key, 86400) end
    end
  until cursor == '0'
end
"""


class DumpFile(NamedTuple):
    path: Path
    data: mmap.mmap  # unpacked
    end: int  # the offset after the last opcode, where the checksum starts
    checked: bool  # whether it has a checksum, which then holds
    lacks_writes: bool = False  # whether it is only the start of an append-only file or folder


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
        raise FormatError(f"{path} is not a file: name a dump, all the shards' dumps, or a URL")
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
    is_base = BASE_FIELD in data[:HEADER_BYTES] or ".base.rdb" in path.name
    return DumpFile(
        path,
        data,
        end,
        checked=data[end : end + 8] != NO_CHECKSUM,
        lacks_writes=is_base or data[end + 8 : end + 9] in (b"*", b"#"),
    )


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


def loaded(dump: DumpFile, program: str) -> Server | None:
    """A server that holds the dump, unless the program refuses it."""
    config = {
        "appendonly": True,
        "appendfsync": "no",
        "auto-aof-rewrite-percentage": 0,
        "databases": 1_024,
        "enable-debug-command": "local",
        "sanitize-dump-payload": "yes",
        "crash-log-enabled": False,  # a bad dump can crash the server, which can then hang on this
    }
    # It gets 5 s to load the dump, and 1 s more for each megabyte.
    copy = server(config, program, socket_timeout=5 + dump.end / 1e6)
    client: Client = copy
    try:
        client.ping()  # it listens before it has made these files
        [base] = copy.process.folder.glob("*/*.base.rdb")
        [tail] = copy.process.folder.glob("*/*.incr.aof")
        base.write_bytes(memoryview(dump.data)[: dump.end + 8])
        tail.write_bytes(pack(("EVAL", KEEP_KEYS_ALIVE, 0)))
        client.execute_command("DEBUG", "LOADAOF")
    except RedisError:
        copy.close()
        return None
    return copy
