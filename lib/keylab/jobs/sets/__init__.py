"""Which sets have the same members?"""

from keylab.jobs.sets import pitfalls
from keylab.jobs.sets.base import DuplicatesLayout, EqualityLayout, SetsChanged
from keylab.jobs.sets.job import Duplicates, Equality, SetsModel
from keylab.jobs.sets.recommended import (
    OnePass,
    SinterCard,
    Stepped,
    duplicates,
    equal,
    equal_in_steps,
    relation,
    unique,
)
from keylab.jobs.sets.rivals import (
    AllPairs,
    Digest,
    FetchBoth,
    ScardThenDiff,
    SdiffBothWays,
    SdiffStoreDel,
)
from keylab.jobs.sets.workload import EXAMPLE, load_example

JOBS = (Equality(), Duplicates())

__all__ = [
    "EXAMPLE",
    "AllPairs",
    "Digest",
    "Duplicates",
    "DuplicatesLayout",
    "Equality",
    "EqualityLayout",
    "FetchBoth",
    "OnePass",
    "ScardThenDiff",
    "SdiffBothWays",
    "SdiffStoreDel",
    "SetsChanged",
    "SetsModel",
    "SinterCard",
    "Stepped",
    "duplicates",
    "equal",
    "equal_in_steps",
    "load_example",
    "pitfalls",
    "relation",
    "unique",
]  # fmt: skip
