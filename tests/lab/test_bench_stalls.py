"""`stall_us` under `bench` is that of the slowest item."""

from functools import partial

import pytest

import keylab

SPIN = """local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
local began = now()
while now() - began < tonumber(ARGV[1]) do end"""
SLOW_US = 200_000  # far longer than any pause of a busy machine


def stall_of(layout):
    result = keylab.bench({"it": layout}, [200], rounds=5, safety=False, repeat_seconds=1)
    return result, result.value("it", metric="stall_us")


def one_slow_item(r, n, slow):
    return lambda i: r.eval(SPIN, 0, SLOW_US if i == slow else 0)


@pytest.mark.parametrize("slow", [0, 199])
def test_one_slow_item_breaks_the_ceiling(slow):
    result, stall = stall_of(partial(one_slow_item, slow=slow))
    assert stall >= SLOW_US * 0.99 > 10 * result.value("it", metric="server_us")
    assert result.verdict(max_stall_ms=100).winners == []


def test_an_item_that_is_slow_only_until_it_is_used_up_counts():
    def drop(r, n):
        r.set(0, SLOW_US)
        return lambda i: r.eval(SPIN, 0, r.getdel(i) or 0)

    assert stall_of(drop)[1] >= SLOW_US * 0.99


def test_a_pause_that_does_not_come_again_is_no_stall():
    pauses = [SLOW_US]

    def paused(r, n):
        return lambda i: r.eval(SPIN, 0, pauses.pop() if pauses and i == 199 else 0)

    assert stall_of(paused)[1] < SLOW_US / 4 and not pauses
