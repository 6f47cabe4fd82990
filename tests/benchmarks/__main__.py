"""`make bench`: every target as a ratio within one run. Run nothing else meanwhile."""

import sys

import keylab
from keylab.lab.machine import origin
from keylab.servers.single import describe
from tests.benchmarks import (  # noqa: F401
    audit,
    cluster,
    explore_asyncio,
    lab_accuracy,
    lab_speed,
    layouts,
    load,
    plain_functions,
    slow_log,
)
from tests.benchmarks.targets import BENCHMARKS

chosen = [
    run
    for run in BENCHMARKS
    if not sys.argv[1:] or any(word in run.__name__ for word in sys.argv[1:])
]
if not chosen:
    sys.exit(f"No such benchmark. There are: {', '.join(run.__name__ for run in BENCHMARKS)}")
with keylab.server() as r:
    print(
        describe(r), *(f"{name} {value}" for name, value in origin({}).items() if value), sep="; "
    )
for heading in dict.fromkeys(run.heading for run in chosen):
    print(f"\n## {heading}\n\n| work | against | measured | target | |\n|---|---|---|---|---|")
    for run in (run for run in chosen if run.heading == heading):
        for row in run():
            print("|", " | ".join(row), "|", flush=True)
