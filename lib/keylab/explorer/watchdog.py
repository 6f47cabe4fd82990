"""Interrupt a user's function that blocks or spins, so that keylab never hangs."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf

from keylab.explorer.wall_clock import real_seconds


class Stuck(SystemExit):
    """It is a SystemExit so that `except Exception` and event loops let it pass."""


class Watchdog:
    """Inside `with watchdog:`, raises Stuck whenever `seconds` pass without a call of `watch`."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.watched, self._deadline = seconds, "", inf

    def watch(self, name: str = "") -> None:
        self.watched, self._deadline = name, real_seconds() + self.seconds

    __enter__ = watch

    def __exit__(self, *error: object) -> None:
        self._deadline = inf

    @contextmanager
    def running(self) -> Iterator[None]:
        owner, done = threading.get_ident(), threading.Event()
        on_main = threading.current_thread() is threading.main_thread()

        def keep_watch() -> None:
            while not done.wait(min(self.seconds / 4, 0.25)):
                if real_seconds() > self._deadline:
                    if on_main:  # a signal also ends sleep() and waits on locks and sockets
                        signal.pthread_kill(owner, signal.SIGUSR2)
                    else:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(
                            ctypes.c_ulong(owner), ctypes.py_object(Stuck)
                        )

        with ExitStack() as stack:
            if on_main:
                previous = signal.signal(signal.SIGUSR2, self._interrupt)
                stack.callback(signal.signal, signal.SIGUSR2, previous or signal.SIG_DFL)
            thread = threading.Thread(target=keep_watch, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(done.set)
            yield

    def _interrupt(self, *_: object) -> None:
        if real_seconds() > self._deadline:
            raise Stuck
