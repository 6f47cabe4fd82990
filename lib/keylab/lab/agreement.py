"""How far one layout's answer lies from another's."""

import math
import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any

from keylab import units

SHOW = reprlib.Repr()
SHOW.maxother = SHOW.maxstring = 160


def relative_error(answer: Any, expected: Any) -> float:
    """The largest share by which a number is off, at any depth. Infinite if all else differs."""
    if answer is expected or answer == expected:
        return 0.0
    if isinstance(answer, Real) and isinstance(expected, Real) and expected:
        error = abs(float(answer) / float(expected) - 1)
        if math.isnan(error):
            return 0.0 if math.isnan(answer) and math.isnan(expected) else math.inf
        return error
    if isinstance(answer, Mapping) and isinstance(expected, Mapping):
        if answer.keys() == expected.keys():
            return max(relative_error(answer[key], expected[key]) for key in expected)
    elif isinstance(answer, list | tuple) and isinstance(expected, list | tuple):  # noqa: SIM102
        if len(answer) == len(expected):
            return max(map(relative_error, answer, expected), default=0.0)
    return math.inf


def disagreement(answer: Any, expected: Any, first: str) -> str:
    said = f"returned {SHOW.repr(answer)}, and {first} returned {SHOW.repr(expected)}"
    if (error := relative_error(answer, expected)) < 1:
        return f"{said}: ≈{units.share(error)} off, which a larger tolerance= would allow"
    lists = isinstance(answer, list) and isinstance(expected, list)
    if lists and sorted(map(repr, answer)) == sorted(map(repr, expected)):
        return f"{said}: sort them if their order doesn't matter"
    return said
