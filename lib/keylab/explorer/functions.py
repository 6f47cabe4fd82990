"""Give each of the user's functions a plain or an asyncio redis-py client, as it needs."""

import asyncio
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

from keylab.coroutines import is_async
from keylab.errors import ExploreError
from keylab.explorer.asyncio_client import AsyncioClient
from keylab.explorer.client import RunningClient
from keylab.servers.single import Server

# Resend as redis-py 8's `Redis(...)` does. Before version 6, only listed errors are retried.
RESENDING = {"retry": Retry(NoBackoff(), 10), "retry_on_error": [redis.TimeoutError]}


class PooledFunction:
    """Setup, a client or the invariant, with a connection pool that is kept between schedules."""

    def __init__(self, function: Callable[..., Any], r: Server, given: Mapping[str, Any]) -> None:
        self._function, self._process, self._is_async = function, r.process, is_async(function)
        options: dict[str, Any] = {"socket_timeout": None, **given}
        options["max_connections"] = 2**31  # a crash may leak one
        if "retry" not in options:
            options |= RESENDING
        if retry := options["retry"]:  # The plain and asyncio Retry are not interchangeable.
            kind = AsyncRetry if self._is_async else Retry
            options["retry"] = kind(retry._backoff, retry._retries, retry._supported_errors)
        connect = r.connect_async if self._is_async else r.connect
        self._pool: Any = connect(**options).connection_pool

    def as_client(self, name: str) -> RunningClient:
        kind = AsyncioClient if self._is_async else RunningClient
        return kind(name, self._function, self._new_redis())

    def call(self, *args: object) -> object:
        """Run it to its end, without pauses."""
        returned = self._function(self._new_redis(), *args)
        if not self._is_async:
            return returned
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
        ):
            returned = runner.run(returned)
        for warning in caught:  # `assert r.get(key)` without its await would always hold
            if "never awaited" in str(warning.message):
                raise ExploreError(f"{warning.filename}, line {warning.lineno}: {warning.message}.")
        return returned

    def _new_redis(self) -> object:
        """Each schedule gets a new client object, because libraries cache things on it."""
        if self._is_async:
            return redis.asyncio.Redis(connection_pool=self._pool)
        client = Server(connection_pool=self._pool)
        client.process = self._process
        return client
