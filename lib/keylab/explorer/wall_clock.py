"""Set the time that one thread's code reads, and read the real time whatever a test has set."""

import datetime
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import time_machine

real_sleep = time.sleep
_this_thread = threading.local()


def real_seconds() -> float:
    """Like `time.monotonic`, but neither freezegun nor the explorer replaces this."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def real_time() -> float:
    hatch = time_machine.escape_hatch
    return (hatch.time if hatch.is_travelling() else time).clock_gettime(time.CLOCK_REALTIME)


@contextmanager
def wall_clock(now: Callable[[], float]) -> Iterator[None]:
    """Make `time.time`, `datetime.now` and their like follow `now`, in this thread only."""
    with ExitStack() as restore:
        restore.callback(setattr, _this_thread, "now", getattr(_this_thread, "now", real_time))
        _this_thread.now = now
        if _under_freezegun():  # time-machine refuses to start, so freezegun's clock is set.
            from freezegun.api import freeze_factories

            epoch = datetime.datetime(1970, 1, 1)
            freeze_factories.append(lambda: epoch + datetime.timedelta(seconds=_now()))  # type: ignore[arg-type]
            restore.callback(freeze_factories.pop)
        else:
            traveller = restore.enter_context(time_machine.travel(0))
            vars(traveller)["time_ns"] = lambda: int(_now() * 1e9)
        yield


def thawed() -> AbstractContextManager[None]:
    """Let time pass again if freezegun has stopped it, since then no call can be timed."""
    return wall_clock(real_time) if _under_freezegun() else nullcontext()


def _now() -> float:
    return getattr(_this_thread, "now", real_time)()


def _under_freezegun() -> bool:
    return datetime.datetime.__module__ == "freezegun.api"
