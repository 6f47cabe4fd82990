"""Check a layout against its job's model, on seeded random sequences of calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from types import ModuleType
from typing import Any

from keylab.arguments import positive
from keylab.errors import ServerError
from keylab.job import Call, Job, find_job
from keylab.lab.answers.agreement import difference
from keylab.layout import AS_BYTES, Client, Layout
from keylab.servers.cluster import start
from keylab.servers.processes import Binary
from keylab.servers.single import has_command
from keylab.servers.wire import node_clients

CALLS_PER_SEQUENCE = 30
FAILURES_TO_SHRINK = 5


@dataclass(frozen=True)
class Disagreement:
    calls: list[Call]  # the last one is at fault
    problem: str
    raised: bool = False

    def __repr__(self) -> str:
        steps = [f"  {number}. {call}" for number, call in enumerate(self.calls, 1)]
        return "\n".join([*steps, f"     {self.problem}"])

    @property
    def summary(self) -> str:
        return f"{self.calls[-1]} {self.problem}"


@dataclass(frozen=True)
class Check:
    layout: str
    calls: int
    counterexample: Disagreement | None

    @property
    def ok(self) -> bool:
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return f"{self.layout} agrees with the model on {self.calls:,} calls."
        return f"{self.layout} is wrong. The shortest sequence found:\n{self.counterexample}"


def check(
    job: Job | ModuleType,
    layout: type[Layout],
    *,
    sequences: int = 40,
    seed: int = 0,
    fake: bool = False,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    nodes: int | None = None,
    **client_options: Any,
) -> Check:
    """Run the same calls on the layout and on the job's model, and compare every answer.

    It runs `sequences` seeded sequences of 30 calls each. The result is `.ok`, or else has a
    `.counterexample` that has been shortened until every call in it is needed. A layout also fails
    if it leaves a key outside its prefix.

    It runs on a server of its own, on a cluster of `nodes`, or on fakeredis with `fake=True`.
    fakeredis 2.34, which conda-forge has, lacks `redis.sha1hex` and expiry notifications, and gives
    scripts RESP3 replies: check layouts that depend on those on a real server.
    """
    job = find_job(job, [layout])
    positive(sequences, "sequences")
    if fake:
        from fakeredis import FakeRedis, FakeServer

        return check_on(
            FakeRedis(server=FakeServer(), **client_options), job, layout, sequences, seed
        )
    with start({**job.config, **(config or {})}, binary, nodes, **client_options) as r:
        if lacking := missing_commands(r, job.needs(layout)):
            raise ServerError(f"{layout.__name__} {lacking}")
        return check_on(r, job, layout, sequences, seed)


def missing_commands(r: Client, needs: Sequence[str]) -> str:
    missing = [name for name in needs if not has_command(r, name)]
    return f"needs {', '.join(missing)}, which this server lacks" if missing else ""


def check_on(r: Client, job: Job, layout: type[Layout], sequences: int, seed: int) -> Check:
    """Like `check`, on a server that the lab has started. The server is flushed."""
    rng, calls = Random(seed), 0
    found: list[Disagreement] = []
    for _ in range(sequences):
        sequence = list(islice(job.random_calls(rng), CALLS_PER_SEQUENCE))
        if not sequence:
            raise ValueError(f"{type(job).__name__}.random_calls gave no calls to check")
        calls += len(sequence)
        if failure := disagreement(r, job, layout, sequence):
            found.append(_shrink(r, job, layout, failure))
        if len(found) == FAILURES_TO_SHRINK:
            break
    return Check(layout.__name__, calls, min(found, key=lambda f: len(f.calls), default=None))


def disagreement(
    r: Client, job: Job, layout: type[Layout], calls: list[Call]
) -> Disagreement | None:
    r.flushall()
    subject, model = job.build(layout, r), job.model()
    for count, call in enumerate(calls, 1):
        try:
            answer = call.on(subject)
        except Exception as error:
            answer = error
        try:
            expected = job.expected(model, call, answer)
        except job.errors as error:
            expected = error
        if problem := mismatch(answer, expected):
            return Disagreement(calls[:count], problem, isinstance(answer, Exception))
    prefix = subject.prefix.encode()
    keys = [
        key for node in node_clients(r) for key in node.execute_command("KEYS", "*", **AS_BYTES)
    ]
    if strays := sorted(key for key in keys if not key.startswith(prefix)):
        stray = strays[0].decode(errors="backslashreplace")
        return Disagreement(calls, f"left the key {stray!r} outside the prefix {subject.prefix!r}")
    return None


def mismatch(answer: Any, expected: Any) -> str:
    """What is wrong with an answer, or nothing. Either may be an exception."""
    must_raise = isinstance(expected, Exception)
    if isinstance(answer, type(expected)) if must_raise else expected == answer:
        return ""
    if isinstance(answer, Exception):
        return f"raised {type(answer).__name__}: {answer}"
    given, right = difference(answer, expected)
    if must_raise:
        return f"returned {given}, but should raise {type(expected).__name__}"
    return f"returned {given}, but should return {right}"


def _shrink(r: Client, job: Job, layout: type[Layout], failure: Disagreement) -> Disagreement:
    """Drop calls one by one, for as long as the sequence still fails."""
    index = 0
    while index < len(failure.calls):
        fewer = failure.calls[:index] + failure.calls[index + 1 :]
        if fewer and (smaller := disagreement(r, job, layout, fewer)):
            failure, index = smaller, 0
        else:
            index += 1
    return failure
