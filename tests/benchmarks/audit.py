"""The audit's figures against the truth, and its speed against `redis-cli --memkeys`."""

import os
import re
import subprocess
import sys
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil

import keylab
from keylab import units
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import measure_memory
from keylab.servers.single import describe
from tests import incidents, queues
from tests.benchmarks.audit_keyspace import WRITERS, everything, fill, write
from tests.benchmarks.audit_sweep import errors
from tests.benchmarks.targets import at_most, seconds, section, tool, within
from tests.keyspaces import freed_by

benchmark = section("The audit")


def sources(r):
    r.save()
    return {"dump": str(r.process.folder / "dump.rdb"), "live": f"unix://{r.process.socket_path}"}


def cost(keys, config=None, then_delete=()):
    def load():
        write(r, keys)
        stream(r, (("DEL", name) for name, *_ in then_delete))

    with keylab.server(config) as r:
        return measure_memory(r, load, len(keys)).total


def table_of_names(count):
    """What deleting either half of some keys does not free."""
    keys = [(f"k{i}", "string", 1, None) for i in range(count)]
    return cost(keys, then_delete=keys[::2]) + cost(keys, then_delete=keys[1::2]) - cost(keys)


def expiring(keys):
    return sum(bool(ttl) for *_, ttl in keys)


@benchmark
def audit_accuracy(own=80_000, by_each_library=2_500):
    with keylab.server() as r:
        used = measure_memory(r, lambda: fill(r, own, by_each_library), own).total
        audits = {name: keylab.audit(source) for name, source in sources(r).items()}
        keys = list(everything(r))
    written = defaultdict(list)
    for key in keys:
        written[next((start for start in WRITERS if key[0].startswith(start)), None)].append(key)
    today = cost(keys)
    # What deleting a family frees. The tables of names and TTLs stay, and are shared by number.
    freed = {start: today - cost(keys, then_delete=written[start]) for start in WRITERS}
    names = table_of_names(len(keys))
    ttls = today - sum(freed.values()) - names
    truth = {
        start: freed[start]
        + names * len(written[start]) / len(keys)
        + ttls * expiring(written[start]) / expiring(keys)
        for start in WRITERS
    }
    truths = {}
    for name, found in audits.items():
        patterns = {start: {found.family_of(key[0]) for key in written[start]} for start in WRITERS}
        split = sum(len(each) > 1 for each in patterns.values())
        merged = sum(map(len, patterns.values())) - len(set().union(*patterns.values()))
        yield at_most("patterns split or merged", "the writers' own", split + merged, 0, "", name)
        priced = found.families.groupby("pattern")["bytes"].sum()
        for start in WRITERS:
            if truth[start] > 0.03 * today:
                yield within(
                    "families over 3%",
                    "their share of `used_memory`",
                    priced[list(patterns[start])].sum(),
                    truth[start],
                    3 if name == "dump" else 5,
                    f"{name}, `{min(patterns[start])}`",
                )
        yield within("all families", "`used_memory`", priced.sum(), used, 2, name)
        yield from savings(name, found, keys, today, truths)


def savings(name, found, keys, today, truths):
    families = defaultdict(list)
    for key in keys:
        families[found.family_of(key[0])].append(key)

    def saved(rows, config=None):
        changed = dict(families)
        for row in sorted(rows, key=lambda row: list(REWRITES).index(row.change)):
            changed[row.pattern] = REWRITES[row.change](changed[row.pattern], row)
        return today - cost([key for each in changed.values() for key in each], config)

    really = "the real change"
    for row in found.savings.itertuples():
        case = row.pattern, row.change
        if case not in truths and row.kind == "setting":
            config = dict(line.split() for line in row.after.splitlines())
            truths[case] = cost(families[row.pattern]) - cost(families[row.pattern], config)
        elif case not in truths:
            truths[case] = saved([row])
        about = f"{name}, `{row.pattern}`, {row.change}"
        yield within("each saving", really, row.bytes_saved, truths[case], 5, about)
    yield within("settings together", really, found.config_saving, saved([], found.config), 5, name)
    chosen = found.savings.query("in_total and kind == 'rewrite'").itertuples()
    everything_changed = saved(chosen, found.config)
    yield within("all changes together", really, found.total_saving, everything_changed, 5, name)


# The changes as a user would make them from the report, sharing no code with the audit.


def recoded(keys, pack):
    def recode(value):
        if isinstance(value, dict):
            return {field: pack(each) if field in long else each for field, each in value.items()}
        return pack(value) if isinstance(value, bytes) else list(map(pack, value))

    hashes = [value for _, kind, value, _ in keys if kind == "hash"]
    long = {field for value in hashes for field in value if len(value[field]) >= 100}
    return [(name, kind, recode(value), ttl) for name, kind, value, ttl in keys]


def folded(keys, row):
    buckets, hashes = int(re.search(r"% (\d+)", row.after)[1]), defaultdict(dict)
    for name, _, value, _ in keys:
        front, _, field = name.rpartition(b":")
        hashes[b"%s:#%d" % (front, zlib.crc32(field) % buckets)][field] = value
    return [(name, "hash", fields, None) for name, fields in hashes.items()]


REWRITES = {
    "compress with zlib": lambda keys, row: recoded(keys, zlib.compress),
    "fold into hashes of 100": folded,
}


@benchmark
def audit_sweep(seeds=32, members=30_000):
    """AUDIT_SOURCES may name other server programs, separated by commas, to audit from this one."""
    for program in [None, *filter(None, os.environ.get("AUDIT_SOURCES", "").split(","))]:
        with keylab.server(binary=program) as r:
            version = describe(r)
        work, percent = f"generated families from {version}", 35 if program else 10
        for seed in range(seeds // 4 if program else seeds):
            for source, _, ratio in errors(seed, members, program):
                yield within(work, "a direct load", ratio, 1, percent, source)


@benchmark
def audit_cleanups():
    for library in (queues.real_bullmq, queues.real_rq, queues.real_celery):
        with keylab.server() as r:
            queue = library(r, days=30, n=2_000)
            ours, real = keylab.audit(r).cleanup_saving, freed_by(r, queue.clean)
        against = "the library's own clean-up call"
        yield within("`cleanup_saving`", against, ours, real, 15, f"`{library.__name__}`")
    for write_keys in incidents.QUESTIONS:
        with keylab.server() as r:
            if (incident := write_keys(r)).pull:
                figures = keylab.audit(r).questions.set_index("pattern").bytes_freed
                yield within(
                    "a question's `bytes_freed`",
                    "doing what it asks about",
                    figures[incident.guilty],
                    freed_by(r, incident.pull),
                    15,
                    f"`{write_keys.__name__}`",
                )


@benchmark
def audit_speed():
    for keys, size, target in ((small_keys, 10**6, 1.2), (mixed_keys, 10**6, 3)):
        with keylab.server() as r:
            keys(r, size)
            rounds = [
                {
                    name: command(source)[0] / seconds(tool, "cli", r, "--memkeys")
                    for name, source in sources(r).items()
                }
                for _ in range(3)
            ]
        for name in ("dump", "live"):
            work = f"{units.count(size)} {keys.__name__.replace('_', ' ')}: time"
            limit = min(target, 2) if name == "dump" else target
            ratio = median(each[name] for each in rounds)
            yield at_most(work, "`redis-cli --memkeys`", ratio, limit, case=name)


@benchmark
def audit_memory(size=10_000_000):
    with keylab.server() as r:
        mixed_keys(r, size)
        for name, source in sources(r).items():
            work, peak = f"{units.count(size)} mixed keys", command(source)[1] / 1e6
            yield at_most(work, "peak, with its servers", peak, 400, " MB", name)


def small_keys(r, size):
    stream(r, (("SET", f"user:{n}:visits", n) for n in range(size)))


def mixed_keys(r, size):
    fill(r, size, 1_000)


def command(source):
    """The seconds that the whole command takes, and its peak memory with its private servers'."""
    program = "import sys, keylab.cli; sys.exit(keylab.cli.main())"
    start, peak = time.perf_counter(), 0
    child = psutil.Popen(
        [sys.executable, "-c", program, "audit", source], stdout=subprocess.DEVNULL
    )
    while child.poll() is None:
        with suppress(psutil.Error):
            family = [child, *child.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    assert child.returncode == 0
    return time.perf_counter() - start, peak
