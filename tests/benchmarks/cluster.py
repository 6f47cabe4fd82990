"""The recommended layouts on a cluster."""

import keylab
from keylab.jobs import activity, directory, records, reminders, timers
from tests.benchmarks.targets import at_most, gain, section

benchmark = section("On a cluster")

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
