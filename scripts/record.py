"""Remake the files in data/: all of them, or those whose name holds one of the arguments."""

import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd

import keylab
from keylab.experiments import timers as timers_experiments
from keylab.job import TenDigitIds
from keylab.jobs import activity, directory, reminders, sets, timers

DATA = Path(__file__).resolve().parent.parent / "data"
NEW_YEAR, DAY = datetime(2025, 1, 1, tzinfo=UTC), timedelta(days=1)
TO_A_MILLION = [1_000, 10_000, 100_000, 1_000_000]
SEARCHES = [
    activity.FoundByKeys,
    *map(activity.FoundByScan.with_count, (10, 100, 1_000, 10_000)),
    activity.Indexed,
]


def invented_events(users: int = 400, seed: int = 0) -> pd.DataFrame:
    """Each user visits on a random day of 2025, and then comes back, converts or goes quiet."""
    rng = Random(seed)

    def life(user: str) -> Iterator[tuple[datetime, str, str]]:
        at, event = NEW_YEAR + rng.random() * 365 * DAY, "visit"
        while event != "silence" and at.year == NEW_YEAR.year:
            yield at.replace(microsecond=0), user, event
            at += rng.expovariate(1 / 25) * DAY
            if event == "convert":
                return
            event = rng.choices(["visit", "convert", "silence"], [5, 2, 3])[0]

    events = sorted(chain.from_iterable(map(life, TenDigitIds(seed).first(users))))
    return pd.DataFrame(events, columns=["time", "user", "event"])


def people() -> pd.DataFrame:
    """One in eight has a bio too long for a compact HASH."""
    table = pd.DataFrame(directory.invented_people(2_000), columns=directory.FIELDS)
    story = "Likes long walks, short keys and writing everything down, and has been {} for years"
    table["bio"] = [
        story.format(job) if row % 8 == 3 else "" for row, job in enumerate(table["job"])
    ]
    return table


RECIPES: dict[str, Callable[[], Any]] = {
    "bot-events.csv": invented_events,
    "people.csv": people,
    "reminders.json": lambda: keylab.compare(reminders, sizes=TO_A_MILLION),
    "equal-sets.json": lambda: keylab.compare(sets, sizes=TO_A_MILLION),
    "duplicate-sets.json": lambda: keylab.compare(
        sets.Duplicates(), sizes=[10, 30, 100, 300, 1_000, 10_000]
    ),
    "active-users.json": lambda: keylab.compare(
        activity, SEARCHES, TO_A_MILLION[1:], operations=["active"]
    ),
    "lateness.json": lambda: timers_experiments.lateness(
        [0, 2_000, 20_000, 200_000, 1_000_000], wait=120
    ),
    "lateness-published.json": lambda: timers_experiments.lateness([10_000], timers=1_000, wait=40),
    "likes.json": lambda: keylab.compare(timers.Likes(), sizes=TO_A_MILLION[1:]),
    "directory.json": lambda: keylab.compare(
        directory.Staff(jobs=1), sizes=[1_000, 10_000, 200_000], operations=["by_job"]
    ),
}

if __name__ == "__main__":
    for name, make in RECIPES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            print("making", name, flush=True)
            made = make()
            if isinstance(made, pd.DataFrame):
                made.to_csv(DATA / name, index=False)
            else:
                made.save(DATA / name)
