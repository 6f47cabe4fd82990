"""`explore`: a depth-first search over schedules, each replayed from the start."""

import time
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

    The invariant passes if it only asserts, or returns True or a positive integer, as EXISTS does.
    It fails if it raises, or returns False, 0 or something empty. Anything else is an ExploreError,
    and so is a None that might be an answer, as from `lambda r, results: r.get("k")`.

    Faults, each of which may happen up to so many times in a schedule:

    - `crashes`: a client dies, before a step or between a step and its reply. It has None in
      `results`, and its index in `results.crashed`. Its tasks are cancelled and its `finally`
      blocks run, but they no longer reach Redis.
    - `resends`: a reply is lost. As with redis-py 8's `Redis(...)`, the command or the whole
      pipeline is sent again, or WatchError is raised under WATCH. Clients from `from_url` or on an
      explicit pool do not resend: pass `retry=None` to explore those. Under an asyncio timeout,
      the reply may instead come after the timeout has ended.
    - `expiries`: a key with a TTL expires before some step, however long the TTL.

    Bounds:

    - `max_schedules`, `max_seconds` and `stop_at_first` end the search as "not exhaustive".
    - A client that takes more than `max_steps` steps, as a loop that writes on every try does, or
      `patience` seconds for one, raises ExploreError. Outside the main thread, one that is blocked
      in a system call is noticed only when that call returns.
    - A loop that polls `max_tries` times in vain is taken never to give up, and the result says so.

    Waiting. BLPOP and its like really block. Taking the reply is a second step, and a command with
    a timeout may time out at any moment. A poll is the same request from the same line, with no
    write by anyone in between. It waits until the data changes or a client ends, or gives up if it
    does so when it is left to run alone. Of a loop of more than 5 tries, only the first, the last
    and those after a change are interleaved. A long poll that reads a real clock, such as TIME,
    makes the search "not exhaustive". If all clients wait, an
    asyncio timer ends, or else the key whose TTL ends first expires, or else it is a deadlock.

    Time. Setup, the clients and the invariant share one clock, which they read through `time` or
    `datetime`. It starts at the same moment in every schedule, and stands almost still unless
    someone sleeps. A client's sleep returns at once and moves the clock forward. A client that
    sleeps past a TTL that it or `setup` gave finds the key expired. A schedule during which a TTL
    runs out on the real clock is run again, and the fifth time raises ExploreError.

    The server's clock cannot be set, so a deadline in EXPIREAT or SET EXAT is moved to be as far
    away for the server as for its sender. That is not possible for TIME, EXPIRETIME, the ids of
    XADD or a deadline that a script sets. If the code uses one of those, each schedule starts at
    the real time instead, and setup and the invariant read the real `time.time`.

    Connections. A request belongs to the client whose code sent it, through any redis-py
    connection of its own kind to the private server, also one made in `setup`. A client that uses
    another thread or process for Redis, subscribes, or sends the private server nothing raises
    ExploreError. Traffic to other servers passes untouched. Scripts are already cached.

    Tasks. Each asyncio client has an event loop of its own, so two cannot share an asyncio.Lock,
    and it ends when all its tasks have. A task's sleep may end before another's request, as many
    times as the client has tasks. A request that another task cancels before its turn is never
    sent. `to_thread` runs its function in place. If one task awaits other I/O while another sends
    a request, the search is "not exhaustive".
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
    )
    named = dict(zip(_names(clients), clients, strict=True))
    start_server = partial(server, config, binary)
    subject = Subject(setup, named, invariant, bounds, patience, start_server, client_options)
    with running(subject) as runner:
        return search(runner, stop_at_first, max_schedules, max_seconds)


def search(
    runner: ScheduleRunner, stop_at_first: bool, max_schedules: int, max_seconds: float
) -> Exploration:
    deadline = time.monotonic() + max_seconds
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
            else:
                passed.append(_path(schedule))
            if stop_at_first and failures:
                stop = "it stopped at the first failure"
            elif len(passed) + failures >= max_schedules:
                stop = f"it reached max_schedules={max_schedules:,}"
            elif time.monotonic() > deadline:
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
            "It must use the client that it is given, or another of the same server."
        )
    counterexample = None
    if shortest:
        path = _path(shortest)
        doomed_at = max((_agreement(path, other) for other in passed), default=len(path))
        counterexample = _told(runner.subject, shortest, doomed_at, describe(runner.r))
    schedules = len(passed) + failures
    return Exploration(schedules, failures, counterexample, limited, tuple(sorted(notes)))


def _told(subject: Subject, schedule: Schedule, doomed_at: int, version: str) -> Counterexample:
    def replay() -> Counterexample | None:
        again = _on_a_new_server(subject, schedule.choices)
        return _told(subject, again, doomed_at, version) if again.failure else None

    steps = schedule.steps
    # A client that is stuck takes no step, so the fault lies with an earlier one.
    taken = [index for index, step in enumerate(steps) if step.fate != STUCK]
    fatal = next((i for i in taken if steps[i].depth > doomed_at), max(taken, default=None))
    return Counterexample(list(subject.clients), steps, schedule.failure, fatal, version, replay)


def _on_a_new_server(subject: Subject, choices: list[Choice]) -> Schedule:
    for _ in range(REPLAY_SERVERS - 1):  # each server lists keys in an order of its own
        with suppress(NotRepeatable), running(subject) as runner:
            return runner.run(choices)
    with running(subject) as runner:
        return runner.run(choices)


def _next_prefix(choices: list[Choice]) -> list[Choice] | None:
    """Take the next option at the deepest choice that has one left."""
    for depth in reversed(range(len(choices))):
        choice = choices[depth]
        if choice.taken + 1 < choice.of:
            return [*choices[:depth], choice._replace(taken=choice.taken + 1, changes=None)]
    return None


def _path(schedule: Schedule) -> tuple[int, ...]:
    return tuple(choice.taken for choice in schedule.choices)


def _agreement(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    """How many choices two different paths share before they part."""
    return next(depth for depth, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


def _length(schedule: Schedule) -> tuple[int, int, int]:
    """Fewest steps, then fewest faults, then fewest changes of speaker."""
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
