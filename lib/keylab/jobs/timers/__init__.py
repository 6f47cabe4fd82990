"""Can expiry replace cron? Recurring tasks, and counters that are saved to SQL once idle."""

from keylab.jobs.timers import pitfalls
from keylab.jobs.timers.expiry import ExpiryTimers
from keylab.jobs.timers.likes_job import Likes
from keylab.jobs.timers.recurring import Timers
from keylab.jobs.timers.recurring_job import Recurring
from keylab.jobs.timers.scheduler import Scheduler, Tick
from keylab.jobs.timers.shadow_keys import ShadowKeys, ShadowKeysWithSweep
from keylab.jobs.timers.sql import LikesTable
from keylab.jobs.timers.write_behind import Counters, WriteBehind

JOBS = (Recurring(), Likes())

__all__ = [
    "Counters", "ExpiryTimers", "Likes", "LikesTable", "Recurring", "Scheduler", "ShadowKeys",
    "ShadowKeysWithSweep", "Tick", "Timers", "WriteBehind", "pitfalls",
]  # fmt: skip
