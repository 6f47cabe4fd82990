"""Open a dump's file safely, and hand it to a private server where keylab can't read it itself."""

import gzip
import mmap
import re
import shutil
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import anycrc
from redis import RedisError

from keylab.errors import FormatError
from keylab.layout import Client
from keylab.servers.single import Server, server
from keylab.servers.wire import pack

CHUNK, GZIP = 2**22, b"\x1f\x8b"
CRC = anycrc.Model("CRC64-REDIS")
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


def is_a_dump(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith((b"REDIS", b"VALKEY", GZIP))


def mapped(path: Path) -> mmap.mmap:
    """The dump, unpacked and with its checksum verified. It outlives the file being replaced."""
    if path.exists() and not path.is_file():
        raise FormatError(f"{path} is not a file: name a dump, or the dumps of all the shards")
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
        if int(header[1] or header[2]) >= 5 and not _checksum_holds(file):
            raise FormatError(f"{path} is cut short or damaged: its checksum is wrong")
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _checksum_holds(file: IO[bytes]) -> bool:
    """With `rdbchecksum no`, zeros stand in its place."""
    file.seek(-9, 2)
    if file.read() == b"\xff" + bytes(8):
        return True
    file.seek(0)
    remainder = 0
    while chunk := file.read(CHUNK):
        remainder = CRC.calc(chunk, remainder)
    return remainder == 0  # as it is for any data followed by its own checksum


def loaded(dump: mmap.mmap, program: str) -> Server | None:
    """A server that holds the dump, unless the program refuses it."""
    config = {
        "appendonly": True,
        "appendfsync": "no",
        "auto-aof-rewrite-percentage": 0,
        "databases": 1_024,
        "enable-debug-command": "local",
        "sanitize-dump-payload": "yes",
    }
    copy = server(config, program)
    client: Client = copy
    try:
        client.ping()  # it listens before it has made these files
        [base] = copy.process.folder.glob("*/*.base.rdb")
        [tail] = copy.process.folder.glob("*/*.incr.aof")
        base.write_bytes(dump)
        tail.write_bytes(pack(("EVAL", KEEP_KEYS_ALIVE, 0)))
        client.execute_command("DEBUG", "LOADAOF")
    except RedisError:
        copy.close()
        return None
    return copy
