"""The recommended layouts on a cluster."""

import keylab
from keylab.jobs import activity, directory, records, reminders, timers
from tests.benchmarks.targets import at_most, gain, section

benchmark = section("The recommended layouts")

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
        case = f"`{job.__name__.rpartition('.')[2]}.{layout.__name__}`"
        work = "100k items on 3 nodes"
        fullest = result.value(spread, metric="fullest_node_share") * 100
        yield at_most(f"{work}: fullest node", "all three", fullest, 40, "%", case)
        memory = gain(result, single, spread, metric="bytes")
        yield at_most(f"{work}: memory", "one server", memory, 1.2, case=case)
