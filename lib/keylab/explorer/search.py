"""`explore`: a depth-first search over schedules, each replayed from the start."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from keylab.arguments import positive
from keylab.errors import ExploreError
from keylab.explorer.actor import Actor
from keylab.explorer.findings import Counterexample, Exploration
from keylab.explorer.schedule import Choice, Diverged, Schedule, Stage
from keylab.explorer.story import RUNS
from keylab.explorer.watchdog import Watchdog
from keylab.layout import Client
from keylab.servers.processes import Binary
from keylab.servers.single import describe, server

Function = Callable[[Client], object]
MOST_SCRIPTS = 100
REPLAY_SERVERS = 50


def explore(
    setup: Function,
    clients: Sequence[Function],
    invariant: Callable[[Client, Any], object],
    crashes: int = 0,
    resends: int = 0,
    *,
    stop_at_first: bool = False,
    max_schedules: int = 100_000,
    max_seconds: float = 60,
    max_steps: int = 100,
    patience: float = 3,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    **client_options: Any,
) -> Exploration:
    """Run `clients` in every order that Redis could see, on a private server.

    Each schedule flushes the server, calls `setup(r)`, runs each client as `f(r)`, and then calls
    `invariant(r, results)`, which asserts. Up to `crashes` clients die, and up to `resends`
    replies are lost, which makes redis-py send the request again.

    `max_schedules` and `max_seconds` bound the search. A client that takes more than `max_steps`
    steps, or `patience` seconds for one, raises ExploreError.
    """
    if (
        not isinstance(clients, Sequence)
        or not clients
        or not all(map(callable, [setup, *clients, invariant]))
    ):
        raise TypeError(
            "explore takes a setup function, a list of client functions and an invariant"
        )
    for name, count in (("crashes", crashes), ("resends", resends)):
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"{name} must be a whole number from 0 up, not {count!r}")
    positive(max_schedules, "max_schedules")
    positive(max_steps, "max_steps")
    names = _names(clients)
    scripts: set[bytes] = set()

    @contextmanager
    def staged() -> Iterator[Stage]:
        with (
            server(config, binary, **client_options) as r,
            Watchdog(patience).running() as watchdog,
        ):
            actors = [Actor(*pair, r, client_options) for pair in zip(names, clients, strict=True)]
            for script in scripts:
                r.script_load(script)
            try:
                yield Stage(r, setup, actors, invariant, crashes, resends, max_steps, watchdog)
            finally:
                for connection in (c for actor in actors for c in actor.connections):
                    connection.close()

    def tell(schedule: Schedule, doomed_at: int, version: str) -> Counterexample:
        def replay() -> Counterexample | None:
            for servers_left in reversed(range(REPLAY_SERVERS)):
                try:
                    with staged() as stage:
                        again = stage.run(schedule.choices)
                    break
                except Diverged:  # each server lists keys in an order of its own
                    if not servers_left:
                        raise
            return tell(again, doomed_at, version) if again.failure else None

        steps = schedule.steps
        fatal = next((i for i, step in enumerate(steps) if step.depth > doomed_at), len(steps) - 1)
        return Counterexample(
            names, steps, schedule.failure, fatal if steps else None, version, replay
        )

    deadline = time.monotonic() + max_seconds
    passed: list[tuple[int, ...]] = []
    heard: set[str] = set()
    shortest: Schedule | None = None
    failures, limited, stop = 0, "", ""
    with staged() as stage:
        for schedule in _every_schedule(stage, scripts):
            limited = limited or schedule.limited
            heard.update(step.client for step in schedule.steps)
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
            if stop and _next_prefix(schedule.choices):
                limited = stop
                break
        if not failures and not limited and (silent := [n for n in names if n not in heard]):
            raise ExploreError(
                f"{silent[0]} sent no command in any schedule. "
                "It must use the client that it is given, and not be async."
            )
        counterexample = None
        if shortest:
            if not stage.run(shortest.choices).failure:
                raise ExploreError(
                    f"A schedule failed ({shortest.failure}) and then passed on replay. "
                    "Reset all state in setup, and pass in anything random."
                )
            path = _path(shortest)
            doomed_at = max((_agreement(path, other) for other in passed), default=len(path))
            counterexample = tell(shortest, doomed_at, describe(stage.r))
    return Exploration(len(passed) + failures, failures, counterexample, limited)


def _every_schedule(stage: Stage, scripts: set[bytes]) -> Iterator[Schedule]:
    prefix: list[Choice] | None = []
    while prefix is not None:
        schedule = stage.run(prefix)
        # A script's first use takes extra steps that no replay would. Now that it is cached, as it
        # is in production, run the same prefix again.
        if new := _scripts_sent(schedule) - scripts:
            scripts |= new
            if len(scripts) > MOST_SCRIPTS:
                raise ExploreError(
                    f"The clients sent over {MOST_SCRIPTS} different scripts: "
                    "pass what varies as ARGV."
                )
            continue
        yield schedule
        prefix = _next_prefix(schedule.choices)


def _next_prefix(choices: list[Choice]) -> list[Choice] | None:
    """Take the next option at the deepest choice that has one left."""
    for depth in reversed(range(len(choices))):
        choice = choices[depth]
        if choice.taken + 1 < choice.of:
            return [*choices[:depth], choice._replace(taken=choice.taken + 1)]
    return None


def _scripts_sent(schedule: Schedule) -> set[bytes]:
    bodies = set()
    for step in schedule.steps:
        for name, *rest in step.requests:
            if name.upper() in (b"EVAL", b"EVAL_RO"):
                bodies.add(rest[0])
            elif name.upper() == b"SCRIPT" and rest[0].upper() == b"LOAD":
                bodies.add(rest[1])
    return bodies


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
