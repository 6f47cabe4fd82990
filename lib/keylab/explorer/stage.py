"""A private server on which one schedule after another is set up, run and judged."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from redis.backoff import NoBackoff
from redis.retry import Retry

from keylab.explorer.actor import Actor
from keylab.explorer.clock import Clock
from keylab.explorer.invariant import Invariant, failure_of, require_finished
from keylab.explorer.keyspace import Keyspace
from keylab.explorer.polling import Patience
from keylab.explorer.schedule import Bounds, Choice, Diverged, Run, Schedule, Spent
from keylab.explorer.switchboard import Switchboard
from keylab.explorer.watchdog import Stuck, Watchdog
from keylab.layout import Client
from keylab.servers.processes import Binary
from keylab.servers.single import Server, server
from keylab.servers.wire import SideLine, Wording, intercept

Function = Callable[[Client], object]
DEFAULT_RETRIES = 10  # those of redis-py 8's `Redis(...)`
ATTEMPTS = 5  # at a schedule during which a real TTL runs out


class Results(list[Any]):
    """What each client returned. One that crashed has None, and its index in `crashed`."""

    crashed: frozenset[int] = frozenset()


@dataclass
class Play:
    """What is explored, and what has been learnt about it. A replay needs both."""

    setup: Function
    clients: dict[str, Function]
    invariant: Invariant
    bounds: Bounds
    patience: float
    config: Mapping[str, Any] | None
    binary: Binary
    client_options: dict[str, Any]
    scripts: set[bytes] = field(default_factory=set)
    loops: dict[Hashable, Patience] = field(default_factory=dict)


@contextmanager
def staged(play: Play) -> Iterator["Stage"]:
    with server(play.config, play.binary, **play.client_options) as r, SideLine.to(r) as side:
        for script in play.scripts:
            r.script_load(script)
        stage = Stage(play, r, side)
        with (
            intercept(r, stage.switchboard.send, stage.switchboard.read),
            stage.clock.installed(),
            stage.watchdog.running(),
        ):
            try:
                yield stage
            finally:
                for client in stage.pooled:
                    client.close()


class Stage:
    def __init__(self, play: Play, r: Server, side: SideLine) -> None:
        self.play, self.r, self.side = play, r, side
        self.switchboard, self.clock = Switchboard(side), Clock()
        self.watchdog = Watchdog(play.patience)
        self._discount_setup = False  # it takes time, so only once unseen bytes have turned up
        options = {
            "retry": Retry(NoBackoff(), DEFAULT_RETRIES),
            "socket_timeout": None,
            **play.client_options,
            "max_connections": 2**31,  # a crash may leak one
        }
        # Connecting takes longer than a schedule, so pools last: setup's, then each client's.
        self.pooled = [r.connect(**options) for _ in range(1 + len(play.clients))]

    def run(self, prefix: Sequence[Choice]) -> Schedule:
        """One schedule, run again if the real clock had a say in it."""
        attempts = 0
        while True:
            try:
                run, judged = self._attempt(prefix)
            except Spent:
                continue
            attempts += 1
            ran_out = run.keyspace.ran_out
            # An invariant may wait for a key to expire.
            if not ran_out or (judged and attempts == ATTEMPTS):
                return run.schedule
            if attempts == ATTEMPTS:
                run.give_up(
                    f"The TTL of {Wording().reply(ran_out[1])} keeps running out in the middle of "
                    "a schedule. Make it longer, and pass expiries=1 to explore its end"
                )

    def _attempt(self, prefix: Sequence[Choice]) -> tuple[Run, bool]:
        """The run, and whether it got as far as a verdict."""
        play, keyspace = self.play, Keyspace(self.side)
        # Libraries cache things on a client, so no client lives through two schedules.
        r, *clients = map(self._fresh_client, self.pooled)
        actors = [
            Actor(name, function, client)
            for (name, function), client in zip(play.clients.items(), clients, strict=True)
        ]
        run = Run(actors, prefix, play.bounds, keyspace, play.loops, self.clock, self.watchdog)
        self.clock.stop()
        self.side.ask("FLUSHALL")
        require_finished(play.setup(r), "setup")
        if self._discount_setup:
            self.side.unseen_bytes()
        with self.switchboard.serving(actors):
            try:
                self._play(run)
                results = Results(actor.result for actor in actors)
                results.crashed = frozenset(i for i, actor in enumerate(actors) if actor.crashed)
                finished = not any(actor.pending for actor in actors)
            except Diverged:
                if not keyspace.ran_out:
                    raise
            finally:
                for actor in actors:
                    with suppress(Stuck), self.watchdog:
                        actor.kill()
        if keyspace.ran_out:
            return run, False
        if finished and not run.schedule.failure:
            run.schedule.failure = failure_of(play.invariant, r, results)
            keyspace.note_real_expiry()
        if self.switchboard.refusal:
            run.give_up(self.switchboard.refusal)
        if keyspace.had_ttls and not play.bounds.expiries:
            run.schedule.notes.add("Keys had TTLs, and expiry was not explored: pass expiries=1.")
        if keyspace.had_field_ttls:
            run.schedule.notes.add("Hash fields had TTLs, and their expiry cannot be explored.")
        return run, True

    def _play(self, run: Run) -> None:
        try:
            with self.watchdog:
                run.play()
        except Stuck:
            run.give_up(
                f"{run.current.name} blocks or loops: "
                f"no step ended within {self.watchdog.seconds:g} s"
            )
        if self.side.unseen_bytes():
            if not self._discount_setup:  # setup and the invariant may use any kind of client
                self._discount_setup = True
                raise Spent
            run.give_up(
                "The server received commands that could not be paused, as from an asyncio client "
                "or another process. Clients must use synchronous redis-py"
            )

    def _fresh_client(self, pooled: Client) -> Server:
        client = Server(connection_pool=pooled.connection_pool)
        client.process = self.r.process
        return client
