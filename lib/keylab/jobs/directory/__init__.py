"""Records with an index: a staff directory that can list everyone who has a given job."""

from keylab.jobs.directory import pitfalls
from keylab.jobs.directory.base import FIELDS, People
from keylab.jobs.directory.job import PeopleModel, Staff
from keylab.jobs.directory.recommended import Directory
from keylab.jobs.directory.rivals import (
    NoIndex,
    OneScript,
    Pipelined,
    SeparateCalls,
    SortGet,
    WatchMulti,
)
from keylab.jobs.directory.workload import invented_people

JOBS = (Staff(),)

__all__ = [
    "FIELDS",
    "Directory",
    "NoIndex",
    "OneScript",
    "People",
    "PeopleModel",
    "Pipelined",
    "SeparateCalls",
    "SortGet",
    "Staff",
    "WatchMulti",
    "invented_people",
    "pitfalls",
]  # fmt: skip
