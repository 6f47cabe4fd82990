"""Call a layout function's operations under the explorer, and record what they answer."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from keylab.coroutines import is_async
from keylab.errors import ExploreError
from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.client import RunningClient
from keylab.explorer.clock import real_seconds, real_sleep
from keylab.explorer.data import DataState
from keylab.explorer.findings import Exploration
from keylab.explorer.functions import PooledFunction
from keylab.explorer.interleaver import Bounds, Interleaver
from keylab.explorer.runner import Subject, running
from keylab.explorer.safety import FAULTS
from keylab.explorer.search import search
from keylab.explorer.story import DIES_BEFORE, STUCK
from keylab.explorer.watchdog import Stuck
from keylab.lab.agreement import comparable
from keylab.lab.calls import Operation, operations_of
from keylab.lab.contest import Entry
from keylab.lab.outcomes import CRASHED, WAITS, Answer, NoAnswer, Outcome, Scene
from keylab.layout import Client
from keylab.servers.single import server

SECONDS = 7  # for all the runs of one layout
PATIENCE = 1.5  # seconds for loading the layout, or for one step of a call
MOST_SCHEDULES = 1_000  # of one search
NO_FAULTS = Bounds(crashes=0, resends=0, expiries=0, max_steps=100, max_tries=200)
TOO_SLOW = "even with n={n}, it is too slow to be loaded and called again for every schedule"
LATER = 1_234  # seconds: enough to change a timestamp in seconds or minutes
PAUSE = 0.002  # seconds: enough to change a timestamp in milliseconds


class Rehearsal:
    """Every run loads the layout afresh with `n` items, and all its calls are for one item."""

    afterwards: Sequence[str] = ()  # the operations that are called after a scene
    operations: Mapping[str, Operation]
    _judge: Callable[[Outcome], str] | None
    _passed: set[str]  # the states in which a schedule of this scene has ended well

    def __init__(self, entry: Entry, n: int, deadline: float) -> None:
        self._layout, self._launch = entry.layout, entry.launch
        self.n, self.item, self._deadline = n, n // 2, deadline
        self._paused = self._used = False
        self._functions: dict[str, Callable[[None], Any]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        launch = self._launch
        config = {**launch.config, "enable-debug-command": "local"}  # for DEBUG DIGEST
        start, options = partial(server, config, launch.binary), launch.client_options
        subject = Subject(self._set_up, {}, self._look, NO_FAULTS, PATIENCE, start, options)
        self._first_moment = subject.clock.first_moment
        with running(subject) as self._runner:
            loader = self._load_async if is_async(self._layout) else self._load
            self._url = self._runner.r.connect_async(**options).url  # type: ignore[attr-defined]
            self._loader = PooledFunction(loader, self._runner.r, options)
            yield

    def one_at_a_time(self, names: Sequence[str], paused: bool = False) -> Outcome:
        """`paused` lets time pass before each call, and changes the picks of SPOP and its like."""
        self._stage(Scene("race", (), tuple(names)), paused=paused)
        self._runner.run([])
        return self._outcome_of(self._before, [])

    def plain_outcomes(self, scene: Scene, used: bool = False) -> list[Outcome]:
        """The outcomes that the scene is allowed to have.

        They are those of the search's first and last schedules. In a race, these run one call and
        then the other. In a crash, they make the whole call and none of it. In a resend, the first
        loses no reply.

        `used` varies everything outside Redis. The calls are paused, the clock starts elsewhere,
        and the layout's Python objects have been used before, so that its counters have moved on.
        """
        outcomes: list[Outcome] = []
        self._judge, self._passed = None, set()
        for takes_last in (False,) if scene.hazard == "resend" else (False, True):
            self._stage(scene, takes_last, paused=used, used=used)
            if failure := self._runner.run([]).failure:
                raise ExploreError(f"even one call at a time ends in a {failure}")
            outcomes.append(self._outcome)
        return outcomes

    def search(self, scene: Scene, judge: Callable[[Outcome], str]) -> Exploration:
        """`judge` says what is wrong with an outcome, or returns ""."""
        self._stage(scene)
        self._judge = judge
        share = max(self._deadline - real_seconds(), 0) / 2  # The other scenes need time too.
        return search(self._runner, True, MOST_SCHEDULES, round(share, 1))

    def labels(self, names: Sequence[str]) -> list[str]:
        calls = [f"{name}({self.item})" for name in names]
        return calls if len(set(calls)) == len(calls) else [f"{calls[0]} A", f"{calls[1]} B"]

    def _stage(
        self, scene: Scene, takes_last: bool = False, paused: bool = False, used: bool = False
    ) -> None:
        subject, (crashes, resends) = self._runner.subject, FAULTS[scene.hazard]
        subject.bounds = replace(NO_FAULTS, crashes=crashes, resends=resends, takes_last=takes_last)
        subject.clock.first_moment = self._first_moment + (LATER if used else 0)
        self._scene, self._paused, self._used = scene, paused, used
        makers = (partial(self._client, name) for name in scene.calls)
        self._runner.client_makers = dict(zip(self.labels(scene.calls), makers, strict=True))

    def _set_up(self, r: Client) -> None:
        self._clients: list[RunningClient] = []
        # Each client inherits what earlier ones have slept, so that the clock never goes back.
        self._slept = 0.0
        self._reload()
        if self._used:  # The Python objects of a first load are kept, and its data is replaced.
            self._call_each(list(operations := self.operations))
            self._slept = 0
            self._reload()
            self.operations = operations
        self._before = self._call_each(self._scene.before)

    def _reload(self) -> None:
        self._runner.side.ask("FLUSHALL")
        self._runner.side.ask("FUNCTION", "FLUSH")
        try:
            with self._runner.watchdog:
                self.operations = operations_of(self._loader.call())
        except Stuck:
            raise ExploreError(TOO_SLOW.format(n=self.n)) from None

    def _load(self, r: Any) -> Any:
        if self._launch.nodes:  # On a cluster, a pipeline is no transaction unless it says so.
            pipeline = r.pipeline
            r.pipeline = lambda transaction=False, shard_hint=None: pipeline(transaction)
        return self._layout(r, self.n)

    async def _load_async(self, r: Client) -> Any:
        r.url = self._url
        return await self._load(r)

    def _look(self, r: Client, results: object) -> None:
        """The explorer's invariant: call the operations afterwards, and judge the outcome."""
        clients = self._clients[-len(self._scene.calls) :]
        # Many schedules differ only in an order that neither the data nor a client could notice.
        replies = [[(step.fate, step.reply) for step in client.history] for client in clients]
        state = repr((self._runner.side.ask("DEBUG", "DIGEST"), replies))
        if self._judge and state in self._passed:
            return
        calls, self._slept = list(map(_answer_of, clients)), sum(each.skipped for each in clients)
        self._outcome = self._outcome_of(calls, self._call_each(self.afterwards))
        if self._judge and (problem := self._judge(self._outcome)):
            raise AssertionError(problem)
        self._passed.add(state)

    def _outcome_of(self, calls: list[Answer], later: list[Answer]) -> Outcome:
        digest = self._runner.side.ask("DEBUG", "DIGEST")
        return Outcome(calls, later, digest, bool(self._data.ttls))

    def _call_each(self, names: Sequence[str]) -> list[Answer]:
        """Each call runs as a client of the explorer, so that its waits take no real time."""
        runner, answers = self._runner, []
        self._data = data = DataState(runner.side)
        bounds = replace(NO_FAULTS, takes_last=self._paused)
        data.look()
        for name in names:
            client = self._client(name, *self.labels([name]))
            runner.play(
                Interleaver([client], [], bounds, data, runner.subject.loops, runner.watchdog)
            )
            answers.append(_answer_of(client))
            self._slept = client.skipped
        return answers

    def _client(self, name: str, label: str) -> RunningClient:
        if real_seconds() > self._deadline:
            raise ExploreError(f"the search used up its {SECONDS} seconds")
        awaited = is_async(self._layout) or is_async(self.operations[name])
        # The explorer remembers a polling loop by the identity of its function.
        function = self._functions.setdefault(
            name, partial(self._call_async if awaited else self._call, name)
        )
        client = (AsyncioClient if awaited else RunningClient)(label, function, None)
        if self._paused:
            real_sleep(PAUSE)
            self._slept += PAUSE
        client.skipped, self._slept = self._slept, 0
        self._clients.append(client)
        return client

    def _call(self, name: str, r: None) -> Any:
        try:
            return comparable(self.operations[name](self.item))
        except Exception as error:
            return NoAnswer(f"raised {type(error).__name__}")

    async def _call_async(self, name: str, r: None) -> Any:
        try:
            answer = self.operations[name](self.item)
            return comparable(await answer if inspect.isawaitable(answer) else answer)
        except Exception as error:
            return NoAnswer(f"raised {type(error).__name__}")


def _answer_of(client: RunningClient) -> Answer:
    fates = [step.fate for step in client.history]
    value = WAITS if STUCK in fates else CRASHED if client.crashed else client.result
    sent = [step for step in client.history if step.fate not in (DIES_BEFORE, STUCK)]
    # The explorer records a step's place in the code only if the step changed nothing.
    return Answer(client.name, value, len(sent), not all(step.place for step in sent))
