"""Notice that a client is about to repeat what it has just tried in vain."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from keylab.explorer.actor import Actor
from keylab.explorer.story import RUNS, Place, Step, masked, masked_requests
from keylab.servers.wire import SCRIPT_COMMANDS, Request

MAY_TELL_THE_TIME = {b"TIME", b"TTL", b"PTTL", *SCRIPT_COMMANDS}


@dataclass(frozen=True)
class Patience:
    """What a loop does when it is left to run alone."""

    tries: int | None  # after which it ends; None if it never did
    doubt: str = ""  # why it may end all the same


@dataclass
class Poll:
    """A loop whose last round changed nothing, and since which nothing has changed."""

    actor: Actor
    round: list[Step]

    @classmethod
    def of(cls, actor: Actor, version: int) -> "Poll | None":
        assert actor.pending
        for back, step in enumerate(reversed(actor.history), 1):
            if step.version != version or step.fate != RUNS:
                break
            if _is_like(step, actor.place, actor.pending.requests):
                return cls(actor, actor.history[-back:])
        return None

    def includes(self, place: Place, requests: list[Request]) -> bool:
        return any(_is_like(step, place, requests) for step in self.round)

    def at_start(self) -> bool:
        pending = self.actor.pending
        return pending is not None and _is_like(self.round[0], self.actor.place, pending.requests)

    def is_exact(self) -> bool:
        """Whether it repeats its very words. If not, it may be going through a list of ids."""
        assert self.actor.pending
        return self.round[0].requests == self.actor.pending.requests

    def tries_made(self) -> int:
        tries = 0
        for step in reversed(self.actor.history):
            if not self.includes(step.place, step.requests):
                break
            if _is_like(self.round[0], step.place, step.requests):
                tries += step.times
        return tries

    def identity(self) -> Hashable:
        """The function and all that it has been told, which is all that decides what it does."""
        told = dict.fromkeys(map(_gist, self.actor.history))
        return id(self.actor.function), tuple(told), tuple(map(_gist, self.round))


def _gist(step: Step) -> Hashable:
    reply = masked(repr(step.reply).encode())
    if step.requests[0][0].upper() in MAY_TELL_THE_TIME:
        reply = re.sub(rb"\d{2,}", b"*", reply)
    return step.place, masked_requests(step.requests), reply


def _is_like(step: Step, place: Place, requests: list[Request]) -> bool:
    if step.place != place:
        return False
    return step.requests == requests or masked_requests(step.requests) == masked_requests(requests)
