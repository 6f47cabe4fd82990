"""The recommended timers: a ZSET of due times with leases, and counts that are saved once idle."""

from keylab.jobs.timers.recommended.scheduler import CLAIM, Scheduler, Tick
from keylab.jobs.timers.recommended.write_behind import LIKE, WriteBehind

__all__ = ["CLAIM", "LIKE", "Scheduler", "Tick", "WriteBehind"]
