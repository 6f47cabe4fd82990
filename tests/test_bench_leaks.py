"""`bytes_per_call`: what an operation goes on adding."""

import itertools
from functools import partial

import pytest

import keylab
from keylab.lab.memory import growth as leaks

QUICK = {"rounds": 1, "safety": False}
ENTRY = "x" * 50


@pytest.fixture(autouse=True)
def time_enough(monkeypatch):
    monkeypatch.setattr(leaks, "SECONDS", 60)


def as_list(cap, r, n):
    def push(i):
        pipeline = r.pipeline().lpush(i, ENTRY)
        (pipeline.ltrim(i, 0, cap - 1) if cap else pipeline).execute()

    return {"push": push, "read": lambda i: r.exists(i)}


def as_stream(cap, r, n):
    def push(i):
        r.xadd(i, {"text": ENTRY}, maxlen=cap)

    return {"push": push, "read": lambda i: r.exists(i)}


@pytest.mark.parametrize("layout", [as_list, as_stream])
def test_a_cap_adds_nothing_and_a_leak_what_direct_calls_add(layout, r):
    layouts = {str(cap): partial(layout, cap) for cap in (50, 1_000, None)}
    result = keylab.bench(layouts, [20, 40], **QUICK)
    push = layout(None, r, 1)["push"]
    for _ in range(3_000):
        push(0)
    real = r.memory_usage(0, samples=0) / 3_000
    added = partial(result.value, metric="bytes_per_call")
    assert added("50", "push") < 1 and added("1000", "push") < 1 and added("None", "read") == 0
    assert added("None", "push") == added("None", "push", size=20) == pytest.approx(real, rel=0.2)
    for shown in (result, result.verdict()):
        assert "None keeps growing" in repr(shown) and "A cap or a TTL" in repr(shown)
    assert "growing" not in repr(result.verdict({"read": 1}))
    assert "None" in result.verdict(goal="memory").winners


def test_a_leak_of_a_few_bytes_shows_in_async_code_too():
    async def ids(r, n):
        posts = itertools.count(10**6)
        return lambda i: r.lpush(i, *itertools.islice(posts, 2))

    assert 8 <= keylab.bench([ids], [20], **QUICK).value("ids", metric="bytes_per_call") <= 12


def test_an_operation_that_cannot_be_repeated_keeps_its_other_figures():
    def queue(r, n):
        r.rpush("jobs", *range(n))
        return lambda i: int(r.lpop("jobs"))

    result = keylab.bench([queue], [100], **QUICK)
    assert result.value("queue", metric="round_trips") == 1
    assert result.table.bytes_per_call.isna().all()
    with pytest.raises(ValueError, match=r"call \d+ on one item raised TypeError"):
        result.value("queue", metric="bytes_per_call")


def test_a_script_for_each_value_is_a_leak(r):
    if "evicted_scripts" in r.info("stats"):
        pytest.skip("this server caps its cache of scripts")
    numbers = itertools.count()
    pasted = {"pasted": lambda r, n: lambda i: r.eval(f"return {next(numbers)} > 0", 0)}
    result = keylab.bench(pasted, [20], safety=False, rounds=1)
    assert result.value("pasted", "call", "bytes_per_call") > 20


def test_large_values_get_fewer_calls():
    large = {"large": lambda r, n: lambda i: r.rpush(i, bytes(500_000)) and None}
    leak = keylab.bench(large, [4], safety=False, rounds=1).runs[0].leaks["call"]
    assert leak.calls <= 50 and leak.bytes_per_call == pytest.approx(500_000, rel=0.2)
