"""Record layouts keep off each other's data, follow a growing schema, and can be read out."""

from itertools import permutations

import pytest

import keylab
from keylab.jobs import activity, directory, records, reminders
from keylab.jobs.records import Buckets, HashPerRecord, JsonString, KeyPerField, PlainValue, Schema
from tests.support import snapshot, utc

LAYOUTS = records.Records.palette
MANY_FIELDS = [layout for layout in LAYOUTS if layout is not PlainValue]
KEY_PER_RECORD = [layout for layout in LAYOUTS if layout not in (Buckets, KeyPerField)]
NAME, OLD = Schema(("name",)), Schema(("name", "plan"))
NEW = Schema(("visits", "name", "plan"), frozenset({"visits"}))
KA = {"name": "Ka"}


def assert_refused(r, store, record_id=1):
    before = snapshot(r)
    for call in (
        lambda: store.write(record_id, {"name": "other"}),
        lambda: store.update_field(record_id, "name", "other"),
        lambda: store.delete(record_id),
    ):
        with pytest.raises(keylab.FormatError, match="prefix"):
            call()
        assert snapshot(r) == before


def as_version_1(r, layout):
    if layout is KeyPerField:
        r.set("record:format", "records.KeyPerField/1 tagged=0")
    elif layout is not Buckets:
        r.delete("record:format")


def test_another_layout_is_refused(r):
    for first, second in permutations(LAYOUTS, 2):
        r.flushall()
        first(r, NAME).write(1, KA)
        assert_refused(r, second(r, NAME))


def test_another_layout_is_refused_by_unmarked_records(r):
    for first, second in permutations(KEY_PER_RECORD, 2):
        if second is not PlainValue:  # to which any text is a value
            r.flushall()
            first(r, NAME).write(1, KA)
            as_version_1(r, first)
            assert_refused(r, second(r, NAME))
            for layout in (Buckets, KeyPerField):
                with pytest.raises(keylab.FormatError):
                    layout(r, NAME).write(1, KA)
            first(r, NAME).update_field(1, "name", "Lu")
            assert dict(first(r, NAME).items()) == {"1": {"name": "Lu"}}


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("layout", MANY_FIELDS)
def test_another_data_set_is_refused(r, layout, marked):
    layout(r, OLD).write(1, {"name": "Ka", "plan": "free"})
    if not marked:
        as_version_1(r, layout)
    assert_refused(r, layout(r, Schema(("name", "price"))))
    layout(r, OLD).write(2, KA)


def test_an_id_cannot_name_another_layouts_key(r):
    Buckets(r, NAME, capacity=1).write(1, KA)
    reminders.SortedSet(r, "app:pool:").visit(1, utc(2026, 1, 1))
    for record_id in ("bucket:0", "format"):
        assert_refused(r, HashPerRecord(r, NAME), record_id)
    assert_refused(r, JsonString(r, NAME, "app:pool:"), "due")
    outer = JsonString(r, NAME, "app:")
    outer.write("a:b", KA)
    for record_id in ("pool:due", "pool:format"):
        assert_refused(r, outer, record_id)
    assert dict(outer.items()) == {"a:b": KA}


def test_a_field_cannot_name_another_layouts_key(r):
    KeyPerField(r, NAME, "app:").write(1, KA)
    JsonString(r, NAME, "app:inner:").write("name", KA)
    assert_refused(r, KeyPerField(r, NAME, "app:"), "inner")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_id_works_and_is_read_out(any_client, layout):
    ids = ["format", "", "7", "a:b", "bucket:0", "{x}%7D", "é*"]
    store = layout(any_client, NAME, "r[1]:")
    store.expect(300)
    for record_id in ids:
        store.write(record_id, {"name": record_id})
    reader = layout(any_client, NAME, "r[1]:")
    assert sorted(reader.items()) == [(name, {"name": name}) for name in sorted(ids)]
    store.delete("format")
    assert store.read("format") is None and any_client.exists("r[1]:format")


@pytest.mark.parametrize("layout", KEY_PER_RECORD)
def test_an_unmarked_record_called_format_is_kept(r, layout):
    layout(r, NAME).write(1, KA)
    r.rename("record:1", "record:format")
    store = layout(r, NAME)
    store.write(2, KA)
    store.update_field("format", "name", "Lu")
    assert dict(store.items()) == {"format": {"name": "Lu"}, "2": KA}
    store.delete("format")
    store.write("format", KA)
    assert layout(r, NAME).read("format") == KA


@pytest.mark.parametrize("old_schema", [NAME, OLD])
@pytest.mark.parametrize("layout", MANY_FIELDS)
def test_old_and_new_schemas_side_by_side(r, layout, old_schema):
    old, new = layout(r, old_schema), layout(r, NEW)
    old.write(1, KA)
    old.write(2, KA)
    assert new.read(1) == KA and new.read_field(1, "visits") is None
    new.update_field(1, "visits", 3)
    old.update_field(1, "name", "Lu")
    assert dict(new.items()) == {"1": {"name": "Lu", "visits": 3}, "2": KA}
    assert old.read(1)["name"] == layout(r, old_schema).read(1)["name"] == "Lu"
    old.delete(1)
    assert new.read(1) is None


@pytest.mark.parametrize("marked", [True, False])
def test_an_older_client_deletes_and_replaces_the_newer_field_too(r, marked):
    old, new = KeyPerField(r, OLD), KeyPerField(r, NEW)
    old.write(0, KA)
    for record_id in (1, 2):
        new.write(record_id, {"name": "Ka", "plan": "free", "visits": 3})
    if not marked:
        as_version_1(r, KeyPerField)
    old.delete(1)
    old.write(2, KA)
    assert dict(new.items()) == {"0": KA, "2": KA}


def test_buckets_gain_fields_past_a_short_array(r):
    wide = Schema(("name", *(f"f{number}" for number in range(20))))
    Buckets(r, NAME).write(1, {"name": "\u0710"})  # its first byte is also that of a long array
    Buckets(r, wide).write(2, {"f19": "x"})
    assert dict(Buckets(r, wide).items()) == {"1": {"name": "\u0710"}, "2": {"f19": "x"}}
    with pytest.raises(keylab.FormatError, match="text and JSON"):
        Buckets(r, Schema(("name",), frozenset({"name"}))).read(1)


def test_two_clients_add_fields_at_once():
    widest = Schema(("name", "plan", "visits", "email"), frozenset({"visits"}))
    clients = [
        lambda r: Buckets(r, NEW).update_field(1, "visits", 3),
        lambda r: Buckets(r, widest).update_field(1, "email", "k@example.org"),
    ]

    def both_kept(r, results):
        assert Buckets(r, widest).read(1) == {**KA, "visits": 3, "email": "k@example.org"}

    def setup(r):
        Buckets(r, OLD).write(1, KA)

    assert keylab.explore(setup, clients, both_kept, max_schedules=150).failures == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_version_1_records_can_be_deleted_at_maxmemory(r, layout):
    layout(r, NAME).write(1, KA)
    as_version_1(r, layout)
    r.config_set("maxmemory", 1)
    try:
        layout(r, NAME).delete(1)
    finally:
        r.config_set("maxmemory", 0)
    assert layout(r, NAME).read(1) is None


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_guards_cost_a_write_no_round_trip(r, layout):
    store = layout(r, NAME)
    store.write(1, KA)
    assert keylab.trace(r, store.write, 2, KA).round_trips == 1
    assert keylab.trace(r, store.delete, 3).round_trips == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_id_costs_a_write_more_than_two_round_trips(r, layout):
    store = layout(r, NAME)
    store.write(1, KA)
    for record_id in ("2026-01-02T10:20:30", "00:1b:44:11:3a:b7", "::", "a:" * 200, "format"):
        assert keylab.trace(r, store.write, record_id, KA).round_trips <= 2
        assert keylab.trace(r, store.delete, "x" + record_id).round_trips <= 2
        assert store.read(record_id) == KA
    assert keylab.trace(r, store.write, "00:1b:44:11:3a:b8", KA).round_trips == 1


@pytest.mark.parametrize("inner", ["00:", "00:1b:44:", "00:1b:44:11:3a:"])
@pytest.mark.parametrize("layout", [*KEY_PER_RECORD, KeyPerField])
def test_an_id_is_refused_at_whichever_colon_it_reaches_another_data_set(r, layout, inner):
    layout(r, NAME).write(1, KA)
    r.sadd("record:00:1b:format", "a key of another type is no mark")
    reminders.SortedSet(r.connect(), "record:" + inner).visit(1, utc(2026, 1, 1))
    store = layout(r.connect(decode_responses=True), NAME)
    r.set("record:01:format", b"\xff nor are other bytes")
    assert_refused(r, store, "00:1b:44:11:3a:b7")
    store.write("01:1b:44:11:3a:b7", KA)


def test_the_prefixes_that_a_writer_remembers_are_bounded(r, monkeypatch):
    monkeypatch.setattr("keylab.formats.MOST_REMEMBERED", 10)
    store = JsonString(r, NAME)
    for number in range(30):
        store.write(f"{number}:a:b", KA)
    assert len(store._marks) <= 12


def test_a_prefix_that_was_free_is_looked_at_again(r, monkeypatch):
    monkeypatch.setattr("keylab.formats.TRUST_SECONDS", 0)
    outer = JsonString(r, NAME, "app:")
    outer.write("pool:1", KA)
    assert dict(outer.items()) == {"pool:1": KA}
    reminders.SortedSet(r, "app:pool:").visit(1, utc(2026, 1, 1))
    assert_refused(r, outer, "pool:due")


@pytest.mark.parametrize(
    ("start", "call"),
    [
        ("user:", lambda r: activity.Indexed(r, "app:").like(0)),
        ("user:", lambda r: activity.Indexed(r, "app:").forget(0)),
        ("person:", lambda r: directory.Directory(r, "app:").add(0, "Other", "Name", "nurse")),
        ("job:", lambda r: directory.Directory(r, "app:").add(0, "Other", "Name", "nurse")),
        ("bucket:", lambda r: Buckets(r, NAME, "app:", capacity=1).write("name", {"name": "x"})),
        ("bucket:", lambda r: Buckets(r, NAME, "app:", capacity=1).delete("name")),
    ],
)
def test_a_layout_keeps_off_records_that_lie_where_its_own_keys_go(r, start, call):
    store = HashPerRecord(r, NAME, "app:" + start)
    store.write(0, KA)
    before = snapshot(r)
    with pytest.raises(keylab.FormatError, match=f"app:{start}"):
        call(r)
    assert snapshot(r) == before


@pytest.mark.parametrize("outer", [JsonString, KeyPerField])
def test_buckets_do_not_take_a_record_for_a_bucket(r, outer):
    outer(r, NAME, "app:").write("in:bucket:0", KA)
    before = snapshot(r)
    with pytest.raises(keylab.FormatError, match="not a record of Buckets"):
        Buckets(r, NAME, "app:in:").write(1, KA)
    assert snapshot(r) == before


def test_a_value_that_looks_like_a_mark_hides_no_record(r):
    store, record = KeyPerField(r, Schema(("format",))), {"format": "image/2 quality=80"}
    store.write(7, record)
    assert list(store.items()) == [("7", record)]
