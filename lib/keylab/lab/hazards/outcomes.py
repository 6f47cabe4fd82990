"""What some calls answered under a hazard, and how that compares with their plain runs.

A plain run makes the same calls one at a time, with no fault.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from keylab.lab.answers.agreement import difference, relative_error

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
    doubt: str = ""  # why a search that finds nothing would be no pass


class Answer(NamedTuple):
    call: str  # such as "push(5)"
    value: Any
    steps: int
    wrote: bool
    retried: bool  # whether it sent the same request twice
    first_read: object  # the reply to its first step, if that changed nothing


class Outcome(NamedTuple):
    calls: list[Answer]
    afterwards: list[Answer]
    digest: bytes  # of the data at the end, including which keys have a TTL
    counts: list[bytes]  # of the keys, and of those with a TTL, in each database


Grade = tuple[bool | None, str]  # whether an outcome is right; and why not, or why it is unknown


def grade(scene: Scene, plain: list[Outcome], data_repeats: bool, outcome: Outcome) -> Grade:
    """Data that holds times or random ids does not repeat, so only its keys can be counted."""
    first = outcome.calls[0]
    # A client that does not resend raises instead. That is a crash, which is judged by itself.
    not_resent = scene.hazard == "resend" and first.value == TIMED_OUT
    if not_resent or (first.value == CRASHED and not first.wrote):
        return True, ""
    seen, *allowed = (_judged(scene, each) for each in (outcome, *plain))
    if any(same(values(seen), values(each)) for each in allowed):
        data = attrgetter("digest" if data_repeats else "counts")
        if data(outcome) not in map(data, plain):
            return None, (
                "the data or its TTLs can end up as no plain run leaves them, "
                "but no operation's answer shows it"
            )
        return True, ""
    for usual in allowed:
        at = _first_difference(seen, usual)
        # After a race no lock is held any more, so only the racing calls can be turned away.
        may_be_locked_out = scene.hazard != "race" or at < len(outcome.calls)
        unheard_of = not any(same(seen[at].value, each[at].value) for each in allowed)
        gave_up = usual[at].wrote and not seen[at].wrote and seen[at].value != WAITS
        if may_be_locked_out and unheard_of and gave_up:
            return None, (
                f"{seen[at].call} can give up without writing and answer {seen[at].value!r:.60}, "
                "which is safe only if its caller expects that"
            )
    if scene.hazard == "race" and any(call.retried for call in outcome.calls):
        return None, (
            "the answers differ from a plain run's only after a retry, which may have drawn a new "
            "id or time outside Redis"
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
