"""Run one test on asyncio clients and on plain ones, so that both must give the same verdicts.

The tests write their clients as coroutine functions. For the plain kind, the explorer is handed an
ordinary function, which runs the same body on a plain redis-py client and with no event loop.
"""

import asyncio
import time
from functools import partial

import pytest
import redis.asyncio

import keylab
from keylab.coroutines import is_async


class Awaited:
    """A plain client, or something that it returned, which accepts `await` and `async with`."""

    def __init__(self, plain):
        self.plain = plain

    def __getattr__(self, name):
        return Awaited(getattr(self.plain, name))

    def __call__(self, *args, **options):
        options = {name: unwrapped(value) for name, value in options.items()}
        return Awaited(self.plain(*args, **options))

    def __await__(self):
        yield from ()
        return self.plain

    async def __aenter__(self):
        return Awaited(self.plain.__enter__())

    async def __aexit__(self, *error):
        return self.plain.__exit__(*error)


def unwrapped(value):
    return value.plain if isinstance(value, Awaited) else value


def is_plain(r):
    return isinstance(r, Awaited)


def connect(r, make, *args, **options):
    """Another client of r's kind. `make` is "Redis" or "from_url"."""
    if is_plain(r):
        return Awaited(getattr(redis, make))(*args, **options)
    return getattr(redis.asyncio, make)(*args, **options)


def plain(function):
    if not is_async(function):
        return function

    def twin(r, *args):
        try:
            function(Awaited(r), *args).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("a plain client awaited something that needs an event loop")

    twin.__name__ = getattr(function, "func", function).__name__
    return twin


async def sleep(seconds):
    if asyncio._get_running_loop():
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)


def explore_plain(setup, clients, invariant, **options):
    twins = {client: plain(client) for client in clients}

    def asserts(r, results):
        assert plain(invariant)(r, results) is None

    return keylab.explore(
        plain(setup),
        [twins[client] for client in clients],
        asserts if is_async(invariant) else invariant,
        **options,
    )


def both_kinds(**options):
    """Give the test an `explore` for each kind of client, with these options as its defaults."""
    kinds = [partial(explore, **options) for explore in (keylab.explore, explore_plain)]
    return pytest.mark.parametrize("explore", kinds, ids=["asyncio", "plain"])
