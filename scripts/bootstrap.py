"""Create .venv from the lock file, and install a server if there is none. Safe to run again."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"

# None of these starts a service. Debian's redis-server would, so take redis-tools, which holds
# the same program under another name.
SERVER_PACKAGES = {
    "apt-get": ["install", "-y", "--no-install-recommends", "redis-tools"],
    "brew": ["install", "redis"],
    "dnf": ["install", "-y", "valkey"],
    "pacman": ["-S", "--noconfirm", "valkey"],
    "apk": ["add", "redis"],
    "zypper": ["install", "-y", "redis"],
}
TRY_THE_SERVER = """
import keylab, sys
try:
    keylab.server().close()
except keylab.ServerError as error:
    sys.exit(str(error))
"""


def run(*command: object) -> None:
    words = [str(word) for word in command]
    print("+", shlex.join(words), flush=True)
    if subprocess.run(words, cwd=ROOT).returncode:
        sys.exit("Set-up stopped: the command above failed.")


def install(manager: str, *arguments: str) -> None:
    sudo = ["sudo"] if os.geteuid() and manager != "brew" and shutil.which("sudo") else []
    if manager == "apt-get":
        run(*sudo, manager, "update")
    run(*sudo, manager, *arguments)


def make_environment() -> None:
    stamp = VENV / "installed"
    inputs = [(ROOT / name).read_text() for name in ("requirements.lock", "pyproject.toml")]
    wanted = hashlib.sha256(repr([str(ROOT), inputs]).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not importlib.util.find_spec("ensurepip") and shutil.which("apt-get"):
        install("apt-get", "install", "-y", f"python3.{sys.version_info.minor}-venv")
    run(sys.executable, "-m", "venv", VENV)
    pip = [VENV / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps"]
    run(*pip, "-r", "requirements.lock")
    run(*pip, "--no-build-isolation", "--editable", ".")
    stamp.write_text(wanted)


def have_server() -> bool:
    path = os.pathsep.join([os.environ["PATH"], str(VENV / "bin")])
    if any(shutil.which(name, path=path) for name in ("redis-server", "valkey-server")):
        return True
    if program := shutil.which("redis-check-rdb"):  # acts as the server when called by that name
        link = VENV / "bin/redis-server"
        link.unlink(missing_ok=True)
        link.symlink_to(program)
    return program is not None


def provide_server() -> None:
    if os.environ.get("KEYLAB_SERVER") or have_server():
        return
    if manager := next(filter(shutil.which, SERVER_PACKAGES), None):
        install(manager, *SERVER_PACKAGES[manager])
    if not have_server():
        sys.exit("Put redis-server 7.0+ or valkey-server 8+ on PATH, then run this again.")


def provide_browser() -> None:
    """Install Chromium on Debian. The browser tests are skipped where there is none."""
    if not shutil.which("chromium") and platform.system() == "Linux":  # noqa: SIM102
        if platform.freedesktop_os_release()["ID"] == "debian":  # Ubuntu's package is a snap
            install("apt-get", "install", "-y", "--no-install-recommends", "chromium")


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("keylab needs Python 3.11 or later. Name one: make lab PYTHON=python3.12")
    make_environment()
    provide_server()
    if "--browser" in sys.argv:
        provide_browser()
    sys.exit(subprocess.run([VENV / "bin/python", "-c", TRY_THE_SERVER]).returncode)
