"""`explore`: a depth-first search over schedules, each replayed from the start."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from keylab.arguments import positive
from keylab.errors import ExploreError
from keylab.explorer.client import Function
from keylab.explorer.data import DataState
from keylab.explorer.findings import Counterexample, Exploration
from keylab.explorer.interleaver import Bounds, Choice, NotRepeatable, Schedule
from keylab.explorer.invariant import Invariant
from keylab.explorer.picks import picks_left_to_the_server
from keylab.explorer.runner import ScheduleRunner, Subject, running
from keylab.explorer.story import RUNS, STUCK
from keylab.explorer.wall_clock import real_seconds
from keylab.servers.processes import Binary
from keylab.servers.single import describe, server

REPLAY_SERVERS = 50


def explore(
    setup: Function,
    clients: Sequence[Function],
    invariant: Invariant,
    crashes: int = 0,
    resends: int = 0,
    *,
    expiries: int = 0,
    stop_at_first: bool = False,
    max_schedules: int = 100_000,
    max_seconds: float = 60,
    max_steps: int = 100,
    max_tries: int = 1_000,
    patience: float = 3,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    **client_options: Any,
) -> Exploration:
    """Run `clients` in every order that Redis could see, on a private server.

    Each schedule flushes the server, calls `setup(r)`, runs each client as `f(r)`, and calls
    `invariant(r, results)`. Any of them may be a coroutine function, and is then handed a
    redis.asyncio client. `config`, `binary` and options such as `decode_responses=True` are passed
    on to the server and to redis-py.

    The invariant passes if it only asserts, or if it returns True or a positive integer, as EXISTS
    does. It fails if it raises, or returns False, 0 or something empty. Any other value raises
    ExploreError. So does a None that may be a reply, as from `lambda r, results: r.get("k")`.

    Faults. Each number says how often that fault may happen in one schedule.

    - `crashes`: a client dies, before a step or between a step and its reply. Its entry in
      `results` is None, and its index is in `results.crashed`. Its tasks are cancelled and its
      `finally` blocks run, but they can no longer reach Redis.
    - `resends`: a reply is lost. The client then does what redis-py 8's `Redis(...)` does: it sends
      the command or the whole pipeline again, or raises WatchError if it was watching keys. A
      `Redis` made by `from_url` does not resend by default; pass `retry=None` to explore that
      kind. Under an asyncio timeout, the reply may also arrive after the timeout has ended.
    - `expiries`: a key with a TTL expires before some step, however long its TTL is.

    Bounds.

    - `max_schedules`, `max_seconds` and `stop_at_first` end the search early. The result then says
      that it was not exhaustive. With `stop_at_first`, a resend of a request that changed nothing
      is not followed or counted, since it acts like the same request sent later.
    - ExploreError is raised if a client takes more than `max_steps` steps, or more than `patience`
      seconds between two steps. Outside the main thread, a client that is blocked in a system call
      is noticed only when that call returns.
    - A loop that has polled `max_tries` times without success is assumed never to give up, and a
      note in the result says so.

    Blocking. BLPOP and similar commands really block. Sending one is a step, and taking its reply
    is another. If it has a timeout, it may time out at any moment.

    Polling. A client is polling when it sends the same request from the same line again, and nobody
    has written anything in between. keylab first runs such a loop alone, to learn whether it ever
    gives up. A loop that does not is paused until the data changes or another client ends. In a
    loop of more than 5 tries, only the first try, the last and those after a change are interleaved
    with other clients. If a long loop reads a clock that keylab cannot move, such as the server's
    TIME, the search is not exhaustive.

    Deadlocks. When all clients are waiting, time passes: an asyncio timer ends if there is one, and
    otherwise the key with the shortest TTL expires. With neither, the schedule fails as a deadlock.

    Time. Setup, the clients and the invariant share one clock, which they read through `time` or
    `datetime`. It starts at the same moment in every schedule, and stands almost still unless
    someone sleeps. A client's sleep returns at once and moves the clock forward. If a client sleeps
    past a TTL that it or `setup` set, that key expires. If a TTL runs out on the real clock during
    a schedule, the schedule is run again; the fifth time, ExploreError is raised.

    The server's clock cannot be set. So the deadline in an EXPIREAT or a SET EXAT is shifted, to
    give the key the TTL that the sender meant. That is not possible for TIME, EXPIRETIME, the ids
    of XADD or a deadline that a script sets. If the code uses one of those, each schedule starts at
    the real time instead, and setup and the invariant read the real `time.time`.

    Connections. A client may use any redis-py connection to the private server, even one that
    `setup` made, as long as plain functions use plain connections and coroutines asyncio ones.
    ExploreError is raised if a client uses Redis from another thread or process, subscribes to a
    channel, or sends the private server nothing. Traffic to other servers is left alone. Scripts
    behave as if the server had already cached them.

    Tasks. Each asyncio client has its own event loop, so two clients cannot share an asyncio.Lock.
    A client ends when all its tasks have ended. While one task's request is waiting for its turn,
    the sleeps of the other tasks may end first, up to as many times as the client has tasks. A
    request that is cancelled before its turn is never sent. `to_thread` runs its function without
    a thread. If one task awaits other I/O while another sends a request, the search is not
    exhaustive.
    """
    if (
        not isinstance(clients, Sequence)
        or not clients
        or not all(map(callable, [setup, *clients, invariant]))
    ):
        raise TypeError(
            "explore takes a setup function, a list of client functions and an invariant"
        )
    for name, count in (("crashes", crashes), ("resends", resends), ("expiries", expiries)):
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"{name} must be a whole number from 0 up, not {count!r}")
    positive(max_schedules, "max_schedules")
    bounds = Bounds(
        crashes,
        resends,
        expiries,
        positive(max_steps, "max_steps"),
        positive(max_tries, "max_tries"),
        skips_idle_resends=stop_at_first,
    )
    named = dict(zip(_names(clients), clients, strict=True))
    start_server = partial(server, config, binary)
    subject = Subject(setup, named, invariant, bounds, patience, start_server, client_options)
    with running(subject) as runner:
        return search(runner, stop_at_first, max_schedules, max_seconds)


def search(
    runner: ScheduleRunner, stop_at_first: bool, max_schedules: float, max_seconds: float
) -> Exploration:
    deadline = real_seconds() + max_seconds
    passed: list[tuple[int, ...]] = []
    silent = set(runner.subject.clients)
    notes: set[str] = set()
    shortest: Schedule | None = None
    prefix: list[Choice] | None = []
    failures, limited, stop = 0, "", ""
    try:
        while prefix is not None and not stop:
            schedule = runner.run(prefix)
            prefix = _next_prefix(schedule.choices)
            limited = limited or schedule.limited
            notes |= schedule.notes
            silent -= {step.client for step in schedule.steps}
            if schedule.failure:
                failures += 1
                shortest = min(shortest or schedule, schedule, key=_length)
            elif not schedule.skipped:
                passed.append(_path(schedule))
            if stop_at_first and failures:
                stop = "it stopped at the first failure"
            elif len(passed) + failures >= max_schedules:
                stop = f"it reached max_schedules={max_schedules:,}"
            elif real_seconds() > deadline:
                stop = f"it reached max_seconds={max_seconds:g}"
        if prefix:
            limited = stop
        if picks := picks_left_to_the_server(DataState(runner.side)):
            notes.add(picks)
        if shortest and not runner.run(shortest.choices).failure:
            raise ExploreError(
                f"A schedule failed ({shortest.failure}) and then passed on replay. "
                + (picks or "Reset all state in setup, and pass in anything random.")
            )
    except NotRepeatable as error:
        if not shortest:
            raise
        limited = str(error).removesuffix(".")
    if silent and not failures and not limited:
        raise ExploreError(
            f"{min(silent)} sent no command to the private server in any schedule. "
            "It must use the client that it is given, or another client of the same server."
        )
    counterexample = None
    if shortest:
        path = _path(shortest)
        doomed_at = max((_shared_choices(path, other) for other in passed), default=len(path))
        counterexample = _counterexample(runner.subject, shortest, doomed_at, describe(runner.r))
    schedules = len(passed) + failures
    return Exploration(schedules, failures, counterexample, limited, tuple(sorted(notes)))


def _counterexample(
    subject: Subject, schedule: Schedule, doomed_at: int, version: str
) -> Counterexample:
    def replay() -> Counterexample | None:
        again = _on_a_new_server(subject, schedule.choices)
        return _counterexample(subject, again, doomed_at, version) if again.failure else None

    steps = schedule.steps
    # A client that is stuck takes no step, so the fatal step must be an earlier one.
    taken = [index for index, step in enumerate(steps) if step.fate != STUCK]
    fatal = next((i for i in taken if steps[i].depth > doomed_at), max(taken, default=None))
    return Counterexample(list(subject.clients), steps, schedule.failure, fatal, version, replay)


def _on_a_new_server(subject: Subject, choices: list[Choice]) -> Schedule:
    for _ in range(REPLAY_SERVERS - 1):  # KEYS and SCAN have another order on each server
        with suppress(NotRepeatable), running(subject) as runner:
            return runner.run(choices)
    with running(subject) as runner:
        return runner.run(choices)


def _next_prefix(choices: list[Choice]) -> list[Choice] | None:
    """The choices that begin the next schedule, or None if all schedules have been tried."""
    for depth in reversed(range(len(choices))):
        choice = choices[depth]
        if choice.taken + 1 < choice.of:
            return [*choices[:depth], choice._replace(taken=choice.taken + 1, changes=None)]
    return None


def _path(schedule: Schedule) -> tuple[int, ...]:
    return tuple(choice.taken for choice in schedule.choices)


def _shared_choices(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    """How many choices two different paths have in common at their start."""
    return next(depth for depth, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


def _length(schedule: Schedule) -> tuple[int, int, int]:
    """Ranks counterexamples by their steps, then their faults, then their switches of client."""
    steps = schedule.steps
    switches = sum(a.client != b.client for a, b in pairwise(steps))
    return len(steps), sum(step.fate != RUNS for step in steps), switches


def _names(clients: Sequence[Function]) -> list[str]:
    names = [
        getattr(getattr(f, "func", f), "__name__", "client").replace("<lambda>", "client")
        for f in clients
    ]
    return [
        f"{name} {names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]
