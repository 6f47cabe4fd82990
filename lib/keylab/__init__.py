"""Build rival Redis layouts, prove that they agree, measure them and chart the result."""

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

if TYPE_CHECKING:
    from keylab.checking import check
    from keylab.clusters import cluster
    from keylab.comparing import compare
    from keylab.explorer.safety import explore_layout
    from keylab.explorer.search import explore
    from keylab.jobs.records.advising import advise
    from keylab.measure.memory import scratch_bytes
    from keylab.results import load
    from keylab.servers import server
    from keylab.sources import source
    from keylab.tracing import trace

__version__ = "0.1.0"

# The lab loads on first use, so an application that imports a layout gets no pandas.
_LAB = {
    "advise": "jobs.records.advising",
    "check": "checking",
    "cluster": "clusters",
    "compare": "comparing",
    "explore": "explorer.search",
    "explore_layout": "explorer.safety",
    "load": "results",
    "scratch_bytes": "measure.memory",
    "server": "servers",
    "source": "sources",
    "trace": "tracing",
}

__all__ = [
    "AnyOrder", "Call", "ExploreError", "FormatError", "Job", "KeylabError", "Layout", "MissingKey",
    "Scenario", "ServerError", "TooBig", "Trial", "Workload", "WrongType", "advise", "check",
    "cluster", "compare", "explore", "explore_layout", "load", "scratch_bytes", "server", "source",
    "trace",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _LAB:
        raise AttributeError(f"module 'keylab' has no attribute {name!r}")
    return getattr(import_module(f"keylab.{_LAB[name]}"), name)


def __dir__() -> list[str]:
    return __all__
