"""Hand a dump to a private server, where keylab can't read it itself."""

from keylab.errors import FormatError, TooBig
from keylab.servers.copies import FOR_LOADING, load
from keylab.servers.dump_files import DumpFile
from keylab.servers.single import Server, server
from keylab.servers.wire import pack

APPEND_ONLY = {
    "appendonly": True,
    "appendfsync": "no",
    "auto-aof-rewrite-percentage": 0,
    "databases": 1_024,
}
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


def loaded(dump: DumpFile, program: str) -> Server | None:
    """A server that holds all of the dump's keys, unless it is too large or the program refuses."""
    copy = server(FOR_LOADING | APPEND_ONLY, program)
    copy.ping()  # it listens before it has made these files
    [base] = copy.process.folder.glob("*/*.base.rdb")
    [tail] = copy.process.folder.glob("*/*.incr.aof")
    tail.write_bytes(pack(("EVAL", KEEP_KEYS_ALIVE, 0)))
    try:
        load(copy.process, dump, base, "LOADAOF")
    except (FormatError, TooBig):
        copy.close()
        return None
    return copy
