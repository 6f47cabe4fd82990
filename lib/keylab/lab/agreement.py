"""How far one layout's answer lies from another's."""

import math
import reprlib
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any

from keylab import units

SHOW = reprlib.Repr()
SHOW.maxother = SHOW.maxstring = 160
LONG, PIECE = 60, 30  # characters: of an answer that is shown whole, and of a part of a text


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT = _Absent()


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


def difference(answer: Any, expected: Any, tolerance: float = 0, at: str = "") -> tuple[str, str]:
    """Both answers in words. If they are too long to compare by eye, only where they differ."""
    shown = SHOW.repr(answer), SHOW.repr(expected)
    if any(len(each) > LONG or "..." in each for each in shown):
        ours, theirs = _parts(answer), _parts(expected)
        comparable = ours.keys() & theirs.keys()
        for place in theirs | ours if comparable else ():
            pair = ours.get(place, ABSENT), theirs.get(place, ABSENT)
            if relative_error(*pair) > tolerance:
                return difference(*pair, tolerance, at + place)
    return f"{shown[0]} at {at}" if at else shown[0], shown[1]


def _parts(value: Any) -> dict[str, Any]:
    """The parts of a collection, a record or a long text, by their place in it."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": part for index, part in enumerate(value)}
    if isinstance(value, Set):
        return {f"{{{part!r}}}": part for part in sorted(value, key=repr)}
    if isinstance(value, str | bytes) and len(value) > PIECE:
        return {f"[{n}:{n + PIECE}]": value[n : n + PIECE] for n in range(0, len(value), PIECE)}
    return {f".{name}": part for name, part in getattr(value, "__dict__", {}).items()}


def disagreement(answer: Any, expected: Any, first: str, tolerance: float) -> str:
    ours, theirs = difference(answer, expected, tolerance)
    said = f"returned {ours}, and {first} returned {theirs}"
    lists = isinstance(answer, list) and isinstance(expected, list)
    if (error := relative_error(answer, expected)) < 1:
        said += f": ≈{units.share(error)} off, which a larger tolerance= would allow"
    elif lists and sorted(map(repr, answer)) == sorted(map(repr, expected)):
        said += ": sort them if their order doesn't matter"
    return f"{said} ({first} is only assumed right, as it comes first)"
