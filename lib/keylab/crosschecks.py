"""Second opinions on the lab's figures, taken by other means."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random
from threading import Event, Thread
from types import ModuleType

import pandas as pd

from keylab import units
from keylab.comparing import compare
from keylab.curves import Curves
from keylab.forecasts import sample_size
from keylab.job import Job, find_job
from keylab.layout import Client, Command, Layout, batched
from keylab.measure.loading import load, stream
from keylab.measure.memory import measure_memory
from keylab.servers import Server, server
from keylab.tables import Row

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


def forecast_errors(
    job: Job | ModuleType, layouts: Sequence[type[Layout]], sizes: Sequence[int]
) -> Curves:
    """Forecast each size from a sample of at most 1/100 of it, then load it for real."""
    job = find_job(job, layouts)
    errors = ForecastErrors()
    for size in sizes:
        sampled = compare(
            job,
            layouts,
            [sample_size(size, size // 100)],
            operations=job.operations[-1:],
            safety=False,
            rounds=1,
        )
        for layout, row in zip(layouts, sampled.rows(size), strict=True):
            errors.add(row, lambda r: load(r, job.build(layout, r), job.workload(size, 1)))  # noqa: B023
    return errors.curves


class ForecastErrors:
    def __init__(self) -> None:
        self.curves = Curves(
            ["items loaded", "count", "log"], ["error of the memory forecast", "share", "linear"]
        )

    def add(self, forecast: Row, fill: Callable[[Client], object]) -> None:
        """Hold a forecast row against what `fill` really takes on a fresh server."""
        name, size, expected = forecast["layout"], forecast["size"], forecast["bytes"]
        with server() as r:
            self.curves.measured_on(r)
            real = measure_memory(r, partial(fill, r), size).total
        self.curves.colours[name] = forecast["colour"]
        self.curves.add(name, size, abs(expected / real - 1), forecast=expected, real=real)
        worst, largest = self.curves.table[["y", "x"]].max()
        self.curves.finding = (
            f"Forecasts from 1/100 of the data or less are within {units.share(worst)} of real "
            f"loads of up to {units.count(largest)} items"
        )


def published_figures() -> pd.DataFrame:
    """Two well-known memory experiments, repeated: Instagram Engineering's of 2011, and the one in
    the "Memory optimization" page of Redis's documentation."""

    def photos() -> Iterable[tuple[int, int]]:
        rng = Random(0)
        return ((photo, rng.randrange(12_000_000)) for photo in range(1_000_000))

    def photo_hashes(per_hash: int) -> Iterable[Command]:
        for bucket, pairs in enumerate(batched(photos(), per_hash)):
            yield "HSET", f"mediabucket:{bucket}", *(part for pair in pairs for part in pair)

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
            rows.append(
                (name, published, measure_memory(r, partial(stream, r, commands), 1).total / MIB)
            )
    return pd.DataFrame(rows, columns=["experiment", "published_mb", "measured_mib"]).set_index(
        "experiment"
    )
