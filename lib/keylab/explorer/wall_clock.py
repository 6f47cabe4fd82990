"""Set the time that one thread's code reads, and read the real time whatever a test has set.

The explorer needs a clock that starts at one moment in every schedule, and `bench` one that can
jump by a year. Replacing `time.time` is not enough, since `datetime.now` is written in C, and
modules import both by name. time-machine patches them all in C, but it only knows a fixed or a
ticking time, for the whole process. So one of two hooks is patched, to ask `_now` at each reading:

- Usually it is `time_ns` of a time-machine traveller, which every patched function calls.
- Under freezegun, time-machine refuses to start. There it is the last of freezegun's
  `freeze_factories`, which its replacements call.

Neither hook is documented, so tests cover both. `_now` gives other threads the real time.
"""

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
    """Undo a test's clock, under which calls cannot be timed, and EXPIREAT is in the past."""
    is_set = _under_freezegun() or time_machine.escape_hatch.is_travelling()
    return wall_clock(real_time) if is_set else nullcontext()


def _now() -> float:
    return getattr(_this_thread, "now", real_time)()


def _under_freezegun() -> bool:
    return datetime.datetime.__module__ == "freezegun.api"
