"""The records of a search: the calls that are made, and what comes of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keylab.explorer.data import Key
from keylab.explorer.story import TakenStep


class ItemCall(NamedTuple):
    operation: str
    item: int

    def __str__(self) -> str:
        return f"{self.operation}({self.item})"


Calls = tuple[ItemCall, ...]
MUCH_LATER = ItemCall("", -1)  # In place of a call, a year passes and every TTL runs out.


class Scene(NamedTuple):
    """One or two calls that meet a hazard. Those before and afterwards are made one at a time."""

    hazard: str
    calls: Calls
    before: Calls
    afterwards: Calls = ()

    @property
    def labels(self) -> list[str]:
        if len(set(self.calls)) < len(self.calls):
            return [f"{self.calls[0]} A", f"{self.calls[1]} B"]
        return list(map(str, self.calls))


class NoAnswer(NamedTuple):
    """Stands for the answer of a call that did not return."""

    why: str

    def __repr__(self) -> str:
        return f"<{self.why}>"


CRASHED, WAITS = NoAnswer("crashed"), NoAnswer("waits for ever")
TIMED_OUT = NoAnswer("raised TimeoutError")


class MadeCall(NamedTuple):
    call: ItemCall
    answer: Any
    steps: Sequence[TakenStep]

    @property
    def changed(self) -> bool:
        return any(step.changed for step in self.steps)


class Stored(NamedTuple):
    key: Key
    has_ttl: bool
    contents: Any  # only read for a resend


class Outcome(NamedTuple):
    calls: list[MadeCall]
    data: list[Stored]  # as the calls left it, before any later call could repair it
    afterwards: list[MadeCall]
    earlier_ttls: set[Key]  # the keys that had one before the calls
