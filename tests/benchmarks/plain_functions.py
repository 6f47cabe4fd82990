"""The time that `bench` takes, its bytes against direct loads, and asyncio against plain code."""

import subprocess
import sys
from functools import partial
from statistics import median
from unittest.mock import patch

import keylab
from tests.benchmarks.targets import at_most, gain, seconds, section, within
from tests.crosschecks import settle_by_reading

benchmark = section("`bench`")

# In a new process, which has yet to import the lab and to measure the server's hash tables.
PROGRAM = """
import sys, time, keylab
from tests.benchmarks import plain_functions
LAYOUTS = getattr(plain_functions, sys.argv[1])
with keylab.server() as r:
    start = time.perf_counter()
    [layout(r, size) and r.flushall() for layout in LAYOUTS for size in (1_000, 10_000)]
    own = time.perf_counter() - start
start = time.perf_counter()
assert set(keylab.bench(LAYOUTS, ["1k", "10k"]).table.status) == {"ok"}
print(time.perf_counter() - start - own)
"""


def as_keys(r, n):
    r.mset({f"user:{user}": user % 7 for user in range(n)})
    return {"get": lambda i: int(r.get(f"user:{i}")), "has": lambda i: r.exists(f"user:{i}")}


def as_hash(r, n):
    r.hset("users", mapping={user: user % 7 for user in range(n)})
    return {"get": lambda i: int(r.hget("users", i)), "has": lambda i: r.hexists("users", i)}


def as_sorted_set(r, n):
    r.zadd("users", {user: user % 7 for user in range(n)})
    return {"get": lambda i: r.zscore("users", i), "has": lambda i: r.zrank("users", i) >= 0}


def counting_by_hand(r, n):
    as_keys(r, n)

    def add(i):
        r.set(f"user:{i}", count := int(r.get(f"user:{i}")) + 1)
        return count

    return add


def counting_in_a_hash(r, n):
    as_hash(r, n)
    return lambda i: r.hincrby("users", i)


def counting_in_a_sorted_set(r, n):
    as_sorted_set(r, n)
    return lambda i: r.zincrby("users", 1, i)


LAYOUTS = [as_keys, as_hash, as_sorted_set]
COUNTERS = [counting_by_hand, counting_in_a_hash, counting_in_a_sorted_set]


@benchmark
def bench_cost():
    for name, what in {"LAYOUTS": "two reads each", "COUNTERS": "one write each"}.items():
        extra = float(subprocess.check_output([sys.executable, "-c", PROGRAM, name]))
        work = "three layouts at 1k and 10k: time beyond"
        yield at_most(work, "their own loading", extra, 4, " s", what)
    result = keylab.bench(LAYOUTS, [200_000], rounds=1, safety=False)
    for layout in LAYOUTS:
        with keylab.server() as r:
            before = r.info("memory")["used_memory"]
            layout(r, 200_000)
            settle_by_reading(r)
            r.connection_pool.disconnect()  # its buffers have grown
            real = r.info("memory")["used_memory"] - before
        name = layout.__name__
        ours = result.value(name, metric="bytes")
        yield within("bytes of 200k items", "a direct load", ours, real, 1, f"`{name}`")


def ten_operations(r, n):
    """Seven writes of three commands each, which also leak, and three reads."""

    def write(field, i):
        r.hset(f"user:{i}", field, 1)
        r.sadd(f"fields:{i}", field)
        r.rpush(f"log:{field}:{i}", field)

    r.mset({f"name:{i}": i for i in range(n)})
    return {
        **{f"write {field}": partial(write, field) for field in "abcdefg"},
        "name": lambda i: r.get(f"name:{i}"),
        "fields": lambda i: r.smembers(f"fields:{i}"),
        "log": lambda i: r.llen(f"log:a:{i}"),
    }


def log(cap, r, n):
    def push(i):
        pipeline = r.pipeline().lpush(f"log:{i}", "x" * 50)
        (pipeline.ltrim(f"log:{i}", 0, cap - 1) if cap else pipeline).execute()

    return push


@benchmark
def bench_searches():
    for count in (1, 2):  # One layout has no histories to compare, and no rival to run beside.
        run = partial(keylab.bench, dict.fromkeys("ab"[:count], ten_operations), ["1k"])
        with patch("keylab.lab.bench.FunctionContest.finish"):
            run()  # It imports the lab, and measures the server's hash tables.
            without = seconds(run)
        added, case = (seconds(run) - without) / count, f"{count} in the contest"
        work = "ten operations: time for growth, histories and hazards, for each layout"
        yield at_most(work, "a run without", added, 12, " s", case)

    result = keylab.bench({"capped": partial(log, 50), "uncapped": partial(log, None)}, ["1k"])
    with keylab.server() as r:
        push, before = log(None, r, 1), r.info("memory")["used_memory"]
        for _ in range(20_000):
            push(0)
        real = (r.info("memory")["used_memory"] - before) / 20_000
    capped, uncapped = (result.value(n, metric="bytes_per_call") for n in ("capped", "uncapped"))
    yield within("`bytes_per_call` of an uncapped list", "20,000 direct calls", uncapped, real, 20)
    yield at_most("`bytes_per_call` of a capped list", "no growth", capped, 3, " B")


def ranked(r, n):
    r.zadd("users", {user: user for user in range(n)})
    return reading(r)


async def ranked_async(r, n):
    await r.zadd("users", {user: user for user in range(n)})
    return reading(r)


def reading(r):
    return {
        "ZSCORE": lambda i: r.zscore("users", i),
        "ZRANGE of 100": lambda i: r.zrange("users", i, i + 99),
        "MULTI of two": lambda i: r.pipeline().zincrby("users", 0, i).zrank("users", i).execute(),
    }


@benchmark
def bench_asyncio():
    # Each server is a few percent quicker or slower for as long as it runs, so five pairs are used.
    results = [
        keylab.bench([ranked, ranked_async], ["20k"], seed=seed, safety=False) for seed in range(5)
    ]
    for operation in results[0].operations:
        ratio = median(
            gain(each, "ranked", "ranked_async", operation, "server_us") for each in results
        )
        yield within("`server_us` with asyncio", "its plain twin", ratio, 1, 15, operation)
