"""Call a user's functions, plain or async, from the lab's synchronous code."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from selectors import PollSelector
from typing import Any, NamedTuple

from keylab.coroutines import finished
from keylab.lab.layouts.failures import CallFailed, NoAnswer

Operation = Callable[[int], Any]
Calls = Iterable[Callable[[], Any]]
Keep = Callable[[Any], object]  # is called with each answer
Raises = type[Exception] | tuple[type[Exception], ...]


def operations_of(returned: Any) -> Mapping[str, Operation]:
    """The operations by name, from what a layout function returned."""
    if callable(returned):
        return {"call": returned}
    if isinstance(returned, list | tuple) and any(map(callable, returned)):
        raise TypeError("give each operation a name, as in {'read': lambda i: ...}")
    if not isinstance(returned, Mapping):  # None, or the reply to a lambda's last command
        return {}
    for name, operation in returned.items():
        if not isinstance(name, str) or not callable(operation):
            raise TypeError(f"{name!r} must name a function of i: did you mean `lambda i: ...`?")
    return returned


def call_each(calls: Calls, keep: Keep) -> None:
    for call in calls:
        keep(call())


async def _await_each(calls: Calls, keep: Keep) -> None:
    await asyncio.sleep(0)  # This lets the client notice connections that the lab has killed.
    for call in calls:
        keep(await call())


class UserFunction(NamedTuple):
    """A layout or an operation, and the runner of its event loop if it needs one."""

    function: Operation
    runner: asyncio.Runner | None
    name: str = ""  # of an operation
    raises: Raises = ()  # the exceptions that are answers

    def calls(self, numbers: Iterable[int]) -> Calls:
        return (partial(self._await if self.runner else self._call, each) for each in numbers)

    def run(self, calls: Calls, keep: Keep) -> None:
        """The event loop starts once for all the calls, so that its start is not timed."""
        if self.runner:
            self.runner.run(_await_each(calls, keep))
        else:
            call_each(calls, keep)

    def _call(self, number: int) -> Any:
        try:
            return self.function(number)
        except Exception as error:
            return self._as_answer(error, number)

    async def _await(self, number: int) -> Any:
        try:
            answer = self.function(number)
            return await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            return self._as_answer(error, number)

    def _as_answer(self, error: Exception, number: int) -> NoAnswer:
        if isinstance(error, self.raises):
            return NoAnswer.raised(error)
        if not self.name:
            raise error
        raise CallFailed(f"{self.name}({number})") from error

    def answer(self, number: int) -> Any:
        answers: list[Any] = []
        self.run(self.calls([number]), answers.append)
        return finished(answers[0], "it", TypeError)

    def whole_answer(self, number: int) -> Any:
        """The answer of a call that must have done all of its work by the time that it returns."""
        loop = self.runner and self.runner.get_loop()
        before = asyncio.all_tasks(loop) if loop else set()
        answer = self.answer(number)
        if loop and (running := asyncio.all_tasks(loop) - before):
            asyncio.gather(*running, return_exceptions=True).cancel()
            raise TypeError("it returned while a task that it started was still running: await it")
        return answer

    def after_fork(self) -> None:
        """Keep the loop's tasks and locks, but replace its threads and its wake-up pipe."""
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
        # A layout gets no chance to close clients that it made, and asyncio would warn of them.
        for transport in list(vars(runner.get_loop())["_transports"].values()):
            transport.close()
