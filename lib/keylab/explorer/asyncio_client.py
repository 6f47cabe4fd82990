"""Run a coroutine function as a client. Like a separate process, it has its own event loop."""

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

IO_SECONDS = 1.0  # how long we really wait for other sockets before letting a timeout end
TIMER_SLACK = 1e-6  # so that rounding never leaves a timer just short of its end


class AsyncioClient(RunningClient):
    """Runs its loop until every task is waiting. Each waiting request is then a possible step."""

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
            if task._log_traceback:  # It raised an error that no other task has retrieved.
                task.result()
        return None if main.cancelled() else main.result()

    async def turn(self, step: PendingStep) -> None:
        """Awaited by a task. It returns once the interleaver has taken the step."""
        step.task, step.fate = asyncio.current_task(), self.loop.create_future()
        step.task_number = self.loop.number(step.task)
        step.frames = _frames(step.task.get_coro())
        self.pending.append(step)
        # Sorted, because `as_completed` starts its tasks in a different order on every run.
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
    """An event loop on the client's clock. It stops where a usual loop would wait for Redis."""

    _others_waited = False  # At the last stop, a task was waiting for something besides Redis.

    def __init__(self, client: AsyncioClient) -> None:
        self._client, self._sockets = client, selectors.PollSelector()
        self._poll, self._sockets.select = self._sockets.select, self._select  # type: ignore[method-assign]
        self.tasks: dict[Any, int] = {}  # each task and its number; `all_tasks` is too slow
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
        """Any timer that does not belong to `asyncio.sleep` is treated as a timeout."""
        callback = self._scheduled[0]._callback  # type: ignore[attr-defined]
        return callback is asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]

    def run_in_executor(self, executor: Any, function: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """Do the work in a task, since a thread would end at a different moment on every run."""

        async def work() -> Any:
            return function(*args)

        return self.create_task(work())

    def _select(self, timeout: float | None = None) -> list[Any]:
        if timeout == 0:  # A task is ready to run.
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
            client.limited = (
                "runs several tasks and awaits other I/O, whose timing keylab cannot control"
            )
        return events


def _frames(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
