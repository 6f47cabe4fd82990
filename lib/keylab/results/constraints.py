"""What the user asks of a verdict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from keylab import units
from keylab.arguments import as_list
from keylab.results.runs import ACCEPTABLE, WEIGHED
from keylab.results.tables import one_of

GOALS = {"time": "latency_us", "memory": "bytes"}


class Constraints(NamedTuple):
    mix: dict[str, float]  # only the operations that have a weight
    max_memory: float | None
    max_stall_ms: float | None
    rtt_ms: float
    goal: str
    min_saving: float  # what an awkward layout has to save against the smallest ordinary one
    accept: list[str]  # the hazards that are not weighed, and perhaps "difference"

    @property
    def metric(self) -> str:
        return GOALS[self.goal]

    @property
    def weighed(self) -> list[str]:
        return [hazard for hazard in WEIGHED if hazard not in self.accept]

    @classmethod
    def of(
        cls,
        operations: Sequence[str],
        mix: Mapping[str, float] | None = None,
        max_memory: float | str | None = None,
        max_stall_ms: float | None = None,
        rtt_ms: float = 0,
        goal: str = "time",
        min_saving: float = 0,
        accept: Iterable[str] | str = (),
    ) -> "Constraints":
        mix = dict.fromkeys(operations, 1) if mix is None else mix
        if not isinstance(mix, Mapping):
            raise TypeError(f"mix gives each operation a weight, as in {{{operations[0]!r}: 1}}")
        limits = {"rtt_ms": rtt_ms, "max_stall_ms": max_stall_ms or 0, "min_saving": min_saving}
        amounts: dict[str, Any] = {**mix, **limits}
        for name, amount in amounts.items():
            if not isinstance(amount, Real) or not 0 <= float(amount) < math.inf:
                raise ValueError(f"{name} must be a number from 0 up, not {amount!r}")
        for operation in mix:
            one_of(operation, operations, "operation")
        if not (used := {name: float(weight) for name, weight in mix.items() if weight}):
            raise ValueError("the mix needs an operation with a weight above zero")
        ceiling = None if max_memory is None else units.parse_memory(max_memory)
        given = [one_of(hazard, ACCEPTABLE, "hazard") for hazard in as_list(accept)]
        accepted = [hazard for hazard in ACCEPTABLE if hazard in given]
        goal = one_of(goal, GOALS, "goal")
        return cls(used, ceiling, max_stall_ms, rtt_ms, goal, min_saving, accepted)
