"""How a benchmark reports, and the outside tools that some of them use."""

import shutil
import subprocess
import time
from collections import defaultdict
from typing import NamedTuple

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


class Row(NamedTuple):
    """A figure. Rows of one `work` and `against` are alike, and differ in `case`."""

    work: str
    against: str
    measured: str
    target: str = ""
    shortfall: float = 0  # by how much it misses the target; negative if it has room to spare
    case: str = ""


def at_least(work, against, ratio, target, case=""):
    return Row(work, against, f"{units.number(ratio)}×", f"≥{target:,}×", target - ratio, case)


def at_most(work, against, value, target, unit="×", case=""):
    measured, most = (f"{units.number(each)}{unit}" for each in (value, target))
    return Row(work, against, measured, f"≤{most}", value - target, case)


def within(work, against, ours, theirs, percent, case=""):
    off = (ours / theirs - 1) * 100
    return Row(work, against, f"{off:+.2f}%", f"±{percent}%", abs(off) - percent, case)


def table_lines(rows):
    """The lines of docs/figures.md: of like rows, the worst and every other miss."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.work, row.against].append(row)
    for group in groups.values():
        worst, *rest = sorted(group, key=lambda row: row.shortfall, reverse=True)
        yield _line(worst, f", worst of {len(group)}" if rest else "")
        yield from (_line(row) for row in rest if _missed(row))


def _line(row, among=""):
    work = row.work + among + (f" ({row.case})" if row.case else "")
    target = f"{row.target} **missed**" if _missed(row) else row.target
    return f"| {work} | {row.against} | {row.measured} | {target} |"


def _missed(row):
    return not row.shortfall <= 0  # so that a figure which is not a number misses too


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
