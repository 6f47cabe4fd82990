"""A coroutine function as a client, with an event loop of its own, as a process would have."""

import asyncio
import selectors
from collections.abc import Callable, Iterator
from contextlib import closing
from types import FrameType
from typing import Any

import redis

from keylab.explorer.client import RunningClient
from keylab.explorer.connection import PendingStep
from keylab.explorer.story import LOST, masked_requests

IO_SECONDS = 1.0  # for which other sockets are really waited on, before a timeout may end
TIMER_SLACK = 1e-6  # so that rounding never leaves a timer just short of its end


class AsyncioClient(RunningClient):
    """Its loop runs until every task waits. Each task's request is then a step to choose from."""

    def call(self) -> object:
        self.loop = ClientLoop(self)
        with closing(self.loop):
            main = self.loop.create_task(self.function(self.r))
            main.add_done_callback(asyncio.Task.result)  # an error ends the schedule at once
            try:
                self.loop.run_forever()
                while self.pending:
                    self.parent.switch()
                    self.loop.run_forever()
            except BaseException:
                self.crashed = True
                for task in self.loop.tasks:
                    task.cancel()
                self.loop.run_forever()
                raise
        for task in self.loop.tasks:
            if task._log_traceback:  # it raised, and no other task asked for its result
                task.result()
        return None if main.cancelled() else main.result()

    async def turn(self, step: PendingStep) -> None:
        """Awaited by a task. It returns once the interleaver has taken the step."""
        step.task, step.fate = asyncio.current_task(), self.loop.create_future()
        step.task_number = self.loop.number(step.task)
        step.frames = _frames(step.task.get_coro())
        self.pending.append(step)
        # `as_completed` starts tasks in another order on every run.
        if len(self.pending) > 1:
            self.pending.sort(key=lambda each: masked_requests(each.requests))
        try:
            if await step.fate == LOST:
                raise redis.TimeoutError("Timeout reading from socket")
        except asyncio.CancelledError:
            step.connection.drop()
            step.connection.plain.disconnect()  # redis-py may never hand it back to its pool
            raise
        finally:
            self.pending.remove(step)

    def resume(self, step: PendingStep, fate: str) -> None:
        if step in self.pending:  # unless a timeout has cancelled it
            step.fate.set_result(fate)
            self.switch()

    def end_timer(self) -> None:
        """Let the next sleep or timeout end, although requests are pending."""
        self.skipped += self.timer or 0
        self.switch()


class ClientLoop(asyncio.SelectorEventLoop):
    """Keeps the client's time, and stops where an ordinary loop would wait for Redis."""

    _others_waited = False  # some task was waiting for something else at the last stop

    def __init__(self, client: AsyncioClient) -> None:
        self._client, self._sockets = client, selectors.PollSelector()
        self._poll, self._sockets.select = self._sockets.select, self._select  # type: ignore[method-assign]
        self.tasks: dict[Any, int] = {}  # with their numbers; `all_tasks` is too slow
        super().__init__(self._sockets)

    def number(self, task: object) -> int:
        return self.tasks.setdefault(task, len(self.tasks))

    def create_task(self, *args: Any, **options: Any) -> Any:
        task = super().create_task(*args, **options)
        self.number(task)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        self._client.error = self._client.error or context.get("exception")

    def time(self) -> float:
        return self._client.skipped

    def next_timer_is_sleep(self) -> bool:
        """If not, it is taken for a timeout."""
        callback = self._scheduled[0]._callback  # type: ignore[attr-defined]
        return callback is asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]

    def run_in_executor(self, executor: Any, function: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """A thread would end at another moment on every run, so its work is done in a task."""

        async def work() -> Any:
            return function(*args)

        return self.create_task(work())

    def _select(self, timeout: float | None = None) -> list[Any]:
        if timeout == 0:  # some task can go on
            return []
        client = self._client
        client.timer = timeout and timeout + TIMER_SLACK
        self.task_count = sum(not task.done() for task in self.tasks)
        if client.pending or not self.task_count:
            self._others_waited = self.task_count > len(client.pending)
            self.stop()
            return []
        events = []
        if timeout is None:
            events = self._poll()
        elif len(self._sockets.get_map()) > 1:  # the loop has one socket of its own
            events = self._poll(0 if self.next_timer_is_sleep() else min(timeout, IO_SECONDS))
        if not events:
            client.sleep(client.timer or 0)
        elif self._others_waited:
            client.limited = "runs several tasks and awaits other I/O, whose end cannot be timed"
        return events


def _frames(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
