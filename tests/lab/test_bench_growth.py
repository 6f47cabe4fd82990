"""`bytes_per_call`: what an operation goes on adding."""

import itertools
import re
import time
import uuid
from datetime import UTC, datetime
from functools import partial

import pytest

import keylab
from keylab.results.runs import WEIGHED
from keylab.servers.single import has_command

QUICK = {"rounds": 1, "safety": False}
ENTRY = "x" * 50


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


def list_in_a_field(r, i, most):
    r.hset("all", i, ((r.hget("all", i) or b"") + b"post,")[-most:])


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
        (list_in_a_field, 10**6, 100),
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
        (lambda r, i: 1 / (r.incr(i) - 150), "repeated, call.5. raised ZeroDivisionError"),
        (lambda r, i: r.rpush(i, bytes(500_000)), "calls filled 250 MB"),
        (lambda r, i: r.eval(BY_SERVER_TIME, 1, i), "the server's clock"),
    ],
)
def test_there_is_no_figure_unless_it_is_clear(write, why):
    result = keylab.bench({"it": lambda r, n: partial(write, r)}, [20], **QUICK)
    assert result.value("it", metric="round_trips") == 1 and not result.survives("it", "growth")
    assert result.table.bytes_per_call.isna().all() and re.search(why, repr(result.verdict()))
    with pytest.raises(ValueError, match=why):
        result.value("it", metric="bytes_per_call")


def test_calls_that_are_cut_short_prove_nothing_and_name_the_argument():
    def buffer(r, n):
        def add(i):
            busy_until = time.perf_counter() + 0.003
            while time.perf_counter() < busy_until:
                pass
            if r.rpush(i, "x") >= 1_000:
                r.delete(i)

        return add

    result = keylab.bench([buffer], [20], rounds=1, repeat_seconds=2)
    assert result.runs[0].outcomes(["call"]) == dict.fromkeys(WEIGHED) | {"resend": False}
    assert "raise repeat_seconds=2" in result.runs[0].evidence["race"]
    with pytest.raises(ValueError, match="raise repeat_seconds=2"):
        result.value("buffer", metric="bytes_per_call")


def test_a_sleep_takes_no_time():
    assert added_by(lambda r, i: time.sleep(0.02) or r.incr(i)) == 0


def logins(r, n):
    tokens = {}

    def request(i):
        tokens[i] = uuid.uuid4().hex
        r.set(tokens[i], i, ex=900)

    return {"request": request, "redeem": lambda i: r.sadd("used", tokens.get(i, ""))}


def test_a_leak_that_takes_two_operations_is_found(tmp_path):
    result = keylab.bench([logins], [20], **QUICK)
    assert list(result.table.bytes_per_call) == [0, 0] and not result.survives("logins", "growth")
    assert "though it keeps growing" in result.verdict().headline
    assert "with each turn of “request” and “redeem”" in repr(result)
    result.report(tmp_path / "review.md")
    assert "(in turn)" in (tmp_path / "review.md").read_text()


@pytest.mark.parametrize(("pushed", "outcome"), [(1, None), (2, False)])
def test_a_queue_is_blamed_only_if_its_worker_falls_behind(pushed, outcome):
    def queue(r, n):
        r.lpush("jobs", *range(n))
        return {
            "put": lambda i: r.lpush("jobs", *[ENTRY] * pushed),
            "work": lambda i: r.brpop("jobs", 5),
        }

    result = keylab.bench([queue], [20], **QUICK)
    assert result.value("queue", "put", "bytes_per_call") > 50
    assert result.runs[0].outcomes(["put", "work"])["growth"] is outcome
