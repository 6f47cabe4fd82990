"""The records of a search: the calls that are made, and what comes of them."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from keylab import units
from keylab.explorer.data import Key
from keylab.explorer.story import TakenStep
from keylab.lab.layouts.failures import NoAnswer


class ItemCall(NamedTuple):
    operation: str
    item: int

    def __str__(self) -> str:
        return "a year" if self == MUCH_LATER else f"{self.operation}({self.item})"


Calls = tuple[ItemCall, ...]
MUCH_LATER = ItemCall("", -1)  # In place of a call, a year passes and every TTL runs out.


def in_words(calls: Calls) -> str:
    """Such as "4 × fail(5) and a year"."""
    runs = [(call, len(list(same))) for call, same in groupby(calls)]
    said = [f"{count:,} × {call}" if count > 1 else str(call) for call, count in runs]
    return units.listing(said)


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


CRASHED, WAITS = NoAnswer("crashed"), NoAnswer("waits for ever")
POPS = re.compile(rb"B?([LRS]POP|ZPOPM(IN|AX)|[LZ]MPOP)")
TIMED_OUT = NoAnswer("raised TimeoutError")


class MadeCall(NamedTuple):
    call: ItemCall
    answer: Any
    steps: Sequence[TakenStep]

    @property
    def changed(self) -> bool:
        return any(step.changed for step in self.steps)

    @property
    def popped(self) -> bool:
        """Whether it took an item out of a list, a set, a sorted set or a stream, for good."""
        return any(
            POPS.fullmatch(request[0].upper()) or _reads_without_ack(request)
            for step in self.steps
            for request in (step.requests if step.changed else ())
        )

    @property
    def returns_what_it_popped(self) -> bool:
        return self.popped and not isinstance(self.answer, bool | NoAnswer | None)


def _reads_without_ack(request: list[bytes]) -> bool:
    return request[0].upper() == b"XREADGROUP" and b"NOACK" in map(bytes.upper, request)


class Stored(NamedTuple):
    key: Key
    has_ttl: bool
    contents: Any  # not read for a crash


class Outcome(NamedTuple):
    calls: list[MadeCall]
    data: list[Stored]  # as the calls left it, before any later call could repair it
    afterwards: list[MadeCall]
    earlier_ttls: set[Key]  # the keys that had one before the calls
