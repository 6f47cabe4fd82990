"""What `bench` adds to a user's own loading, and its bytes against a direct load."""

import subprocess
import sys

import keylab
from tests.benchmarks.targets import at_most, section, within
from tests.crosschecks import settle_by_reading

benchmark = section("bench")

# In a new process, which has yet to import the lab and to measure the server's hash tables.
PROGRAM = """
import time, keylab
from tests.benchmarks.plain_functions import LAYOUTS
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


LAYOUTS = [as_keys, as_hash, as_sorted_set]


@benchmark
def bench_cost():
    seconds = float(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    yield at_most("three layouts at 1k and 10k: time beyond", "their own loading", seconds, 3, " s")
    result = keylab.bench(LAYOUTS, [200_000], rounds=1)
    for layout in LAYOUTS:
        with keylab.server() as r:
            before = r.info("memory")["used_memory"]
            layout(r, 200_000)
            settle_by_reading(r)
            r.connection_pool.disconnect()  # its buffers have grown
            real = r.info("memory")["used_memory"] - before
        name = layout.__name__
        ours = result.value(name, metric="bytes")
        yield within(f"bytes of 200k items, `{name}`", "a direct load", ours, real, 1)
