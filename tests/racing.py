"""Small clients and invariants for the explorer's tests.

Clients are coroutine functions. both_kinds.py also runs them as plain clients.
"""

from tests.both_kinds import unwrapped


def nothing(r, results=None):
    pass


def sending(call):
    """A client that makes one call, since a lambda cannot await."""

    async def client(r):
        return await call(r)

    return client


def steps(number):
    async def client(r):
        for _ in range(number):
            await r.incr("n")

    return client


async def get_then_set(r):
    await r.set("n", int(await r.get("n") or 0) + 1)


def total_is(expected):
    def invariant(r, results):
        assert int(r.get("n") or 0) == expected, f"n is {r.get('n')}"

    return invariant


def noting(seen, outcome=lambda result: result):
    """An invariant that only collects what the first client returned."""

    def invariant(r, results):
        seen.add(outcome(results[0]))

    return invariant


def path(r):
    return unwrapped(r).connection_pool.connection_kwargs["path"]
