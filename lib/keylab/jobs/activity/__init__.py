"""What can a key's name do? Last logins that go away after an hour, and profile likes."""

from keylab.jobs.activity import pitfalls
from keylab.jobs.activity.indexed import FieldExpiry, Indexed
from keylab.jobs.activity.job import Activity
from keylab.jobs.activity.model import Model
from keylab.jobs.activity.named_keys import FoundByKeys, FoundByScan
from keylab.jobs.activity.tracker import Tracker

JOBS = (Activity(),)

__all__ = [
    "Activity", "FieldExpiry", "FoundByKeys", "FoundByScan", "Indexed", "Model", "Tracker",
    "pitfalls",
]  # fmt: skip
