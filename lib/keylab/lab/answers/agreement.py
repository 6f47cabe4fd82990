"""How far one layout's answer lies from another's."""

import math
import reprlib
from collections.abc import Mapping, Set
from copy import copy
from dataclasses import is_dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import pandas as pd

from keylab.results.runs import HINT
from keylab.results.tables import share_off

SHOW = reprlib.Repr()
SHOW.maxother = SHOW.maxstring = 160
SHOW.maxlist = SHOW.maxtuple = SHOW.maxset = SHOW.maxdict = 30
LONG = 160  # An answer of up to this many characters is shown whole.
PIECE = 30  # A longer text is compared in pieces of this many.
NUMBERS = (int, float, Fraction)
FLOAT_PRECISION = 1e-15
ROUNDING = 1e-12  # A sum of floats depends on the order of its terms.


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT = _Absent()


def comparable(answer: Any, decoded: bool = False) -> Any:
    """A copy of an answer that `==` can compare, with NumPy's and pandas' values as Python's."""
    inner = partial(comparable, decoded=decoded)
    if isinstance(answer, pd.DataFrame | pd.Series):
        answer = answer.to_dict()
    elif hasattr(answer, "tolist"):
        answer = answer.tolist()
    if isinstance(answer, dict):
        return {inner(key) if decoded else key: inner(part) for key, part in answer.items()}
    if type(answer) in (list, tuple, set):
        return type(answer)(map(inner, answer))
    if isinstance(answer, tuple) and hasattr(answer, "_make"):
        return answer._make(map(inner, answer))
    if is_dataclass(answer) and hasattr(answer, "__dict__"):
        answer = copy(answer)
        vars(answer).update(inner(vars(answer)))
    return answer.decode(errors="replace") if decoded and isinstance(answer, bytes) else answer


def relative_error(answer: Any, expected: Any) -> float:
    """The largest share by which a number is off, at any depth. Other differences are infinite."""
    if answer is expected or answer == expected:
        return 0.0
    if isinstance(answer, NUMBERS) and isinstance(expected, NUMBERS) and expected:
        try:  # As floats, two whole numbers past 2**53 could be equal although they differ.
            return float(abs(Fraction(answer) / Fraction(expected) - 1))
        except (ValueError, OverflowError):  # NaN or infinity
            return 0.0 if repr(answer) == repr(expected) else math.inf
    if isinstance(answer, Mapping) and isinstance(expected, Mapping):
        if answer.keys() == expected.keys():
            return max(relative_error(answer[key], expected[key]) for key in expected)
    elif isinstance(answer, list | tuple) and isinstance(expected, list | tuple):  # noqa: SIM102
        if len(answer) == len(expected):
            return max(map(relative_error, answer, expected), default=0.0)
    return math.inf


def difference(answer: Any, expected: Any, tolerance: float = 0, at: str = "") -> tuple[str, str]:
    """Both answers as text. Of long answers, only the first part that differs is given."""
    shown = SHOW.repr(answer), SHOW.repr(expected)
    if any(len(each) > LONG or "..." in each for each in shown):
        ours, theirs = _parts(answer), _parts(expected)
        shared = ours.keys() & theirs.keys()
        for place in theirs | ours if shared else ():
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


def hint_on(answer: Any, expected: Any) -> str:
    """What to add to a sentence on two answers that differ, if they may differ only in form."""
    error = relative_error(answer, expected)
    if error < FLOAT_PRECISION:
        return (
            ": one was rounded, as a float or a sorted set's score is after about 16 digits"
            f"{HINT}if that does no harm, pass tolerance={FLOAT_PRECISION}"
        )
    if not relative_error(comparable(answer, True), comparable(expected, True)):
        return f"{HINT}they differ only as bytes and text do, so pass decode_responses=True"
    lists = isinstance(answer, list) and isinstance(expected, list)
    if lists and sorted(map(repr, answer)) == sorted(map(repr, expected)):
        return f"{HINT}sort them if their order doesn't matter"
    return ""


def disagreement(answer: Any, expected: Any, first: str, tolerance: float) -> str:
    ours, theirs = difference(answer, expected, tolerance)
    hint, error = hint_on(answer, expected), relative_error(answer, expected)
    if not hint and error < 1:
        hint = f": {share_off(error)}{HINT}a larger tolerance= would allow that"
    assumed = f"{first} is only assumed right, as it comes first"
    return f"returned {ours}, and {first} returned {theirs} ({assumed}){hint}"
