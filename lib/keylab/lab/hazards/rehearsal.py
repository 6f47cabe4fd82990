"""Call a layout function's operations under the explorer, and record what they answer."""

import inspect
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from keylab.coroutines import is_async
from keylab.errors import ExploreError
from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.client import RunningClient
from keylab.explorer.data import DataState
from keylab.explorer.findings import Exploration
from keylab.explorer.functions import PooledFunction
from keylab.explorer.interleaver import Bounds, Interleaver
from keylab.explorer.runner import Subject, running
from keylab.explorer.search import search
from keylab.explorer.story import DIES_BEFORE, STUCK
from keylab.explorer.wall_clock import real_seconds
from keylab.explorer.watchdog import Stuck
from keylab.lab.answers.agreement import comparable
from keylab.lab.hazards.jobs import FAULTS
from keylab.lab.hazards.outcomes import CRASHED, WAITS, Answer, Grade, NoAnswer, Outcome, Scene
from keylab.lab.layouts.calls import Operation, operations_of
from keylab.lab.layouts.entries import Entry
from keylab.layout import Client
from keylab.servers.single import server, url_of

SECONDS = 7  # for all the runs of one layout
PATIENCE = 1.5  # seconds for loading the layout, or for one step of a call
PAUSE = 0.0005  # seconds before each call of a paused run
MOST_SCHEDULES = 1_000  # of one search
NO_FAULTS = Bounds(crashes=0, resends=0, expiries=0, max_steps=100, max_tries=200)


class Rehearsal:
    """Every run loads the layout afresh with `n` items, and all its calls are for one item."""

    _operations: Mapping[str, Operation]
    _check: Callable[[Outcome], object]  # is given the outcome of each schedule

    def __init__(self, entry: Entry, n: int) -> None:
        self._layout, self._launch, self.n = entry.layout, entry.launch, n
        self._item, self._deadline = n // 2, real_seconds() + SECONDS
        self._functions: dict[str, Callable[[None], Any]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        config = {**self._launch.config, "enable-debug-command": "local"}  # for DEBUG DIGEST
        start, options = partial(server, config, self._launch.binary), self._launch.client_options
        subject = Subject(self._set_up, {}, self._look, NO_FAULTS, PATIENCE, start, options)
        with running(subject) as self._runner:
            loader = self._load_async if is_async(self._layout) else self._load
            self._loader = PooledFunction(loader, self._runner.r, options)
            yield

    def choose_item(self, names: Sequence[str]) -> None:
        """Take the item for which most operations write, since one may be sold out or empty."""

        def writes(item: int) -> int:
            self._item = item
            return sum(call.wrote for call in self.one_at_a_time(names).calls)

        self._item = max([*range(self.n // 2, self.n), *range(self.n // 2)], key=writes)

    def one_at_a_time(self, names: Sequence[str], paused: bool = False) -> Outcome:
        """`paused` lets time pass before each call, and changes the picks of SPOP and its like."""
        self._stage(Scene("race", [], names, []), paused=paused)
        self._runner.run([])
        return self._outcome(self._before, [])

    def plain_outcomes(self, scene: Scene) -> list[Outcome]:
        """The outcomes that the scene is allowed to have.

        They are those of the search's first and last schedules. In a race, these run one call and
        then the other. In a crash, they make the whole call and none of it. In a resend, the first
        loses no reply.
        """
        outcomes: list[Outcome] = []
        for takes_last in (False,) if scene.hazard == "resend" else (False, True):
            self._stage(scene, takes_last)
            attempts: list[Outcome] = []  # The explorer may have to repeat a schedule.
            self._check = attempts.append
            if failure := self._runner.run([]).failure:
                raise ExploreError(f"even one call at a time ends in a {failure}")
            outcomes.append(attempts[-1])
        return outcomes

    def search(self, scene: Scene, grade: Callable[[Outcome], Grade]) -> tuple[Exploration, str]:
        """What the explorer found, and the reason if some outcome could not be graded."""
        reasons = []

        def check(outcome: Outcome) -> None:
            right, why = grade(outcome)
            if right is False:
                raise AssertionError(why)
            reasons.append(why)

        self._stage(scene)
        self._check = check
        seconds = max(self._deadline - real_seconds(), 0) / 2  # The other scenes need time too.
        found = search(self._runner, True, MOST_SCHEDULES, round(seconds, 1))
        return found, next(filter(None, reasons), "")

    def labels(self, names: Sequence[str]) -> list[str]:
        calls = [f"{name}({self._item})" for name in names]
        return calls if len(set(calls)) == len(calls) else [f"{calls[0]} A", f"{calls[1]} B"]

    def _stage(self, scene: Scene, takes_last: bool = False, paused: bool = False) -> None:
        self._scene, self._paused = scene, paused
        crashes, resends = FAULTS[scene.hazard]
        makers = (partial(self._client, name) for name in scene.calls)
        self._runner.recast(
            dict(zip(self.labels(scene.calls), makers, strict=True)),
            replace(NO_FAULTS, crashes=crashes, resends=resends, takes_last=takes_last),
        )

    def _set_up(self, r: Client) -> None:
        """The explorer's setup."""
        self._clients: list[RunningClient] = []
        self._operations = self._reload()
        self._before = self._call_each(self._scene.before)

    def _look(self, r: Client, results: object) -> None:
        """The explorer's invariant."""
        calls = list(map(_answer_of, self._clients[-len(self._scene.calls) :]))
        self._check(self._outcome(calls, self._call_each(self._scene.afterwards)))

    def _outcome(self, calls: list[Answer], afterwards: list[Answer]) -> Outcome:
        counts = re.findall(rb"keys=\d+,expires=\d+", self._runner.side.ask("INFO", "keyspace"))
        return Outcome(calls, afterwards, self._runner.side.ask("DEBUG", "DIGEST"), counts)

    def _reload(self) -> Mapping[str, Operation]:
        self._runner.side.ask("FLUSHALL")
        self._runner.side.ask("FUNCTION", "FLUSH")
        try:
            with self._runner.watchdog:
                return operations_of(self._loader.call())
        except Stuck:
            raise ExploreError(
                f"even with n={self.n}, it is too slow to be loaded again for every schedule"
            ) from None

    def _load(self, r: Any) -> Any:
        if self._launch.nodes:  # On a cluster, a pipeline is no transaction unless it says so.
            pipeline = r.pipeline
            r.pipeline = lambda transaction=False, shard_hint=None: pipeline(transaction)
            r.mset_nonatomic, r.mget_nonatomic = r.mset, r.mget
        return self._layout(r, self.n)

    async def _load_async(self, r: Client) -> Any:
        r.url = url_of(self._runner.r.process, self._launch.client_options)
        return await self._load(r)

    def _call_each(self, names: Sequence[str]) -> list[Answer]:
        """Each call runs as a client of the explorer, so that its waits take no real time."""
        runner, answers = self._runner, []
        data, bounds = DataState(runner.side), replace(NO_FAULTS, takes_last=self._paused)
        data.look()
        for name in names:
            client = self._client(name, *self.labels([name]))
            runner.play(
                Interleaver([client], [], bounds, data, runner.subject.loops, runner.watchdog)
            )
            answers.append(_answer_of(client))
        return answers

    def _client(self, name: str, label: str) -> RunningClient:
        if real_seconds() > self._deadline:
            raise ExploreError(f"the search used up its {SECONDS} seconds")
        if self._paused:
            time.sleep(PAUSE)  # This moves both the explorer's clock and the server's.
        awaited = is_async(self._layout) or is_async(self._operations[name])
        # The explorer remembers a polling loop by the identity of its function.
        function = self._functions.setdefault(
            name, partial(self._call_async if awaited else self._call, name)
        )
        self._clients.append((AsyncioClient if awaited else RunningClient)(label, function, None))
        return self._clients[-1]

    def _call(self, name: str, r: None) -> Any:
        try:
            return comparable(self._operations[name](self._item))
        except Exception as error:
            return NoAnswer(f"raised {type(error).__name__}")

    async def _call_async(self, name: str, r: None) -> Any:
        try:
            answer = self._operations[name](self._item)
            return comparable(await answer if inspect.isawaitable(answer) else answer)
        except Exception as error:
            return NoAnswer(f"raised {type(error).__name__}")


def _answer_of(client: RunningClient) -> Answer:
    fates = [step.fate for step in client.history]
    value = WAITS if STUCK in fates else CRASHED if client.crashed else client.result
    sent = [step for step in client.history if step.fate not in (DIES_BEFORE, STUCK)]
    # The explorer records a step's place in the code only if the step changed nothing.
    return Answer(
        client.name,
        value,
        len(sent),
        wrote=not all(step.place for step in sent),
        retried=len({repr(step.requests) for step in sent}) < len(sent),
        first_read=sent[0].reply if sent and sent[0].place else None,
    )
