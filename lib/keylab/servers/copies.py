"""Start a private server on a copy of a dump. It never sees the file itself.

Loading a dump drops the keys that have expired since. Loading an append-only file does not, so the
copy becomes the base of one, and a script in its tail moves the expiry times on.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
import redis

from keylab import units
from keylab.errors import FormatError, TooBig
from keylab.servers.dump_files import DumpFile
from keylab.servers.processes import Binary, Process
from keylab.servers.wire import pack

FOR_LOADING = {
    "appendonly": True,
    "enable-debug-command": "local",
    "sanitize-dump-payload": "yes",
    "crash-log-enabled": False,  # a bad dump can crash the server, which can then hang on this
}
MOVE_EXPIRIES = Path(__file__).with_name("move_expiries.lua")
SEE_EXPIRED_FIELDS = ("DEBUG", "SET-ALLOW-ACCESS-EXPIRED")  # other servers than Redis 8 ignore it
HEADROOM = 1.5  # for the copy of the file, which may be in memory too, and for work on the data
MEMORY_PER_BYTE = 10  # of a dump that does not say what its server used


def holding(dump: DumpFile, config: Mapping[str, Any], binary: Binary, then: float) -> Process:
    """A server with the dump's data, and the TTLs that it had at the Unix time `then`."""
    needed = HEADROOM * max(dump.used_memory or MEMORY_PER_BYTE * dump.end, dump.end)
    if needed > (free := free_memory()):
        raise TooBig(
            f"Loading {dump.path} needs about {units.memory(needed)} of memory, and this machine "
            f"has {units.memory(free)} free. An audit can read it without loading it."
        )
    process = Process(binary, {**config, **FOR_LOADING})
    # The timeout is for a server that hangs on a damaged dump.
    options: dict[str, Any] = {"protocol": 2, "socket_timeout": 5 + needed / 1e6, "retry": None}
    r = redis.Redis(unix_socket_path=process.socket_path, **options)
    with ExitStack() as on_failure, r:
        on_failure.callback(process.stop)
        copy = _load(r, process, dump, then)
        if str(config.get("appendonly")).lower() not in ("true", "yes"):
            r.config_set("appendonly", "no")
            copy.unlink()
        # An audit of the copy must find no trace of the loading.
        r.script_flush()
        r.config_resetstat()
        r.slowlog_reset()
        on_failure.pop_all()
    return process


def _load(r: redis.Redis, process: Process, dump: DumpFile, then: float) -> Path:
    """Have the server read the dump from a copy, whose path is returned."""
    r.ping()  # It listens before it has made these files.
    [base], [tail] = process.folder.glob("*/*.base.*"), process.folder.glob("*/*.incr.aof")
    base.write_bytes(memoryview(dump.data)[: dump.end + 8])
    move = pack(("EVAL", MOVE_EXPIRIES.read_bytes(), 0, round(then * 1_000)))
    tail.write_bytes(pack((*SEE_EXPIRED_FIELDS, 1)) + move + pack((*SEE_EXPIRED_FIELDS, 0)))
    lines_before = len(process.log())
    try:
        r.execute_command("DEBUG", "LOADAOF")
    except redis.RedisError:
        warnings = (line.partition(" # ")[2] for line in process.log()[lines_before:])
        reason = next(filter(None, warnings), "it stopped or hung").rstrip(".")
        raise FormatError(
            f"The server cannot load {dump.path}, a dump from {dump.version}: {reason}. "
            "To try another release, name its program with binary= or KEYLAB_SERVER."
        ) from None
    return base


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    # A container's limit is invisible to psutil. Its page cache can be reclaimed, so isn't counted.
    group = Path("/sys/fs/cgroup")
    if (group / "memory.max").exists() and (
        limit := (group / "memory.max").read_text().strip()
    ).isdigit():
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        free = min(free, int(limit) - int(used["anon"]))
    return free
