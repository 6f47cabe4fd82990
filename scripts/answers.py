"""Write the table that ends the first notebook, with its figures taken from data/."""

from pathlib import Path

import nbformat

import keylab
from keylab import units
from keylab.results.tables import about
from keylab.show.result import Result

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOK = ROOT / "notebooks/01-start-here.ipynb"


def page() -> str:
    names = "reminders", "equal-sets", "duplicate-sets", "active-users", "likes", "directory"
    pools, equal, copies, active, likes, people = recorded = [
        keylab.load(ROOT / f"data/{name}.json") for name in names
    ]
    late = keylab.load(ROOT / "data/lateness.json")

    def figure(result: Result, layout: str, metric: str = "latency_us") -> str:
        return about(result.value(layout, metric=metric), metric)

    def size(result: Result) -> str:
        return f"{units.count(result.sizes[-1])} {result.setup['size_unit']}"

    def pool(layout: str) -> str:
        memory, time = figure(pools, layout, "bytes_per_item"), figure(pools, layout)
        return f"{memory} a user; {time} to claim 100 of {size(pools)}"

    def equality(layout: str) -> str:
        time, stall = figure(equal, layout), figure(equal, layout, "stall_us")
        return f"{time} and a stall of {stall} on {size(equal)}, if equal or nearly so"

    rows = [
        ("find who is due", "`reminders.SortedSet`", pool("SortedSet"),
         f"a time joined to the id in a SET: {figure(pools, 'JoinedSet')} a claim"),
        ("do that in the least memory", "`reminders.Buckets`", pool("Buckets"),
         "buckets past the compact encoding's limit"),
        ("know whether two sets are equal", "`sets.equal`", equality("SinterCard"),
         "SDIFFSTORE into fixed scratch keys"),
        ("do that on a busy server", "`sets.equal_in_steps`", equality("Stepped"),
         f"fetching both sets: a stall of {figure(equal, 'FetchBoth', 'stall_us')}"),
        ("find duplicate sets", "`sets.duplicates`",
         f"{figure(copies, 'OnePass')} for {size(copies)}", "comparing all pairs"),
        ("list who is active", "`activity.Indexed`",
         f"{figure(active, 'Indexed')} for one in a thousand of {size(active)}",
         f"KEYS: a stall of {figure(active, 'FoundByKeys', 'stall_us')}; wildcards on ids"),
        ("run a task every so often", "`timers.Scheduler`",
         f"{about(late.value('Scheduler'), 'latency_us')} late; a tick may rerun after a crash",
         "expiry notifications, which come late or never"),
        ("count in Redis, save to SQL", "`timers.WriteBehind`",
         f"{figure(likes, 'WriteBehind', 'bytes_per_item')} a user; one more SQL table",
         "shadow keys; GET then DEL"),
        ("look records up by a field", "`directory.Directory`",
         f"{figure(people, 'Directory')} and a stall of "
         f"{figure(people, 'Directory', 'stall_us')} to read {size(people)}",
         f"one script for all: a stall of {figure(people, 'OneScript', 'stall_us')}"),
        ("store records by id", "what `keylab.advise` says", "depends on your records",
         "one value past 64 bytes in a HASH"),
        ("shrink a Redis that is too full", "what `keylab.audit` says", "depends on your keys",
         "adding up MEMORY USAGE, which leaves out TTLs"),
        ("find what makes a Redis slow", "what `keylab.audit` says", "depends on your commands",
         "adding up INFO commandstats, which counts a script's commands twice"),
        ("count distinct ids", "a SET; a bitmap for dense numbers; a HyperLogLog for an estimate",
         "grows with the ids; with the highest id; hardly at all", "a bitmap of sparse ids"),
    ]  # fmt: skip
    header = [("You need to", "Pick", "It costs", "Avoid"), ("---",) * 4]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [*header, *rows])
    sources = " ".join(dict.fromkeys(each.provenance for each in [*recorded, late]))
    return f"## The answers on one page\n\n{table}\n\n{sources} Times are on a local socket."


if __name__ == "__main__":
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells[-1].source = page()
    nbformat.write(notebook, NOTEBOOK)
