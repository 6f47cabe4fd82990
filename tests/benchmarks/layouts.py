"""The recommended layouts against the popular ones."""

import keylab
from keylab import units
from keylab.experiments import timers as experiments
from keylab.jobs import activity, directory, reminders, sets
from keylab.lab.layouts.loading import load
from tests.benchmarks.targets import Row, at_least, at_most, gain, section

benchmark = section("The recommended layouts")

MILLION = 1_000_000


def compare(*args, **options):
    return keylab.compare(*args, safety=False, budget=3, **options)


@benchmark
def reminder_claims():
    layouts = [reminders.JoinedSet, reminders.SortedSet, reminders.Buckets]
    result = compare(reminders, layouts, [100_000, MILLION, 10 * MILLION], operations=["claim_due"])
    yield at_least(
        "claim 100 due of 1M users, `SortedSet`: speed",
        "`JoinedSet`",
        gain(result, "SortedSet", "JoinedSet", size=MILLION),
        1000,
    )
    for size in result.sizes:
        users = f"{units.count(size)} users"
        speed = gain(result, "Buckets", "JoinedSet", size=size)
        if size < MILLION:  # A claim visits as many buckets at any size, while the scan shrinks.
            work = f"claim 100 due of {users}, `Buckets`: speed"
            yield Row(work, "`JoinedSet`", f"{units.number(speed)}×")
        else:
            yield at_least("claim 100 due, `Buckets`: speed", "`JoinedSet`", speed, 300, users)
        memory = gain(result, "Buckets", "JoinedSet", metric="bytes", size=size)
        yield at_least("`Buckets`: less memory", "`JoinedSet`", memory, 3, users)


@benchmark
def set_equality():
    job, rival = sets.Equality(["equal", "one_in_common"]), "SDIFFSTORE + DEL"
    layouts = [sets.SdiffStoreDel, sets.ScardThenDiff, sets.SinterCard, sets.Stepped]
    result = compare(job, layouts, [MILLION])
    yield at_least(
        "`sets.equal`, equal sets of 1M: speed",
        rival,
        gain(result, "SinterCard", "SdiffStoreDel", "equal"),
        3,
    )
    yield at_least(
        "`sets.equal`, 1M each, one in common: speed",
        rival,
        gain(result, "SinterCard", "SdiffStoreDel", "one_in_common"),
        1000,
    )
    for shape, work in {
        "equal": "equal sets of 1M",
        "one_in_common": "1M each, one in common",
    }.items():
        ratio = units.number(gain(result, "SinterCard", "ScardThenDiff", shape))
        yield Row(f"`sets.equal`, {work}: speed", "SCARD, then one difference", f"{ratio}×")
    yield at_least(
        "`sets.equal_in_steps`, equal sets of 1M: less stall",
        rival,
        gain(result, "Stepped", "SdiffStoreDel", "equal", "stall_us"),
        200,
    )
    with keylab.server() as r:
        layout = sets.SinterCard(r)
        load(r, layout, job.workload(MILLION, 0))
        layout.equal("base", "equal")
        extra = (
            keylab.scratch_bytes(r, layout.equal, "base", "equal") / r.info("memory")["used_memory"]
        )
    yield at_most(
        "`sets.equal`, equal sets of 1M: extra memory",
        "memory in use",
        round(extra * 100, 2),
        0.1,
        "%",
    )


@benchmark
def duplicate_sets():
    result = compare(sets.Duplicates(), sizes=[1000])
    yield at_least(
        "`sets.duplicates`, 1,000 sets of 300: speed",
        "all pairs in MULTI",
        gain(result, "OnePass", "AllPairs"),
        500,
    )
    for alike, shape in ((False, "unrelated"), (True, "nearly equal")):
        result = compare(sets.Duplicates(alike=alike), [sets.OnePass], [1000, 10_000])
        growth = result.value("OnePass") / result.value("OnePass", size=1000)
        yield at_most(
            "`sets.duplicates`, 10,000 sets: time", "1,000 such sets", growth, 12, case=shape
        )


@benchmark
def active_users():
    result = compare(
        activity, [activity.FoundByKeys, activity.Indexed], [MILLION], operations=["active"]
    )
    yield at_least(
        "1,000 active users among 1M keys: speed",
        "KEYS",
        gain(result, "Indexed", "FoundByKeys"),
        100,
    )
    yield at_least(
        "the same: less stall",
        "KEYS",
        gain(result, "Indexed", "FoundByKeys", metric="stall_us"),
        100,
    )


@benchmark
def timer_lateness():
    curves = experiments.lateness([20_000, MILLION], wait=110)
    own = curves.table.query("series == 'Scheduler'")
    notifications = curves.value("ExpiryTimers", 20_000)
    for others in (20_000, MILLION):
        yield at_least(
            "`Scheduler`: less median lateness",
            "expiry notifications among 20k",
            notifications / curves.value("Scheduler", others),
            1000,
            f"among {units.count(others)} TTL keys",
        )
    later = (curves.value("Scheduler") - curves.value("Scheduler", 20_000)) / 1000
    work = "`Scheduler` among 1M TTL keys: later (its clock counts whole ms)"
    yield at_most(work, "itself among 20k", later, 1, " ms")
    yield at_most(
        "`Scheduler`: ticks lost",
        f"{own.timers.sum():.0f} due",
        (own.timers - own.delivered).sum(),
        0,
        "",
    )


@benchmark
def people_by_job():
    job, by_job = directory.Staff(jobs=1), {"operations": ["by_job"]}
    result = compare(job, [directory.SeparateCalls, directory.Directory], [1000], **by_job)
    yield at_least(
        "`Directory.by_job`, 1,000 people: speed",
        "a call per person",
        gain(result, "Directory", "SeparateCalls"),
        5,
    )
    result = compare(job, [directory.OneScript, directory.Directory], [200_000], **by_job)
    yield at_least(
        "`Directory.by_job`, 200,000 people: less stall",
        "one script for all",
        gain(result, "Directory", "OneScript", metric="stall_us"),
        50,
    )
