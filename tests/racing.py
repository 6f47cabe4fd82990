"""Small clients and invariants for the explorer's tests."""


def nothing(r, results=None):
    pass


def steps(number):
    def client(r):
        for _ in range(number):
            r.incr("n")

    return client


def get_then_set(r):
    r.set("n", int(r.get("n") or 0) + 1)


def total_is(expected):
    def invariant(r, results):
        assert int(r.get("n") or 0) == expected, f"n is {r.get('n')}"

    return invariant
