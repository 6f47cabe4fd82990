"""A year of the bot's events."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from random import Random
from typing import Any

import pandas as pd

from keylab.job import TenDigitIds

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
