"""`under_load` against known truths and redis-benchmark, and the layouts for busy servers."""

import csv
import time
from statistics import median

import keylab
from keylab.jobs import directory, sets
from keylab.lab.layouts.loading import load
from tests.benchmarks.targets import at_most, section, tool, within

benchmark = section("Under load")

# Where a script has os.clock, TIME stands still within it.
BUSY = """
local os = rawget(_G, 'os')
local function now()
  if os then return os.clock() * 1e6 end
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end
local stop = now() + ARGV[1]
while now() < stop do end
"""


def figures(layout, size=10, **options):
    return keylab.under_load({"layout": layout}, size, safety=False, **options).table.iloc[0]


def redis_benchmark(clients, calls, *command):
    with keylab.server() as r:
        said = tool("benchmark", r, "-c", clients, "-n", calls, "--csv", *command, text=True)
    return next(csv.DictReader(said.splitlines(keepends=True)))


def holding(microseconds, pause=0):
    def call(r):
        r.eval(BUSY, 0, microseconds)
        time.sleep(pause)

    return lambda r, n: lambda i: call(r)


@benchmark
def load_accuracy():
    for milliseconds in (50, 300):
        row = figures(holding(milliseconds * 1000, pause=0.1), seconds=2)  # so none waits for two
        yield within(
            "neighbours' longest wait",
            "a script's known length",
            row.neighbour_max_us,
            milliseconds * 1e3,
            10,
            f"{milliseconds} ms",
        )
    theirs = median(
        float(redis_benchmark(1, 20_000, "GET", "k")["p50_latency_ms"]) for _ in range(3)
    )
    extra = row.idle_p50_us / 1000 - theirs
    yield at_most("their p50 when idle: more", "redis-benchmark, one client", extra, 0.1, " ms")
    ours = figures(holding(1000), clients=4).calls_per_second
    theirs = float(redis_benchmark(4, 3_000, "EVAL", " ".join(BUSY.split()), 0, 1000)["rps"])
    yield within("calls a second of a 1 ms script, 4 clients", "redis-benchmark", ours, theirs, 15)


def loaded(job, layout, call):
    def function(r, n):
        load(r, subject := layout(r), job.workload(n, 0))
        return lambda i: call(subject)

    return function


@benchmark
def load_neighbours():
    cases = {
        "`sets.equal_in_steps`, equal sets of 500k": (
            loaded(sets.Equality(["equal"]), sets.Stepped, lambda s: s.equal("base", "equal")),
            500_000,
        ),
        "`Directory.by_job`, 100k people": (
            loaded(
                directory.Staff(jobs=1), directory.Directory, lambda d: len(d.by_job("engineer"))
            ),
            100_000,
        ),
    }
    for case, (layout, size) in cases.items():
        # Any other process's burst on a shared machine shows in a p99.
        p99 = median(figures(layout, size).neighbour_p99_us for _ in range(5)) / 1000
        yield at_most("neighbours' p99", "2,000 GETs a second, median of 5", p99, 2, " ms", case)
