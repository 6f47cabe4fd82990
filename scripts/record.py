"""Remake the files in data/: all of them, or those whose name holds one of the arguments."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import keylab
from keylab.experiments import activity as activity_experiments
from keylab.experiments import crosschecks
from keylab.experiments import records as records_experiments
from keylab.experiments import reminders as reminders_experiments
from keylab.experiments import sets as sets_experiments
from keylab.experiments import timers as timers_experiments
from keylab.jobs import activity, directory, reminders, sets, timers

DATA = Path(__file__).resolve().parent.parent / "data"
TO_A_MILLION = [1_000, 10_000, 100_000, 1_000_000]
TO_TEN_MILLION = [1_000_000, 3_000_000, 10_000_000]
SEARCHES = [
    activity.FoundByKeys,
    *map(activity.FoundByScan.with_count, (10, 100, 1_000, 10_000)),
    activity.Indexed,
]
POOLS = [reminders.PlainKeys, reminders.JoinedSet, reminders.SortedSet, reminders.Buckets]


def people() -> pd.DataFrame:
    """One in eight has a bio too long for a compact HASH."""
    table = pd.DataFrame(directory.invented_people(2_000), columns=directory.FIELDS)
    story = "Likes long walks, short keys and writing everything down, and has been {} for years"
    table["bio"] = [
        story.format(job) if row % 8 == 3 else "" for row, job in enumerate(table["job"])
    ]
    return table


RECIPES: dict[str, Callable[[], Any]] = {
    "bot-events.csv": reminders_experiments.invented_events,
    "people.csv": people,
    "reminders.json": lambda: keylab.compare(reminders, sizes=TO_A_MILLION),
    "equal-sets.json": lambda: keylab.compare(sets, sizes=TO_A_MILLION),
    "sdiff-direction.json": lambda: sets_experiments.sdiff_direction(TO_A_MILLION),
    "duplicate-sets.json": lambda: keylab.compare(
        sets.Duplicates(), sizes=[10, 30, 100, 300, 1_000, 10_000]
    ),
    "active-users.json": lambda: keylab.compare(
        activity, SEARCHES, TO_A_MILLION[1:], operations=["active"]
    ),
    "del-unlink.json": lambda: activity_experiments.del_against_unlink(TO_A_MILLION),
    "lateness.json": lambda: timers_experiments.lateness(
        [0, 2_000, 20_000, 200_000, 1_000_000], wait=120
    ),
    "lateness-published.json": lambda: timers_experiments.lateness([10_000], timers=1_000, wait=40),
    "likes.json": lambda: keylab.compare(timers.Likes(), sizes=TO_A_MILLION[1:]),
    "directory.json": lambda: keylab.compare(
        directory.Staff(jobs=1), sizes=[1_000, 10_000, 200_000], operations=["by_job"]
    ),
    "forecast-pools.json": lambda: crosschecks.forecast_errors(
        reminders.Reminders(), POOLS, TO_TEN_MILLION
    ),
    "forecast-records.json": lambda: records_experiments.forecast_errors(TO_TEN_MILLION),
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
