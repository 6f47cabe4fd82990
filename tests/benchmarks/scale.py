"""The recommended layouts on a cluster, and the time that advice takes."""

import csv
import tempfile
from pathlib import Path

import keylab
from keylab.jobs import activity, directory, records, reminders, timers
from tests.benchmarks.targets import at_most, benchmark, gain, seconds

RECOMMENDED = [
    (reminders, reminders.SortedSet),
    (reminders, reminders.Buckets),
    (activity, activity.Indexed),
    (timers, timers.Scheduler),
    (timers, timers.WriteBehind),
    (directory, directory.Directory),
    *((records, layout) for layout in records.Records().layouts),
]


@benchmark
def cluster_spread():
    for job, layout in RECOMMENDED:
        servers = {"one": {}, "cluster": {"nodes": 3}}
        result = keylab.compare(job, [layout], [100_000], servers=servers, safety=False, rounds=1)
        spread, single = (f"{layout.__name__} ({server})" for server in ("cluster", "one"))
        work = f"`{job.__name__.rpartition('.')[2]}.{layout.__name__}`, 100k on 3 nodes"
        yield at_most(
            f"{work}: fullest node",
            "all three",
            result.value(spread, metric="fullest_node_share") * 100,
            40,
            "%",
        )
        yield at_most(
            f"{work}: memory", "one server", gain(result, single, spread, metric="bytes"), 1.2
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
