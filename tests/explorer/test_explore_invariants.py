"""Only a clear yes from the invariant passes."""

import time
from functools import partial

import numpy as np
import pytest

import keylab
from tests.racing import nothing, steps, total_is


def explore(invariant):
    return keylab.explore(nothing, [steps(1)], invariant)


def returns_a_coroutine(r, results=None):
    return steps(1)(r)


def generator(r, results=None):
    yield r.incr("n")


async def async_generator(r, results=None):
    yield r.incr("n")


def unsent(r, results=None):
    return r.pipeline().incr("n")


def mapped(r, results=None):
    return map(r.incr, ["n"])


@pytest.mark.parametrize("lazy", [returns_a_coroutine, generator, async_generator, unsent, mapped])
def test_a_function_whose_body_never_runs_is_refused(lazy):
    for arguments in (
        (lazy, [steps(1)], nothing),
        (nothing, [lambda r: r.ping() and lazy(r)], nothing),
        (nothing, [steps(1)], lazy),
    ):
        with pytest.raises(keylab.ExploreError, match="has not run"):
            keylab.explore(*arguments)


@pytest.mark.parametrize("verdict", [(False, "lost"), [False], "lost", b"0", -2, np.zeros(2)])
def test_a_verdict_that_is_no_boolean_is_refused(verdict):
    with pytest.raises(keylab.ExploreError, match="neither True nor False"):
        explore(lambda r, results: verdict)


def true_or_falls_off_the_end(r, results):
    if r.exists("lost"):
        return True


async def awaits_a_lost_key(r, results):
    return await r.get("lost")


@pytest.mark.parametrize(
    "invariant",
    [
        lambda r, results: r.get("lost"),
        lambda r, results: r.get("lost") and int(r.get("lost")) > 0,
        lambda r, results: r.get("lost") and None,
        lambda r, results: total_is(1)(r, results),
        true_or_falls_off_the_end,
        awaits_a_lost_key,
    ],
)
def test_a_none_that_might_be_an_answer_is_refused(invariant):
    with pytest.raises(keylab.ExploreError, match=r"returned None.*Write a def that asserts"):
        explore(invariant)


class Checker:
    def __call__(self, r, results):
        assert r.exists("n")


async def exists(key, r, results):
    assert await r.exists(key)


@pytest.mark.parametrize(
    ("invariant", "ok"),
    [
        (lambda r, results: r.get("n") is None, False),
        (lambda r, results: r.exists("lost"), False),
        (lambda r, results: r.keys("lost"), False),
        (partial(exists, "lost"), False),
        (partial(exists, "n"), True),
        (lambda r, results: r.exists("n"), True),
        (lambda r, results: np.all([r.exists("n")]), True),
        (lambda r, results: None, True),
        (partial(total_is(1)), True),
        (Checker(), True),
        (Checker().__call__, True),
    ],
)
def test_a_clear_answer_or_none_at_all_is_taken(invariant, ok):
    assert explore(invariant).ok is ok


def test_an_invariant_that_forgets_to_await_is_refused():
    async def invariant(r, results):
        assert r.get("lost")

    with pytest.raises(keylab.ExploreError, match="never awaited"):
        explore(invariant)


def test_an_invariant_may_wait_for_a_key_to_expire():
    def invariant(r, results):
        time.sleep(0.21)
        assert not r.exists("k")

    assert keylab.explore(lambda r: r.set("k", 1, px=200), [steps(1)], invariant).ok
