import contextlib
import itertools
import re
import socket
import time
import uuid
from collections import namedtuple
from dataclasses import make_dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import redis

import keylab
from keylab.jobs import reminders
from keylab.lab.answers.agreement import difference, relative_error
from keylab.lab.layouts.item_order import item_numbers
from tests.crosschecks import settle_by_reading
from tests.support import utc

QUICK = {"rounds": 3, "safety": False}


def as_set(r, n):
    r.sadd("seen", *range(0, 5 * n, 5))
    return {"count": lambda i: r.scard("seen"), "has": lambda i: r.sismember("seen", i)}


def as_bitmap(r, n):
    r.set("seen", b"\x84\x21\x08\x42\x10" * (n // 8))
    return {"count": lambda i: r.bitcount("seen"), "has": lambda i: r.getbit("seen", i)}


def as_sketch(r, n):
    r.pfadd("seen", *range(0, 5 * n, 5))
    return {"count": lambda i: r.pfcount("seen")}


def reasons(result):
    return result.table.groupby("layout").reason.first()


@pytest.fixture(scope="module")
def result():
    return keylab.bench([as_set, as_bitmap, as_sketch], ["1k", "20k"], tolerance=0.02, rounds=7)


def test_functions_get_all_that_a_job_does(result, tmp_path):
    table = result.table.set_index(["layout", "size", "operation"])
    has = table.loc["as_set", 20_000, "has"]
    assert len(table) == 3 * 2 * 2 and set(table.status) == {"ok"}
    assert (has.round_trips, has.commands, has.repeats) == (1, 1, 7)
    assert has.stall_us == has.server_us < has.latency_us
    assert result.best(metric="bytes", size="1k") == ["as_bitmap"]
    assert result.verdict(goal="memory").winners == ["as_bitmap"]
    assert result.verdict().losers["as_sketch"] == "has no operation has"
    assert "as_sketch" not in result.best("has")
    assert result.verdict({"count": 1}, goal="memory", size="10M").winners == ["as_sketch"]
    result.save(tmp_path / "saved.json")
    assert keylab.load(tmp_path / "saved.json").runs == result.runs
    assert result.plot()._repr_png_() and result.plot("stall_us", "has")._repr_png_()
    result.report(tmp_path / "report.html")


def test_the_error_reached_is_reported(result):
    with keylab.server() as r:
        true_error = abs(as_sketch(r, 20_000)["count"](0) / 20_000 - 1)
    errors = result.table.query("size == 20_000 and operation == 'count'").answer_error
    assert list(errors) == [0, 0, pytest.approx(true_error)] and true_error > 0
    assert "answers up to" in repr(result)


def test_bytes_match_a_direct_load(result):
    with keylab.server() as r:
        before = r.info("memory")["used_memory"] - r.client_info()["tot-mem"]
        as_set(r, 20_000)
        settle_by_reading(r)
        r.connection_pool.disconnect()
        real = r.info("memory")["used_memory"] - r.client_info()["tot-mem"] - before
    assert result.value("as_set", metric="bytes") == pytest.approx(real, rel=0.03)


def test_a_disagreement_shows_the_call_and_both_answers():
    def off_by_one(r, n):
        return {**as_set(r, n), "has": lambda i: r.sismember("seen", i + (i == 999))}

    said = reasons(keylab.bench([as_set, as_sketch, off_by_one], [1_000], **QUICK))
    assert said.off_by_one == (
        "has(999) returned 1, and as_set returned 0 "
        "(as_set is only assumed right, as it comes first)"
    )
    assert "and as_set returned 1000" in said.as_sketch and "tolerance=" in said.as_sketch


def test_writes_and_unequal_sample_counts_cause_no_disagreement():
    def queue(r, n, pause=0):
        r.rpush("queue", *range(n))

        def pop(i):
            time.sleep(pause)
            item = r.lpop("queue")
            assert i < n and item
            return item

        return {"pop": pop, "length": lambda i: r.llen("queue"), "add": lambda i: r.incr("n")}

    layouts = {"quick": queue, "slow": partial(queue, pause=0.01)}
    table = keylab.bench(layouts, [300], budget=0.05, safety=False).table
    assert set(table.status) == {"ok"}
    assert table.query("operation == 'pop'").repeats.is_unique


def test_a_layout_that_raises_shows_its_line_and_the_others_are_measured():
    def in_loading(r, n):
        r.sadd("seen")

    def in_a_call(r, n):
        return {"count": lambda i: r.incr("seen", "x")}

    def when_timed(r, n):
        calls = itertools.count()
        return {"count": lambda i: n if next(calls) < n // 2 else 1 / 0}

    result = keylab.bench([in_loading, in_a_call, as_set, when_timed], [200], **QUICK)
    said = reasons(result)
    assert "wrong number" in said.in_loading and 'test_bench.py: r.sadd("seen")' in said.in_loading
    assert 'r.incr("seen", "x")' in said.in_a_call and "ZeroDivisionError" in said.when_timed
    assert result.verdict().winners == ["as_set"]


@pytest.mark.parametrize(
    ("layout", "said"),
    [
        (lambda r, n: lambda i: r.scan_iter(), "put list() round it"),
        (lambda r, n: {"get": r.get("k")}, "lambda i"),
        (lambda r, n: [lambda i: 1], "give each operation a name"),
        (lambda r, n: lambda: 1, "takes 0 positional arguments"),
    ],
)
def test_common_slips_are_named(layout, said):
    result = keylab.bench({"mine": layout}, [10], **QUICK)
    assert said in reasons(result).mine and said in repr(result)
    assert result.verdict().winners == []


def test_memory_alone_or_one_operation():
    def padded(r, n):
        r.set("k", "x" * 100 * n)

    def lean(r, n):
        r.set("k", "x" * n)

    result = keylab.bench([padded, lean], [1_000])
    assert result.verdict().winners == result.best(metric="bytes") == ["lean"]
    assert len(result.plot().axes) == 1 and "latency" not in repr(result)
    one = keylab.bench({"get": lambda r, n: lambda i: r.get("k")}, [10], **QUICK)
    assert one.value("get", metric="round_trips") == 1


def test_a_function_can_wrap_a_class_a_loaded_script_or_a_second_client():
    def pool(r, n):
        users = reminders.SortedSet(r)
        for user in range(n):
            users.visit(user, utc(2026, 1, 1))
        return lambda i: users.due_at(i).month

    def script(r, n):
        sha, other = r.script_load("return 2"), r.connect()
        r.function_load("#!lua name=mine\nredis.register_function('f', function() return 2 end)")
        return lambda i: other.evalsha(sha, 0)

    table = keylab.bench([pool, script], [100], decode_responses=True, **QUICK).table
    assert list(table.status) == ["ok", "ok"] and list(table.round_trips) == [1, 1]


def test_servers_and_clusters():
    servers = {"default": {}, "raised": {"config": {"set-max-intset-entries": 5_000}}}
    result = keylab.bench([as_set], [2_000], servers={**servers, "3": {"nodes": 3}}, **QUICK)
    assert result.best(metric="bytes") == ["as_set (raised)"]
    assert len({run.colour for run in result.runs}) == 3
    assert result.value("as_set (3)", metric="fullest_node_share") > 0.7


def test_a_size_that_will_not_fit_is_refused_early_and_a_fixed_cost_is_not_scaled():
    sizes = []

    def noted(r, n):
        sizes.append(n)
        r.sadd("seen", *range(n))

    with pytest.raises(keylab.TooBig, match="would not fit"):
        keylab.bench([noted], [100, 10**11])
    assert max(sizes) <= 2_048
    fixed = keylab.bench({"fixed": lambda r, n: r.setbit("seen", 10**8, 1)}, [10**9])
    assert fixed.value("fixed", metric="bytes") < 2e7

    def thirty_days(r, n):
        for day in range(min(n, 30)):
            r.setbit(f"day:{day}", 10**7, 1)

    assert keylab.bench([thirty_days], ["10M"]).table.status[0] == "ok"


def test_a_layout_that_cannot_fit_is_left_out_at_that_size_and_the_rest_are_measured():
    def wide(r, n):
        r.set("k", "x" * 1_000 * n)

    def lean(r, n):
        r.set("k", "x" * n)

    result = keylab.bench([wide, lean], [100, "20k"], config={"maxmemory": "12mb"})
    assert list(result.table.status) == ["ok", "ok", "left out", "ok"]
    assert "maxmemory is" in result.verdict().losers["wide"]
    assert result.verdict().winners == ["lean"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layouts": [reminders.SortedSet]}, "function of"),
        ({"layouts": [lambda r, n: None]}, "pass a dict"),
        ({"layouts": [as_set, as_set]}, "two layouts are named"),
        ({"layouts": [as_set], "tolerance": "2%"}, "0.02 for 2%"),
        ({"layouts": [as_set], "timeout": 0}, "seconds above 0"),
        ({"layouts": [as_set], "search_seconds": "5s"}, "search_seconds must be"),
        ({"layouts": [as_set], "repeat_seconds": 0}, "repeat_seconds must be"),
        ({"layouts": [as_set], "raises": "KeyError"}, "an exception class"),
        ({"layouts": [as_set], "size": 10}, "bench has no argument size=. Did you mean sizes="),
        ({"layouts": [as_set], "decode_response": 1}, "Did you mean decode_responses="),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        keylab.bench(**arguments)


def test_tolerance_reaches_into_answers_and_covers_only_numbers():
    assert relative_error({"a": [101, "x"]}, {"a": (100, "x")}) == pytest.approx(0.01)
    assert relative_error(float("nan"), float("nan")) == relative_error(1, True) == 0
    for answer, expected in [(1, 0), ("1", 1), ([1], [1, 1]), (None, 1), (float("nan"), 1)]:
        assert relative_error(answer, expected) == float("inf")


def test_ids_that_a_score_has_rounded_are_wrong_and_never_zero_percent_off():
    def as_text(r, n):
        r.mset({i: 2**60 + 1 + i for i in range(n)})
        return lambda i: int(r.get(i))

    def as_scores(convert, r, n):
        r.zadd("ids", {i: 2**60 + 1 + i for i in range(n)})
        return lambda i: convert(r.zscore("ids", i))

    layouts = {kind.__name__: partial(as_scores, kind) for kind in (int, float, np.float64)}
    said = reasons(keylab.bench({"text": as_text, **layouts}, [10], **QUICK))
    assert said.text == "" and all("one was rounded" in why for why in said.drop("text"))
    allowed = keylab.bench({"text": as_text, **layouts}, [10], tolerance=0.01, **QUICK)
    assert re.search(r"up to \d.\de-1\d% off", repr(allowed))


def test_numpy_and_pandas_answers_are_compared_by_their_contents():
    def layout(last, r, n):
        def read(i):
            numbers = np.array([r.ping(), np.nan, last])
            return {"array": numbers, "frame": [pd.DataFrame({"a": numbers})]}

        return read

    layouts = {"a": partial(layout, 1), "same": partial(layout, 1), "other": partial(layout, 2)}
    table = keylab.bench(layouts, [10], **QUICK).table
    assert list(table.status) == ["ok", "ok", "wrong"] and "2.0" in table.reason[2]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_what_never_reaches_its_server_fails_even_when_it_comes_first(r):
    def sends(own, n):
        def put(i):
            own.pipeline().set(i, 1).execute()

        return {"put": put, "get": lambda i: own.get(i)}

    def forgets_execute(own, n):
        def put(i):
            own.pipeline().set(i, 1)

        return {"put": put, "get": lambda i: own.get(i)}

    async def forgets_await(own, n):
        async def put(i):
            own.set(i, 1)

        return {"put": put, "get": lambda i: own.get(i)}

    layouts = {
        "execute": forgets_execute,
        "await": forgets_await,
        "elsewhere": lambda own, n: sends(r, n),
        "empty": lambda own, n: r.set("k", 1),
        "sends": sends,
    }
    result = keylab.bench(layouts, [10], **QUICK)
    said = result.verdict().losers
    assert result.verdict().winners == ["sends"]
    assert said.pop("empty").startswith("fails: it stored nothing and has no operation")
    assert all(why.startswith("fails: no call of “put” sent a request") for why in said.values())


def test_an_operation_may_answer_most_calls_without_a_request():
    def buffered(r, n):
        calls = itertools.count(1)
        return lambda i: None if next(calls) % 8 else r.incr("hits", 8) and None

    assert keylab.bench([buffered], [10], **QUICK).table.status[0] == "ok"


@pytest.mark.parametrize(
    ("options", "kind"), [({"db": 3}, "Redis"), ({"nodes": 1}, "RedisCluster")]
)
def test_a_library_can_connect_by_the_url_of_a_plain_or_an_async_client(options, kind):
    def by_url(r, n):
        client = getattr(redis, kind).from_url(r.url)
        client.set("k", n)
        return lambda i: int(client.get("k"))

    async def beside_its_own(r, n):
        by_url(r, n)

        async def read(i):
            return int(await r.get("k"))

        return read

    table = keylab.bench([by_url, beside_its_own], [10], **options, **QUICK).table
    assert list(table.reason) == ["", ""] and list(table.round_trips) == [1, 1]


def test_data_in_another_database_is_settled_and_surveyed():
    def names(r, n):
        r.sadd("seen", *(f"m{number}" for number in range(n)))

    here, there = (keylab.bench([names], [4_100], db=db).table.iloc[0] for db in (0, 3))
    assert there.encodings == here.encodings == {"hashtable": 1}
    assert there.bytes == pytest.approx(here.bytes, rel=0.02)
    assert there.largest_key_bytes > 0


def test_a_pipeline_that_was_never_sent_is_not_timed():
    def unsent(r, n):
        return lambda i: r.pipeline().get("k")

    assert "call its execute()" in keylab.bench([unsent], [10], **QUICK).table.reason[0]


def test_keys_that_expired_before_memory_was_read_are_told():
    def fleeting(r, n):
        r.set("session", 1, px=1)
        time.sleep(0.005)

    result = keylab.bench([fleeting, as_set], [10], **QUICK)
    assert "fleeting lost keys to expiry" in repr(result)
    assert "as_set lost" not in repr(result)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 10, 102, 1_000, 4_098, 20_000])
def test_items_come_once_each_with_both_ends_first_and_the_rest_spread(n):
    order = list(itertools.islice(item_numbers(n), 2 * n))
    assert sorted(order[:n]) == list(range(n)) and order[n:] == order[:n]
    assert order[:2] == [0, n - 1]
    assert n < 100 or {i * 10 // n for i in order[:25]} == set(range(10))
    assert list(itertools.islice(item_numbers(n, 1, 2), n)) == order[1::2]


def test_a_layout_that_lacks_any_tenth_is_wrong_and_times_come_from_all_the_items():
    called = []

    def lacking(tenth, r, n):
        r.hset("views", mapping={i: 1 for i in range(n) if i * 10 // n != tenth})
        return lambda i: (tenth is None and called.append(i)) or r.hget("views", i)

    layouts = {str(tenth): partial(lacking, tenth) for tenth in (None, 0, 4, 9)}
    result = keylab.bench(layouts, ["20k"], **QUICK)
    assert list(result.table.status) == ["ok", "wrong", "wrong", "wrong"]
    timed = list(dict.fromkeys(called))[-8:]
    assert {i // 5_000 for i in timed} == {0, 1, 2, 3}


TEXT = "word " * 100


@pytest.mark.parametrize(
    ("answer", "expected", "said"),
    [
        ([1, 2], [1], ("[1, 2]", "[1]")),
        ([*range(9)], [*range(8)], ("[0, 1, 2, 3, 4, 5, 6, 7, 8]", "[0, 1, 2, 3, 4, 5, 6, 7]")),
        ([*range(49)], [*range(50)], ("nothing at [49]", "49")),
        ({n: n for n in range(29)}, {n: n % 28 for n in range(29)}, ("28 at [28]", "0")),
        ({*range(50)}, {*range(49)}, ("49 at {49}", "nothing")),
        ([{"a": [0] * 48 + [1]}], [{"a": [0] * 49}], ("1 at [0]['a'][48]", "0")),
        (TEXT[:240] + "é", TEXT[:240] + "e", ("'é' at [240:270]", "'e'")),
        (SimpleNamespace(a=TEXT, b=1), SimpleNamespace(a=TEXT, b=2), ("1 at .b", "2")),
        (None, [0] * 99, ("None", f"[{'0, ' * 30}...]")),
    ],
)
def test_long_answers_are_shown_where_they_differ(answer, expected, said):
    assert difference(answer, expected) == said


def test_a_difference_within_the_tolerance_is_not_the_one_shown():
    assert difference([101] * 38 + [150], [100] * 39, 0.02) == ("150 at [38]", "100")


class SoldOut(Exception):
    pass


def shop(r, n, error=SoldOut):
    def buy(i):
        if r.incr(i) and i % 2:
            raise error("no more")

    return {"buy": buy}


async def async_shop(r, n):
    async def buy(i):
        if await r.incr(i) and i % 2:
            raise SoldOut

    return {"buy": buy}


def test_an_exception_in_raises_is_an_answer_and_is_compared_by_its_type():
    layouts = {"a": shop, "async": async_shop, "other": partial(shop, error=KeyError)}
    result = keylab.bench(layouts, [20], raises=(SoldOut, KeyError), rounds=1)
    assert [run.status for run in result.runs] == ["ok", "ok", "wrong"]
    assert "returned <raised KeyError>, and a returned <raised SoldOut>" in reasons(result).other
    assert result.differences == [] and result.survives("async", "race", "crash", "growth")
    loaded = keylab.under_load([shop], 20, raises=SoldOut, seconds=0.1, safety=False)
    assert loaded.value("shop", metric="calls_per_second") > 0


def test_any_other_exception_names_its_call_and_the_argument():
    for why in reasons(keylab.bench([shop, async_shop], [20], raises=KeyError, **QUICK)):
        assert why.startswith("buy(19) raised SoldOut") and why.endswith("pass raises=SoldOut")


def test_answers_that_differ_only_as_bytes_and_text_name_the_option():
    def cart(r, n, decode):
        r.hset("cart", "café", 1)
        return lambda i: {decode(sku): [decode(n)] for sku, n in r.hgetall("cart").items()}

    layouts = {f.__name__: partial(cart, decode=f) for f in (bytes, bytes.decode, bytes.upper)}
    said = reasons(keylab.bench(layouts, [10], **QUICK))
    assert "decode_responses=True" in said.decode and "decode_responses" not in said.upper


@pytest.mark.parametrize("size", [200, 1_000])
def test_round_trips_are_the_mean_over_the_same_hundred_items(size):
    def n_plus_one(r, n):
        script = r.register_script("return 1")  # Loading it costs the first call two more.
        return lambda i: [script() for _ in range(11 if i % 5 == 4 else 1)]

    assert keylab.bench([n_plus_one], [size], **QUICK).table.round_trips[0] == 3


def test_ttl_share_is_that_of_the_moment_with_the_most_keys():
    def loaded(r, n):
        for i in range(n):
            r.set(i, 1, ex=600 if i % 4 else None)
        return {"drop": r.delete}

    def made_by_calls(r, n):
        return {"add": lambda i: r.set(i, 1, ex=600), "drop": r.delete}

    layouts = {"calls": made_by_calls, "loaded": loaded, "empty": lambda r, n: {"drop": r.exists}}
    shares = [keylab.bench(dict([it]), [20], **QUICK).table.ttl_share[0] for it in layouts.items()]
    assert shares[:2] == [1, 0.75] and pd.isna(shares[2])


def test_the_limit_of_a_compact_encoding_is_named_where_it_was_passed():
    layouts = {
        "compact": lambda r, n: r.hset("h", mapping=dict.fromkeys(range(512), 1)),
        "many": lambda r, n: r.hset("h", mapping=dict.fromkeys(range(513), 1)),
        "long": lambda r, n: r.zadd("z", {"x" * 65: 1}),
    }
    many, long = keylab.bench(layouts, [10]).setup["notes"]
    assert "many has a hash of 513 entries" in many and "listpack-entries is 512" in many
    assert "long has a sorted set with a long value" in long and "listpack-value is 64" in long


def test_a_call_that_never_returns_fails_its_layout_alone():
    def spinning(r, n):
        def call(i):
            while True:
                with contextlib.suppress(Exception):
                    r.ping()

        return call

    def when_timed(r, n):
        calls = itertools.count()
        return lambda i: next(calls) < 5 or r.blpop("never")

    layouts = {
        "fine": lambda r, n: lambda i: r.ping(),
        "blocked": lambda r, n: lambda i: r.blpop("never"),
        "script": lambda r, n: lambda i: r.eval("while true do end", 0),
        "spinning": spinning,
        "when_timed": when_timed,
    }
    said = reasons(keylab.bench(layouts, [10], timeout=0.5, **QUICK))
    assert said.fine == "" and 'r.blpop("never")' in said.blocked
    assert all("had not returned after timeout=0.5" in why for why in said.drop("fine"))


def test_a_client_that_cannot_be_seen_is_not_taken_to_cost_nothing():
    def bare_socket(r, n):
        def call(i):
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(r.process.socket_path)
                line.sendall(b"PING\r\n")
                return line.recv(10)

        return call

    assert "PING for a client that keylab cannot see" in repr(keylab.bench([bare_socket], [10]))


def test_arrays_inside_records_are_compared():
    named, record = namedtuple("Named", "values"), make_dataclass("Record", ["values"])

    def arrays(r, n, last=1):
        return lambda i: (named(np.array([r.exists(i), 1])), record(np.array([0, last])))

    layouts = {"one": arrays, "same": arrays, "other": partial(arrays, last=2)}
    result = keylab.bench(layouts, [20], safety=False, rounds=1)
    assert [run.status for run in result.runs] == ["ok", "ok", "wrong"]


def test_a_layout_that_loaded_nothing_beside_one_that_did_is_pointed_out():
    def counters(r, n, sent=True):
        pipe = r.pipeline().mset(dict.fromkeys(range(n), 0))
        if sent:
            pipe.execute()
        return lambda i: r.set(i, 1)

    layouts = {"full": counters, "empty": partial(counters, sent=False)}
    verdict = str(keylab.bench(layouts, [20], safety=False, rounds=1).verdict(goal="memory"))
    assert "empty stored nothing, though full did" in verdict and "∞" not in verdict


def test_a_set_of_strings_is_not_blamed_on_the_limit_for_integers():
    layouts = {
        "integers": lambda r, n: r.sadd("s", *range(600)),
        "strings": lambda r, n: r.sadd("s", *(f"u{each}" for each in range(600))),
    }
    blamed = [note for note in keylab.bench(layouts, [10]).setup["notes"] if "intset" in note]
    assert len(blamed) == 1 and blamed[0].startswith("integers has a set of 600 entries")


def test_only_an_answer_that_is_random_in_the_first_layout_is_not_compared():
    def tokens(r, n, new=lambda: uuid.uuid4().hex, step=1):
        return {"issue": lambda i: r.incrby(i, step) and new(), "count": r.get}

    layouts = {"first": tokens, "right": tokens, "miscounts": partial(tokens, step=2)}
    result = keylab.bench(layouts, [20], **QUICK)
    assert [run.status for run in result.runs] == ["ok", "ok", "wrong"]
    assert result.table.answer_error.notna().tolist()[:4] == [False, True, False, True]
    for shown in (result, result.verdict()):
        assert "The answers of “issue” were not compared" in repr(shown)
    assert result.counterexample("miscounts").startswith(
        "miscounts is wrong at 20 items: count(0) returned b'2', and first returned b'1'"
    )
    assert not result.survives("miscounts", "growth")
    steady_first = keylab.bench({"first": partial(tokens, new=str), "b": tokens}, [20], **QUICK)
    assert [run.status for run in steady_first.runs] == ["ok", "wrong"]
