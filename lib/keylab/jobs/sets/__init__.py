"""Which sets have the same members?"""

from keylab.jobs.sets import pitfalls
from keylab.jobs.sets.comparing import equal, equal_in_steps, relation
from keylab.jobs.sets.grouping import duplicates, unique
from keylab.jobs.sets.job import Duplicates, Equality
from keylab.jobs.sets.layouts import (
    AllPairs,
    Digest,
    DuplicatesLayout,
    EqualityLayout,
    FetchBoth,
    OnePass,
    SdiffBothWays,
    SdiffStoreDel,
    SinterCard,
    Stepped,
)
from keylab.jobs.sets.model import EXAMPLE, Model, load_example
from keylab.jobs.sets.reading import SetsChanged

JOBS = (Equality(), Duplicates())

__all__ = [
    "EXAMPLE", "AllPairs", "Digest", "Duplicates", "DuplicatesLayout", "Equality", "EqualityLayout",
    "FetchBoth", "Model", "OnePass", "SdiffBothWays", "SdiffStoreDel", "SetsChanged", "SinterCard",
    "Stepped", "duplicates", "equal", "equal_in_steps", "load_example", "pitfalls", "relation",
    "unique",
]  # fmt: skip
