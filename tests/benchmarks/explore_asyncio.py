"""Exploring asyncio clients against exploring their plain twins."""

from statistics import median

import keylab
from tests.benchmarks.targets import at_most, seconds, section

benchmark = section("The lab's own speed")


def setup(r):
    r.set("n", 0)


def plain(r):
    for _ in range(3):
        r.incr("n")


async def with_asyncio(r):
    for _ in range(3):
        await r.incr("n")


def explore_three(client):
    found = keylab.explore(setup, [client] * 3, lambda r, results: r.get("n") == b"9")
    assert (found.ok, found.schedules) == (True, 1680)


@benchmark
def explorer_asyncio():
    ratios = [
        seconds(explore_three, with_asyncio) / seconds(explore_three, plain) for _ in range(3)
    ]
    yield at_most("`explore`, asyncio clients: time", "their plain twins", median(ratios), 2)
