import time
from functools import partial

import pytest

import keylab
from keylab.jobs import reminders
from keylab.lab.agreement import relative_error
from tests.crosschecks import settle_by_reading
from tests.support import utc

QUICK = {"rounds": 3}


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
    assert list(errors) == [0, 0, true_error] and true_error > 0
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
        return {**as_set(r, n), "has": lambda i: r.sismember("seen", i + (i == 35))}

    said = reasons(keylab.bench([as_set, as_sketch, off_by_one], [1_000], **QUICK))
    assert said.off_by_one == "has(35) returned 0, and as_set returned 1"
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
    table = keylab.bench(layouts, [300], budget=0.05).table
    assert set(table.status) == {"ok"}
    assert table.query("operation == 'pop'").repeats.is_unique


def test_a_layout_that_raises_shows_its_line_and_the_others_are_measured():
    def in_loading(r, n):
        r.sadd("seen")

    def in_a_call(r, n):
        return {"count": lambda i: r.incr("seen", "x")}

    def when_timed(r, n):
        return {"count": lambda i: n if i < n // 2 else 1 / 0}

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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layouts": as_set}, "must be a list"),
        ({"layouts": [reminders.SortedSet]}, "function of"),
        ({"layouts": [lambda r, n: None]}, "pass a dict"),
        ({"layouts": [as_set, as_set]}, "two layouts are named"),
        ({"layouts": [as_set], "tolerance": "2%"}, "0.02 for 2%"),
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
