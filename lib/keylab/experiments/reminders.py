"""A year of the bot's events, and the cliff that Buckets stays clear of."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from random import Random
from typing import Any

import pandas as pd

from keylab import units
from keylab.job import TenDigitIds
from keylab.lab.memory import bytes_of
from keylab.layout import batched, flat
from keylab.show.curves import Curves

NEW_YEAR, DAY = datetime(2025, 1, 1, tzinfo=UTC), timedelta(days=1)


def invented_events(users: int = 400, seed: int = 0) -> pd.DataFrame:
    """Each user visits on a random day of 2025, and then comes back, converts or goes quiet."""
    rng = Random(seed)

    def life(user: str) -> Iterator[tuple[datetime, str, str]]:
        at, event = NEW_YEAR + rng.random() * 365 * DAY, "visit"
        while event != "silence" and at.year == NEW_YEAR.year:
            yield at.replace(microsecond=0), user, event
            at += rng.expovariate(1 / 25) * DAY
            event = (
                "silence"
                if event == "convert"
                else rng.choices(["visit", "convert", "silence"], [5, 2, 3])[0]
            )

    events = sorted(chain.from_iterable(map(life, TenDigitIds(seed).first(users))))
    return pd.DataFrame(events, columns=["time", "user", "event"])


def replay(pool: Any, events: pd.DataFrame) -> list[tuple[datetime, str]]:
    """Play the events in order, with a sweep each midnight. Returns every reminder sent."""
    reminders = []
    midnight = events["time"].min().ceil("D").to_pydatetime()
    for at, user, event in events.sort_values("time", kind="stable").itertuples(index=False):
        while midnight <= at:
            reminders += [(midnight, due) for due in sorted(pool.claim_due(midnight, len(events)))]
            midnight += DAY
        if event == "visit":
            pool.visit(user, at.to_pydatetime())
        else:
            pool.convert(user)
    return reminders


def encoding_cliff(users: int = 20_000) -> Curves:
    """Memory per user when the same users are split into keys of different lengths."""
    curves = Curves(
        ["users in each key", "count", "log"],
        ["memory per user", "memory", "linear"],
        colours={"ZSET": 4, "HASH": 3},
    )
    due, findings = 1_770_000_000, []
    with curves.server() as r:
        for kind, command in (("ZSET", "ZADD"), ("HASH", "HSET")):
            (limit,) = map(int, r.config_get(f"{kind.lower()}-max-listpack-entries").values())
            for length in sorted({4, 8, 16, 32, 64, limit, limit + 1, 256, 1000, 2000}):
                count = users // length * length
                ids = TenDigitIds(0).first(count)
                pairs = ((due, user) if kind == "ZSET" else (user, due) for user in ids)
                commands = (
                    (command, n, *flat(some)) for n, some in enumerate(batched(pairs, length))
                )
                curves.add(kind, length, bytes_of(r, commands) / count)
            below, above = (
                units.memory(curves.value(kind, length)) for length in (limit, limit + 1)
            )
            findings.append(f"a {kind} of {limit} from {below} to {above} per user")
    curves.finding = f"One more entry takes {units.listing(findings)}"
    return curves
