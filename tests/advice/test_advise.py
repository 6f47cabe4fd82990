import json
import re
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial
from random import Random

import fakeredis
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis import ResponseError

import keylab
from keylab.advice import membership, stores
from keylab.advice.advice import Advice
from keylab.advice.corrections import margin
from keylab.advice.ids import IdPattern
from keylab.jobs import records
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import bytes_of, measure_memory
from keylab.servers.single import has_command
from tests import made_up
from tests.benchmarks.real_loads import forecast_errors

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
SCHEMA = records.Schema(("text", "b:c", "c", "é"), frozenset({"b:c", "c", "é"}))
MANY_FIELDS = [layout for layout in records.Records.palette if layout is not records.PlainValue]


@pytest.fixture(scope="module", autouse=True)
def no_search_for_races_and_little_timing():
    """Both take most of the time of a small advice. test_every_layout makes the search."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stores, "ROUNDS", 1)
        patch.setattr(stores, "compare", partial(stores.compare, safety=False))
        patch.setattr(membership, "bench", partial(membership.bench, rounds=1))
        yield


@pytest.mark.parametrize("layout", MANY_FIELDS)
@settings(max_examples=25)
@given(
    record=st.fixed_dictionaries(
        {"text": st.text()}, optional=dict.fromkeys(SCHEMA.fields[1:], VALUES)
    )
)
def test_values_come_back_exactly(r, layout, record):
    store = layout(r.connect(decode_responses=True), SCHEMA, f"{layout.__name__}:")
    store.write("a", record)
    store.write("a:b", {"c": "a neighbour's"})
    assert json.dumps(store.read("a"), sort_keys=True) == json.dumps(record, sort_keys=True)


@pytest.mark.parametrize("layout", [each for each in MANY_FIELDS if each is not records.Buckets])
def test_an_update_keeps_the_ttl_and_keys_start_with_prefix_and_id(r, layout):
    store = layout(r, SCHEMA, "user:", ttl=timedelta(hours=1))
    store.write(7, {"text": "x"})
    store.update_field(7, "c", 1)
    store.update_field(8, "c", 1)
    assert store.read(7) == {"text": "x", "c": 1}
    keys = set(r.scan_iter()) - {b"user:format"}
    assert all(key.startswith(b"user:7") and r.ttl(key) > 3_500 for key in keys)
    assert len(set(map(r.pexpiretime, keys))) == 1


@pytest.fixture
def with_hexpire(r):
    if not has_command(r, "HEXPIRE"):
        pytest.skip("this server lacks HEXPIRE")


@pytest.fixture
def without_hexpire(r):
    if has_command(r, "HEXPIRE"):
        pytest.skip("this server has HEXPIRE")


def test_a_record_in_a_bucket_expires_and_any_clients_update_keeps_its_ttl(r):
    r = r if has_command(r, "HEXPIRE") else fakeredis.FakeRedis()
    records.Buckets(r, SCHEMA, capacity=1, ttl=timedelta(hours=1)).write(7, {"text": "x"})
    lasting = records.Buckets(r, SCHEMA)
    lasting.write(8, {"text": "y"})
    before = r.hpexpiretime("record:bucket:0", "7", "8")
    for name in (7, 8):
        lasting.update_field(name, "c", 1)
    assert lasting.read(7) == {"text": "x", "c": 1}
    assert r.hpexpiretime("record:bucket:0", "7", "8") == [before[0], -1]
    assert 3_500 < r.httl("record:bucket:0", "7")[0] <= 3_600


@pytest.mark.parametrize("denied", ["hpexpire", "hpexpireat", "hpexpiretime", "hset"])
def test_a_denied_command_never_costs_a_bucketed_record_its_ttl(with_hexpire, denied):
    with keylab.server() as r:
        store = records.Buckets(r, SCHEMA, capacity=1, ttl=timedelta(hours=1))
        store.write(7, {"text": "x"})
        r.execute_command("ACL SETUSER", "default", f"-{denied}")
        with pytest.raises(ResponseError):
            store.update_field(7, "text", "x")
            store.write(7, {"text": "y"})
        assert store.read(7) == {"text": "x"} and r.httl("record:bucket:0", "7")[0] > 0


def test_without_hexpire_a_ttl_rules_out_buckets_and_nothing_is_written(r, without_hexpire):
    ttl = timedelta(hours=1)
    store = records.Buckets(r, SCHEMA, ttl=ttl)
    with pytest.raises(ValueError, match="without HEXPIRE"):
        store.write(7, {"text": "x"})
    with pytest.raises(ValueError, match="without HEXPIRE"):
        list(store.bulk([("7", {"text": "x"})], 1))
    assert r.dbsize() == 0
    advice = keylab.advise([{"a": 1}], layouts=[records.Buckets], ttl=ttl)
    assert "needs HEXPIRE" in advice.verdict().losers["Buckets"]
    compared = keylab.compare(records.Records(ttl=ttl), [records.Buckets], [10])
    assert set(compared.table.status) == {"left out"}
    records.Buckets(r, SCHEMA).write(8, {"text": "y"})  # which marks the prefix
    with pytest.raises(ValueError, match="without HEXPIRE"):
        store.write(7, {"text": "x"})
    assert store.read(7) is None


def test_with_hexpire_the_forecast_for_expiring_buckets_meets_a_real_load(new_server, with_hexpire):
    size, ttl, schema = 100_000, timedelta(days=30), records.Schema(("v",))
    rows = [{"v": f"v{n:07}"} for n in range(size)]
    advice = keylab.advise(rows[:1_000], size=size, ttl=ttl, layouts=[records.Buckets])
    everything = ((str(n), row) for n, row in enumerate(rows, 1))
    real = bytes_of(new_server, records.Buckets(new_server, schema, ttl=ttl).bulk(everything, size))
    assert advice.table.bytes[0] == pytest.approx(real, rel=0.02)


def test_buckets_follow_the_stored_count_and_refuse_another_schema(r):
    records.Buckets(r, SCHEMA, capacity=500).write("a", {"text": "x"})
    assert records.Buckets(r, SCHEMA, capacity=10**6).read("a") == {"text": "x"}
    with pytest.raises(keylab.FormatError, match="another data set"):
        records.Buckets(r, records.Schema(("other",))).read("a")


def test_a_record_must_fit_the_schema(r):
    store = records.HashPerRecord(r, SCHEMA)
    for record, message in (
        ({"nope": "x"}, "no field"),
        ({"text": 7}, "holds text"),
        ({}, "at least one"),
        ({"c": {1: 2}}, "would not come back"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            store.write("a", record)
    assert r.dbsize() == 0


@pytest.mark.parametrize(
    ("seen", "longest"),
    [
        (["1", "2", "3"], 8),
        (["1", "2", "Total"], 8),
        (["u0001", "u0002"], 9),
        (["%s1", "%s2"], 10),
        (["000000000001", "000000000002"], 12),
        (["1000000000", "9000000000"], 10),
        (["zoë@example.org", "ka@example.org"], 16),
        (["a", "b"], 5),
    ],
)
def test_ids_grow_as_they_would_and_stay_distinct(seen, longest):
    pattern = IdPattern()
    for record_id in seen:
        pattern.see(record_id)
    make = pattern.maker(5_000, 100_000_000)
    ids = {make(index, seen[index % 2]) for index in range(5_000)}
    assert len(ids) == 5_000
    assert max(len(each.encode()) for each in ids) == longest


@pytest.fixture(scope="module")
def advice():
    rows = [
        {"id": f"secret{n}", "name": f"secret{n}", "<b>io": "x" * (100 if n % 4 == 0 else 5)}
        for n in range(1, 201)
    ]
    return keylab.advise(rows, size="1M", prefix="user:")


@pytest.fixture(scope="module")
def unsized():
    rows = [{"owner": n * 7} for n in range(2_000)]
    return keylab.advise(rows, prefix="customer:", layouts=[records.PlainValue, records.Buckets])


def test_the_table(advice):
    table = advice.table.set_index("layout")
    assert list(table.index) == [layout.__name__ for layout in records.Records().layouts]
    assert table.bytes["KeyPerField"] > table.bytes["MsgpackString"] > 50_000_000
    assert (table[[f"{name}_us" for name in records.Records.operations]] > 0).all(axis=None)
    assert advice.verdict(max_memory="1MB").winners == []


def test_an_awkward_layout_has_to_save_a_quarter(advice, unsized):
    sizes = advice.table.set_index("layout").bytes
    assert 0.75 < sizes["Buckets"] / sizes["MsgpackString"] < 1
    assert advice.verdict().winners == ["MsgpackString"]
    assert advice.verdict(goal="memory").winners == unsized.verdict().winners == ["Buckets"]
    ordinary, awkward = advice.notes[-2:]
    assert "ordinary" in ordinary and "MsgpackString" in ordinary and "rewrites" in ordinary
    assert all(word in awkward for word in ("Buckets", "TTLs", "eviction per record", "INCR"))


def test_it_names_the_cliff_and_what_raising_the_limit_does(advice):
    notes = " ".join(advice.notes)
    assert "'<b>io' is that long in 25% of records" in notes
    assert "HashPerRecord ≈25% hashtable and ≈75% listpack" in notes
    assert "With hash-max-listpack-value 128, HashPerRecord goes from" in notes
    assert "<b>io" not in advice._repr_html_()


def test_the_share_of_compact_buckets_is_that_of_a_real_load(r):
    rows = [{"id": n, "v": "x" * (5_000 if n % 131 == 0 else 8)} for n in range(20_000)]
    store = records.Buckets(r, records.Schema(("v",)))
    stream(r, store.bulk(((str(row["id"]), {"v": row["v"]}) for row in rows), len(rows)))
    real = Counter(r.object("encoding", key) for key in r.scan_iter("record:bucket:*"))
    notes = " ".join(keylab.advise(rows, layouts=[records.Buckets]).notes)
    said = float(re.search(r"Buckets ≈([\d.]+)% hashtable", notes)[1]) / 100
    assert said == pytest.approx(real[b"hashtable"] / real.total(), abs=0.08)


@pytest.mark.parametrize("asked", [{}, {"goal": "memory"}, {"goal": "time"}, {"size": "30M"}])
def test_saved_advice_gives_the_same_pick_to_the_same_question(advice, tmp_path, asked):
    advice.save(tmp_path / "advice.json")
    loaded = keylab.load(tmp_path / "advice.json")
    assert loaded.verdict(**asked).headline == advice.verdict(**asked).headline
    assert loaded.with_constraints(**asked).commands == advice.with_constraints(**asked).commands
    pd.testing.assert_frame_equal(loaded.table, advice.table)


def test_advice_quotes_no_value(advice, tmp_path):
    advice.save(tmp_path / "advice.json")
    advice.report(tmp_path / "report.html")
    assert "25% of records" in (tmp_path / "report.html").read_text()
    assert "GET user:<id>" in advice.commands
    for text in [repr(advice), *(path.read_text() for path in tmp_path.iterdir())]:
        assert "secret" not in text and "x" * 20 not in text


def test_after_the_panel_everything_is_for_its_size_and_its_pick(advice, tmp_path):
    advice = replace(advice)
    panel = advice.what_if(report=tmp_path / "report.html")
    panel.slider.value, panel.saving.value = 100_000, "none"
    advice.save(tmp_path / "advice.json")
    loaded = keylab.load(tmp_path / "advice.json")
    report = (tmp_path / "report.html").read_text()
    for text in (panel.answer.value, report, repr(advice), advice._repr_html_(), repr(loaded)):
        assert "Pick Buckets for the least memory at 100k records" in text
        assert "capacity=100000)" in text and "crc32(id) % 1000" in text
        assert "% 10000" not in text and "1M records" not in text
        assert "The smallest ordinary layout is MsgpackString" in text
    assert loaded.table.bytes[0] == advice.value("JsonString", metric="bytes", size="100k")


def test_another_size_changes_the_capacity_and_no_name_that_looks_like_it():
    name, ttl = "a, capacity=7)", ", ttl=datetime.timedelta(days=1))"
    made = f"store = Buckets(r, Schema(({name!r},)), 'p:', capacity=1000{ttl}"
    rivals = made_up.result(made_up.run("Buckets"))
    advice = Advice(rivals.setup | {"commands": {"Buckets": made}}, rivals.runs)
    assert advice.commands == made
    assert advice.forecast("5M").commands == made.replace("=1000", "=5000000")


def test_a_layout_that_fails_quotes_no_value():
    rows = [{"id": 1, "card": "secret", "n": 2**70}]
    advice = keylab.advise(rows, layouts=[records.MsgpackString])
    assert "raised OverflowError" in repr(advice) and "secret" not in repr(advice)


def test_a_small_input_carries_its_error_and_the_whole_data_none(advice, unsized):
    assert (advice.table.bytes_high > advice.table.bytes * 1.02).all()
    assert "Give more rows" in " ".join(advice.notes)
    assert (unsized.table.bytes_high == unsized.table.bytes).all()
    later = unsized.with_constraints(size="1M").table
    assert (later.bytes_high > later.bytes).all()


@pytest.mark.parametrize("count", [30, 100, 1_000])
@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, shape: rng.uniform(0, 200, shape), 100),
        (lambda rng, shape: 100 * rng.lognormal(0, 1.5, shape), 100 * np.exp(1.5**2 / 2)),
        (lambda rng, shape: 100 * (1 + rng.pareto(1.5, shape)), 300),
    ],
    ids=["even", "lognormal", "pareto"],
)
def test_the_sampling_error_covers_95_percent_of_samples(draw, mean, count):
    covered = [
        abs(sizes.mean() - mean) <= margin([(1 / count, n) for n in sizes.tolist()], count, 0)
        for sizes in draw(np.random.default_rng(0), (400, count))
    ]
    assert np.mean(covered) >= 0.95


def test_memory_rises_with_size_from_the_measured_row(advice):
    measured = advice.result.measured_sizes[-1]
    sizes = [measured, measured + 100, 100_000, 10**6, 10**8]
    for layout in advice.table.layout:
        figures = [advice.result.value(layout, metric="bytes", size=size) for size in sizes]
        assert figures == sorted(figures)


def test_ids_are_as_long_as_they_would_be_at_each_size(new_server):
    rows = [{"id": n, "v": "x"} for n in range(1, 8_001)]
    options = {"prefix": "customer:", "layouts": [records.PlainValue]}
    small, large = keylab.advise(rows, **options), keylab.advise(rows, size="300M", **options)
    assert small.result.value("PlainValue", metric="bytes", size="300M") == pytest.approx(
        large.table.bytes[0], rel=0.01
    )
    size, store = (
        large.result.measured_sizes[0],
        records.PlainValue(new_server, records.Schema(("v",)), "customer:"),
    )
    real = bytes_of(new_server, store.bulk(((str(n + 1), {"v": "x"}) for n in range(size)), size))
    assert large.result.value("PlainValue", metric="bytes", size=size) == pytest.approx(
        real, rel=0.02
    )


def test_without_a_size_the_capacity_is_not_the_samples_count(unsized):
    assert "'customer:', capacity=1000000)" in unsized.commands
    notes = " ".join(unsized.notes)
    assert "assume no TTL" in notes
    assert "No size was given" in notes and "the ids are row numbers" in notes


def test_a_ttl_is_counted(unsized):
    rows = [{"owner": n * 7} for n in range(2_000)]
    ttl = timedelta(seconds=1)
    expiring = keylab.advise(rows, prefix="customer:", layouts=[records.PlainValue], ttl=ttl)
    assert expiring.table.bytes_per_record[0] > unsized.table.bytes_per_record[0] + 8
    assert "PX 1000" in expiring.commands


def test_the_report_names_its_file_and_ttl_and_the_printed_store_needs_no_import(r, tmp_path):
    (tmp_path / "<orders>.eu.csv").write_text("id,item\n1,lamp\n")
    options = {"layouts": records.PlainValue, "ttl": timedelta(days=30), "prefix": "order:"}
    advice = keylab.advise(tmp_path / "<orders>.eu.csv", **options)
    advice.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert "&lt;orders&gt;.eu.csv has" in report and "a TTL of 30 days" in report
    assert str(tmp_path) not in report
    scope = {"r": r, "records": records}
    exec(advice.commands.partition("\n")[0], scope)
    scope["store"].write(1, {"item": "lamp"})
    assert r.ttl("order:1") == pytest.approx(30 * 86_400, abs=100)


@pytest.mark.parametrize(
    ("typed", "share"), [("40", 0.4), ("40%", 0.4), ("0.5%", 0.005), ("100", 1), ("0", 0)]
)
def test_the_saving_is_a_percentage_with_or_without_its_sign(advice, typed, share):
    panel = replace(advice).what_if()
    panel.saving.value = typed
    assert panel.verdict.constraints.min_saving == share


def test_the_panel_says_what_to_do_about_a_saving_or_a_size_that_it_refuses(advice):
    panel = replace(advice).what_if()
    for typed, said in {"150%": "over 100%", "0.25": "could mean 25% or 0.25%"}.items():
        panel.saving.value = typed
        assert said in panel.answer.value and "Pick" not in panel.answer.value
    panel.saving.value, panel.size.value = "25%", "5k"
    assert "set SIZE" in panel.answer.value
    with pytest.raises(ValueError, match="from 0 to 1"):
        advice.verdict(min_saving=25)


def test_layouts_are_offered_where_they_apply():
    def offered(record):
        return {records.PlainValue, records.CompressedString} & {*records.Records([record]).layouts}

    assert offered({"a": 1}) == {records.PlainValue}
    assert offered({"a": 1, "b": "x" * 500}) == {records.CompressedString}


def test_dense_ids_with_no_fields_are_priced_as_a_real_load_takes(new_server):
    size = 100_000
    advice = keylab.advise(
        [{"id": 7_000_000 + 3 * n} for n in range(1_000)], size=size, prefix="{s}:"
    )
    table = advice.table.set_index("layout")
    assert advice.verdict().winners == ["Bitmap"]
    assert "SETBIT {s}:bits <id - the lowest id> 1" in advice.commands
    assert table.bytes["Buckets"] < table.bytes["OneSet"] / 2
    one_set = bytes_of(new_server, (("SADD", "ids", 7_000_000 + 3 * n) for n in range(size)))
    assert table.bytes["OneSet"] == pytest.approx(one_set, rel=0.02)
    bitmap = bytes_of(new_server, (("SETBIT", "bits", 3 * n, 1) for n in range(size)))
    assert table.bytes_low["Bitmap"] <= bitmap <= table.bytes_high["Bitmap"]
    assert advice.verdict(size="1.4B").winners == ["Bitmap"]  # three bits an id, in 2**32
    assert "refuses one over 512 MB" in advice.verdict(size="1.5B").losers["Bitmap"]


def test_ids_that_are_words_get_no_bitmap_and_with_a_ttl_a_key_each():
    words = [{"word": word} for word in ("apple", "pear", "plum")]
    advice = keylab.advise(words, key="word", size=2_000)
    assert list(advice.table.layout[advice.table.status == "ok"]) == [
        "KeyPerId",
        "OneSet",
        "Buckets",
    ]
    assert "apple" not in repr(advice)
    expiring = keylab.advise(words, key="word", ttl=timedelta(seconds=5))
    assert expiring.table.status.eq("ok").all() and "OneSet" not in set(expiring.table.layout)
    assert "SET record:<id> 1 PX 5000" in expiring.result.setup["commands"]["KeyPerId"]


def test_records_too_large_to_sample_are_refused_before_loading(monkeypatch):
    monkeypatch.setattr("keylab.servers.copies.free_memory", lambda: 10**9)
    with pytest.raises(keylab.TooBig, match="too large to measure"):
        keylab.advise([{"id": 1, "v": "x" * 5_000_000}], size="100k")


def test_the_forecast_meets_a_real_load():
    layouts = [records.JsonString, records.HashPerRecord, records.Buckets]
    for _, forecast, real in forecast_errors(52_000, layouts):
        assert forecast == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("count", [500, 30_000])
def test_one_huge_value_is_neither_lost_nor_multiplied(count):
    rows = [(str(n), {"text": "x" * (n % 40)}) for n in range(1, count + 1)]
    rows[count // 2][1]["text"] = Random(0).randbytes(count * 50).hex()
    size, schema = 60_000, records.Schema(("text",))
    advice = keylab.advise(
        [{"id": name, **record} for name, record in rows], size=size, layouts=[records.JsonString]
    )
    everything = ((str(n + 1), rows[n % count][1]) for n in range(size))
    with keylab.server() as r:
        real = measure_memory(
            r, lambda: stream(r, records.JsonString(r, schema).bulk(everything, size)), size
        )
    assert advice.table.bytes[0] == pytest.approx(real.total, rel=0.02)


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"ttl": 60}, {"max_memory": "much"}, {"prefix": None}, {"mix": {"get": 1}}],
)
def test_bad_arguments_are_refused_before_reading(options):
    with pytest.raises((TypeError, ValueError)):
        keylab.advise("no such file.csv", **options)


def test_the_advice_shows_python_that_makes_the_measured_store(r, advice):
    scope = {"r": r, "records": records}
    exec(advice.result.setup["commands"]["Buckets"].partition("\n")[0], scope)
    scope["store"].write(1, {"name": "Ka"})
    assert r.get("user:format") == b'records.Buckets/2 [["name","<b>io"],[]] buckets=10000'


def test_a_caching_client_is_told_every_key_that_a_read_depends_on(r, monkeypatch):
    store, told = records.KeyPerField(r, records.Schema(("a", "b"))), []
    store.write(1, {"a": "x", "b": "y"})
    send = r.execute_command
    monkeypatch.setattr(
        r, "execute_command", lambda *args, **kw: told.append(kw["keys"]) or send(*args, **kw)
    )
    assert store.read(1) == {"a": "x", "b": "y"}
    assert told == [["record:1:a", "record:1:b"]]
