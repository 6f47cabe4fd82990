"""One client under exploration, which can be paused, resumed and killed."""

from collections.abc import Callable
from typing import Any, NoReturn

import redis
from greenlet import getcurrent, greenlet
from redis.backoff import NoBackoff
from redis.retry import Retry

from keylab.explorer.connection import PausingConnection
from keylab.explorer.story import LOST, Step
from keylab.layout import Client
from keylab.servers.single import Server
from keylab.servers.wire import Request

POLLS = 5  # this many identical steps in a row mean that a client is waiting for another
DEFAULT_RETRIES = 10  # redis-py 8's


class Died(BaseException):
    """Unwinds a crashed client. Not an Exception, so that its handlers can't carry on."""


class Actor:
    """One client: its function runs in a greenlet, on a redis-py client of its own."""

    def __init__(
        self,
        name: str,
        function: Callable[[Client], object],
        server: Server,
        options: dict[str, Any],
    ) -> None:
        self.name, self.function = name, function
        self.connections: list[PausingConnection] = []
        self.r: Client = server.connect(
            **{"retry": Retry(NoBackoff(), DEFAULT_RETRIES), "socket_timeout": None, **options}
        )
        self.r.connection_pool.connection_class = lambda **kw: PausingConnection(self, **kw)
        self.r.connection_pool.max_connections = 2**31  # a crash may leak one
        self.fiber: Any = None
        self.reset()

    def reset(self) -> None:
        self.result: Any = None
        self.error: Exception | None = None
        self.refusal = ""
        self.crashed = False
        self.pending: list[Request] | None = None
        self.exchange: Callable[[], Any] = lambda: None
        self.history: list[Step] = []

    def start(self) -> None:
        self.reset()
        self.fiber = greenlet(self._live)
        self.fiber.switch()

    def _live(self) -> None:
        try:
            self.result = self.function(self.r)
        except Exception as error:
            self.error = error
        except Died:
            pass

    def resume(self, fate: str) -> None:
        self.pending = None
        self.fiber.switch(fate)

    def kill(self) -> None:
        self.crashed, self.pending = True, None
        if self.fiber:  # still alive
            self.fiber.throw(Died)
        self.result = self.error = None
        for connection in self.connections:
            connection.disconnect()

    def require_alive(self) -> None:
        if getcurrent() is not self.fiber and not self.crashed and self.fiber:
            self.refusal = "uses its client from another thread, which cannot be explored"
        if self.crashed or getcurrent() is not self.fiber:
            raise redis.ConnectionError(f"{self.name} is not running")

    def refuse(self, why: str) -> NoReturn:
        self.refusal = why
        raise Died

    def take_step(self, requests: list[Request], exchange: Callable[[], Any]) -> None:
        """Called by the connection: wait for our turn, in which the scheduler runs `exchange`."""
        self.pending, self.exchange = requests, exchange
        if self.fiber.parent.switch() == LOST:
            raise redis.TimeoutError("Timeout reading from socket")

    def is_polling(self) -> bool:
        last = self.history[-POLLS:]
        return len(last) == POLLS and all(
            (s.requests, s.reply) == (self.pending, last[0].reply) for s in last
        )
