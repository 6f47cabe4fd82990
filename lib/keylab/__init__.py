"""Build rival Redis layouts, prove that they agree, measure them and chart the result."""

import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

from keylab.errors import (
    ExploreError,
    FormatError,
    KeylabError,
    MissingKey,
    ServerError,
    TooBig,
    WrongType,
)
from keylab.job import AnyOrder, Call, Job, Scenario, Trial, Workload
from keylab.layout import Layout
from keylab.release import VERSION as __version__

if TYPE_CHECKING:
    from keylab.advice.advising import advise
    from keylab.auditing.audit import audit
    from keylab.explorer.search import explore
    from keylab.lab.bench import bench
    from keylab.lab.check import check
    from keylab.lab.compare import compare
    from keylab.lab.hazards.scenarios import explore_layout
    from keylab.lab.memory.readings import scratch_bytes
    from keylab.lab.source import source
    from keylab.lab.under_load import under_load
    from keylab.saved import load
    from keylab.servers.cluster import cluster
    from keylab.servers.single import server
    from keylab.servers.tracing import trace

# The lab loads on first use, so an application that imports a layout gets no pandas.
_LAB = {
    "advise": "advice.advising",
    "audit": "auditing.audit",
    "bench": "lab.bench",
    "check": "lab.check",
    "cluster": "servers.cluster",
    "compare": "lab.compare",
    "explore": "explorer.search",
    "explore_layout": "lab.hazards.scenarios",
    "load": "saved",
    "scratch_bytes": "lab.memory.readings",
    "server": "servers.single",
    "source": "lab.source",
    "trace": "servers.tracing",
    "under_load": "lab.under_load",
}

__all__ = [
    "AnyOrder", "Call", "ExploreError", "FormatError", "Job", "KeylabError", "Layout", "MissingKey",
    "Scenario", "ServerError", "TooBig", "Trial", "Workload", "WrongType", "__version__", "advise",
    "audit", "bench", "check", "cluster", "compare", "explore", "explore_layout", "load",
    "scratch_bytes", "server", "source", "trace", "under_load",
]  # fmt: skip


# There is no `__dir__`, since tools such as freezegun fetch every name that a module lists.
def __getattr__(name: str) -> Any:
    if name not in _LAB:
        raise AttributeError(f"module 'keylab' has no attribute {name!r}")
    from unittest.mock import patch

    # Python crashes if pandas is imported while freezegun's classes stand in for these.
    real = {
        name: next(each for each in vars(datetime)[name].__mro__ if each.__module__ == "datetime")
        for name in ("date", "datetime")
    }
    with patch.multiple(datetime, date=real["date"], datetime=real["datetime"]):
        return getattr(import_module(f"keylab.{_LAB[name]}"), name)
