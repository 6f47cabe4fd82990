"""Who is due a nudge? A pool of users, each reminded one cool-down after their last visit."""

from keylab.jobs.reminders import pitfalls
from keylab.jobs.reminders.buckets import Buckets
from keylab.jobs.reminders.job import Reminders
from keylab.jobs.reminders.model import Model
from keylab.jobs.reminders.pool import Pool
from keylab.jobs.reminders.scanning import HashPerUser, JoinedSet, OneHash, PlainKeys
from keylab.jobs.reminders.sorted_set import SortedSet, SortedSetWithLastSeen

JOBS = (Reminders(),)

__all__ = [
    "Buckets", "HashPerUser", "JoinedSet", "Model", "OneHash", "PlainKeys", "Pool", "Reminders",
    "SortedSet", "SortedSetWithLastSeen", "pitfalls",
]  # fmt: skip
