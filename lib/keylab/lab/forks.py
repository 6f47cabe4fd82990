"""Run functions in parallel, each in a process of its own that cannot outlive this one.

They are forked, since a notebook's functions and what they close over cannot be pickled.
"""

import gc
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection, Pipe, wait
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from keylab.errors import KeylabError
from keylab.lab.layouts.failures import explained
from keylab.results.runs import HINT

CORES = os.cpu_count() or 1
T = TypeVar("T")
Waited = Callable[[float], object]  # is called with the seconds that have just passed


class CallerError(KeylabError):
    """A forked function raised, died or never ended."""


class Forks(NamedTuple):
    """Processes that are ready to call their functions."""

    pipes: list[Connection]

    def start(self) -> None:
        for pipe in self.pipes:
            pipe.send("go")

    def results(self, patience: float = math.inf, waited: Waited | None = None) -> list[Any]:
        replies: dict[Any, Any] = {}
        deadline = time.monotonic() + patience
        while silent := [pipe for pipe in self.pipes if pipe not in replies]:
            if (now := time.monotonic()) > deadline:
                raise CallerError(
                    f"a call had not returned after {patience:g} s{HINT}raise timeout="
                )
            ready = wait(silent, min(deadline - now, 1))
            if waited:
                waited(time.monotonic() - now)
            for pipe in (pipe for pipe in silent if pipe in ready):
                try:
                    replies[pipe] = pipe.recv()
                except EOFError:
                    raise CallerError("a caller's process died") from None
                if isinstance(replies[pipe], CallerError):
                    raise replies[pipe]
        return [replies[pipe] for pipe in self.pipes]


def side_by_side(functions: Sequence[Callable[[], T]]) -> list[T]:
    with forked(functions, CORES) as forks:
        forks.start()
        return forks.results()


@contextmanager
def forked(functions: Sequence[Callable[[], Any]], at_once: int = 0) -> Iterator[Forks]:
    """Each process takes one file descriptor, where a multiprocessing.Process would take three."""
    parent_alive, held = Pipe(duplex=False)  # The pipe closes even if this process is killed.
    forks, turn = Forks([]), get_context("fork").Semaphore(at_once or len(functions))

    def in_child(function: Callable[[], Any], pipe: Connection) -> None:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent acts on an interrupt.
            held.close()
            Thread(target=_end_with, args=(parent_alive,), daemon=True).start()
            gc.freeze()  # Collecting the parent's objects would look like a stall.
            pipe.send("ready")
            pipe.recv()
            with turn:
                result = function()
            pipe.send(result)
        except BaseException as error:
            pipe.send(CallerError(explained(error)))
        finally:
            os._exit(0)

    sys.stdout.flush()  # Otherwise a caller that prints would repeat what is still buffered.
    with ExitStack() as stack, parent_alive, held:
        for function in functions:
            ours, theirs = Pipe()
            # Python warns of a fork in a process with threads, which a notebook's kernel has.
            with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                if (child := os.fork()) == 0:
                    in_child(function, theirs)
            stack.callback(os.waitpid, child, 0)
            stack.callback(os.kill, child, signal.SIGKILL)
            forks.pipes.append(stack.enter_context(ours))
        forks.results(60)  # Each says that it is ready.
        yield forks


def _end_with(parent_alive: Connection) -> None:
    wait([parent_alive])
    os._exit(1)
