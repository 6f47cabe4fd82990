"""The decoder passes over streams, so a private server loads the dump and is read for them."""

import shutil
from typing import BinaryIO

from redis import RedisError

from keylab.lab.machine import free_memory
from keylab.layout import Client
from keylab.servers.processes import Binary
from keylab.servers.single import Server, server
from keylab.servers.wire import pack

MOST_MEMORY = 500_000_000
KEEP_STREAMS_ALIVE = """
local cursor = '0'
repeat
  local page = redis.call('SCAN', cursor, 'COUNT', 1000, 'TYPE', 'stream')
  cursor = page[1]
  for _, key in ipairs(page[2]) do
    if redis.call('PEXPIRETIME', key) > 0 then redis.call('EXPIRE', key, 86400) end
  end
until cursor == '0'
"""


def loaded(
    dump: BinaryIO, used_memory: int | None, dbs: list[int], binary: Binary
) -> Server | None:
    """A server that holds the dump, unless it is too large, too new or needs a module."""
    if used_memory is None or used_memory > min(MOST_MEMORY, free_memory() / 4):
        return None
    # Loading a dump drops the keys that have expired since. Loading an append-only file does not,
    # so the dump becomes the base of one, whose tail moves the expiry times on.
    config = {
        "appendonly": True,
        "appendfsync": "no",
        "auto-aof-rewrite-percentage": 0,
        "databases": max(dbs[-1] + 1, 1_024),
        "enable-debug-command": "local",
        "sanitize-dump-payload": "yes",
    }
    copy = server(config, binary)
    try:
        copy.ping()  # it listens before it has made these files
        [base] = copy.process.folder.glob("*/*.base.rdb")
        [tail] = copy.process.folder.glob("*/*.incr.aof")
        dump.seek(0)
        with base.open("wb") as file:
            shutil.copyfileobj(dump, file)
        tail.write_bytes(
            b"".join(pack(("SELECT", db)) + pack(("EVAL", KEEP_STREAMS_ALIVE, 0)) for db in dbs)
        )
        client: Client = copy
        client.execute_command("DEBUG", "LOADAOF")
    except RedisError:
        copy.close()
        return None
    return copy
