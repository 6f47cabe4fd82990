"""The audit of a slow server: what it names, and what reading the slow log costs."""

from statistics import median

import keylab
from keylab.lab.layouts.loading import stream
from keylab.layout import batched
from tests.benchmarks.targets import at_most, seconds, section

benchmark = section("The audit")


def fill(r, keys, large):
    stream(r, (("SET", f"product:{n}", n) for n in range(keys - 2_000)))
    stream(r, (("SADD", f"followers:{n}", "a", "b") for n in range(1_000)))
    stream(r, (("ZADD", f"ranks:{n}", 1, "a") for n in range(1_000)))
    for members in batched(range(large)):
        r.sadd("followers:7", *members)
        r.zadd("ranks:7", dict.fromkeys(members, 1))


@benchmark
def slow_log_causes(keys=400_000, large=500_000):
    with keylab.server() as r:
        fill(r, keys, large)
        for _ in range(5):
            r.keys("order:*")
            r.smembers("followers:7")
            r.eval("return #redis.call('ZRANGE', KEYS[1], 0, -1)", 1, "ranks:7")
        slow = keylab.audit(r).slow
    causes = {("KEYS", ""), ("SMEMBERS", "followers:<n>"), ("EVAL", "ranks:<n>")}
    missed = causes - set(zip(slow.command, slow.pattern, strict=True))
    yield at_most(
        f"causes of stalls not named, among {keys:,} keys",
        "KEYS, SMEMBERS and a script",
        len(missed),
        0,
        "",
    )


@benchmark
def slow_log_cost(keys=20_000, entries=100_000):
    added, stalls = [], []
    with keylab.server({"slowlog-max-len": entries}) as r:
        fill(r, keys, 1_000)
        for _ in range(3):
            r.config_set("slowlog-log-slower-than", -1)
            r.slowlog_reset()
            without = seconds(keylab.audit, r)
            r.config_set("slowlog-log-slower-than", 0)
            stream(r, (("GET", f"product:{n}") for n in range(entries)))
            r.config_resetstat()
            added.append(seconds(keylab.audit, r) - without)
            stalls.append(r.info("commandstats")["cmdstat_slowlog|get"]["usec"] / 1_000)
    work = f"a slow log of {entries:,} entries"
    yield at_most(f"{work}: time added", "an empty log", median(added), 3, " s")
    yield at_most(f"{work}: the server's time in SLOWLOG GET", "", median(stalls), 10, " ms")
