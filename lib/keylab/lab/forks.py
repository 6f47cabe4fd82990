"""Run functions at once, each in a process of its own that cannot outlive this one.

They are forked, since a notebook's functions and what they close over cannot be pickled.
"""

import gc
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe, wait
from threading import Thread
from typing import Any

from keylab.errors import KeylabError
from keylab.lab.failures import explained

Waited = Callable[[float], object]  # It is told of the seconds as they pass.


class CallerError(KeylabError):
    """A forked function raised, died or never ended."""


@contextmanager
def forked(functions: Sequence[Callable[[], Any]]) -> Iterator[Callable[[float, Waited], Any]]:
    """Yields `run(patience, waited)`, which lets the functions go and returns their results.

    Each takes one file descriptor, where a multiprocessing.Process would take three.
    """
    lifeline, held = Pipe(duplex=False)  # It closes however this process ends.
    lines: list[Connection] = []

    def live(function: Callable[[], Any], line: Connection) -> None:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent acts on an interrupt.
            held.close()
            Thread(target=_end_with, args=(lifeline,), daemon=True).start()
            gc.freeze()  # A collection of all that the parent had would pass for a stall.
            line.send("ready")
            line.recv()
            line.send(function())
        except BaseException as error:
            line.send(CallerError(f"under load, where each i comes many times: {explained(error)}"))
        finally:
            os._exit(0)

    def run(patience: float, waited: Waited) -> list[Any]:
        for line in lines:
            line.send("go")
        return _replies(lines, patience, waited)

    with ExitStack() as stack, lifeline, held:
        for function in functions:
            ours, theirs = Pipe()
            # Python warns of a fork in a process with threads, which a notebook's kernel has.
            with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                if (child := os.fork()) == 0:
                    live(function, theirs)
            stack.callback(os.waitpid, child, 0)
            stack.callback(os.kill, child, signal.SIGKILL)
            lines.append(stack.enter_context(ours))
        _replies(lines, 60, lambda seconds: None)
        yield run


def _end_with(lifeline: Connection) -> None:
    wait([lifeline])
    os._exit(1)


def _replies(lines: list[Connection], patience: float, waited: Waited) -> list[Any]:
    replies: dict[Any, Any] = {}
    deadline = time.monotonic() + patience
    while silent := [line for line in lines if line not in replies]:
        if (now := time.monotonic()) > deadline:
            raise CallerError(f"a call had not returned after {patience:g} s: see timeout=")
        ready = wait(silent, min(deadline - now, 1))
        waited(time.monotonic() - now)
        for line in (line for line in silent if line in ready):
            try:
                replies[line] = line.recv()
            except EOFError:
                raise CallerError("a caller's process died") from None
            if isinstance(replies[line], CallerError):
                raise replies[line]
    return [replies[line] for line in lines]
