"""Second opinions on the lab's figures, taken by other means."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random
from threading import Event, Thread
from typing import Any

import pandas as pd

from keylab import units
from keylab.forecasts import sample_size
from keylab.job import Job
from keylab.lab.compare import compare
from keylab.lab.loading import load
from keylab.lab.memory import bytes_of, measure_memory
from keylab.layout import Client, Command, Layout, batched, flat
from keylab.servers.single import Server, server
from keylab.show.curves import Curves
from keylab.show.result import Result

MIB = 2**20


def settle_by_reading(r: Client) -> None:
    """Finish the rehashing of the keyspace and of up to 100 sampled keys, with plain reads."""
    for _ in range(r.dbsize() // 500 + 1):
        r.exists(*["absent"] * 500)
    readers = {
        b"set": (r.scard, r.smismember),
        b"hash": (r.hlen, r.hmget),
        b"zset": (r.zcard, r.zmscore),
    }
    for key in {r.randomkey() for _ in range(100)} | set(r.keys("*index")):
        if reader := readers.get(r.type(key)):
            length, look_up = reader
            for _ in range(length(key) // 500 + 1):
                look_up(key, ["absent"] * 500)
    r.slowlog_reset()


def longest_ping(r: Server, function: Callable[[], object]) -> float:
    """The longest wait, in µs, of a second client that pings while `function` runs."""
    delays: list[float] = []
    other, stop = r.connect(socket_timeout=None), Event()

    def ping() -> None:
        while not stop.wait(0.0005) or not delays:
            start = time.perf_counter()
            other.ping()
            delays.append(time.perf_counter() - start)

    other.ping()
    pinger = Thread(target=ping)
    pinger.start()
    try:
        function()
    finally:
        stop.set()
        pinger.join()
    return max(delays) * 1e6


def forecast_errors(job: Job, layouts: Sequence[type[Layout]], sizes: Sequence[int]) -> Curves:
    """Forecast each size from a sample of at most 1/100 of it, then load it for real."""

    def fill(layout: type[Layout], size: int, r: Client) -> None:
        load(r, job.build(layout, r), job.workload(size, 1))

    def forecast(size: int) -> Result:
        sample = [sample_size(size, size // 100)]
        return compare(job, layouts, sample, operations=job.operations[-1:], safety=False, rounds=1)

    return against_real_loads(forecast, fill, layouts, sizes)


def against_real_loads(
    forecast: Callable[[int], Result],
    fill: Callable[[Any, int, Client], object],
    layouts: Sequence[type[Layout]],
    sizes: Sequence[int],
) -> Curves:
    """Hold `forecast(size)` against what `fill(layout, size, r)` takes on a fresh server."""
    curves = Curves(["", "count", "log"], ["error of the memory forecast", "share", "linear"])
    for size in sizes:
        result = forecast(size)
        for layout, row in zip(layouts, result.rows(size, result.operations[0]), strict=True):
            with curves.server() as r:
                real = measure_memory(r, partial(fill, layout, size, r), size).total
            name, expected = layout.__name__, row["bytes"]
            curves.colours[name] = row["colour"]
            curves.add(name, size, abs(expected / real - 1), forecast=expected, real=real)
    curves.x[0] = f"{result.setup['size_unit']} loaded"
    curves.finding = (
        f"For {result.setup['job']}, forecasts from 1/100 of the data or less are within "
        f"{units.share(curves.table.y.max())} of real loads of up to {units.count(max(sizes))}"
    )
    return curves


def published_figures() -> pd.DataFrame:
    """Two well-known memory experiments, repeated: Instagram Engineering's of 2011, and the one in
    the "Memory optimization" page of Redis's documentation."""

    def photos() -> Iterable[tuple[int, int]]:
        rng = Random(0)
        return ((photo, rng.randrange(12_000_000)) for photo in range(1_000_000))

    def photo_hashes(per_hash: int) -> Iterable[Command]:
        for bucket, pairs in enumerate(batched(photos(), per_hash)):
            yield "HSET", f"mediabucket:{bucket}", *flat(pairs)

    objects = list(map(str, range(100_001)))
    cases: dict[str, tuple[float | None, Iterable[Command]]] = {
        "Instagram: 1M keys": (70, (("SET", f"media:{photo}", owner) for photo, owner in photos())),
        "Instagram: hashes of 1,000, limit raised": (16, photo_hashes(1000)),
        "Instagram: hashes of 500, default limits": (None, photo_hashes(500)),
        "Instagram: hashes of 1,000, default limits": (None, photo_hashes(1000)),
        "Redis docs: 100k keys": (11, (("SET", f"object:{n}", "val") for n in objects)),
        "Redis docs: last two digits as a field": (
            1.7,
            (("HSET", f"object:{n[:-2]}", n[-2:], "val") for n in objects),
        ),
    }
    rows = []
    for name, (published, commands) in cases.items():
        with server({"hash-max-listpack-entries": 1000} if "raised" in name else {}) as r:
            rows.append((name, published, bytes_of(r, commands) / MIB))
    table = pd.DataFrame(rows, columns=["experiment", "published_mb", "measured_mib"])
    return table.set_index("experiment")
