"""A private server on which one schedule after another is set up, run and judged."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from keylab.coroutines import finished, running_loop_set_aside
from keylab.errors import ExploreError
from keylab.explorer.asyncio_connection import carrying
from keylab.explorer.client import Function, RunningClient
from keylab.explorer.clock import Clock
from keylab.explorer.data import DataState, TtlRanOut
from keylab.explorer.functions import PooledFunction
from keylab.explorer.interleaver import (
    Bounds,
    Choice,
    Interleaver,
    NotRepeatable,
    Restart,
    Schedule,
)
from keylab.explorer.invariant import Invariant, failure_of
from keylab.explorer.polling import Ending
from keylab.explorer.router import Router
from keylab.explorer.server_clock import ServerClock
from keylab.explorer.story import TIME, story
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.servers.single import Server
from keylab.servers.wire import SideLine, intercept

ATTEMPTS = 5  # how often a schedule is tried if a TTL keeps running out on the real clock
MOST_SCRIPTS = 100
FOLLOWS_SERVER = (
    "The code uses the server's own clock, as TIME and XADD do, so each schedule had to start at "
    "the real time. If a request depends on the time, pass in a fixed one."
)


class ClientResults(list[Any]):
    """What each client returned. One that crashed has None, and its index in `crashed`."""

    crashed: frozenset[int] = frozenset()


@dataclass
class Subject:
    """The code being explored, with its scripts, loops and clock, which a replay also needs."""

    setup: Function
    clients: dict[str, Function]
    invariant: Invariant
    bounds: Bounds
    patience: float
    start_server: Callable[[], Server]
    client_options: Mapping[str, Any]
    scripts: set[bytes] = field(default_factory=set)
    loops: dict[Hashable, Ending] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)


@contextmanager
def running(subject: Subject) -> Iterator["ScheduleRunner"]:
    with subject.start_server() as r, SideLine.to(r) as side:
        for script in subject.scripts:
            r.script_load(script)
        runner = ScheduleRunner(subject, r, side)
        with (
            intercept(r, runner.router.send, runner.router.read),
            carrying(r.process.socket_path),
            running_loop_set_aside(),
            subject.clock.installed(),
            runner.watchdog.running(),
        ):
            yield runner


class ScheduleRunner:
    # The server's count of received bytes reveals commands that bypassed the explorer. One check
    # after the last schedule is enough, unless setup or the invariant also bypass it, as they may.
    _count_each_time = True

    def __init__(self, subject: Subject, r: Server, side: SideLine) -> None:
        self.subject, self.r, self.side = subject, r, side
        self._server_clock, self.watchdog = ServerClock(subject.clock), Watchdog(subject.patience)
        self.router = Router(side, self._server_clock.translated)
        pooled = partial(PooledFunction, r=r, given=subject.client_options)
        self._setup, self._invariant = pooled(subject.setup), pooled(subject.invariant)
        self._client_makers: dict[str, Callable[[str], RunningClient]] = {
            name: pooled(function).as_client for name, function in subject.clients.items()
        }

    def recast(self, makers: dict[str, Callable[[str], RunningClient]], bounds: Bounds) -> None:
        """Run other clients from now on. Each maker is called with its name for every schedule."""
        self._client_makers, self.subject.bounds = makers, bounds

    def run(self, prefix: Sequence[Choice]) -> Schedule:
        """Run one schedule, and repeat it if the real clock may have changed its outcome."""
        attempts, clock = 1, self.subject.clock
        while True:
            followed_server = clock.follows_server
            try:
                with clock.schedule():
                    schedule = self._attempt(prefix, last_attempt=attempts == ATTEMPTS)
                if clock.follows_server == followed_server:
                    return schedule
            except Restart:
                continue
            except TtlRanOut:
                if attempts == ATTEMPTS:
                    raise
                attempts += 1

    def _attempt(self, prefix: Sequence[Choice], last_attempt: bool) -> Schedule:
        subject, data = self.subject, DataState(self.side)
        self._server_clock.new_schedule()
        self.side.ask("FLUSHALL")
        finished(self._setup.call(), "setup", ExploreError)
        if self._count_each_time:
            self._count_each_time = bool(self.side.unseen_bytes()) or not prefix
        data.look()
        clients = [make(name) for name, make in self._client_makers.items()]
        interleaver = Interleaver(
            clients, prefix, subject.bounds, data, subject.loops, self.watchdog
        )
        schedule = interleaver.schedule
        try:
            results = self.play(interleaver)
            self._refuse_unseen_bytes(schedule)
            self._restart_for_new_scripts(schedule, len(prefix))
            if results and not schedule.failure:
                call = partial(self._invariant.call, results)
                schedule.failure = failure_of(subject.invariant, call)
                if not last_attempt:  # an invariant may itself wait for a key to expire
                    data.check_real_expiry()
            if self.router.refusal:
                raise ExploreError(self.router.refusal)
        except ExploreError as error:
            if isinstance(error, NotRepeatable) and subject.clock.follows_server:
                error.add_note(FOLLOWS_SERVER)
            error.add_note(f"The schedule began:\n{story(schedule.steps[:12]) or '(no step)'}")
            raise
        if data.had_ttls and not subject.bounds.expiries:
            schedule.notes.add("Keys had TTLs, and expiry was not explored: pass expiries=1.")
        if data.had_field_ttls:
            schedule.notes.add("Hash fields had TTLs, and their expiry cannot be explored.")
        return schedule

    def play(self, interleaver: Interleaver) -> ClientResults | None:
        """What the clients returned, or None if some did not end."""
        clients = interleaver.clients
        self.subject.clock.start_clients(clients)
        with self.router.serving(clients):
            try:
                with self.watchdog:
                    interleaver.play()
                results = ClientResults(client.result for client in clients)
                results.crashed = frozenset(i for i, each in enumerate(clients) if each.crashed)
                return None if any(client.pending for client in clients) else results
            except Stuck:
                raise ExploreError(
                    f"{self.watchdog.watched} blocks or loops, or leaves a task that does: "
                    f"no step ended within {self.watchdog.seconds:g} s."
                ) from None
            finally:
                for client in filter(None, clients):  # A greenlet that has ended is false.
                    with suppress(Stuck), self.watchdog:
                        client.kill()

    def _refuse_unseen_bytes(self, schedule: Schedule) -> None:
        is_last = all(choice.taken + 1 == choice.of for choice in schedule.choices)
        if (self._count_each_time or is_last) and self.side.unseen_bytes():
            raise ExploreError(
                "The server received commands that could not be paused, as from another process "
                "or another library. Clients must use redis-py."
            )

    def _restart_for_new_scripts(self, schedule: Schedule, replayed: int) -> None:
        """Start again once a new script is cached, since loading it adds steps to the first run."""
        sent = {
            request[2] if request[0].upper() == b"SCRIPT" else request[1]
            for step in schedule.steps
            if step.depth >= replayed and step.client != TIME
            for request in step.requests
            if b" ".join(request[:2]).upper().startswith((b"EVAL ", b"EVAL_RO ", b"SCRIPT LOAD"))
        }
        if sent - self.subject.scripts:
            self.subject.scripts |= sent
            if len(self.subject.scripts) > MOST_SCRIPTS:
                raise ExploreError(
                    f"The clients sent over {MOST_SCRIPTS} different scripts: "
                    "pass what varies as ARGV."
                )
            raise Restart
