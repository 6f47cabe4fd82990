"""Who is due a nudge? A pool of users, each reminded one cool-down after their last visit."""

from keylab.jobs.reminders import pitfalls
from keylab.jobs.reminders.base import Pool
from keylab.jobs.reminders.job import PoolModel, Reminders
from keylab.jobs.reminders.recommended import Buckets, SortedSet, SortedSetWithLastSeen
from keylab.jobs.reminders.rivals import HashPerUser, JoinedSet, OneHash, PlainKeys

JOBS = (Reminders(),)

__all__ = [
    "Buckets",
    "HashPerUser",
    "JoinedSet",
    "OneHash",
    "PlainKeys",
    "Pool",
    "PoolModel",
    "Reminders",
    "SortedSet",
    "SortedSetWithLastSeen",
    "pitfalls",
]  # fmt: skip
