import json
from datetime import timedelta
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keylab
from keylab.advice.ids import IdPattern
from keylab.experiments import records as experiments
from keylab.jobs import records
from keylab.lab.loading import stream
from keylab.lab.memory import measure_memory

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


@pytest.mark.parametrize("layout", [each for each in MANY_FIELDS if each.expires])
def test_an_update_keeps_the_ttl_and_keys_start_with_prefix_and_id(r, layout):
    store = layout(r, SCHEMA, "user:", ttl=timedelta(hours=1))
    store.write(7, {"text": "x"})
    store.update_field(7, "c", 1)
    store.update_field(8, "c", 1)
    assert store.read(7) == {"text": "x", "c": 1}
    keys = set(r.scan_iter()) - {b"user:format"}
    assert all(key.startswith(b"user:7") and r.ttl(key) > 3_500 for key in keys)
    assert len(set(map(r.pexpiretime, keys))) == 1


def test_buckets_follow_the_stored_count_and_refuse_another_schema(r):
    records.Buckets(r, SCHEMA, capacity=500).write("a", {"text": "x"})
    assert records.Buckets(r, SCHEMA, capacity=10**6).read("a") == {"text": "x"}
    with pytest.raises(keylab.FormatError, match="the same layout and schema"):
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
        {"id": n, "name": f"n{n}", "<b>io": "x" * (100 if n % 4 == 0 else 5)} for n in range(1, 201)
    ]
    return keylab.advise(rows, size="1M", prefix="user:")


def test_the_advice(advice):
    table = advice.table.set_index("layout")
    assert list(table.index) == [
        "JsonString",
        "MsgpackString",
        "KeyPerField",
        "HashPerRecord",
        "Buckets",
    ]
    assert table.bytes["KeyPerField"] > table.bytes["MsgpackString"] > 50_000_000
    assert (table[[f"{operation}_us" for operation in records.Records.operations]] > 0).all(
        axis=None
    )
    assert advice.verdict().winners == [table.bytes.idxmin()]
    assert advice.verdict(max_memory="1MB").winners == []
    assert "user:" in advice.commands and "n1" in advice.commands
    assert advice.result.measured_sizes[-1] <= 10_000


def test_it_names_the_cliff_and_what_raising_the_limit_does(advice):
    notes = " ".join(advice.notes)
    assert "'<b>io' is in 25% of records" in notes
    assert "HashPerRecord hashtable + listpack" in notes
    assert "With hash-max-listpack-value 128, HashPerRecord goes from" in notes
    assert "<b>io" not in advice._repr_html_()


def test_saved_advice_keeps_its_findings(advice, tmp_path):
    advice.save(tmp_path / "advice.json")
    keylab.load(tmp_path / "advice.json").report(tmp_path / "report.html")
    assert "25% of records" in (tmp_path / "report.html").read_text()


def test_a_ttl_is_counted_and_rules_out_buckets():
    rows, layouts = (
        [{"id": n, "owner": n * 7} for n in range(300)],
        [records.PlainValue, records.Buckets],
    )
    lasting, expiring = (
        keylab.advise(rows, layouts=layouts, ttl=ttl) for ttl in (None, timedelta(seconds=1))
    )
    assert expiring.table.bytes_per_record[0] > lasting.table.bytes_per_record[0] + 8
    assert expiring.verdict().losers == {"Buckets": "is left out: cannot expire a single record"}
    assert "SET record:0 0 PX 1000" in expiring.commands


def test_layouts_are_offered_where_they_apply():
    def offered(row):
        return set(records.Records(records.job.Sample([("", row)], "id")).layouts) & {
            records.PlainValue,
            records.CompressedString,
        }

    assert offered({"id": 1, "a": 1}) == {records.PlainValue}
    assert offered({"id": 1, "a": 1, "b": "x" * 500}) == {records.CompressedString}


def test_ids_grow_also_in_a_forecast_for_another_size():
    rows, options = (
        [{"id": n, "v": "x"} for n in range(1, 2_001)],
        {"prefix": "customer:", "layouts": [records.PlainValue]},
    )
    small, large = keylab.advise(rows, **options), keylab.advise(rows, size="300M", **options)
    assert small.result.value("PlainValue", metric="bytes", size="300M") == pytest.approx(
        large.table.bytes[0], rel=0.01
    )


def test_records_too_large_to_sample_are_refused_before_loading(monkeypatch):
    monkeypatch.setattr("keylab.lab.machine.free_memory", lambda: 10**9)
    with pytest.raises(keylab.TooBig, match="too large to measure"):
        keylab.advise([{"id": 1, "v": "x" * 5_000_000}], size="100k")


def test_the_forecast_meets_a_real_load():
    errors = experiments.forecast_errors(
        [200_000], [records.JsonString, records.HashPerRecord, records.Buckets]
    )
    assert errors.table.y.max() < 0.02


@pytest.mark.parametrize("count", [500, 30_000])
def test_one_huge_value_is_neither_lost_nor_multiplied(count):
    rows = [(str(n), {"text": "x" * (n % 40)}) for n in range(1, count + 1)]
    rows[count // 2][1]["text"] = Random(0).randbytes(count * 50).hex()
    size, schema = 120_000, records.Schema(("text",))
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
