"""Races, crashes and resends that `bench` finds in layout functions, with no invariant."""

import itertools
import json
import random
import threading
import time
import uuid
from functools import partial

import pytest

import keylab
from tests.notebooks import numbered, run_again, turn


@pytest.fixture(autouse=True)
def only_the_search(monkeypatch):
    """A busy machine must not cut a search short, and leaks have tests of their own."""
    monkeypatch.setattr("keylab.lab.hazards.rehearsal.SECONDS", 60)
    monkeypatch.setattr("keylab.lab.bench.leaks_of", lambda entry: {})


def judged(layout, size=20, **options):
    """The layout's run, and its three hazards as Yes, No or ?."""
    (run,) = keylab.bench({"it": layout}, [size], rounds=1, **options).runs
    assert run.status == "ok", run.reason
    return run, "".join({True: "Y", False: "N", None: "?"}[each] for each in run.safety.values())


def json_feed(r, n, watched=False, id_first=False):
    posts = itertools.count(1)

    def push(i):
        post = next(posts) if id_first else None

        def change(client):
            feed = json.loads(client.get(i) or "[]")
            if watched:
                client.multi()
            client.set(i, json.dumps([post or next(posts), *feed][:5]))

        if watched:
            r.transaction(change, i)
        else:
            change(r)

    return {"push": push, "read": lambda i: json.loads(r.get(i) or "[]")}


def badge(r, n):
    """Were `show` called before `unseen` afterwards, it would hide the entry that was missed."""

    def add(i):
        r.pipeline().rpush(f"list:{i}", "x").incr(f"unseen:{i}").execute()

    def show(i):
        entries = r.llen(f"list:{i}")
        r.set(f"unseen:{i}", 0)
        return entries

    return {"add": add, "show": show, "unseen": lambda i: r.get(f"unseen:{i}")}


def torn_record(r, n):
    versions = itertools.count(1)
    for i in range(n):
        r.hset(i, mapping={"name": 0, "email": 0})

    def write(i):
        version = next(versions)
        r.hset(i, "name", version)
        r.hset(i, "email", version)

    return {"write": write, "read": lambda i: r.hgetall(i)}


def seats(r, n):
    """Only the last seat can be sold twice."""
    r.mset(dict.fromkeys(range(n), 7))
    return lambda i: int(r.get(i)) > 0 and r.decr(i) is not None


def peeking_queue(r, n):
    """It starts empty, so a pop has nothing to write until there has been a push."""

    def pop(i):
        if (job := r.lindex("jobs", 0)) is not None:
            r.lpop("jobs")
        return job

    return {"push": lambda i: r.rpush("jobs", i), "pop": pop}


def draining_queue(r, n):
    r.function_load("#!lua name=mine\nredis.register_function('f', function() return 2 end)")
    r.rpush("jobs", *range(n))
    return lambda i: int(r.lpop("jobs"))


def token_bucket(r, n, answer=bool):
    for i in range(n):
        r.hset(i, mapping={"tokens": 3, "at": time.time()})

    def take(i):
        tokens, then = map(float, r.hmget(i, "tokens", "at"))
        tokens += (time.time() - then) * 0.1
        if tokens >= 1:
            r.hset(i, mapping={"tokens": tokens - 1, "at": time.time()})
        return answer(tokens if tokens >= 1 else 0)

    return take


def fixed_window(r, n):
    def allow(i):
        key = f"{i}:{time.time() // 60}"
        if (hits := r.incr(key)) == 1:
            r.expire(key, 60)
        return hits <= 3

    return allow


def locked_counter(r, n, **lock):
    def add(i):
        with r.lock(f"lock:{i}", **lock):
            r.set(i, int(r.get(i) or 0) + 1)

    return {"add": add, "read": lambda i: r.get(i)}


def try_lock(r, n):
    def add(i):
        if not r.set(f"lock:{i}", 1, nx=True, ex=5):
            return "busy"
        r.pipeline().incr(i).delete(f"lock:{i}").execute()
        return "done"

    return add


def cache(r, n):
    def read(i):
        if (value := r.get(i)) is None:
            r.set(i, value := b"page", ex=60)
        return value

    def forget(i):
        r.delete(i)

    return {"read": read, "forget": forget}


def stock(r, n, units, silent=False):
    r.mset({i: units(i) for i in range(n)})

    def buy(i):
        if sold := int(r.get(i)) > 0:
            r.decr(i)
        return None if silent else sold

    return {"buy": buy, "left": r.get}


def stale_cache(r, n, warm=False):
    r.mset({f"{kind}:{i}": 0 for i in range(n) for kind in ["price", "cached"][: 1 + warm]})

    def read(i):
        if (value := r.get(f"cached:{i}")) is None:
            r.set(f"cached:{i}", value := r.get(f"price:{i}"))
        return value

    def update(i):
        r.pipeline().incr(f"price:{i}").delete(f"cached:{i}").execute()

    return {"read": read, "update": update}


def high_score(r, n):
    r.zadd("best", dict.fromkeys(range(n), 0))
    scores = itertools.count(1)

    def submit(i):
        if (score := next(scores)) > r.zscore("best", i):
            r.zadd("best", {i: score})

    return {"submit": submit, "best": lambda i: r.zscore("best", i)}


def lock_with_a_token(r, n):
    def acquire(i):
        if taken := r.setnx(i, uuid.uuid4().hex):
            r.expire(i, 600)
        return taken

    return acquire


async def async_counter(r, n):
    async def add(i):
        await r.set(i, int(await r.get(i) or 0) + 1)

    return {"add": add, "read": lambda i: r.get(i)}


def in_buckets_of_100(r, n):
    buckets = n // 100
    return lambda i: r.hincrby(i % buckets, i)


@pytest.mark.parametrize(
    ("layout", "expected", "why"),
    [
        (json_feed, "NYY", ""),
        (partial(json_feed, watched=True, id_first=True), "YYN", ""),
        (partial(json_feed, watched=True), "?YN", "only after a retry"),
        (badge, "NYN", ""),
        (torn_record, "NNY", ""),
        (seats, "NY?", "no operation's answer shows it"),
        (peeking_queue, "NYN", ""),
        (draining_queue, "YYN", ""),
        (token_bucket, "NYY", ""),
        (fixed_window, "Y?N", "its TTLs can end up as no plain run leaves them"),
        (partial(locked_counter, timeout=5), "YYN", ""),
        (locked_counter, "YNN", ""),
        (try_lock, "??N", "can give up without writing and answer 'busy'"),
        (cache, "YYY", ""),
        (partial(stock, units=lambda i: i % 5), "NYN", ""),
        (partial(stock, units=lambda i: 10, silent=True), "NYN", ""),
        (partial(stock, units=lambda i: 500), "?YN", "130 calls did not reach it"),
        (stale_cache, "NYN", ""),
        (partial(stale_cache, warm=True), "NYN", ""),
        (high_score, "NYY", ""),
        (lock_with_a_token, "Y?N", "its TTLs can end up as no plain run leaves them"),
        (async_counter, "NYY", ""),
        (lambda r, n: r.connect(retry=None).incr, "YYY", ""),
    ],
)
def test_each_hazard_is_judged_by_the_layouts_own_plain_runs(layout, expected, why):
    run, found = judged(layout)
    assert found == expected, run.evidence
    assert all(why in run.evidence[name] for name, each in run.safety.items() if each is None)


def python_lock(r, n):
    lock = threading.Lock()

    def add(i):
        with lock:
            return r.set(i, int(r.get(i) or 0) + 1)

    return add


@pytest.mark.parametrize(
    ("layout", "why"),
    [
        (lambda r, n: lambda i: r.incr(i) and None, "no operation returns anything"),
        (lambda r, n: lambda i: r.set(i, uuid.uuid4().hex, get=True), "two plain runs already"),
        (lambda r, n: lambda i: r.incr(i) and random.random() < 0.3, "two plain runs already"),
        (lambda r, n: r.sadd("s", *range(n)) and (lambda i: r.spop("s")), "two plain runs already"),
        (partial(token_bucket, answer=float), "two plain runs already"),
        (python_lock, "blocks or loops"),
    ],
)
def test_what_cannot_be_judged_is_unknown_with_its_reason_and_is_still_measured(layout, why):
    result = keylab.bench({"it": layout}, [20], rounds=1)
    assert result.table.race[0] is None and result.value("it") > 0
    assert why in repr(result) and why in repr(result.verdict())
    assert not result.counterexample("it")


def test_a_layout_that_needs_more_items_is_unknown():
    run, found = judged(in_buckets_of_100, 200)
    assert found == "???" and run.evidence["race"] == "with n=10, call(5) raised ZeroDivisionError"


def test_a_cluster_pipeline_is_searched_as_no_transaction():
    def pair(r, n):
        return lambda i: r.pipeline().incr("a").incr("b").execute()

    assert (judged(pair)[1], judged(pair, nodes=1)[1]) == ("YYN", "NNN")


def test_the_search_ends_when_its_time_is_up(monkeypatch):
    seconds = itertools.count(step=0.5)
    monkeypatch.setattr("keylab.lab.hazards.rehearsal.real_seconds", lambda: next(seconds))
    run, found = judged(cache)
    assert found == "???" and "used up its" in run.evidence["race"]


def test_the_racy_layout_loses_and_its_story_is_shown_and_saved(tmp_path):
    layouts = {"racy": json_feed, "watched": partial(json_feed, watched=True, id_first=True)}
    result = keylab.bench(layouts, [20, 40], rounds=1, decode_responses=True)
    assert list(result.table.groupby("layout").race.unique()) == [[False], [True]]
    assert result.verdict().losers["racy"].endswith("does not survive a race")
    assert result.verdict({"read": 1}).notes[0].startswith("Outside this mix")
    assert repr(result.counterexample("racy")) == (
        "racy does not survive a race (push(5) A and push(5) B):\n"
        "  1. push(5) A  GET 5  → nil\n"
        "  2. push(5) B  GET 5  → nil   ◀ fatal\n"
        "  3. push(5) A  SET 5 [1]  → OK\n"
        "  4. push(5) B  SET 5 [2]  → OK\n"
        "     Broken: afterwards read(5) gives [2], but would give [2, 1] "
        "if push(5) A ran first or push(5) B ran first"
    )
    assert result.counterexample("racy", "crash") is None
    result.save(tmp_path / "saved.json")
    assert keylab.load(tmp_path / "saved.json").runs == result.runs


def test_under_load_searches_too_unless_told_not_to():
    searched, skipped = (
        keylab.under_load([seats], 20, seconds=0.1, **options)
        for options in ({}, {"safety": False})
    )
    assert (searched.table.race[0], skipped.table.race[0]) == (False, None)


def test_a_readers_broken_feeds_are_shown_and_the_notebook_runs_on(tmp_path):
    notebook = numbered(11)
    turn(notebook, {"KEEP": 10, "SIZES": 100})
    for cell in notebook.cells:
        cell.source = cell.source.replace("0, page - 1, desc", "0, page, desc")
        cell.source = cell.source.replace("r.lpush(", "r.pipeline().lpush(")
    text = run_again(notebook, tmp_path)
    assert "as_sorted_set: wrong: read(0) returned [11, 10, 9, 8]" in text
    assert "as_list: fails: no call of “push” sent a request" in text
