"""Notice that a client is polling, and learn whether its loop ever gives up."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile

from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.client import RunningClient
from keylab.explorer.clock import real_clock_readings
from keylab.explorer.connection import PendingStep
from keylab.explorer.data import DataState
from keylab.explorer.picks import with_picks_made
from keylab.explorer.story import RUNS, TakenStep, masked, masked_requests
from keylab.explorer.wall_clock import real_seconds
from keylab.explorer.watchdog import Watchdog
from keylab.servers.wire import SCRIPT_COMMANDS

MAY_TELL_THE_TIME = {b"TIME", b"TTL", b"PTTL", *SCRIPT_COMMANDS}
FEW_TRIES = 5  # In a loop of at most this many tries, every try is interleaved.
UNHURRIED_TRIES = 100  # Each later try moves the clock a minute, so that deadlines pass.
LONGEST_TRY = 100  # the most steps in one try, and the most timers between two steps

# What a loop did when it ran alone. First comes the number of tries after which it ended, or None
# if it never did. Second comes any reason to think that it might still have ended later.
Ending = tuple[int | None, str]


@dataclass
class Poll:
    """A loop whose last round changed nothing, and since which nothing has changed."""

    client: RunningClient
    pending: PendingStep
    round: list[TakenStep]
    data: DataState
    watchdog: Watchdog

    def is_exact(self) -> bool:
        """Whether its request repeats byte for byte. If not, it may be walking a list of ids."""
        return self.round[0].requests == self.pending.requests

    def tries_made(self) -> int:
        in_loop = takewhile(self._includes, reversed(_past(self.client.history, self.pending)))
        return sum(step.times for step in in_loop if _is_like(self.round[0], step))

    def identity(self) -> Hashable:
        """The client's function and the replies so far, which decide how the loop behaves."""
        told = dict.fromkeys(map(_gist, self.client.history))
        return id(self.client.function), tuple(told), tuple(map(_gist, self.round))

    def run_alone(self, max_tries: int) -> Ending:
        self.data.postpone_expiry()
        tries, deadline = self.tries_made(), real_seconds() + 5 * self.watchdog.seconds
        time_calls = self.data.calls().get(b"time")
        with real_clock_readings(self.client) as clocks:
            goes_on = self.try_again(tries)
        if self.data.calls().get(b"time") != time_calls:
            clocks.add("TIME")
        while goes_on:
            tries += 1
            if clocks and tries >= FEW_TRIES:
                return None, f"it reads the real clock with {min(clocks)}"
            if tries > max_tries:
                return None, ""
            if real_seconds() > deadline:
                return None, f"only {tries:,} of its tries could be waited for"
            goes_on = self.try_again(tries)
        return tries + 1, ""

    def try_again(self, tries_made: int) -> bool:
        """Run one more round of the loop, and return whether it is still polling."""
        version = self.data.version
        self.watchdog.watch(self.client.name)
        for _ in range(LONGEST_TRY):
            if not self._advance() or not self._includes(self.pending):
                break
            if _is_like(self.round[0], self.pending):
                if tries_made >= UNHURRIED_TRIES:
                    self.client.skipped += 60
                self.data.look(self.client.name)
                return self.data.version == version
        return False

    def _advance(self) -> bool:
        """Take the pending step, let time pass, and return whether the loop has a next step."""
        client, taken, earlier = self.client, self.pending, list(self.client.pending)
        taken.connection.take(with_picks_made(taken, self.data, lambda _: 0))
        client.resume(taken, RUNS)
        for _ in range(LONGEST_TRY):
            for step in client.pending:
                is_next = step not in earlier and _leads_to(taken, step)
                if is_next and (not step.blocked or step.may_time_out):
                    self.pending = step
                    return True
            if isinstance(client, AsyncioClient) and client.timer:
                client.end_timer()
        return False

    def _includes(self, step: TakenStep | PendingStep) -> bool:
        return any(_is_like(each, step) for each in self.round)


def repeated_round(history: list[TakenStep], pending: PendingStep, version: int) -> list[TakenStep]:
    """The steps that the client is about to repeat on unchanged data. Empty unless it polls."""
    steps: list[TakenStep] = []
    for step in reversed(_past(history, pending)):
        if step.version != version or step.fate != RUNS:
            break
        steps.insert(0, step)
        if _is_like(step, pending):
            return steps
    return []


def _past(history: list[TakenStep], pending: PendingStep) -> list[TakenStep]:
    return [step for step in history if _leads_to(step, pending)] if pending.task else history


def _leads_to(step: TakenStep | PendingStep, later: PendingStep) -> bool:
    """Whether both steps may belong to one loop.

    A step of a task that has ended may, since `wait_for` and `gather` make a new task for each try.
    """
    return step.task is later.task or bool(step.task.done())


def _gist(step: TakenStep) -> Hashable:
    reply = masked(repr(step.reply).encode())
    if step.requests[0][0].upper() in MAY_TELL_THE_TIME:
        reply = re.sub(rb"\d{2,}", b"*", reply)
    return step.place, masked_requests(step.requests), reply


def _is_like(a: TakenStep, b: TakenStep | PendingStep) -> bool:
    return a.place == b.place and (
        a.requests == b.requests or masked_requests(a.requests) == masked_requests(b.requests)
    )
