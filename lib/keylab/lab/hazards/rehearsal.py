"""Call a layout function's operations under the explorer, and record what comes of it."""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from redis.crc import key_slot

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
from keylab.explorer.story import STUCK, masked
from keylab.explorer.wall_clock import real_seconds
from keylab.explorer.watchdog import Stuck
from keylab.lab.answers.agreement import comparable
from keylab.lab.hazards.findings import FAULTS
from keylab.lab.hazards.scenes import (
    CRASHED,
    MUCH_LATER,
    WAITS,
    Calls,
    ItemCall,
    MadeCall,
    Outcome,
    Scene,
    Stored,
)
from keylab.lab.layouts.calls import Operation, operations_of
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import NoAnswer
from keylab.lab.layouts.player import YEAR
from keylab.layout import Client
from keylab.results.runs import HINT
from keylab.servers.single import server, url_of

CONTENTS = Path(__file__).with_name("contents.lua").read_bytes()
MOST_LOADED = 25_000  # keys, fields and members, since every schedule loads them again
PATIENCE = 1.5  # seconds for one step in a race, where a Python lock would block for ever
SHORT_TTL = 10  # seconds
NO_FAULTS = Bounds(0, 0, 0, max_steps=500, max_tries=200, ignores_chance=True)


class Rehearsal:
    """Every run loads the layout afresh with `n` items, on a single server."""

    _operations: Mapping[str, Operation]
    _check: Callable[[Outcome], object]  # is given the outcome of each schedule
    _usual_keys: set[bytes] | None  # during a search, the masked names that plain runs leave
    _deadline, _out_of_time = math.inf, ""

    def __init__(self, entry: Entry, n: int, timeout: float) -> None:
        self._layout, self._launch, self.n, self._timeout = entry.layout, entry.launch, n, timeout
        self._functions: dict[ItemCall, Callable[[None], Any]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        start = partial(server, self._launch.config, self._launch.binary)
        options = dict(self._launch.client_options)
        if self._launch.nodes:  # No setting stops a cluster client's pipeline from resending.
            options.pop("retry", None)
        subject = Subject(self._set_up, {}, self._look, NO_FAULTS, self._timeout, start, options)
        with running(subject) as self._runner:
            loader = self._load_async if is_async(self._layout) else self._load
            self._loader = PooledFunction(loader, self._runner.r, options)
            self.side = self._runner.side
            yield

    def limit_to(self, seconds: float) -> None:
        """From now on, time can run out. So nothing that comes later may count as a proof."""
        self._deadline, self._runner.watchdog.seconds = real_seconds() + seconds, PATIENCE
        self._out_of_time = f"it ran out of time{HINT}it used up search_seconds={seconds:g}"

    def one_at_a_time(self, calls: Calls) -> list[MadeCall]:
        self._stage(Scene("race", (), calls))
        self._runner.run([])
        return self._before

    def plain_outcome(self, scene: Scene, takes_last: bool, pause: float) -> Outcome:
        """That of the search's first or last schedule, with a pause in the clock between calls.

        In a race, these run one call and then the other. In a crash, they make the whole call and
        none of it. In a resend, the first loses no reply.
        """
        self._stage(scene, takes_last, pause)
        attempts: list[Outcome] = []  # The explorer may have to repeat a schedule.
        self._check = attempts.append
        if failure := self._runner.run([]).failure:
            raise ExploreError(f"even one call at a time ends in a {failure}")
        return attempts[-1]

    def search(
        self, scene: Scene, plain: list[Outcome], failure: Callable[[Outcome], str]
    ) -> Exploration:
        def check(outcome: Outcome) -> None:
            if why := failure(outcome):
                raise AssertionError(why)

        self._stage(scene)
        self._check = check
        self._usual_keys = {masked(each.key[1]) for run in plain for each in run.data}
        return search(self._runner, True, math.inf, math.inf)

    def _stage(self, scene: Scene, takes_last: bool = False, pause: float = 0) -> None:
        self._scene, self._pause = scene, pause
        self._usual_keys = None
        crashes, resends = FAULTS[scene.hazard]
        makers = (partial(self._client, call) for call in scene.calls)
        self._runner.recast(
            dict(zip(scene.labels, makers, strict=True)),
            replace(NO_FAULTS, crashes=crashes, resends=resends, takes_last=takes_last),
        )

    def _set_up(self, r: Client) -> None:
        """The explorer's setup."""
        self._clients: list[RunningClient] = []
        self._data = DataState(self.side)
        self._reload()
        self._before = self._call_each(self._scene.before)

    def _look(self, r: Client, results: object) -> None:
        """The explorer's invariant."""
        scene, earlier = self._scene, set(self._data.ttls)
        calls = list(map(_made, scene.calls, self._clients[-len(scene.calls) :]))
        databases = re.findall(rb"db(\d+):", self.side.ask("INFO", "keyspace"))
        rows = self.side.ask("EVAL", CONTENTS, 0, int(scene.hazard != "crash"), *databases)
        data = [Stored((db, name), bool(has_ttl), value) for db, name, has_ttl, value in rows]
        if self._usual_keys is not None:  # A lock that a dead client holds is left to expire.
            new = {each.key for each in data if each.has_ttl} - earlier
            self._data.expire(*(key for key in new if masked(key[1]) not in self._usual_keys))
        self._check(Outcome(calls, data, self._call_each(scene.afterwards), earlier))

    def _reload(self) -> None:
        self.side.ask("FUNCTION", "FLUSH")
        self._data.look()
        changes = self._data.changes
        try:
            with self._runner.watchdog:
                self._operations = operations_of(self._loader.call())
        except Stuck:
            raise ExploreError(f"even with n={self.n}, it loads too slowly") from None
        self._data.look()
        if self._data.changes - changes > MOST_LOADED:
            raise ExploreError(f"even with n={self.n}, it loads over {MOST_LOADED:,} entries")

    def _load(self, r: Any) -> Any:
        if self._launch.nodes:  # On a cluster, a pipeline is no transaction unless it says so.
            pipeline = r.pipeline
            r.pipeline = lambda transaction=False, shard_hint=None: pipeline(transaction)
            r.mset_nonatomic, r.mget_nonatomic = partial(_mset_by_slot, r), r.mget
        return self._layout(r, self.n)

    async def _load_async(self, r: Client) -> Any:
        r.url = url_of(self._runner.r.process, self._launch.client_options)
        return await self._load(r)

    def _call_each(self, calls: Calls) -> list[MadeCall]:
        """Each call runs as a client of the explorer, so that its waits take no real time."""
        runner, data, made = self._runner, self._data, []
        data.look()
        for call in calls:
            if any(ttl.seconds_left < SHORT_TTL for ttl in data.ttls.values()):
                data.postpone_expiry()  # Otherwise the outcome would depend on the machine's speed.
            client = self._client(call, str(call))
            if call == MUCH_LATER:
                runner.subject.clock.ahead += YEAR
                data.expire(*data.ttls)
            else:
                loops = runner.subject.loops
                runner.play(Interleaver([client], [], NO_FAULTS, data, loops, runner.watchdog))
            made.append(_made(call, client))
        return made

    def _client(self, call: ItemCall, label: str) -> RunningClient:
        if real_seconds() > self._deadline:
            raise ExploreError(self._out_of_time)
        self._runner.subject.clock.ahead += self._pause
        awaited = is_async(self._layout) or is_async(self._operations.get(call.operation))
        # The explorer remembers a polling loop by the identity of its function.
        function = self._functions.setdefault(
            call, partial(self._call_async if awaited else self._call, call)
        )
        self._clients.append((AsyncioClient if awaited else RunningClient)(label, function, None))
        return self._clients[-1]

    def _call(self, call: ItemCall, r: None) -> Any:
        try:
            return comparable(self._operations[call.operation](call.item))
        except Exception as error:
            return NoAnswer.raised(error)

    async def _call_async(self, call: ItemCall, r: None) -> Any:
        try:
            answer = self._operations[call.operation](call.item)
            return comparable(await answer if inspect.isawaitable(answer) else answer)
        except Exception as error:
            return NoAnswer.raised(error)


def _made(call: ItemCall, client: RunningClient) -> MadeCall:
    waits = any(step.fate == STUCK for step in client.history)
    answer = WAITS if waits else CRASHED if client.crashed else client.result
    return MadeCall(call, answer, client.history)


def _mset_by_slot(r: Client, mapping: Mapping[Any, Any]) -> Any:
    """What a cluster client's `mset_nonatomic` sends."""
    slots: dict[int, dict[Any, Any]] = defaultdict(dict)
    for key, value in mapping.items():
        slots[key_slot(r.get_encoder().encode(key))][key] = value
    pipeline = r.pipeline()
    for pairs in slots.values():
        pipeline.mset(pairs)
    return pipeline.execute()
