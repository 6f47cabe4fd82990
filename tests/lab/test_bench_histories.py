"""Whether layouts do the same job. Each layout here has a twin, made by `other=True`."""

import itertools
import json
import os
import time
import uuid
from functools import partial

import mistune
import pytest

import keylab
from keylab.lab.answers import histories
from keylab.lab.hazards.findings import Survival
from keylab.results.runs import Growth
from keylab.servers.single import has_command
from tests.support import ROOT


@pytest.fixture(autouse=True)
def only_histories(monkeypatch):
    """Growth and hazards have tests of their own, and 300 calls reach every limit here."""
    monkeypatch.setattr(
        "keylab.lab.repeats.growth_of",
        lambda player, writers: dict.fromkeys(player.entries[0].loaded, Growth(0, 0)),
    )
    monkeypatch.setattr("keylab.lab.repeats.survival_of", lambda *arguments: Survival({}, {}, {}))
    monkeypatch.setattr(histories, "MANY", 300)


def contest(layout, size=20, **options):
    twins = {"one": partial(layout, other=False), "other": partial(layout, other=True)}
    result = keylab.bench(twins, [size], rounds=1, **options)
    assert set(result.table.status) == {"ok"}, result
    return result


def lock_out(r, n, other):
    def fail(i):
        pipe = r.pipeline().incr(i)
        return (pipe if other else pipe.expire(i, 900, nx=True)).execute()[0] > 3

    return fail


def byte_counter(r, n, other):
    if other:
        return lambda i: r.bitfield("all").incrby("u8", f"#{i}", 1).execute()[0]
    return lambda i: r.hincrby("all", i)


async def voucher(r, n, other):
    await r.mset(dict.fromkeys(range(n), "valid"))
    return {"use": lambda i: (r.get if other else r.getdel)(i)}


def backlog(r, n, other):
    def put(i):
        r.pipeline().lpush("jobs", i).ltrim("jobs", 0, 199 if other else -1).execute()

    r.lpush("jobs", "first", *range(n))
    return {"put": put, "next": lambda i: r.lindex("jobs", -1)}


def presence_in_lua(r, n, other):
    """Were the script taken for a write, "beat" would come before it, and hide the fault."""
    return {
        "beat": lambda i: r.set(i, 1, ex=None if other else 60),
        "online": lambda i: r.eval("return redis.call('EXISTS', KEYS[1])", 1, i),
    }


def stock(r, n, other):
    """A refused purchase leaves a debt, which shows only in a purchase after a delivery."""

    def buy(i):
        if not (sold := r.decr(i) >= 0) and not other:
            r.incr(i)
        return sold

    r.mset(dict.fromkeys(range(n), 9))
    return {"buy": buy, "deliver": lambda i: r.incrby(i, 1) is None}


def clears_a_neighbour(r, n, other):
    r.mset(dict.fromkeys(range(n + 3), "kept"))

    def clear(i):
        if not r.delete(i) and other:
            r.delete(i + 3)

    return {"get": r.get, "clear": clear}


def raises_when_full(r, n, other):
    def join(i):
        if r.incr(i) > 50 and other:
            raise OverflowError

    return join


@pytest.mark.parametrize(
    ("layout", "story"),
    [
        (lock_out, "3 × call(5) and a year, call(5) gives False in one, and True in other"),
        (byte_counter, "255 × call(5), call(5) gives 256 in one, and 0 in other"),
        (voucher, "use(5), use(5) gives None in one, and b'valid' in other"),
        (backlog, "190 × put(5), next(5) gives b'first' in one, and b'0' in other"),
        (presence_in_lua, "beat(5) and a year, online(5) gives 0 in one, and 1 in other"),
        (clears_a_neighbour, "2 × clear(5), get(8) gives b'kept' in one, and None in other"),
        (stock, "10 × buy(5) and deliver(5), buy(5) gives True in one, and False in other"),
        (raises_when_full, "50 × call(5), call(5) gives None in one, and <raised OverflowError>"),
    ],
)
def test_a_difference_has_its_shortest_history_and_there_is_no_pick(layout, story):
    result = contest(layout)
    (found,) = result.differences
    assert found.startswith(f"After {story}")
    assert result.verdict().winners == [] and result.verdict(accept="difference").winners


def test_a_random_answer_still_shows_whether_it_is_there():
    def session(r, n, other):
        for i in range(n):
            r.set(i, json.dumps({"token": uuid.uuid4().hex}), ex=None if other else 600)
        return lambda i: json.loads(r.get(i) or "null")

    (found,) = contest(session).differences
    assert found.startswith("After a year, call(5) gives None in one, and {'token'")


def feed_by_time(r, n, other):
    posts = itertools.count()

    def post(i):
        r.zadd(i, {next(posts): time.time()}) if other else r.lpush(i, next(posts))

    for i in [*range(n)] * 12:
        post(i)
    return {"page": lambda i: (r.zrevrange if other else r.lrange)(i, 0, 9), "post": post}


def latest_by_milliseconds(r, n, other):
    posts = itertools.count(1_000, -1)

    def post(i):
        r.zadd(i, {next(posts): time.time_ns() // 10**6}) if other else r.lpush(i, next(posts))

    return {"page": lambda i: (r.zrevrange if other else r.lrange)(i, 0, 9), "post": post}


SHARED_IDS = itertools.count()


def ids_from_outside(r, n, other):
    def post(i):
        r.lpush(i, next(SHARED_IDS))

    return {"page": lambda i: r.lrange(i, 0, 9), "post": post}


def short_ttl(r, n, other):
    """The calls outlast the TTL, which must not run out while the caller's clock stands still."""

    def allow(i):
        busy_until = time.perf_counter() + 0.002
        while time.perf_counter() < busy_until:
            pass
        pipe = r.pipeline().incr(i)
        if other:
            return pipe.expireat(i, int(time.time()) + 1).execute()[0] <= 290
        return pipe.expire(i, 1, nx=True).execute()[0] <= 290

    return allow


def presence_by_server_time(r, n, other):
    if not other:
        return {"beat": lambda i: r.set(i, 1, ex=60) and None, "online": r.exists}
    return {
        "beat": lambda i: r.set(i, r.time()[0]) and None,
        "online": lambda i: int(int(r.get(i) or 0) > r.time()[0] - 60),
    }


def blocking_workers(r, n, other):
    def work(i):
        if other:
            return r.blmove("jobs", "done", 5, "RIGHT", "LEFT")
        return (r.brpop(["urgent", "jobs"], 5) or [None])[-1]

    r.lpush("jobs", *range(n))
    return {"put": lambda i: r.lpush("jobs", i), "work": work}


def sums_of_floats(r, n, other):
    return lambda i: r.zincrby("all", 0.1, i) if other else r.incrbyfloat(i, 0.1)


def whole_bytes_only(r, n, other):
    """It is not made for ten items, so the histories are played at the measured size."""
    r.set("seen", b"\xff" * (n // 8)) if other else r.sadd("seen", *range(n))
    return lambda i: (r.bitcount if other else r.scard)("seen")


@pytest.mark.parametrize(
    ("layout", "caution"),
    [
        (feed_by_time, ""),
        (ids_from_outside, "The answers of “page” were not compared"),
        (latest_by_milliseconds, ""),
        (short_ttl, ""),
        (presence_by_server_time, "other uses the server's clock"),
        (blocking_workers, ""),
        (sums_of_floats, ""),
        (whole_bytes_only, ""),
    ],
)
def test_layouts_that_do_the_same_job_get_a_pick(layout, caution):
    result = contest(layout, 40)
    assert result.differences == [] and result.verdict().winners
    assert caution in " ".join(result.cautions) if caution else result.cautions == []


def test_a_layout_that_needs_more_items_is_compared_at_the_measured_size():
    def buckets(r, n, other):
        return lambda i: r.hincrby(i % (n // 20), i) > (3 if other else 4)

    assert contest(buckets).differences == [
        "After 3 × call(10), call(10) gives False in one, and True in other."
    ]


def test_the_ttl_of_a_field_runs_out_too(r):
    if not has_command(r, "hexpire"):
        pytest.skip("this server has no TTLs for fields")

    def presence(r, n, other):
        def beat(i):
            pipe = r.pipeline().hset("all", i, 1).hexpire("all", 60, i) if other else r.pipeline()
            pipe.set(i, 1, ex=60).execute()

        return {"beat": beat, "online": lambda i: r.hget("all", i) if other else r.get(i)}

    assert contest(presence).differences == []


LAST_ID = [0]


def next_id():
    if (now := time.time_ns()) < LAST_ID[0]:
        raise RuntimeError("the clock went back")
    LAST_ID[0] = now
    return now


def test_an_id_generator_never_sees_the_clock_go_back(monkeypatch):
    monkeypatch.undo()

    def posts(r, n, other):
        def post(i):
            r.hset(i, "id", next_id()) if other else r.set(i, next_id())

        return {"post": post, "has": r.exists}

    result = contest(posts)
    assert result.differences == [] and result.survives("one", "growth") and next_id()
    assert result.table.race.isna().all() and "with the clock set back" in repr(result)


def test_only_the_layouts_that_are_left_must_agree():
    def without_reads(r, n):
        return {"fail": lock_out(r, n, True)}

    def whole(r, n):
        return {"fail": lock_out(r, n, False), "has": r.exists}

    result = keylab.bench({"a": whole, "odd": without_reads, "b": whole}, [20], rounds=1)
    (found,) = result.differences
    assert found.endswith("gives False in a and b, and True in odd.")
    assert result.verdict().winners and not result.verdict({"fail": 1}).winners


def test_a_difference_is_shown_everywhere_and_saved(tmp_path):
    result = contest(lock_out)
    (story,) = result.differences
    assert result.verdict().headline == "No pick at 20 items: the layouts do different jobs."
    assert "though the layouts do different jobs" in result.verdict(accept="difference").headline
    result.save(tmp_path / "saved.json")
    opened = keylab.load(tmp_path / "saved.json")
    opened.report(tmp_path / "r.html")
    opened.report(tmp_path / "r.md")
    panel = opened.what_if()
    html, markdown = ((tmp_path / name).read_text() for name in ("r.html", "r.md"))
    shown = [repr(opened), opened._repr_html_(), repr(opened.verdict()), panel.answer.value]
    assert all(story in each for each in [*shown, html, mistune.html(markdown)])
    assert "accept=" not in html + markdown
    panel.accept["difference"].value = True
    assert panel.verdict.winners and story in panel.answer.value


def test_under_load_compares_histories_too():
    twins = {str(other): partial(lock_out, other=other) for other in (False, True)}
    assert keylab.under_load(twins, 20, seconds=0.1).differences


def test_what_was_not_compared_is_said():
    skipped = contest(lock_out, safety=False)
    of_0_5 = keylab.load(ROOT / "tests/format-2/bench.json")
    for result in (skipped, of_0_5):
        assert result.differences == [] and result.verdict().winners
        assert all("histories were not compared" in repr(it) for it in (result, result.verdict()))
    assert of_0_5.value("tries", metric="round_trips") == 1 and of_0_5.counterexample("by_hand")

    def slow_at_its_limit(r, n, other):
        return lambda i: r.incr(i) < 200 or r.wait(1, 600) == 0

    cut = contest(slow_at_its_limit, repeat_seconds=10)
    assert "only in part" in cut.cautions[0] and "repeat_seconds=10" in cut.cautions[0]


def test_a_process_that_dies_costs_no_figures():
    parent = os.getpid()

    def dying(r, n, other):
        return lambda i: r.incr(i) if os.getpid() == parent else os._exit(1)

    result = contest(dying)
    assert "could not be repeated" in repr(result) and not result.survives("one", "race")
