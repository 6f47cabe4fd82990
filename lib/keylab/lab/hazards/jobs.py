"""Whether a layout survives a race, a crash and a resend, and the evidence when it does not."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from keylab.errors import ExploreError
from keylab.explorer.findings import Exploration
from keylab.explorer.search import explore
from keylab.job import Job, Scenario, find_job
from keylab.layout import Layout
from keylab.results.runs import HAZARDS, Safety, least_safe
from keylab.servers.processes import Binary

FAULTS = {"race": (0, 0), "crash": (1, 0), "resend": (0, 1)}  # crashes, resends


class Finding(NamedTuple):
    """The outcome of one search for one hazard."""

    hazard: str
    operations: Sequence[str]  # those that it counts for; all of them if this is empty
    survives: bool | None
    evidence: str  # the counterexample, or why the outcome is unknown


class Survival(NamedTuple):
    """A layout's findings, summed up as `Run` keeps them."""

    safety: Safety
    by_operation: dict[str, Safety]
    evidence: dict[str, str]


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
        findings.append(race := finding(scenario, "race"))
        # These searches interleave the clients too, so they would only find the same race again.
        unsearched = race._replace(survives=None, evidence="")
        findings += [
            finding(scenario, hazard) if race.survives else unsearched._replace(hazard=hazard)
            for hazard in ("crash", "resend")
        ]
    return summed_up(findings or [Finding(each, (), None, "") for each in HAZARDS], job.operations)


def finding_of(found: Exploration, hazard: str, operations: Sequence[str], subject: str) -> Finding:
    """`subject` names what was searched, such as a scenario or a pair of calls."""
    if found.counterexample:
        return Finding(hazard, operations, False, f"({subject}):\n{found.counterexample}")
    if found.limited:
        why = f"for {subject}, the search was cut short because {found.limited}"
        return Finding(hazard, operations, None, why)
    return Finding(hazard, operations, True, "")


def summed_up(findings: list[Finding], operations: Sequence[str]) -> Survival:
    def worst(several: list[Finding]) -> Safety:
        blank = dict.fromkeys(HAZARDS, True)
        return least_safe({**blank, each.hazard: each.survives} for each in several)

    safety = worst(findings)
    by_operation = {
        name: worst([each for each in findings if name in each.operations or not each.operations])
        for name in operations
    }
    evidence: dict[str, str] = {}
    for each in sorted(findings, key=lambda f: (HAZARDS.index(f.hazard), f.evidence.count("\n"))):
        if each.evidence and each.survives is safety[each.hazard]:
            evidence.setdefault(each.hazard, each.evidence.removesuffix("."))
    return Survival(safety, by_operation, evidence)


def _explore(scenario: Scenario, crashes: int, resends: int, **options: Any) -> Exploration:
    return explore(
        scenario.setup, scenario.clients, scenario.invariant, crashes, resends, **options
    )
