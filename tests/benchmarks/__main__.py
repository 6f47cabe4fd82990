"""`make bench`: every target as a ratio within one run. Run nothing else meanwhile."""

import sys
from importlib import import_module

import keylab
from keylab.lab.machine import origin
from keylab.servers.single import describe
from tests.benchmarks.targets import BENCHMARKS, table_lines

IN_THE_ORDER_OF_THE_PAGE = (
    "layouts", "cluster", "load", "audit", "slow_log", "lab_accuracy", "lab_speed",
    "explore_asyncio", "plain_functions",
)  # fmt: skip
for module in IN_THE_ORDER_OF_THE_PAGE:
    import_module(f"tests.benchmarks.{module}")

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
    print(f"\n## {heading}\n\n| work | against | measured | target |\n|---|---|---|---|")
    for run in (run for run in chosen if run.heading == heading):
        for line in table_lines(run()):
            print(line, flush=True)
