"""What the lab and the explorer both need to take a user's coroutine functions."""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def is_async(function: object) -> bool:
    function = getattr(function, "func", function)  # a partial
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


@contextmanager
def running_loop_set_aside() -> Iterator[None]:
    """Let other event loops run in this thread, although it is inside one, as a notebook is.

    A thread of their own would be out of reach of an interrupt and of the time limit.
    """
    with ExitStack() as restore:
        if loop := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(loop, task)
                restore.callback(asyncio._enter_task, loop, task)
            asyncio._set_running_loop(None)
            restore.callback(asyncio._set_running_loop, loop)
        yield
