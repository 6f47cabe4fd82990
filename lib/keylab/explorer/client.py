"""One client in one schedule, which can be paused, resumed and killed."""

import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import redis
from greenlet import greenlet

from keylab.explorer.connection import HeldConnection, PendingStep
from keylab.explorer.story import LOST, TakenStep

Function = Callable[[Any], Any]


class Stopped(SystemExit):
    """Ends a client. It is a SystemExit so that `except Exception` and event loops let it pass."""


class RunningClient(greenlet):  # type: ignore[misc]
    """A plain function that runs in a greenlet. AsyncioClient extends it for coroutines."""

    result: Any = None
    error: BaseException | None = None
    crashed = False
    refusal = ""  # why it cannot be explored
    limited = ""  # why some orders of its steps cannot be tried
    skipped = 0.0  # seconds by which its clock has been put forward
    slept = 0.0  # seconds of sleep that have yet to be subtracted from the TTLs
    timer: float | None = None  # seconds until its next asyncio sleep or timeout ends

    def __init__(self, name: str, function: Function, r: object) -> None:
        self.name, self.function, self.r = name, function, r
        self.connections: dict[object, HeldConnection] = {}
        self.pending: list[PendingStep] = []  # one for each task that waits for Redis
        self.history: list[TakenStep] = []

    def run(self) -> None:
        try:
            self.result = self.call()
            if any(held.unsent for held in self.connections.values()):
                self.refuse("sends a request and never reads its reply, which cannot be explored")
        except Exception as error:
            self.error = error
        except Stopped:
            pass
        for held in self.connections.values():
            held.drop()

    def call(self) -> object:
        return self.function(self.r)

    def wait_for_turn(self, step: PendingStep) -> None:
        """Called by the client. It returns once the interleaver has taken the step."""
        step.frames = self._frames()
        self.pending.append(step)
        if self.parent.switch() == LOST:
            raise redis.TimeoutError("Timeout reading from socket")

    def _frames(self) -> Iterator[tuple[FrameType, int]]:
        yield from traceback.walk_stack(self.gr_frame)

    def resume(self, step: PendingStep, fate: str) -> None:
        self.pending.remove(step)
        self.switch(fate)

    def sleep(self, seconds: float) -> None:
        self.skipped += seconds
        self.slept += seconds

    def kill(self) -> None:
        self.crashed = True
        if self:  # A greenlet is true from its start to its end.
            self.throw(Stopped)
        self.pending, self.result, self.error, self.timer = [], None, None, None

    def refuse(self, why: str) -> NoReturn:
        self.refusal = why
        raise Stopped
