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
from keylab.results.runs import HAZARDS, Safety, least_safe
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


def survival(
    job: Job, layout: type[Layout], config: Mapping[str, Any] | None = None, binary: Binary = None
) -> tuple[Safety, dict[str, Safety]]:
    """What the layout survives as a whole, and in the scenarios that test each operation."""
    options: dict[str, Any] = {"stop_at_first": True, "binary": binary}

    def outcome(scenario: Scenario, hazard: str) -> bool | None:
        try:
            found = _explore(scenario, *FAULTS[hazard], config=config or job.config, **options)
        except ExploreError:
            return None
        if found.failures:
            return False
        return True if found.ok else None

    def safety_in(scenario: Scenario) -> Safety:
        if not (raced := outcome(scenario, "race")):  # which says nothing of the other two
            return {"race": raced, "crash": None, "resend": None}
        return {"race": True, **{hazard: outcome(scenario, hazard) for hazard in HAZARDS[1:]}}

    tested = [(each, safety_in(each)) for each in job.scenarios(partial(job.build, layout))]
    if not tested:
        return dict.fromkeys(HAZARDS), {}
    by_operation = {
        name: least_safe(
            safety for each, safety in tested if name in each.operations or not each.operations
        )
        for name in job.operations
    }
    return least_safe(safety for _, safety in tested), by_operation


def _explore(scenario: Scenario, crashes: int, resends: int, **options: Any) -> Exploration:
    return explore(
        scenario.setup, scenario.clients, scenario.invariant, crashes, resends, **options
    )
