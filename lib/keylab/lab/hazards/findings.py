"""What one search or proof has shown, and the sum of several."""

from collections.abc import Sequence
from typing import NamedTuple

from keylab.explorer.findings import Exploration
from keylab.results.runs import HAZARDS, NONE_FOUND, Safety, least_safe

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
    for each in sorted(findings, key=_most_telling_first):
        if each.evidence and each.survives is safety[each.hazard]:
            evidence.setdefault(each.hazard, each.evidence.removesuffix("."))
    return Survival(safety, by_operation, evidence)


def _most_telling_first(finding: Finding) -> tuple[int, bool, int]:
    """The shortest counterexample, and a search that stopped before one that ran to its end."""
    evidence = finding.evidence
    return HAZARDS.index(finding.hazard), evidence.endswith(NONE_FOUND), evidence.count("\n")
