"""How a benchmark reports, and the outside tools that some of them use."""

import shutil
import subprocess
import time

from keylab import units
from keylab.servers.wire import pack

BENCHMARKS = []


def section(heading):
    """A decorator for the benchmarks whose rows stand under this heading."""

    def register(function):
        function.heading = heading
        BENCHMARKS.append(function)
        return function

    return register


def at_least(work, against, ratio, target):
    return work, against, f"{units.number(ratio)}×", f"≥ {target:,}×", _met(ratio >= target)


def at_most(work, against, value, target, unit="×"):
    return (
        work,
        against,
        f"{units.number(value)}{unit}",
        f"≤ {units.number(target)}{unit}",
        _met(value <= target),
    )


def within(work, against, ours, theirs, percent):
    off = (ours / theirs - 1) * 100
    return work, against, f"{off:+.2f}%", f"± {percent}%", _met(abs(off) <= percent)


def _met(met):
    return "met" if met else "**missed**"


def gain(result, ours, theirs, operation=None, metric="latency_us", size=None):
    return result.value(theirs, operation, metric, size) / result.value(
        ours, operation, metric, size
    )


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def tool(name, r, *args, **options):
    program = shutil.which(f"redis-{name}") or shutil.which(f"valkey-{name}")
    assert program, f"this benchmark needs redis-{name} on PATH"
    command = [program, "-s", r.process.socket_path, *map(str, args)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def write_commands(file, commands):
    file.writelines(map(pack, commands))
    file.flush()


def pipe(r, file):
    file.seek(0)
    tool("cli", r, "--pipe", stdin=file)
