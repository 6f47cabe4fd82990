"""`bytes_per_call`: what an operation goes on adding."""

import itertools
import time
import uuid
from datetime import UTC, datetime
from functools import partial

import pytest

import keylab
from keylab.lab.memory import growth
from keylab.servers.single import has_command

QUICK = {"rounds": 1, "safety": False}
ENTRY = "x" * 50


@pytest.fixture(autouse=True)
def time_enough(monkeypatch):
    monkeypatch.setattr(growth, "SECONDS", 120)


def added_by(write, **options):
    """`write(r, i)` is the only operation."""
    result = keylab.bench({"it": lambda r, n: partial(write, r)}, [20], **QUICK, **options)
    return result.value("it", metric="bytes_per_call")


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
    layouts = {str(cap): partial(layout, cap) for cap in (1_000, None)}
    result = keylab.bench(layouts, [20, 40], **QUICK)
    push = layout(None, r, 1)["push"]
    for _ in range(3_000):
        push(0)
    real = r.memory_usage(0, samples=0) / 3_000
    added = partial(result.value, metric="bytes_per_call")
    assert added("1000", "push") == added("None", "read") == 0
    assert added("None", "push") == added("None", "push", size=20) == pytest.approx(real, rel=0.2)
    assert "None keeps growing" in repr(result)
    assert result.verdict(goal="memory").lost_on == {"None": "growth"}
    for verdict in (result.verdict({"read": 1}), result.verdict(accept="growth")):
        assert "growth" not in verdict.lost_on.values()
    assert result.survives("1000", "growth") and not result.survives("None", "growth")


def token(r, i, ttl):
    r.set(uuid.uuid4().hex, i, ex=ttl)


def monthly_counter(r, i, ttl):
    key = f"{i}:{datetime.now(UTC):%Y-%m}"
    (r.pipeline().incr(key).expire(key, ttl) if ttl else r.pipeline().incr(key)).execute()


def window(r, i, seconds):
    now = time.time()
    r.pipeline().zadd(i, {now: now}).zremrangebyscore(i, 0, now - seconds).execute()


def log_with_a_ttl(r, i, renewed):
    r.pipeline().rpush(i, ENTRY).expire(i, 3600, nx=not renewed).execute()


def trimmed_now_and_then(r, i, over):
    if r.lpush(i, ENTRY) > over:
        r.ltrim(i, 0, 299)


def worker(r, i, acknowledges):
    if not r.exists("jobs"):
        r.xgroup_create("jobs", "all", mkstream=True)
    pipe = r.pipeline().xadd("jobs", {"to": i}, maxlen=10)
    pipe.xreadgroup("all", "one", {"jobs": ">"}, noack=acknowledges).execute()


@pytest.mark.parametrize(
    ("write", "leaks", "fixed"),
    [
        (token, None, 60),
        (monthly_counter, None, 40 * 86_400),
        (window, 10**9, 30 * 86_400),
        (log_with_a_ttl, True, False),
        (trimmed_now_and_then, 10**6, 1_000),
        (worker, False, True),
    ],
)
def test_growth_tells_a_leak_from_its_fix(write, leaks, fixed):
    assert added_by(lambda r, i: write(r, i, leaks)) > 0
    assert added_by(lambda r, i: write(r, i, fixed)) == 0


def test_a_stream_that_swings_by_a_node_reads_zero():
    """With 71 entries to a node, its length is 3 more at each reading than at the one before."""
    capped = {"config": {"stream-node-max-entries": 71}}
    assert added_by(lambda r, i: r.xadd(i, {"a": 1}, maxlen=1_000) and None, **capped) == 0


def test_a_string_is_charged_for_its_length_and_not_its_spare_room():
    assert added_by(lambda r, i: r.append(i, ENTRY) and None, db=2, decode_responses=True) == 50


def test_fields_that_expire_are_no_growth(r):
    if not has_command(r, "hexpire"):
        pytest.skip("this server has no TTLs for fields")

    def note(r, i):
        r.pipeline().hset(i, field := uuid.uuid4().hex, 1).hexpire(i, 60, field).execute()

    assert added_by(note) == 0


def test_a_leak_of_a_few_bytes_shows_in_async_code_and_on_a_cluster():
    async def ids(r, n):
        posts = itertools.count(10**6)
        return lambda i: r.lpush(i, *itertools.islice(posts, 2))

    result = keylab.bench([ids], [20], nodes=2, **QUICK)
    assert 8 <= result.value("ids", metric="bytes_per_call") <= 12


def test_a_script_for_each_value_is_a_leak(r):
    if "evicted_scripts" in r.info("stats"):
        pytest.skip("this server caps its cache of scripts")
    numbers = itertools.count()
    assert added_by(lambda r, i: r.eval(f"return {next(numbers)} > 0", 0)) > 20


BY_SERVER_TIME = """local now = redis.call('TIME')
redis.call('ZADD', KEYS[1], now[1], now[1] .. now[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now[1] - 600)"""


@pytest.mark.parametrize(
    ("write", "why"),
    [
        (lambda r, i: 1 / (r.incr(i) - 150), "call 150 on one item raised ZeroDivisionError"),
        (lambda r, i: r.rpush(i, bytes(500_000)), "calls filled 250 MB"),
        (lambda r, i: r.eval(BY_SERVER_TIME, 1, i), "the server's clock"),
    ],
)
def test_there_is_no_figure_unless_it_is_clear(write, why):
    result = keylab.bench({"it": lambda r, n: partial(write, r)}, [20], **QUICK)
    assert result.value("it", metric="round_trips") == 1 and not result.survives("it", "growth")
    assert result.table.bytes_per_call.isna().all() and why in repr(result.verdict())
    with pytest.raises(ValueError, match=why):
        result.value("it", metric="bytes_per_call")


def test_a_slow_operation_is_given_up(monkeypatch):
    monkeypatch.setattr(growth, "SECONDS", 1)
    with pytest.raises(ValueError, match="too slow for 4,000 calls"):
        added_by(lambda r, i: time.sleep(0.01) or r.incr(i))
