"""Helpers with which the lab and the explorer call a user's functions, plain or async."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from redis import asyncio as aio
from redis.client import Pipeline
from redis.cluster import ClusterPipeline

PIPELINES = (Pipeline, ClusterPipeline, aio.client.Pipeline, aio.cluster.ClusterPipeline)
PROMISED_WORK: dict[Any, str] = {
    PIPELINES: "a pipeline, which has not run: call its execute()",
    Awaitable: "an awaitable, which has not run: write an `async def` and await the call, or "
    "bind an `async def`'s arguments with functools.partial",
    Iterator: "an iterator, which has not run: put list() round it, and use no yield",
    AsyncIterator: "an async iterator, which has not run: use `async for`, and no yield",
}


def is_async(function: object) -> bool:
    function = getattr(function, "func", function)  # Look inside a functools.partial.
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def finished(value: Any, who: str, error: type[Exception]) -> Any:
    """Pass on what a user's function returned, unless it is work that has not run yet.

    An unsent pipeline, an awaitable or a lazy iterator raises `error`, because nothing would run
    it.
    """
    if inspect.iscoroutine(value):
        value.close()  # Otherwise Python warns that it was never awaited.
    if promise := _promise_of(value.__class__):
        raise error(f"{who} returned {promise}")
    return value


@lru_cache
def _promise_of(kind: type) -> str:
    return next((words for base, words in PROMISED_WORK.items() if issubclass(kind, base)), "")


@contextmanager
def running_loop_set_aside() -> Iterator[None]:
    """Let other event loops run in this thread while one is already running, as in a notebook.

    Running them in another thread would put them out of reach of Ctrl-C and of the time limit.
    """
    with ExitStack() as restore:
        if loop := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(loop, task)
                restore.callback(asyncio._enter_task, loop, task)
            asyncio._set_running_loop(None)
            restore.callback(asyncio._set_running_loop, loop)
        yield
