"""What several test files share."""

import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keylab.experiments.timers import wait_until
from keylab.job import AWKWARD_IDS
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.jobs.sets.job import NAMES
from keylab.lab.check import disagreement, missing_commands

__all__ = ["wait_until"]

ROOT = Path(__file__).parent.parent
JOBS = [
    job
    for package in (reminders, sets, activity, timers, directory, records)
    for job in package.JOBS
]


class TinyBuckets(reminders.Buckets):
    """Splits and merges within a few calls."""

    users_per_bucket = 1


ONE_VALUE = records.Records([{"value": value} for value in (7, "007", None, "é")])
EVERY_LAYOUT = [
    *((job, layout) for job in JOBS for layout in job.layouts),
    (reminders.Reminders(), reminders.SortedSetWithLastSeen),
    (reminders.Reminders(), TinyBuckets),
    (records.Records(), records.CompressedString),
    (ONE_VALUE, records.PlainValue),
]
RIVALS = [(job, layout) for job, layout in EVERY_LAYOUT if layout.__module__.endswith(".rivals")]
RECOMMENDED = [
    (reminders.Reminders(), reminders.SortedSet),
    (reminders.Reminders(), reminders.Buckets),
    (reminders.Reminders(), TinyBuckets),
    (sets.Equality(), sets.SinterCard),
    (sets.Equality(), sets.Stepped),
    (sets.Duplicates(), sets.OnePass),
    (activity.Activity(), activity.Indexed),
    (timers.Recurring(), timers.Scheduler),
    (timers.Likes(), timers.WriteBehind),
    (directory.Staff(), directory.Directory),
    *((job, layout) for job, layout in EVERY_LAYOUT if job.name == "records"),
]


def each_of(pairs):
    return pytest.mark.parametrize(
        ("job", "layout"), pairs, ids=[f"{job.name}-{layout.__name__}" for job, layout in pairs]
    )


def skip_if_unsupported(r, layout):
    if lacking := missing_commands(r, layout.needs):
        pytest.skip(lacking)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def snapshot(r):
    """Every key and its content, in a form that doesn't depend on encodings."""
    readers = {
        b"string": r.get,
        b"set": r.smembers,
        b"hash": r.hgetall,
        b"list": lambda key: r.lrange(key, 0, -1),
        b"zset": lambda key: r.zrange(key, 0, -1, withscores=True),
    }
    return {key: readers[r.type(key)](key) for key in r.scan_iter(count=1000)}


def python(program, *args, **options):
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, args)],
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def assert_agrees_with_model(client, job, layout, examples):
    """The job's own calls, with some of its ids and members replaced by arbitrary ones."""
    ids = st.dictionaries(st.sampled_from([*AWKWARD_IDS, *NAMES]), st.text(max_size=70))

    @settings(max_examples=examples)
    @given(st.integers(0, 2**32), ids, st.binary(max_size=8))
    def agrees(seed, renamed, member):
        calls = list(islice(job.random_calls(Random(seed)), 25))
        for call in calls:
            if call.method in ("equal", "duplicates"):
                continue
            if call.method in ("add", "remove") and isinstance(call.args[1], list):
                call.args = (
                    call.args[0],
                    [member if each == "7" else each for each in call.args[1]],
                )
            elif call.args and isinstance(call.args[0], str):
                call.args = (renamed.get(call.args[0], call.args[0]), *call.args[1:])
        assert disagreement(client, job, layout, calls) is None

    agrees()


def dump_of(r):
    r.save()
    return r.process.folder / "dump.rdb"
