"""What some calls answered under a hazard, and how that compares with their plain runs.

A plain run makes the same calls one at a time, with no fault.
"""

from collections.abc import Mapping, Sized
from functools import partial
from typing import Any, NamedTuple

from keylab.lab.agreement import difference, relative_error

ROUNDING = 1e-12  # A sum of floats depends on the order of its terms.


class NoAnswer(NamedTuple):
    """Stands for the answer of a call that did not return."""

    why: str

    def __repr__(self) -> str:
        return f"<{self.why}>"


CRASHED, WAITS = NoAnswer("crashed"), NoAnswer("waits for ever")


class Answer(NamedTuple):
    call: str  # such as "push(5)"
    value: Any
    steps: int
    wrote: bool


class Outcome(NamedTuple):
    calls: list[Answer]  # of the scene's calls
    later: list[Answer]  # of the calls that were made afterwards
    digest: bytes  # of the data at the end, including which keys have a TTL
    has_ttls: bool


class Scene(NamedTuple):
    """One or two calls, named by their operations, that meet a hazard."""

    hazard: str
    calls: tuple[str, ...]
    before: tuple[str, ...] = ()  # calls that are made first, one at a time


def same(one: Any, other: Any) -> bool:
    return relative_error(one, other) <= ROUNDING


def values(answers: list[Answer]) -> list[Any]:
    return [answer.value for answer in answers]


def judged(scene: Scene, outcome: Outcome) -> list[Answer]:
    """A call that crashes returns nothing, so only the later answers count."""
    return outcome.later if scene.hazard == "crash" else outcome.calls + outcome.later


def _first_difference(scene: Scene, outcome: Outcome, plain: Outcome) -> int:
    pairs = zip(judged(scene, outcome), judged(scene, plain), strict=True)
    return next(at for at, (one, other) in enumerate(pairs) if not same(one.value, other.value))


def backed_off(scene: Scene, outcome: Outcome, plain: list[Outcome]) -> Answer | None:
    """A call that should have written, did not, and said so, as one does that finds a lock taken.

    A later call may back off only if some key has a TTL, since it would otherwise do so for ever.
    """
    for each in plain:
        at = _first_difference(scene, outcome, each)
        call, *usual = (judged(scene, one)[at] for one in (outcome, *plain))
        said_so = not any(same(call.value, answer.value) for answer in usual)
        temporary = outcome.has_ttls or any(call is own for own in outcome.calls)
        if said_so and temporary and not call.wrote and judged(scene, each)[at].wrote:
            return call
    return None


def differs_only_outside_redis(
    scene: Scene, outcome: Outcome, plain: list[Outcome], varied: list[Outcome]
) -> bool:
    """`varied` are the plain runs again, with another clock and other values in Python."""
    seen = values(judged(scene, outcome))
    return any(
        _fits(seen, values(judged(scene, one)), values(judged(scene, other)), {})
        for one, other in zip(plain, varied, strict=True)
    )


def _fits(answer: Any, one: Any, other: Any, chosen: dict[str, Any]) -> bool:
    """Whether the answer equals two plain runs' answers wherever those two agree.

    Where they differ, it may have any value, but must have that value wherever it comes again.
    """
    if same(one, other):
        return same(answer, one)
    all_three = answer, one, other
    if all(isinstance(each, Mapping) and each.keys() == one.keys() for each in all_three[1:]):
        same_keys = isinstance(answer, Mapping) and answer.keys() == one.keys()
        return same_keys and all(_fits(answer[key], one[key], other[key], chosen) for key in one)
    if all(isinstance(each, Sized) and not isinstance(each, str | bytes) for each in all_three):
        if len(one) == len(other) != len(answer):
            return False
        if isinstance(one, list | tuple) and len(one) == len(other):
            return all(map(partial(_fits, chosen=chosen), *all_three))
    return same(answer, chosen.setdefault(repr((one, other)), answer))


def in_words(scene: Scene, outcome: Outcome, plain: list[Outcome]) -> str:
    """For each plain run, the first answer in which the outcome differs from it."""
    conditions = {
        "race": [f"{call.call} ran first" for call in outcome.calls],
        "crash": ["the whole call was made", "none of it was"],
        "resend": ["no reply was lost"],
    }
    said: dict[str, list[str]] = {}
    for condition, each in zip(conditions[scene.hazard], plain, strict=True):
        at = _first_difference(scene, outcome, each)
        got, usual = judged(scene, outcome)[at], judged(scene, each)[at]
        value, expected = difference(got.value, usual.value)
        when = "" if any(got is call for call in outcome.calls) else "afterwards "
        contrast = f"{when}{got.call} gives {value}, but would give {expected}"
        said.setdefault(contrast, []).append(condition)
    return ";\n     ".join(f"{contrast} if {' or '.join(ifs)}" for contrast, ifs in said.items())
