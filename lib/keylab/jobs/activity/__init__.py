"""What can a key's name do? Track each user's likes, and a last login that expires in an hour."""

from keylab.jobs.activity import pitfalls
from keylab.jobs.activity.base import Tracker
from keylab.jobs.activity.job import Activity, TrackerModel
from keylab.jobs.activity.recommended import Indexed
from keylab.jobs.activity.rivals import FieldExpiry, FoundByKeys, FoundByScan

JOBS = (Activity(),)

__all__ = [
    "Activity",
    "FieldExpiry",
    "FoundByKeys",
    "FoundByScan",
    "Indexed",
    "Tracker",
    "TrackerModel",
    "pitfalls",
]  # fmt: skip
