"""Run the clients once, in the order that a list of choices dictates."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, NoReturn

from keylab.coroutines import finished
from keylab.errors import ExploreError
from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.client import RunningClient
from keylab.explorer.connection import PendingStep
from keylab.explorer.data import DataState, Key
from keylab.explorer.picks import picks_left_to_the_server, with_picks_made
from keylab.explorer.polling import FEW_TRIES, Ending, Poll, repeated_round
from keylab.explorer.story import (
    DIES_AFTER,
    DIES_BEFORE,
    EXPIRES,
    LATE,
    LOST,
    RUNS,
    STUCK,
    TIME,
    TIMER_ENDS,
    TRIES_ON,
    TakenStep,
    masked_requests,
)
from keylab.explorer.watchdog import Watchdog
from keylab.servers.wire import Request, Wording


class NotRepeatable(ExploreError):
    """A replay did not go as the first run did."""


class Restart(ExploreError):
    """The schedule was disturbed to learn about a loop or a script, and must start again."""


class Choice(NamedTuple):
    taken: int
    of: int
    pending: list[tuple[str, list[Request]]]  # who was about to send what
    changes: int | None = None  # writes by the chosen step; None if unknown or if it changed a TTL


@dataclass
class Bounds:
    crashes: int
    resends: int
    expiries: int
    max_steps: int
    max_tries: int
    takes_last: bool = False  # past the prefix, take the last option instead of the first
    # Leave chance out of the search: SPOP and its like pick their first candidate, and a replay may
    # send other arguments.
    ignores_chance: bool = False
    # End a schedule in which a reply is lost, nothing has changed, and the client is about to send
    # the same again. Whatever could follow also follows in a schedule that lost no reply there.
    skips_idle_resends: bool = False


@dataclass
class Schedule:
    choices: list[Choice] = field(default_factory=list)
    steps: list[TakenStep] = field(default_factory=list)
    failure: str = ""
    limited: str = ""  # why some ways to continue it were not tried
    notes: set[str] = field(default_factory=set)  # what was assumed
    skipped: bool = False  # It was ended early, since other schedules cover it.


class Interleaver:
    """Follows the prefix, then takes the first option at every further choice."""

    def __init__(
        self,
        clients: list[RunningClient],
        prefix: Sequence[Choice],
        bounds: Bounds,
        data: DataState,
        loops: dict[Hashable, Ending],
        watchdog: Watchdog,
    ) -> None:
        self.clients, self.prefix, self.bounds, self.data = clients, prefix, bounds, data
        self.loops, self.watchdog = loops, watchdog
        self.left, self.schedule = copy(bounds), Schedule()

    def play(self) -> None:
        for client in self.clients:
            self.watchdog.watch(client.name)
            client.switch()
            self._arrived(client)
        while not self.schedule.failure and not self.schedule.skipped and (moves := self._moves()):
            moves[self._choose(len(moves))]()
        if not self.schedule.failure and not self.schedule.skipped:
            self._note_deadlock()
        if len(self.schedule.choices) < len(self.prefix):
            self._not_repeatable("The clients behaved differently on replay: they ended sooner")

    def _moves(self) -> list[partial[None]]:
        """Everything that can happen next."""
        overslept = self.data.overslept()
        unfinished = [client for client in self.clients if client.pending]
        moves = [
            move
            for client in unfinished
            if client.name not in overslept.values()
            for step in client.pending
            for move in self._moves_of(client, step)
        ]
        certain = list(overslept)
        if unfinished and not certain and all(move.func == self._try_on for move in moves):
            # Everyone waits, so time passes.
            timed = [each for each in unfinished if isinstance(each, AsyncioClient) and each.timer]
            moves += [partial(self._wait_for_timer, client) for client in timed]
            if self.data.ttls and not timed:
                certain = [self.data.next_to_expire()]
        moves += [partial(self._expire, key, 0) for key in certain]
        if unfinished and self.left.expiries:
            moves += [partial(self._expire, key, 1) for key in self.data.ttls if key not in certain]
        return moves

    def _moves_of(self, client: RunningClient, step: PendingStep) -> list[partial[None]]:
        if step.blocked:
            if not step.may_time_out and not step.connection.answered():
                return []
        elif steps := repeated_round(client.history, step, self.data.version):
            poll = Poll(client, step, steps, self.data, self.watchdog)
            tries = self._tries_allowed(poll)
            if tries is None:
                return []
            if tries > FEW_TRIES and poll.is_exact() and poll.tries_made() < tries - 1:
                return [partial(self._try_on, poll, tries)]
        fates = [RUNS]
        if self.left.crashes:
            fates.append(DIES_AFTER)
        if self.left.resends:
            fates.append(LOST)
        if (
            isinstance(client, AsyncioClient)
            and client.timer
            and not client.loop.next_timer_is_sleep()
        ):
            if self.left.resends:
                fates.append(LATE)
            elif not self.bounds.resends:
                self.schedule.notes.add(
                    "Replies that come too late for an asyncio timeout were not explored: "
                    "pass resends=1."
                )
        return [partial(self._step, client, step, fate) for fate in fates]

    def _tries_allowed(self, poll: Poll) -> int | None:
        """After how many tries the loop gives up, or None if it waits until something changes."""
        # A loop whose replies differ on every run is recognised by its place in the search instead.
        identity, name = poll.identity(), poll.client.name
        here = name, poll.pending.task_number, tuple(each.taken for each in self.schedule.choices)
        ending = self.loops.get(identity) or self.loops.get(here)
        if not ending:
            self.loops[identity] = self.loops[here] = poll.run_alone(self.bounds.max_tries)
            raise Restart
        tries, doubt = ending
        if doubt:
            self.schedule.limited = f"{name} polls, and may give up: {doubt}"
        elif tries is None:
            self.schedule.notes.add(
                f"A loop that outlasted {self.bounds.max_tries:,} tries was taken never to give up."
            )
        return tries

    def _try_on(self, poll: Poll, tries: int) -> None:
        """Run all of a loop's remaining tries but the last, which becomes an ordinary step."""
        self.schedule.notes.add(
            "In a long loop of equal tries, only the first, the last and those that follow a "
            "change were interleaved."
        )
        made = poll.tries_made()
        step = self._record(poll.client, poll.pending, TRIES_ON)
        step.reply, step.place = poll.round[0].reply, poll.round[0].place
        step.times = tries - 1 - made
        for tries_made in range(made, tries - 1):
            if not poll.try_again(tries_made):
                break
        poll.client.slept = 0  # The search chose this wait, so it must not expire any key.
        self.data.look(poll.client.name)
        self._arrived(poll.client)

    def _step(self, client: RunningClient, pending: PendingStep, fate: str) -> None:
        self.watchdog.watch(client.name)
        if len(client.history) >= self.bounds.max_steps:
            raise ExploreError(
                f"{client.name} seems to loop for ever: it passed max_steps={self.bounds.max_steps}"
            )
        pick = (lambda count: 0) if self.bounds.ignores_chance else self._choose
        requests = with_picks_made(pending, self.data, pick)
        step, unsent = self._record(client, pending, fate), _about_to_send(client)
        step.reply = copy(pending.connection.take(requests))  # redis-py edits some replies in place
        self._catch_up(client)
        step.changed = self.data.version != step.version
        if not step.changed:
            step.place = pending.place
        if fate in (LOST, LATE):
            self.left.resends -= 1
        if fate == LOST:
            pending.connection.drop()
        elif fate == LATE:
            client.end_timer()
        if fate == DIES_AFTER:
            self._crash(client)
        else:
            client.resume(pending, fate)
        if fate == LOST and self.bounds.skips_idle_resends and not step.changed:
            publishes = self.data.calls().keys() & {b"publish", b"spublish"}  # It changes no key.
            self.schedule.skipped = _about_to_send(client) == unsent and not publishes
        self._arrived(client)

    def _catch_up(self, client: RunningClient) -> None:
        """Learn what the step changed. A replay reuses the answer, which halves its time."""
        choices, data = self.schedule.choices, self.data
        if choices[-1].changes is not None:
            data.add_changes(choices[-1].changes)
            return
        before, ttls = data.changes, dict(data.ttls)
        data.look(client.name)
        if data.ttls == ttls:
            choices[-1] = choices[-1]._replace(changes=data.changes - before)

    def _arrived(self, client: RunningClient) -> None:
        """Deal with a client that has just reached its next step, or its end.

        Its crash and the end of its timers are tried only here. Redis cannot see either, so trying
        them again between other clients' steps would find nothing new.
        """
        while isinstance(client, AsyncioClient) and self._timer_may_end(client) and self._choose(2):
            self._end_timer(client)
        if client.refusal:
            raise ExploreError(f"{client.name} {client.refusal}.")
        if client.limited:
            self.schedule.limited = f"{client.name} {client.limited}"
        if client.slept:
            self.data.sleep(client.name, client.slept)
            client.slept = 0
        if client.error and not self.schedule.failure:
            error = f"{type(client.error).__name__}: {client.error}".removesuffix(": ")
            self.schedule.failure = f"{client.name} raised {error}"
        unsent = [step for step in client.pending if not step.blocked] if self.left.crashes else []
        if unsent and self._choose(2):
            self._record(client, unsent[0], DIES_BEFORE)
            self._crash(client)
        if not client.pending:
            finished(client.result, client.name, ExploreError)
            self.data.version += 1  # Another client may be polling for something that it did.

    def _timer_may_end(self, client: AsyncioClient) -> bool:
        """A sleep may end while any request waits, but a timeout only while one is blocked."""
        if not client.pending or not client.timer:
            return False
        if not client.loop.next_timer_is_sleep() and not any(s.blocked for s in client.pending):
            return False
        # Without a bound, a task that only sleeps would hold the request back for ever.
        if any(step.overtaken < client.loop.task_count for step in client.pending):
            return True
        self.schedule.notes.add(
            "While a request waited, only as many sleeps could end as its client had tasks."
        )
        return False

    def _wait_for_timer(self, client: AsyncioClient) -> None:
        client.slept += client.timer or 0
        self._end_timer(client)
        self._arrived(client)

    def _end_timer(self, client: AsyncioClient) -> None:
        for step in client.pending:
            step.overtaken += 1
        self.schedule.steps.append(
            TakenStep(client.name, [], TIMER_ENDS, len(self.schedule.choices))
        )
        client.end_timer()

    def _crash(self, client: RunningClient) -> None:
        self.left.crashes -= 1
        client.kill()

    def _expire(self, key: Key, cost: int) -> None:
        self.left.expiries -= cost
        self.schedule.steps.append(TakenStep(TIME, [[key[1]]], EXPIRES, len(self.schedule.choices)))
        self.data.expire(key)

    def _note_deadlock(self) -> None:
        stuck = [self._record(each, step, STUCK) for each in self.clients for step in each.pending]
        if stuck and not self.schedule.limited:
            names = " and ".join(step.who for step in stuck)
            self.schedule.failure = f"deadlock: nothing is left to wake {names}"

    def _record(self, client: RunningClient, pending: PendingStep, fate: str) -> TakenStep:
        step = TakenStep(
            client.name,
            pending.requests,
            fate,
            depth=len(self.schedule.choices),
            connection=pending.connection,
            version=self.data.version,
            task=pending.task,
            task_number=pending.task_number,
        )
        self.schedule.steps.append(step)
        client.history.append(step)
        return step

    def _choose(self, count: int) -> int:
        choices = self.schedule.choices
        pending = [(each.name, step.requests) for each in self.clients for step in each.pending]
        choice = Choice(count - 1 if self.bounds.takes_last else 0, count, pending)
        if len(choices) < len(self.prefix):
            choice = self.prefix[len(choices)]
            if choice.pending != pending and not self.bounds.ignores_chance:
                self._compare(choice.pending, pending)
            if choice.of != count:
                self._not_repeatable(
                    "The clients behaved differently on replay: "
                    f"{choice.of} things could happen next, and now {count} can"
                )
        choices.append(choice)
        return choice.taken

    def _compare(self, *runs: list[tuple[str, list[Request]]]) -> None:
        for client in self.clients:
            old, new = (
                [each for name, requests in run if name == client.name for each in requests]
                for run in runs
            )
            if old != new and masked_requests(old) != masked_requests(new):
                self._not_repeatable(
                    f"{client.name} behaved differently on replay: it first sent "
                    f"{_quoted(old)}, and now sends {_quoted(new)}"
                )

    def _not_repeatable(self, how: str) -> NoReturn:
        if picks := picks_left_to_the_server(self.data):
            raise NotRepeatable(f"{picks} {how}.")
        raise NotRepeatable(
            f"{how}. A client must send the same requests on every run, apart from tokens and "
            "timestamps. Reset all state in setup, pass in anything random, and sort what KEYS, "
            "SCAN and SMEMBERS return."
        )


def _about_to_send(client: RunningClient) -> list[list[Request]]:
    return [[*step.requests, *step.connection.unsent] for step in client.pending]


def _quoted(requests: list[Request]) -> str:
    wording = Wording(longest=200)
    quoted = "; ".join(wording.request(request, most=40) for request in requests)
    return f"`{quoted}`" if requests else "nothing"
