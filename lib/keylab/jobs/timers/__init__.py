"""Can expiry replace cron? Recurring tasks, and counters that are saved to SQL once idle."""

from keylab.jobs.timers import pitfalls
from keylab.jobs.timers.base import Counters, LikesTable, Timers
from keylab.jobs.timers.job import Likes, Recurring
from keylab.jobs.timers.recommended import Scheduler, Tick, WriteBehind
from keylab.jobs.timers.rivals import ExpiryTimers, ShadowKeys, ShadowKeysWithSweep

JOBS = (Recurring(), Likes())

__all__ = [
    "Counters", "ExpiryTimers", "Likes", "LikesTable", "Recurring", "Scheduler", "ShadowKeys",
    "ShadowKeysWithSweep", "Tick", "Timers", "WriteBehind", "pitfalls",
]  # fmt: skip
