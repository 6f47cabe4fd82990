"""One client in one schedule, which can be paused, resumed and killed."""

import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import redis
from greenlet import greenlet

from keylab.explorer.connection import HeldConnection, Pending
from keylab.explorer.story import LOST, Place, Step
from keylab.layout import Client


class Died(BaseException):
    """Unwinds a crashed client. Not an Exception, so that its handlers can't carry on."""


class Actor:
    """A client's function, running in a greenlet."""

    def __init__(self, name: str, function: Callable[[Client], object], r: Client) -> None:
        self.name, self.function, self.r = name, function, r
        self.fiber: Any = greenlet(self._live)
        self.connections: dict[object, HeldConnection] = {}
        self.result: Any = None
        self.error: Exception | None = None
        self.refusal = ""
        self.crashed = False
        self.pending: Pending | None = None
        self._place: Place = ()
        self.history: list[Step] = []

    def _live(self) -> None:
        try:
            self.result = self.function(self.r)
            if any(held.unsent for held in self.connections.values()):
                self.refusal = "sends a request and never reads its reply, which cannot be explored"
        except Exception as error:
            self.error = error
        except Died:
            pass
        while self.connections:  # emptied, since they refer back to us
            self.connections.popitem()[1].drop()

    @property
    def place(self) -> Place:
        """Where in its code it sends the pending step. Worked out on demand, for it is slow."""
        if not self._place:
            frames = traceback.walk_stack(self.fiber.gr_frame)
            self._place = tuple((frame.f_code.co_filename, line) for frame, line in frames)
        return self._place

    def resume(self, fate: str) -> None:
        self.pending = None
        self.fiber.switch(fate)

    def kill(self) -> None:
        self.crashed, self.pending = True, None
        if self.fiber:  # still alive
            self.fiber.throw(Died)
        self.result = self.error = None

    def refuse(self, why: str) -> NoReturn:
        self.refusal = why
        raise Died

    def wait_for_turn(self, pending: Pending) -> None:
        """Called in the greenlet. Returns once the scheduler has run the step."""
        self.pending, self._place = pending, ()
        if self.fiber.parent.switch() == LOST:
            raise redis.TimeoutError("Timeout reading from socket")
