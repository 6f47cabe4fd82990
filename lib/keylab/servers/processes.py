"""Find a server program and run it as a private process that cannot outlive its owner."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import IO, Any

from keylab.errors import ServerError

Binary = str | os.PathLike[str] | None

HOW_TO_INSTALL = (
    "Install Redis 7.0+ or Valkey 8+: `brew install redis`, your system's package if it is that "
    "recent, or `conda install -c conda-forge redis-server`. "
    "To use one that is not on PATH, pass binary= or set KEYLAB_SERVER."
)
MAX_SOCKET_PATH = 100  # Linux holds 107 bytes, macOS 103
START_SECONDS = 30
MOST_LOG_BYTES = 2**20


def find_binary(binary: Binary = None) -> str:
    named = binary or os.environ.get("KEYLAB_SERVER")
    names = [os.fspath(named)] if named else ["redis-server", "valkey-server"]
    path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.prefix, "bin"))])
    # Symlinks stay unresolved: Debian's program acts according to the name it is called by.
    found = [str(Path(hit).absolute()) for name in names if (hit := shutil.which(name, path=path))]
    if not found:
        raise ServerError(
            f"keylab needs a real server, and found no {' or '.join(names)}. {HOW_TO_INSTALL}"
        )
    for program in found:
        if _version(program) >= (7, 0):
            return program
    version = ".".join(map(str, _version(found[0])))
    raise ServerError(f"{found[0]} is version {version}, which is too old. {HOW_TO_INSTALL}")


@cache
def _version(program: str) -> tuple[int, ...]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30)
    if not (version := re.search(r" v=(\d+)\.(\d+)\.(\d+)", said.stdout)):
        raise ServerError(f"{program} is not a Redis or Valkey server. {HOW_TO_INSTALL}")
    return tuple(map(int, version.groups()))


class Process:
    """A running server with a folder of its own, which only its owner can enter."""

    def __init__(self, binary: Binary, settings: Mapping[str, Any]) -> None:
        program = find_binary(binary)
        lines = [_config_line(name, value) for name, value in settings.items()]
        short_enough = len(os.fsencode(tempfile.gettempdir())) + 25 <= MAX_SOCKET_PATH
        self.folder = Path(tempfile.mkdtemp(prefix="keylab-", dir=None if short_enough else "/tmp"))
        self.socket_path = str(self.folder / "socket")
        own = {"dir": self.folder, "unixsocket": self.socket_path, "unixsocketperm": 700}
        lines += [_config_line(name, value) for name, value in own.items()]
        config = self.folder / "server.conf"
        config.write_text("".join(lines))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        supervisor = subprocess.Popen(
            ["sh", Path(__file__).with_name("supervise.sh"), self.folder, program, config],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # out of reach of a kernel interrupt
        )
        self.stop = weakref.finalize(self, _stop, supervisor, self._log, os.getpid())
        if not self._listens(supervisor):
            said = self.log()[-3:]
            self.stop()
            raise ServerError(f"The server did not start: {' '.join(said)}")

    def log(self) -> list[str]:
        """The lines that the server has printed. They outlast a crash, but not `stop`."""
        said = os.pread(self._log.fileno(), MOST_LOG_BYTES, 0)
        return list(filter(None, said.decode(errors="replace").splitlines()))

    def _listens(self, supervisor: subprocess.Popen[bytes]) -> bool:
        deadline = time.monotonic() + START_SECONDS
        while supervisor.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self.socket_path) == 0:
                    return True
            time.sleep(0.002)
        return False


def _stop(supervisor: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not stop its parent's server
        # A line ends the wait even while a forked child holds the pipe open.
        supervisor.communicate(b"\n")
    log.close()


def _config_line(name: str, value: Any) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+", name):
        raise ValueError(f"{name!r} is not the name of a server setting")
    text = ("yes" if value else "no") if isinstance(value, bool) else str(value)
    quoted = re.sub(rb"[^\w ./-]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(text))
    return f'{name} "{quoted.decode()}"\n'
