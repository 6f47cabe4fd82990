"""Search the scenarios of a job for races, crashes and resends."""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.explorer.search import explore
from keylab.job import Job, Scenario, find_job
from keylab.lab.hazards.findings import FAULTS, Finding, Survival, finding_of, summed_up
from keylab.layout import Layout
from keylab.results.runs import HAZARDS
from keylab.servers.processes import Binary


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
) -> Survival:
    """What the layout survives in its job's scenarios."""
    options: dict[str, Any] = {"config": config or job.config, "binary": binary}

    def finding(scenario: Scenario, hazard: str) -> Finding:
        subject = f"the scenario “{scenario.name}”"
        try:
            found = _explore(scenario, *FAULTS[hazard], stop_at_first=True, **options)
        except ExploreError as error:
            return Finding(hazard, scenario.operations, None, f"for {subject}, {error}")
        return finding_of(found, hazard, scenario.operations, subject)

    findings = []
    for scenario in job.scenarios(partial(job.build, layout)):
        # The search for a crash also tries every schedule without one.
        crash = finding(scenario, "crash")
        race = crash._replace(hazard="race") if crash.survives else finding(scenario, "race")
        if race.survives:
            findings += [race, crash, finding(scenario, "resend")]
        else:  # The other searches would only find the same race again.
            findings += [race, *(Finding(each, race.operations, None, "") for each in HAZARDS[1:])]
    return summed_up(findings or [Finding(each, (), None, "") for each in HAZARDS], job.operations)


def _explore(scenario: Scenario, crashes: int, resends: int, **options: Any) -> Exploration:
    return explore(
        scenario.setup, scenario.clients, scenario.invariant, crashes, resends, **options
    )
