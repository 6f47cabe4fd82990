"""The lab against the fastest way to do the same work."""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import keylab
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.lab.check import missing_commands
from keylab.lab.layouts.loading import load
from tests.benchmarks.targets import at_most, pipe, seconds, section, write_commands
from tests.support import ROOT

benchmark = section("The lab's own speed")

MILLION = 1_000_000
CLI = "`redis-cli --pipe`"
ONE_VALUE = records.Records([{"owner": 7 * n} for n in range(1, 101)])
# One layout for each different way of loading, and the size that makes 1M items.
LOADS = [
    *((reminders.Reminders(), layout, MILLION) for layout in reminders.Reminders.layouts),
    (reminders.Reminders(), reminders.SortedSetWithLastSeen, MILLION),
    (sets.Duplicates(), sets.OnePass, MILLION // 300),
    (sets.Equality(["equal"]), sets.SinterCard, MILLION // 2),
    (sets.Equality(["equal"]), sets.Digest, MILLION // 2),
    *(
        (activity.Activity(), layout, MILLION)
        for layout in (activity.FoundByKeys, activity.FieldExpiry, activity.Indexed)
    ),
    *((timers.Recurring(), layout, MILLION) for layout in timers.Recurring.layouts),
    *((timers.Likes(), layout, MILLION) for layout in (timers.ShadowKeys, timers.WriteBehind)),
    *((directory.Staff(), layout, MILLION) for layout in (directory.Directory, directory.NoIndex)),
    *((records.Records(), layout, MILLION) for layout in records.Records().layouts),
    (records.Records(), records.CompressedString, MILLION),
    (ONE_VALUE, records.PlainValue, MILLION),
]


def load_times(job, layout, size, repeats=3):
    """Median seconds for our loader, and for redis-cli given the same commands ready-made."""
    ours, theirs = [], []
    with tempfile.TemporaryFile() as file:
        with keylab.server() as r:
            write_commands(file, job.build(layout, r).bulk(job.workload(size, 0).items(), size))
        for _ in range(repeats):
            with keylab.server() as r:
                theirs.append(seconds(pipe, r, file))
            with keylab.server() as r:
                ours.append(
                    seconds(lambda r=r: load(r, job.build(layout, r), job.workload(size, 0)))
                )
    return median(ours), median(theirs)


@benchmark
def loading():
    ratios = {}
    for job, layout, size in LOADS:
        with keylab.server() as r:
            if missing_commands(r, job.needs(layout)):
                continue
        ours, theirs = load_times(job, layout, size)
        ratios[f"{job.name}, `{layout.__name__}`"] = ours / theirs
    middle = median(ratios.values())
    yield at_most(f"loading 1M items, the median of {len(ratios)} loaders: time", CLI, middle, 1.5)
    for name, ratio in ratios.items():
        yield at_most("the same", CLI, ratio, 1.5, case=name)


def compare_in_own_process(size):
    """Seconds and peak memory of a whole compare."""
    program = (
        "import keylab, resource, time; from keylab.jobs import reminders; "
        "compare = keylab.compare\n"
        f"start = time.perf_counter(); compare(reminders, [reminders.SortedSet], [{size}])\n"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    # Through a shell's fork, since on Linux a process inherits the peak of the one it replaces.
    command = ["sh", "-c", '"$0" -c "$1"; exit', sys.executable, program]
    return map(float, subprocess.run(command, check=True, capture_output=True).stdout.split())


@benchmark
def whole_compare():
    _, piped = load_times(reminders.Reminders(), reminders.SortedSet, MILLION)
    time_1m, peak_1m = compare_in_own_process(MILLION)
    time_10m, peak_10m = compare_in_own_process(10 * MILLION)
    yield at_most("a whole `compare` of `SortedSet` at 1M: time", CLI, time_1m / piped, 3)
    yield at_most("the same at 10M: the lab's peak memory", "at 1M", peak_10m / peak_1m, 1.5)
    yield at_most("the same at 10M: time", "at 1M", time_10m / time_1m, 13)


@benchmark
def explorer():
    def setup(r):
        r.set("n", 0)

    def client(r):
        for _ in range(3):
            r.incr("n")

    def invariant(r, results):
        assert int(r.get("n")) <= 9

    def plainly(r):
        for _ in range(1680):  # the orders of three clients' three steps
            r.flushall()
            setup(r)
            invariant(r, [client(r) for _ in range(3)])

    ratios = []
    for _ in range(3):
        with keylab.server() as r:
            ratios.append(
                seconds(keylab.explore, setup, [client] * 3, invariant) / seconds(plainly, r)
            )
    yield at_most(
        "a schedule of `explore`: time", "the same commands, sent plainly", median(ratios), 3
    )
    found = []
    taken = seconds(lambda: found.append(keylab.explore(setup, [client] * 3, invariant, crashes=1)))
    assert found[0].ok
    yield at_most(
        f"3 clients, 3 steps, 1 crash: all {found[0].schedules:,} schedules",
        "the clock",
        taken,
        60,
        " s",
    )


@benchmark
def advice_time():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "people.csv")
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow([*directory.FIELDS, "note"])
            writer.writerows(
                (*person, "n" * (int(person[0]) % 130))
                for person in directory.invented_people(1_000_000)
            )
        taken = seconds(keylab.advise, path, key="national_code", size="100M")
    yield at_most("`advise`, a CSV of 1M records, for 100M", "the clock", taken, 60, " s")


RELEASE_0_5 = "ceaea1a"
FIRST_ANSWERS = {
    "the README's `compare`": "from keylab.jobs import reminders; import keylab; "
    "keylab.compare(reminders, sizes=['10k']).verdict(max_memory='500kB', rtt_ms=0.5)",
    "`keylab advise`, a CSV of 200 rows, for 100M": "from keylab.cli import main; "
    "main(['advise', 'people.csv', '--key', 'national_code', '--size', '100M'])",
}


@benchmark
def first_answers():
    """Each is a whole process. The earlier release comes from the repository's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE_0_5, "lib"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        rows = (ROOT / "data/people.csv").read_bytes().splitlines(keepends=True)
        Path(folder, "people.csv").write_bytes(b"".join(rows[:201]))

        def taken(program, root):
            options = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(Path(root, "lib"))}}
            return seconds(subprocess.check_output, [sys.executable, "-c", program], **options)

        for work, program in FIRST_ANSWERS.items():
            pairs = [(taken(program, ROOT), taken(program, folder)) for _ in range(3)]
            ours, theirs = map(median, zip(*pairs, strict=True))
            yield at_most(f"{work}: time", "release 0.5.0", ours / theirs, 0.6)
            yield at_most(f"{work}: time", "the clock", ours, 5, " s")
