"""What some calls answered under a hazard, and how that compares with their plain runs.

A plain run makes the same calls one at a time, with no fault.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from keylab.lab.agreement import difference, relative_error

ROUNDING = 1e-12  # A sum of floats depends on the order of its terms.


class NoAnswer(NamedTuple):
    """Stands for the answer of a call that did not return."""

    why: str

    def __repr__(self) -> str:
        return f"<{self.why}>"


CRASHED, WAITS = NoAnswer("crashed"), NoAnswer("waits for ever")
TIMED_OUT = NoAnswer("raised TimeoutError")


class Scene(NamedTuple):
    """One or two calls that meet a hazard. Calls are named by their operations."""

    hazard: str
    calls: Sequence[str]
    before: Sequence[str]  # These and the calls afterwards are made one at a time.
    afterwards: Sequence[str]


class Answer(NamedTuple):
    call: str  # such as "push(5)"
    value: Any
    steps: int
    wrote: bool


class Outcome(NamedTuple):
    calls: list[Answer]
    afterwards: list[Answer]
    digest: bytes  # of the data at the end, including which keys have a TTL


Grade = tuple[bool | None, str]  # whether an outcome is right; and why not, or why it is unknown


def grade(
    scene: Scene, plain: list[Outcome], varied: list[Outcome], data_repeats: bool, outcome: Outcome
) -> Grade:
    """`varied` are the plain runs again, with another clock and other values in Python."""
    first = outcome.calls[0]
    # A client that does not resend raises instead. That is a crash, which is judged by itself.
    not_resent = scene.hazard == "resend" and first.value == TIMED_OUT
    if not_resent or (first.value == CRASHED and not first.wrote):
        return True, ""
    seen, *allowed = (_judged(scene, each) for each in (outcome, *plain))
    if any(same(values(seen), values(each)) for each in allowed):
        if data_repeats and all(outcome.digest != each.digest for each in plain):
            return None, (
                "the data or its TTLs can end up as no plain run leaves them, "
                "but no operation's answer shows it"
            )
        return True, ""
    for usual, again in zip(allowed, varied, strict=True):
        at = _first_difference(seen, usual)
        unheard_of = not any(same(seen[at].value, each[at].value) for each in allowed)
        if unheard_of and usual[at].wrote and not seen[at].wrote and seen[at].value != WAITS:
            return None, (
                f"{seen[at].call} can give up without writing and answer {seen[at].value!r:.60}, "
                "which is safe only if its caller expects that"
            )
        if _fits(values(seen), values(usual), values(_judged(scene, again)), {}):
            return None, (
                "the answers differ from a plain run's only in values that come from outside "
                "Redis, such as the time or a counter's next id"
            )
    return False, _in_words(scene, outcome, allowed)


def same(one: Any, other: Any) -> bool:
    return relative_error(one, other) <= ROUNDING


def values(answers: list[Answer]) -> list[Any]:
    return [answer.value for answer in answers]


def _judged(scene: Scene, outcome: Outcome) -> list[Answer]:
    """A call that crashes returns nothing, so only the answers afterwards count."""
    return outcome.afterwards if scene.hazard == "crash" else outcome.calls + outcome.afterwards


def _first_difference(seen: list[Answer], usual: list[Answer]) -> int:
    return next(at for at, answer in enumerate(seen) if not same(answer.value, usual[at].value))


def _fits(answer: Any, one: Any, other: Any, chosen: dict[str, Any]) -> bool:
    """Whether the answer equals two plain runs' answers wherever those two agree.

    Where they differ, it may have any value, but must have that value wherever it comes again.
    """
    if same(one, other):
        return same(answer, one)
    ours, first, second = map(_parts, (answer, one, other))
    if first and first.keys() == second.keys():
        return ours.keys() == first.keys() and all(
            _fits(ours[place], first[place], second[place], chosen) for place in first
        )
    if len(first) == len(second) != len(ours):
        return False
    return same(answer, chosen.setdefault(repr((one, other)), answer))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, Set):
        return dict.fromkeys(value)
    return value if isinstance(value, Mapping) else {}


def _in_words(scene: Scene, outcome: Outcome, allowed: list[list[Answer]]) -> str:
    """For each plain run, the first answer in which the outcome differs from it."""
    conditions = {
        "race": [f"{call.call} ran first" for call in outcome.calls],
        "crash": ["the whole call was made", "none of it was"],
        "resend": ["no reply was lost"],
    }
    seen = _judged(scene, outcome)
    said: dict[str, list[str]] = {}
    for condition, usual in zip(conditions[scene.hazard], allowed, strict=True):
        at = _first_difference(seen, usual)
        value, expected = difference(seen[at].value, usual[at].value)
        when = "afterwards " if at >= len(seen) - len(outcome.afterwards) else ""
        contrast = f"{when}{seen[at].call} gives {value}, but would give {expected}"
        said.setdefault(contrast, []).append(condition)
    return ";\n     ".join(f"{contrast} if {' or '.join(ifs)}" for contrast, ifs in said.items())
