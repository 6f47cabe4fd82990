"""The lab's figures against independent tools, and its tie rule against known truths."""

import subprocess
import sys
import tempfile
import time
from statistics import median

import keylab
from keylab.jobs import reminders, sets
from keylab.lab.layouts.loading import load
from keylab.lab.timing.stopwatch import Series, Stopwatch
from tests.benchmarks.real_loads import forecast_errors
from tests.benchmarks.targets import at_most, pipe, section, tool, within, write_commands
from tests.crosschecks import longest_ping, settle_by_reading

benchmark = section("The lab against other tools")


def lab_figure(r, function, metric):
    """What `compare` would report for this call."""

    stopwatch = Stopwatch(r)
    series = Series(lambda calls: stopwatch.time([function] * calls)[0], 1000, 25, 3)
    for round_number in range(1, 26):
        series.take(round_number)
    return median(series.samples[metric])


@benchmark
def server_time():
    with keylab.server() as r:
        workload = reminders.Reminders().workload(100_000, 0)
        load(r, reminders.SortedSet(r), workload)
        for command in (
            ("ZSCORE", "reminders:due", workload.ids[5]),
            ("ZRANGE", "reminders:due", 0, 99),
            ("ZRANGE", "reminders:due", 0, 9999),
        ):
            ours, theirs = [], []
            for _ in range(5):
                ours.append(lab_figure(r, lambda c=command: r.execute_command(*c), "server_us"))
                r.config_resetstat()
                tool("benchmark", r, "-c", 1, "-n", int(min(20_000, 2e5 / ours[0])), "-q", *command)
                row = r.info("commandstats")[f"cmdstat_{command[0].lower()}"]
                theirs.append(row["usec"] / row["calls"])
            name = command[0] + (f" of {command[-1] + 1:,}" if command[0] == "ZRANGE" else "")
            yield within(
                "`server_us`",
                "commandstats under redis-benchmark",
                median(ours),
                median(theirs),
                20,
                name,
            )


@benchmark
def stall():
    with keylab.server() as r:
        load(
            r, sets.SinterCard(r), sets.Equality(["equal", "one_in_common"]).workload(1_000_000, 0)
        )
        # Each follows a short command, so that the longest has to be picked out.
        long_steps = {
            "command": lambda: (r.ping(), r.sintercard(2, ["sets:base", "sets:equal"])),
            "script": lambda: (r.ping(), sets.equal(r, "sets:base", "sets:equal")),
            "MULTI": lambda: (r.ping(), sets.SdiffStoreDel(r).equal("base", "one_in_common")),
        }
        for name, step in long_steps.items():
            ours = lab_figure(r, step, "stall_us")
            theirs = median(longest_ping(r, step) for _ in range(5))
            yield within("`stall_us`", "a second client's PING", ours, theirs, 20, f"a long {name}")


@benchmark
def bytes_per_item():
    job, size = reminders.Reminders(), 1_000_000
    for layout in job.layouts:
        ours = keylab.compare(
            job, [layout], [size], operations=["due_at"], safety=False, rounds=1
        ).value(layout.__name__, metric="bytes")
        with keylab.server() as r, tempfile.TemporaryFile() as file:
            write_commands(file, layout(r).bulk(job.workload(size, 0).items(), size))
            before = r.info("memory")["used_memory"]
            pipe(r, file)
            settle_by_reading(r)
            theirs = r.info("memory")["used_memory"] - before
        yield within(
            "bytes of 1M users",
            "a fresh server loaded by redis-cli",
            ours,
            theirs,
            1,
            f"`{layout.__name__}`",
        )


@benchmark
def forecasts():
    size, options = 3_000_000, {"operations": ["due_at"], "safety": False, "rounds": 1}
    layouts = [reminders.PlainKeys, reminders.JoinedSet, reminders.SortedSet, reminders.Buckets]
    sampled, real = (
        keylab.compare(reminders, layouts, [n], **options) for n in (size // 100, size)
    )
    for name in (layout.__name__ for layout in layouts):
        ours, theirs = (each.value(name, metric="bytes", size=size) for each in (sampled, real))
        yield within("memory of 3M users, from 30k", "a real load", ours, theirs, 2, f"`{name}`")
    for name, forecast, real in forecast_errors(size):
        work = "`advise`, memory of 3M records"
        yield within(work, "a real load", forecast, real, 2, f"`{name}`")


class Copy(reminders.SortedSet):
    bulk = reminders.SortedSet.bulk


class Slower(reminders.SortedSet):
    bulk = reminders.SortedSet.bulk

    def claim_due(self, now, limit=100):
        start = time.perf_counter()
        claimed = super().claim_due(now, limit)
        end = start + 1.2 * (time.perf_counter() - start)
        while time.perf_counter() < end:
            pass
        return claimed


def winners(other):
    options = {"operations": ["claim_due"], "safety": False}
    return [
        keylab.compare(reminders, [reminders.SortedSet, other], [1000], seed=seed, **options).best()
        for seed in range(100)
    ]


@benchmark
def ties():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            named = sum(len(best) == 1 for best in winners(Copy))
        finally:
            busy.kill()
    yield at_most(
        "a layout against its copy, one core busy: winners named", "100 comparisons", named, 2, ""
    )
    missed = sum(best != ["SortedSet"] for best in winners(Slower))
    yield at_most(
        "a layout against itself 20% slower: not found", "100 comparisons", missed, 10, ""
    )
