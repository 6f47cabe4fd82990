"""Call a user's functions, plain or async, from the lab's synchronous code."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from selectors import PollSelector
from typing import Any, NamedTuple

from redis import asyncio as aio
from redis.client import Pipeline
from redis.cluster import ClusterPipeline

Calls = Iterable[Callable[[], Any]]
Keep = Callable[[Any], object]  # It is given each answer.
PIPELINES = (Pipeline, ClusterPipeline, aio.client.Pipeline, aio.cluster.ClusterPipeline)


def call_each(calls: Calls, keep: Keep) -> None:
    for call in calls:
        keep(call())


async def _await_each(calls: Calls, keep: Keep) -> None:
    await asyncio.sleep(0)  # One turn of the loop shows which connections the lab has killed.
    for call in calls:
        answer = call()
        keep(await answer if inspect.isawaitable(answer) else answer)


class UserFunction(NamedTuple):
    """A layout or an operation, and the runner of its event loop if it needs one."""

    function: Callable[[int], Any]
    runner: asyncio.Runner | None

    def calls(self, numbers: Iterable[int]) -> Calls:
        return (partial(self.function, number) for number in numbers)

    def run(self, calls: Calls, keep: Keep) -> None:
        """The loop starts once for all the calls, so that its start is in the time of none."""
        if self.runner:
            self.runner.run(_await_each(calls, keep))
        else:
            call_each(calls, keep)

    def answer(self, number: int) -> Any:
        answers: list[Any] = []
        self.run(self.calls([number]), answers.append)
        return _finished(answers[0])

    def after_fork(self) -> None:
        """Keep the loop, with its tasks and locks, but not the parent's threads and wake-ups."""
        if self.runner:
            loop: Any = self.runner.get_loop()
            loop._close_self_pipe()
            loop._make_self_pipe()
            loop.set_default_executor(ThreadPoolExecutor())


@contextmanager
def new_runner() -> Iterator[asyncio.Runner]:
    """Its loop uses poll, because forked callers would share the state of epoll or kqueue."""
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(PollSelector())) as runner:
        yield runner
        # A layout has no moment at which to close clients of its own, which would then complain.
        for transport in list(vars(runner.get_loop())["_transports"].values()):
            transport.close()


def _finished(value: Any) -> Any:
    """Refuse work that is only promised, since it would be neither done nor timed."""
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("it returned a coroutine: write it with `async def`, and await the call")
    if isinstance(value, PIPELINES):
        raise TypeError("it returned a pipeline, which has yet to be sent: call its execute()")
    if isinstance(value, Iterator | AsyncIterator):
        how = "put list() round it" if isinstance(value, Iterator) else "use `async for`"
        raise TypeError(f"it returned an iterator, which has yet to do its work: {how}")
    return value
