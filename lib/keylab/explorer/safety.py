"""Whether a layout survives a race, a crash and a resend in its job's scenarios."""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.explorer.search import explore
from keylab.job import Job, Scenario, find_job
from keylab.layout import Layout
from keylab.servers.processes import Binary

FAULTS = {"race": (0, 0), "crash": (1, 0), "resend": (0, 1)}  # crashes, resends


def explore_layout(
    job: Job | ModuleType,
    layout: type[Layout],
    scenario: str,
    crashes: int = 0,
    resends: int = 0,
    **options: Any,
) -> Exploration:
    """`explore` one of the scenarios that the job declares, with this layout."""
    job = find_job(job, [layout])
    scenarios = {each.name: each for each in job.scenarios(partial(job.build, layout))}
    if scenario not in scenarios:
        raise ValueError(f"{job.name} has no scenario {scenario!r}, only {list(scenarios)}")
    options["config"] = {**job.config, **(options.get("config") or {})}
    return _explore(scenarios[scenario], crashes, resends, **options)


def survives(
    job: Job, layout: type[Layout], config: Mapping[str, Any] | None = None, binary: Binary = None
) -> dict[str, bool | None]:
    """For each hazard: True, False, or None where the search could not finish.

    A scenario that fails by a race alone says nothing about crashes and resends.
    """
    options: dict[str, Any] = {"stop_at_first": True, "max_seconds": 20, "binary": binary}

    def outcome(scenario: Scenario, hazard: str) -> bool | None:
        try:
            found = _explore(scenario, *FAULTS[hazard], config=config or job.config, **options)
        except ExploreError:
            return None
        return False if found.failures else found.ok or None

    scenarios = job.scenarios(partial(job.build, layout))
    raced = [outcome(scenario, "race") for scenario in scenarios]
    verdicts: dict[str, bool | None] = {}
    for hazard in FAULTS:
        pairs = zip(scenarios, raced, strict=True)
        outcomes = (
            raced
            if hazard == "race"
            else [outcome(each, hazard) if ok else None for each, ok in pairs]
        )
        verdicts[hazard] = (
            False if False in outcomes else (bool(outcomes) and all(outcomes)) or None
        )
    return verdicts


def _explore(scenario: Scenario, crashes: int, resends: int, **options: Any) -> Exploration:
    return explore(
        scenario.setup, scenario.clients, scenario.invariant, crashes, resends, **options
    )
