"""Load a copy of a dump into a private server, which never sees the file itself."""

from pathlib import Path
from typing import Any

import psutil
import redis

from keylab import units
from keylab.errors import FormatError, TooBig
from keylab.servers.dump_files import DumpFile
from keylab.servers.processes import Process

# A server that is to load a dump must be started with these.
FOR_LOADING = {
    "dbfilename": "dump.rdb",
    "enable-debug-command": "local",
    "sanitize-dump-payload": "yes",
    "crash-log-enabled": False,  # a bad dump can crash the server, which can then hang on this
}
HEADROOM = 1.5  # for the copy of the file, which may be in memory too, and for work on the data
MEMORY_PER_BYTE = 10  # of a dump that does not say what its server used


def load(process: Process, dump: DumpFile, copy: Path, *how: str) -> None:
    """Write the dump to `copy`, and have the server read it with the DEBUG subcommand `how`."""
    needed = HEADROOM * max(dump.used_memory or MEMORY_PER_BYTE * dump.end, dump.end)
    if needed > (free := free_memory()):
        raise TooBig(
            f"Loading {dump.path} needs about {units.memory(needed)} of memory, and this machine "
            f"has {units.memory(free)} free. An audit can read it without loading it."
        )
    # The timeout is for a server that hangs on a damaged dump.
    options: dict[str, Any] = {"protocol": 2, "socket_timeout": 5 + needed / 1e6, "retry": None}
    with redis.Redis(unix_socket_path=process.socket_path, **options) as loader:
        loader.ping()  # It listens before it has finished starting, and looking for a dump.
        lines_before = len(process.log())
        copy.write_bytes(memoryview(dump.data)[: dump.end + 8])
        try:
            loader.execute_command("DEBUG", *how)
        except redis.RedisError:
            warnings = (line.partition(" # ")[2] for line in process.log()[lines_before:])
            reason = next(filter(None, warnings), "it stopped or hung").rstrip(".")
            raise FormatError(
                f"The server cannot load {dump.path}, a dump from {dump.version}: {reason}. "
                "To try another release, name its program with binary= or KEYLAB_SERVER."
            ) from None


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
