"""Run functions at once, each in a process of its own that cannot outlive this one.

They are forked, since a notebook's functions and what they close over cannot be pickled.
"""

import gc
import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from threading import Thread
from typing import Any

from keylab.errors import KeylabError
from keylab.lab.failures import explained

FORKING = multiprocessing.get_context("fork")


class CallerError(KeylabError):
    """A forked function raised, died or never ended."""


@contextmanager
def forked(functions: Sequence[Callable[[], Any]]) -> Iterator[Callable[[float], list[Any]]]:
    """Yields `run(patience)`, which lets the waiting functions go and returns their results."""
    lifeline, held = FORKING.Pipe(duplex=False)  # it closes however this process ends
    lines: list[Connection] = []

    def live(function: Callable[[], Any], line: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt is the parent's to act on
        held.close()
        Thread(target=_end_with, args=(lifeline,), daemon=True).start()
        gc.freeze()  # a collection of all that the parent had would pass for a stall
        line.send("ready")
        line.recv()
        try:
            line.send(function())
        except BaseException as error:
            line.send(CallerError(explained(error)))

    def run(patience: float) -> list[Any]:
        for line in lines:
            line.send("go")
        return _replies(lines, patience)

    with ExitStack() as stack, lifeline, held:
        for function in functions:
            ours, theirs = FORKING.Pipe()
            process = FORKING.Process(target=live, args=(function, theirs))
            with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                process.start()  # which warns that a notebook's kernel has threads
            stack.callback(process.join)
            stack.callback(process.kill)
            lines.append(stack.enter_context(ours))
        _replies(lines, patience=60)
        yield run


def _end_with(lifeline: Connection) -> None:
    wait([lifeline])
    os._exit(1)


def _replies(lines: list[Connection], patience: float) -> list[Any]:
    replies: dict[Any, Any] = {}
    deadline = time.monotonic() + patience
    while silent := [line for line in lines if line not in replies]:
        if not (ready := wait(silent, deadline - time.monotonic())):
            raise CallerError(f"a call had not returned after {patience:g} s")
        for line in (line for line in silent if line in ready):
            try:
                replies[line] = line.recv()
            except EOFError:
                raise CallerError("a caller's process died") from None
            if isinstance(replies[line], CallerError):
                raise replies[line]
    return [replies[line] for line in lines]
