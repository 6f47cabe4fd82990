"""Run the clients once, in the order that a list of choices dictates."""

import time
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, NoReturn

from keylab.errors import ExploreError
from keylab.explorer.actor import Actor
from keylab.explorer.clock import Clock, real_clock_readings
from keylab.explorer.invariant import require_finished
from keylab.explorer.keyspace import Key, Keyspace
from keylab.explorer.polling import Patience, Poll
from keylab.explorer.story import (
    DIES_AFTER,
    DIES_BEFORE,
    EXPIRES,
    LOST,
    RUNS,
    STUCK,
    TIME,
    TRIES_ON,
    Step,
    masked_requests,
    story,
)
from keylab.explorer.watchdog import Watchdog
from keylab.servers.wire import Request, Wording

FEW_TRIES = 5  # a loop that ends within so many is explored try by try
UNHURRIED_TRIES = 100  # after these, each try takes a minute, so that any deadline passes

Move = Callable[[], None]


class Diverged(ExploreError):
    """A replay did not go as the first run did."""


class Spent(Exception):
    """The run was used up in learning something, and must start again."""


class Choice(NamedTuple):
    taken: int
    of: int
    pending: tuple[list[Request], ...]  # what each client was about to send
    changes: int | None = None  # made by the step chosen, if known and it touched no TTL


@dataclass(frozen=True)
class Bounds:
    crashes: int
    resends: int
    expiries: int
    max_steps: int
    max_tries: int


@dataclass
class Schedule:
    choices: list[Choice] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    failure: str = ""
    limited: str = ""  # why some continuations of it were not tried
    notes: set[str] = field(default_factory=set)  # what was assumed


class Run:
    """Follows the prefix, then takes the first option at every further choice."""

    def __init__(
        self,
        actors: list[Actor],
        prefix: Sequence[Choice],
        bounds: Bounds,
        keyspace: Keyspace,
        loops: dict[Hashable, Patience],
        clock: Clock,
        watchdog: Watchdog,
    ) -> None:
        self.actors, self.prefix, self.bounds, self.keyspace = actors, prefix, bounds, keyspace
        self.loops, self.clock, self.watchdog = loops, clock, watchdog
        self.crashes, self.resends, self.expiries = bounds.crashes, bounds.resends, bounds.expiries
        self.schedule = Schedule()
        self.current = actors[0]

    def play(self) -> None:
        self.keyspace.look()
        self.clock.start([actor.fiber for actor in self.actors])
        for actor in self.actors:
            self._turn_to(actor)
            actor.fiber.switch()
            self._arrived(actor)
        while not self.schedule.failure and (moves := self._moves()):
            moves[self._choose(len(moves))]()
        if not self.schedule.failure:
            self._note_deadlock()
        if len(self.schedule.choices) < len(self.prefix):
            self._diverged("The clients behaved differently on replay: they ended sooner")

    def _moves(self) -> list[Move]:
        """Everything that can happen next."""
        overslept = self.keyspace.overslept()
        unfinished = [actor for actor in self.actors if actor.pending]
        ready: list[Actor] = []
        giving_up: list[Move] = []
        for actor in unfinished:
            assert actor.pending
            if actor.name in overslept.values():
                continue
            if actor.pending.answered:
                if actor.pending.answered() or actor.pending.may_time_out:
                    ready.append(actor)
            elif waiting := self._waiting(actor):
                poll, tries = waiting
                if tries is not None:
                    giving_up.append(partial(self._try_on, poll, tries))
            else:
                ready.append(actor)
        fates = [RUNS]
        if self.crashes:
            fates.append(DIES_AFTER)
        if self.resends:
            fates.append(LOST)
        moves: list[Move] = [partial(self._step, actor, fate) for fate in fates for actor in ready]
        certain = list(overslept)
        if unfinished and not ready and not certain and self.keyspace.ttls:
            certain = [self.keyspace.next_to_expire()]  # everyone waits, so time passes
        moves += giving_up + [partial(self._expire, key, 0) for key in certain]
        if unfinished and self.expiries:
            moves += [
                partial(self._expire, key, 1) for key in self.keyspace.ttls if key not in certain
            ]
        return moves

    def _waiting(self, actor: Actor) -> tuple[Poll, int | None] | None:
        """The loop in which the client waits for a change, if any, and the tries that it allows."""
        poll = Poll.of(actor, self.keyspace.version)
        if not poll:
            return None
        # Replies that differ on every run hide a loop's identity, but not its place in the search.
        here = actor.name, tuple(choice.taken for choice in self.schedule.choices)
        identity = poll.identity()
        patience = self.loops.get(identity) or self.loops.get(here)
        if not patience:
            self.loops[identity] = self.loops[here] = self._patience(poll)
            raise Spent
        tries, doubt = patience.tries, patience.doubt
        if doubt:
            self.schedule.limited = f"{actor.name} polls, and may give up: {doubt}"
        elif tries is None:
            self.schedule.notes.add(
                f"A loop that outlasted {self.bounds.max_tries:,} tries was taken never to give up."
            )
        elif tries <= FEW_TRIES or not poll.is_exact() or poll.tries_made() >= tries - 1:
            return None
        else:
            self.schedule.notes.add(
                "In a long loop of equal tries, only the first, the last and those that follow a "
                "change were interleaved."
            )
        return poll, tries

    def _patience(self, poll: Poll) -> Patience:
        """Leave the client to run alone, and see whether it gives up."""
        self.keyspace.postpone_expiry()
        tries, deadline = poll.tries_made(), time.monotonic() + 5 * self.watchdog.seconds
        time_calls = self.keyspace.time_calls()
        with real_clock_readings(poll.actor.fiber) as clocks:
            goes_on = self._try_again(poll, tries)
        if self.keyspace.time_calls() != time_calls:
            clocks.add("TIME")
        while goes_on:
            tries += 1
            if clocks and tries >= FEW_TRIES:
                return Patience(None, f"it reads the real clock with {min(clocks)}")
            if tries > self.bounds.max_tries:
                return Patience(None)
            if time.monotonic() > deadline:
                return Patience(None, f"only {tries:,} of its tries could be waited for")
            goes_on = self._try_again(poll, tries)
        return Patience(tries + 1)

    def _try_again(self, poll: Poll, tries_made: int) -> bool:
        """Run one more round of the loop. False if that was its last."""
        actor, version = poll.actor, self.keyspace.version
        self._turn_to(actor)
        for _ in range(self.bounds.max_steps):
            if not actor.pending or not poll.includes(actor.place, actor.pending.requests):
                return False
            actor.pending.run()
            actor.resume(RUNS)
            if poll.at_start():
                if tries_made >= UNHURRIED_TRIES:
                    self.clock.skip(actor.fiber, 60)
                self.keyspace.look(actor.name)
                return self.keyspace.version == version
        return False

    def _try_on(self, poll: Poll, tries: int) -> None:
        """Use up all tries but the last, which is then a step like any other."""
        made = poll.tries_made()
        step = self._record(poll.actor, TRIES_ON)
        step.reply, step.place = poll.round[0].reply, poll.round[0].place
        step.times = tries - 1 - made
        for tries_made in range(made, tries - 1):
            if not self._try_again(poll, tries_made):
                break
        self.clock.slept = 0  # a wait that the search chose must not expire keys
        self.keyspace.look(poll.actor.name)
        self._arrived(poll.actor)

    def _step(self, actor: Actor, fate: str) -> None:
        assert actor.pending
        self._turn_to(actor)
        if len(actor.history) >= self.bounds.max_steps:
            self.give_up(
                f"{actor.name} seems to loop for ever: it passed max_steps={self.bounds.max_steps}"
            )
        step = self._record(actor, fate)
        step.reply = copy(actor.pending.run())  # redis-py edits some replies in place
        self._catch_up(actor)
        if self.keyspace.version == step.version:
            step.place = actor.place
        if fate == DIES_AFTER:
            self._crash(actor)
        else:
            if fate == LOST:
                self.resends -= 1
            actor.resume(fate)
        self._arrived(actor)

    def _catch_up(self, actor: Actor) -> None:
        """Most steps are replays, and asking the server about each would double their time."""
        choices, keyspace = self.schedule.choices, self.keyspace
        if choices[-1].changes is not None:
            keyspace.assume(choices[-1].changes)
            return
        before, ttls = keyspace.changes, dict(keyspace.ttls)
        keyspace.look(actor.name)
        if keyspace.ttls == ttls:
            choices[-1] = choices[-1]._replace(changes=keyspace.changes - before)

    def _arrived(self, actor: Actor) -> None:
        """The client has reached its next step, or its end.

        A death shows in nothing that Redis sees, so it is tried here only, and not again between
        the other clients' steps.
        """
        if actor.refusal:
            self.give_up(f"{actor.name} {actor.refusal}")
        if self.clock.slept:
            self.keyspace.sleep(actor.name, self.clock.slept)
            self.clock.slept = 0
        if actor.error and not self.schedule.failure:
            self.schedule.failure = (
                f"{actor.name} raised {type(actor.error).__name__}: {actor.error}"
            )
        if actor.pending and not actor.pending.answered and self.crashes and self._choose(2):
            self._record(actor, DIES_BEFORE)
            self._crash(actor)
        if not actor.pending:
            require_finished(actor.result, actor.name)
            self.keyspace.version += 1  # another client may be waiting for this, outside Redis

    def _crash(self, actor: Actor) -> None:
        self.crashes -= 1
        actor.kill()

    def _expire(self, key: Key, cost: int) -> None:
        self.expiries -= cost
        self.schedule.steps.append(Step(TIME, [[key[1]]], EXPIRES, len(self.schedule.choices)))
        self.keyspace.expire(key)

    def _note_deadlock(self) -> None:
        stuck = [actor for actor in self.actors if actor.pending]
        for actor in stuck:
            self._record(actor, STUCK)
        if stuck and not self.schedule.limited:
            names = " and ".join(actor.name for actor in stuck)
            self.schedule.failure = f"deadlock: nothing is left to wake {names}"

    def _turn_to(self, actor: Actor) -> None:
        self.current = actor
        self.watchdog.pet()

    def _record(self, actor: Actor, fate: str) -> Step:
        assert actor.pending
        step = Step(actor.name, actor.pending.requests, fate, len(self.schedule.choices))
        step.version = self.keyspace.version
        self.schedule.steps.append(step)
        actor.history.append(step)
        return step

    def _choose(self, count: int) -> int:
        choices = self.schedule.choices
        pending = tuple(actor.pending.requests if actor.pending else [] for actor in self.actors)
        taken, changes = 0, None
        if len(choices) < len(self.prefix):
            before = self.prefix[len(choices)]
            for actor, old, new in zip(self.actors, before.pending, pending, strict=True):
                if old != new and masked_requests(old) != masked_requests(new):
                    self._diverged(
                        f"{actor.name} behaved differently on replay: it first sent "
                        f"{_quoted(old)}, and now sends {_quoted(new)}"
                    )
            if before.of != count:
                self._diverged(
                    "The clients behaved differently on replay: "
                    f"{before.of} things could happen next, and now {count} can"
                )
            taken, changes = before.taken, before.changes
        choices.append(Choice(taken, count, pending, changes))
        return taken

    def _diverged(self, how: str) -> NoReturn:
        self.give_up(
            f"{how}. Reset all state in setup, pass in anything random, and sort what KEYS, SCAN "
            "and SMEMBERS return (tokens and timestamps may vary)",
            Diverged,
        )

    def give_up(self, why: str, kind: type[ExploreError] = ExploreError) -> NoReturn:
        steps = self.schedule.steps
        so_far = f" The schedule began:\n{story(steps[:12])}" if steps else ""
        raise kind(f"{why}.{so_far}") from None


def _quoted(requests: list[Request]) -> str:
    if not requests:
        return "nothing"
    wording = Wording(longest=200)
    return f"`{'; '.join(wording.request(request, most=40) for request in requests)}`"
