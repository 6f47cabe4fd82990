"""The timers jobs take layouts that they know nothing about."""

import time
from datetime import timedelta

import pytest

import keylab
from keylab.arguments import unix_ms
from keylab.jobs import timers


class PolledTimers(timers.Timers):
    prefix = "polled:"

    def put(self, name, interval, first):
        if self.interval(name) != timedelta(milliseconds=interval):
            self.r.hset("polled:intervals", name, interval)
            self.r.zadd("polled:due", {name: time.time() + first / 1000})

    def cancel(self, name):
        self.r.pipeline().hdel("polled:intervals", name).zrem("polled:due", name).execute()

    def interval(self, name):
        stored = self.r.hget("polled:intervals", name)
        return None if stored is None else timedelta(milliseconds=int(stored))

    def run(self, handler, stop=None):
        while not stop.wait(0.1):
            self.run_pending(handler)

    def run_pending(self, handler):
        for name in self.r.zrange("polled:due", 0, time.time(), byscore=True):
            if interval := self.interval(name):
                self.r.zincrby("polled:due", interval.total_seconds(), name)
                handler(self.text(name), None)


class PolledCounters(timers.Counters):
    prefix = "polled:"

    def like(self, user):
        self.r.hincrby("polled:counts", user)
        self.r.zadd("polled:idle", {user: unix_ms(self.clock()) + self.idle})

    def flush(self):
        for user in self.r.zrange("polled:idle", 0, unix_ms(self.clock()), byscore=True):
            self.table.add({self.text(user): int(self.r.hget("polled:counts", user) or 0)})
            self.r.pipeline().hdel("polled:counts", user).zrem("polled:idle", user).execute()

    def counts(self, user):
        return self.saved(user), int(self.r.hget("polled:counts", user) or 0)


@pytest.mark.parametrize("layout", [PolledTimers, PolledCounters])
def test_the_documented_methods_are_enough(layout):
    assert keylab.check(timers, layout, sequences=8).ok
    table = keylab.compare(timers, [layout], [100], rounds=2).table
    assert set(table.status) == {"ok"}
    assert False in set(table.race)  # each reads and then writes, so the scenarios did run it


def test_check_notices_a_tick_that_never_runs_and_a_count_that_is_never_saved():
    class Idle(PolledTimers):
        def run_pending(self, handler):
            pass

    class Hoards(PolledCounters):
        def flush(self):
            pass

    assert not keylab.check(timers, Idle, sequences=2).ok
    assert not keylab.check(timers, Hoards, sequences=4).ok
