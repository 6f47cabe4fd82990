"""Whether a layout survives a race, a crash and a resend in its job's scenarios."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.explorer.search import explore
from keylab.job import Job, Scenario, find_job
from keylab.layout import Layout
from keylab.processes import Binary

HAZARDS = {"race": (0, 0), "crash": (1, 0), "resend": (0, 1)}  # crashes, resends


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

    A scenario that fails by a race alone is not also counted against crashes and resends.
    """
    scenarios = list(job.scenarios(partial(job.build, layout)))
    options: dict[str, Any] = {
        "stop_at_first": True,
        "max_seconds": 20,
        "config": config or job.config,
        "binary": binary,
    }
    verdicts: dict[str, bool | None] = {}
    for hazard, faults in HAZARDS.items():
        outcomes: list[bool | None] = []
        for scenario in scenarios:
            try:
                found = _explore(scenario, *faults, **options)
                outcomes.append(False if found.failures else found.ok or None)
            except ExploreError:
                outcomes.append(None)
        verdicts[hazard] = (
            False if False in outcomes else (bool(outcomes) and all(outcomes)) or None
        )
        if hazard == "race":
            scenarios = [
                each for each, ok in zip(scenarios, outcomes, strict=True) if ok is not False
            ]
    return verdicts


def _explore(scenario: Scenario, crashes: int, resends: int, **options: Any) -> Exploration:
    return explore(
        scenario.setup, scenario.clients, scenario.invariant, crashes, resends, **options
    )
