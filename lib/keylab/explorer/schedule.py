"""Run the clients once, in the order that a list of choices dictates."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from keylab.errors import ExploreError
from keylab.explorer.actor import POLLS, Actor
from keylab.explorer.story import DIES_AFTER, DIES_BEFORE, LOST, RUNS, Step, story
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.layout import Client
from keylab.servers.single import Server
from keylab.servers.wire import Request

# What may differ between replays: tokens, Unix times and ISO times.
VOLATILE = re.compile(rb"[\w-]{16,}|\d{10,}(\.\d+)?|\d\d:\d\d:\d\d(\.\d+)?")


class Diverged(ExploreError):
    """A replay did not go as the first run did."""


class Results(list[Any]):
    """What each client returned. One that crashed has None, and its index in `crashed`."""

    crashed: frozenset[int] = frozenset()


class Choice(NamedTuple):
    taken: int
    of: int
    pending: tuple[Any, ...]  # what each client was about to send


@dataclass
class Schedule:
    choices: list[Choice] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    failure: str = ""
    limited: str = ""  # why some continuations of it were not tried


@dataclass
class Stage:
    """Everything that stays the same from one schedule to the next."""

    r: Server
    setup: Callable[[Client], object]
    actors: list[Actor]
    invariant: Callable[[Client, Any], object]
    crashes: int
    resends: int
    max_steps: int
    watchdog: Watchdog

    def run(self, prefix: Sequence[Choice]) -> Schedule:
        """Follow the prefix, then take the first option at every further choice."""
        run, own_pool = _Run(self, prefix), self.r.connection_pool
        try:
            self.r.flushall()
            self.setup(self.r)
            try:
                run.play()
            finally:
                self.r.connection_pool = own_pool
            run.schedule.failure = run.schedule.failure or self._judge()
        except Stuck:
            actor = run.current
            run.give_up(
                f"{actor.name if actor else 'A client'} blocks or loops: "
                f"no step ended within {self.watchdog.seconds:g} s"
            )
        finally:
            for actor in self.actors:
                with suppress(Stuck), self.watchdog:
                    actor.kill()
        return run.schedule

    def _judge(self) -> str:
        results = Results(actor.result for actor in self.actors)
        results.crashed = frozenset(i for i, actor in enumerate(self.actors) if actor.crashed)
        try:
            verdict = self.invariant(self.r, results)
        except AssertionError as error:
            return str(error).partition("\nassert ")[0] or "the invariant's assert failed"
        except Exception as error:
            return f"the invariant raised {type(error).__name__}: {error}"
        return "" if verdict is None or verdict else f"the invariant returned {verdict!r}"


class _Run:
    def __init__(self, stage: Stage, prefix: Sequence[Choice]) -> None:
        self.stage, self.prefix, self.actors = stage, prefix, stage.actors
        self.crashes, self.resends = stage.crashes, stage.resends
        self.schedule = Schedule()
        self.current: Actor | None = None
        self.last_progress = 0  # the depth of the last step that was not a poll

    def play(self) -> None:
        with self.stage.watchdog:
            for actor in self.actors:
                self._turn_to(actor)
                actor.start()
                self._arrived(actor)
            while not self.schedule.failure and (ready := self._ready()):
                fates = [RUNS, *[DIES_AFTER] * bool(self.crashes), *[LOST] * bool(self.resends)]
                options = [(actor, fate) for fate in fates for actor in ready]
                self._step(*options[self._choose(len(options))])
        if len(self.schedule.choices) < len(self.prefix):
            self._diverged("The clients")

    def _turn_to(self, actor: Actor) -> None:
        self.current = actor
        self.stage.watchdog.pet()
        # Scripts and objects made in setup hold its client, which now speaks for this actor.
        self.stage.r.connection_pool = actor.r.connection_pool

    def _ready(self) -> list[Actor]:
        pending = [actor for actor in self.actors if actor.pending]
        waiting = [
            a for a in pending if a.is_polling() and a.history[-1].depth >= self.last_progress
        ]
        if not 0 < len(waiting) < len(pending):
            return pending
        self.schedule.limited = (
            f"{waiting[0].name} polls, and was made to wait after {POLLS} identical tries"
        )
        return [actor for actor in pending if actor not in waiting]

    def _step(self, actor: Actor, fate: str) -> None:
        self._turn_to(actor)
        if not actor.is_polling():
            self.last_progress = len(self.schedule.choices)
        if len(actor.history) == self.stage.max_steps:
            self.give_up(
                f"{actor.name} seems to loop for ever: it passed max_steps={self.stage.max_steps}"
            )
        step = self._record(actor, fate)
        step.reply = copy(actor.exchange())  # redis-py edits some replies in place
        if fate == DIES_AFTER:
            self._crash(actor)
        else:
            self.resends -= fate == LOST
            actor.resume(fate)
            self._arrived(actor)

    def _arrived(self, actor: Actor) -> None:
        """The client has reached its next step, or its end.

        A death shows in nothing that Redis sees, so it is tried here only, and not again between
        the other clients' steps.
        """
        if actor.refusal:
            self.give_up(f"{actor.name} {actor.refusal}")
        if actor.error and not self.schedule.failure:
            self.schedule.failure = (
                f"{actor.name} raised {type(actor.error).__name__}: {actor.error}"
            )
        if actor.pending and self.crashes and self._choose(2):
            self._record(actor, DIES_BEFORE)
            self._crash(actor)

    def _crash(self, actor: Actor) -> None:
        self.crashes -= 1
        actor.kill()

    def _record(self, actor: Actor, fate: str) -> Step:
        assert actor.pending
        step = Step(actor.name, actor.pending, fate, len(self.schedule.choices))
        self.schedule.steps.append(step)
        actor.history.append(step)
        return step

    def _choose(self, count: int) -> int:
        choices = self.schedule.choices
        pending = tuple(actor.pending for actor in self.actors)
        taken = 0
        if len(choices) < len(self.prefix):
            before = self.prefix[len(choices)]
            if before.pending != pending:
                for actor, old, new in zip(self.actors, before.pending, pending, strict=True):
                    if old != new and _masked(old) != _masked(new):
                        self._diverged(actor.name)
            if before.of != count:
                self._diverged("The clients")
            taken = before.taken
        choices.append(Choice(taken, count, pending))
        return taken

    def _diverged(self, who: str) -> NoReturn:
        self.give_up(
            f"{who} behaved differently on replay. Reset all state in setup, pass in anything "
            "random, and sort what KEYS, SCAN and SMEMBERS return (tokens and timestamps may vary)",
            Diverged,
        )

    def give_up(self, why: str, kind: type[ExploreError] = ExploreError) -> NoReturn:
        steps = self.schedule.steps
        so_far = f" The schedule began:\n{story(steps[:12])}" if steps else ""
        raise kind(f"{why}.{so_far}") from None


def _masked(requests: list[Request] | None) -> list[list[bytes]]:
    return [[VOLATILE.sub(b"*", word) for word in request] for request in requests or []]
