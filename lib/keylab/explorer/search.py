"""`explore`: a depth-first search over schedules, each replayed from the start."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from keylab.arguments import positive
from keylab.errors import ExploreError
from keylab.explorer.findings import Counterexample, Exploration
from keylab.explorer.invariant import Invariant
from keylab.explorer.schedule import Bounds, Choice, Diverged, Schedule
from keylab.explorer.stage import Function, Play, Stage, staged
from keylab.explorer.story import RUNS, STUCK, TIME
from keylab.servers.processes import Binary
from keylab.servers.single import describe

MOST_SCRIPTS = 100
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

    Each schedule flushes the server, calls `setup(r)`, runs each client as `f(r)`, and then calls
    `invariant(r, results)`, which asserts. Up to `crashes` clients die, up to `resends`
    replies are lost, which makes redis-py send the request again, and up to `expiries` keys with
    a TTL expire between two steps.

    `max_schedules` and `max_seconds` bound the search. A client that takes more than `max_steps`
    steps, or `patience` seconds for one, raises ExploreError. One that polls `max_tries` times in
    vain is taken never to give up.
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
    play = Play(setup, named, invariant, bounds, patience, config, binary, client_options)
    with staged(play) as stage:
        return _search(stage, stop_at_first, max_schedules, max_seconds)


def _search(
    stage: Stage, stop_at_first: bool, max_schedules: int, max_seconds: float
) -> Exploration:
    deadline = time.monotonic() + max_seconds
    passed: list[tuple[int, ...]] = []
    silent = set(stage.play.clients)
    notes: set[str] = set()
    shortest: Schedule | None = None
    failures, limited, stop = 0, "", ""
    try:
        for schedule in _every_schedule(stage):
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
            if stop and _next_prefix(schedule.choices):
                limited = stop
                break
        if shortest and not stage.run(shortest.choices).failure:
            raise ExploreError(
                f"A schedule failed ({shortest.failure}) and then passed on replay. "
                "Reset all state in setup, and pass in anything random."
            )
    except Diverged as error:
        if not shortest:
            raise
        limited = str(error).partition(". The schedule began")[0].removesuffix(".")
    if silent and not failures and not limited:
        raise ExploreError(
            f"{min(silent)} sent no command to the private server in any schedule. "
            "It must use the client that it is given, or another of the same server."
        )
    counterexample = None
    if shortest:
        path = _path(shortest)
        doomed_at = max((_agreement(path, other) for other in passed), default=len(path))
        counterexample = _told(stage.play, shortest, doomed_at, describe(stage.r))
    schedules = len(passed) + failures
    return Exploration(schedules, failures, counterexample, limited, tuple(sorted(notes)))


def _told(play: Play, schedule: Schedule, doomed_at: int, version: str) -> Counterexample:
    def replay() -> Counterexample | None:
        again = _on_a_new_server(play, schedule.choices)
        return _told(play, again, doomed_at, version) if again.failure else None

    steps = schedule.steps
    # A client that is stuck takes no step, so the fault lies with an earlier one.
    taken = [index for index, step in enumerate(steps) if step.fate != STUCK]
    fatal = next((i for i in taken if steps[i].depth > doomed_at), max(taken, default=None))
    return Counterexample(list(play.clients), steps, schedule.failure, fatal, version, replay)


def _on_a_new_server(play: Play, choices: list[Choice]) -> Schedule:
    for _ in range(REPLAY_SERVERS - 1):  # each server lists keys in an order of its own
        with suppress(Diverged), staged(play) as stage:
            return stage.run(choices)
    with staged(play) as stage:
        return stage.run(choices)


def _every_schedule(stage: Stage) -> Iterator[Schedule]:
    scripts = stage.play.scripts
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
            return [*choices[:depth], choice._replace(taken=choice.taken + 1, changes=None)]
    return None


def _scripts_sent(schedule: Schedule) -> set[bytes]:
    bodies = set()
    for step in schedule.steps:
        if step.client == TIME:
            continue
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
