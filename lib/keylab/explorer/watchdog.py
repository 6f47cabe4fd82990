"""Interrupt a client that blocks or spins, so that a search never hangs."""

from __future__ import annotations

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic as real_seconds  # under a name that the clients' clock leaves alone


class Stuck(BaseException):
    pass


class Watchdog:
    """While entered, raises Stuck in the owner's thread if `pet` is not called in time."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._deadline = float("inf")

    def pet(self) -> None:
        self._deadline = real_seconds() + self.seconds

    __enter__ = pet

    def __exit__(self, *error: object) -> None:
        self._deadline = float("inf")

    @contextmanager
    def running(self) -> Iterator[Watchdog]:
        owner, done = threading.get_ident(), threading.Event()
        on_main = threading.current_thread() is threading.main_thread()

        def watch() -> None:
            while not done.wait(min(self.seconds / 4, 0.25)):
                if real_seconds() > self._deadline:
                    if on_main:  # a signal also ends sleep() and waits on locks and sockets
                        signal.pthread_kill(owner, signal.SIGUSR2)
                    else:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(
                            ctypes.c_ulong(owner), ctypes.py_object(Stuck)
                        )

        previous = signal.signal(signal.SIGUSR2, self._bite) if on_main else None
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
            if on_main:
                signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)

    def _bite(self, *_: object) -> None:
        if real_seconds() > self._deadline:
            raise Stuck
