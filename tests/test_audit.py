"""An audit's figures against the truth, its advice, and what it shows."""

import json
import random
import uuid
from dataclasses import replace

import pandas as pd
import pytest

import keylab
from keylab.auditing import changes
from keylab.auditing.chart import bars
from keylab.auditing.findings import from_saved
from keylab.auditing.keys import Item
from keylab.lab.loading import stream
from keylab.lab.memory import measure_memory
from keylab.results import files
from tests.benchmarks.audit_keyspace import WORDS, write
from tests.support import readable_dump

SECRETS = ["zorblat", "example.com", "Zk3pQ9xTr7Lm", "hush"]


def shop():
    dice = random.Random(0)
    for n in range(5_000):
        yield f"views:{n}", "string", 20_000 + n, None
    for n in range(1_500):
        fields = {"zorblat": "hush", "bio": "hush" * (25 if n % 3 == 0 else 5)}
        yield f"user:zorblat{n}@example.com", "hash", fields, None
    for n in range(30):
        yield f"<b>fans</b>:{n}", "set", dice.sample(range(10**7), 20 + 3_000 // (n + 1)), None
    for n in range(600):
        text = json.dumps({"hush": " ".join(dice.choices(WORDS, k=80))})
        yield f"page:{n}", "string", text, 3_600 if n else None
        yield f"rq:job:{uuid.UUID(int=dice.getrandbits(128))}", "string", text, None
    yield "token:Zk3pQ9xTr7Lm", "string", dice.randbytes(50_000), None


def cost(keys, config=None):
    with keylab.server(config) as r:
        return measure_memory(r, lambda: write(r, keys), 1).total


@pytest.fixture
def r():
    """A new server: on the shared one, other tests' clients would shrink under a reading."""
    with keylab.server() as server:
        yield server


@pytest.fixture(scope="module")
def shop_server():
    with keylab.server() as r:
        measure_memory(r, lambda: write(r, shop()), 1)  # settled, as in `cost`
        yield r


@pytest.fixture(scope="module", params=["dump", "live"])
def found(request, shop_server):
    return keylab.audit(readable_dump(shop_server) if request.param == "dump" else shop_server)


def test_the_families_add_up_to_used_memory(found):
    table = found.families.set_index("pattern")
    assert table["bytes"].sum() == pytest.approx(cost(shop()), rel=0.02)
    assert table["keys"].sum() == 7_731 and table["share"].sum() == pytest.approx(1)
    assert set(table.encodings["user:<email>"].split(", ")) == {"listpack", "hashtable"}
    assert table.ttl_share["page:<n>"] == 599 / 600
    assert table.largest_members["<b>fans</b>:<n>"] == 3_020
    assert found.family_of("views:99999") == found.family_of(b"views:1") == "views:<n>"


def test_the_settings_save_what_was_forecast(found):
    assert found.config == {"hash-max-listpack-value": "128", "set-max-intset-entries": "4096"}
    really = cost(shop()) - cost(shop(), found.config)
    assert found.config_saving == pytest.approx(really, rel=0.05)
    assert list(found.savings.kind[:2]) == ["setting", "setting"]
    assert "at the next restart" in repr(found)


def test_the_first_line_says_when_the_figures_are_for_another_program(found):
    other = replace(found, setup=found.setup._replace(source_version="Redis 6.2.14"))
    assert f" on {found.setup.measured_on}." in repr(other).splitlines()[0]
    assert found.setup.measured_on not in repr(found).splitlines()[0]


def test_a_large_key_that_is_not_named_can_be_found_and_given_a_row(r):
    r.set("zorblat", random.Random(0).randbytes(100_000))
    shown = repr(keylab.audit(r))
    assert "zorblat" not in shown and "--memkeys" in shown
    assert list(keylab.audit(r, patterns=["zorblat"]).families.pattern) == ["zorblat"]


def test_folding_saves_what_was_forecast(found):
    others = [key for key in shop() if not key[0].startswith("views:")]
    hashes = [
        (f"views:b{b}", "hash", {n: 20_000 + n for n in range(b, 5_000, 50)}, None)
        for b in range(50)
    ]
    [saved] = found.savings.query("pattern == 'views:<n>'").bytes_saved
    assert saved == pytest.approx(cost(shop()) - cost(others + hashes), rel=0.05)


def test_changes_that_overlap_are_not_added_up(found):
    pages = found.savings.query("pattern == 'page:<n>'")
    assert len(pages) > 1 and pages.in_total.sum() == 1
    assert found.config_saving < found.total_saving < found.savings.bytes_saved.sum()
    _, today, after = zip(*bars(found), strict=True)
    assert sum(today) - sum(after) == pytest.approx(found.total_saving, rel=0.03)


def test_a_frameworks_keys_are_named_and_left_alone(found):
    assert "rq:job:<uuid>" not in set(found.savings.pattern)
    assert "belong to RQ" in repr(found) and "page:<n>: no TTL on 1 of its keys" in repr(found)


def test_nothing_shown_or_saved_holds_a_value_or_a_variable_part(found, tmp_path):
    found.report(tmp_path / "report.html")
    found.save(tmp_path / "audit.json")
    page = (tmp_path / "report.html").read_text()
    shown = [page, (tmp_path / "audit.json").read_text(), repr(found), found._repr_html_()]
    shown += [found.families.to_csv(), found.savings.to_csv()]
    assert [secret for secret in SECRETS for text in shown if secret in text] == []
    assert "&lt;b&gt;fans" in page and "<b>" not in page + found._repr_html_()


def test_a_saved_audit_opens_whole(found, tmp_path):
    found.save(tmp_path / "audit.json")
    kind, content = files.read(tmp_path / "audit.json")
    opened = from_saved(content)
    pd.testing.assert_frame_equal(opened.families, found.families)
    pd.testing.assert_frame_equal(opened.savings, found.savings)
    assert kind == "audit" and repr(opened).replace(" (recorded)", "") == repr(found)
    assert opened.family_of("views:7") == "views:<n>"


def test_an_empty_or_lean_redis_has_nothing_to_change(r, tmp_path):
    empty = keylab.audit(r)
    empty.report(tmp_path / "report.html")
    assert repr(empty).startswith("It holds no keys.") and empty.families.empty
    r.mset({f"blob:{n}": random.Random(n).randbytes(1_000) for n in range(200)})
    lean = keylab.audit(r)
    assert "Nothing worth changing." in repr(lean)
    assert (lean.config, lean.total_saving, len(lean.savings)) == ({}, 0, 0)


def test_a_dumps_streams_are_priced_even_if_they_have_expired_since(r):
    def fill():
        stream(r, (("XADD", f"log:{n % 30}", "*", "line", n) for n in range(9_000)))
        r.pexpireat("log:0", 2**42 + 1)

    used = measure_memory(r, fill, 1).total
    path = readable_dump(r)
    then, now = ((2**bits + 1).to_bytes(8, "little") for bits in (40, 42))
    path.write_bytes(path.read_bytes().replace(now, then)[:-8] + bytes(8))  # with no checksum
    [row] = keylab.audit(path).families.itertuples()
    assert (row.pattern, row.type, row.keys, row.ttl_share) == ("log:<n>", "stream", 30, 1 / 30)
    assert row.bytes == pytest.approx(used, rel=0.03)


def test_what_cannot_be_priced_is_a_row_and_a_dumps_settings_are_given(r, monkeypatch):
    monkeypatch.setattr("keylab.auditing.dump_streams.MOST_MEMORY", 0)
    r.xadd("events", {"a": 1})
    r.hset("user:1", "bio", "x" * 100)
    config = {"hash-max-ziplist-value": 128, "requirepass": "hush"}
    found = keylab.audit(readable_dump(r), config=config)
    assert found.families[["pattern", "keys", "encodings"]].values.tolist() == [
        ["user:<n>", 1, "listpack"],
        ["(streams and module values)", 1, ""],
    ]
    assert "1 cannot be priced" in repr(found) and "hush" not in repr(found)
    with pytest.raises(ValueError, match="refuses"):
        keylab.audit(r, config={"hash-max-listpack-value": "lots"})


def test_keys_that_have_shrunk_are_priced_as_they_are(r):
    def shrunk():
        write(r, [(f"cart:{n}", "hash", {"a": 1, "b": "x" * 99}, None) for n in range(500)])
        for n in range(500):
            r.hdel(f"cart:{n}", "b")

    used = measure_memory(r, shrunk, 1).total
    found = keylab.audit(r)
    fresh = cost([(f"cart:{n}", "hash", {"a": 1}, None) for n in range(500)])
    assert found.families.bytes.sum() == pytest.approx(used, rel=0.05)
    assert found.savings.change[0] == "reload"
    assert found.total_saving == pytest.approx(used - fresh, rel=0.05)


def test_tables_and_strings_with_room_to_spare_are_priced_as_they_are(r):
    def fill():
        write(r, [(f"seen:{n}", "set", [f"m{i}" for i in range(4_000)], None) for n in range(5)])
        for n in range(5):
            r.srem(f"seen:{n}", *(f"m{i}" for i in range(3_000)))
            r.setbit(f"active:{n}", 7, 1)
            r.setbit(f"active:{n}", 800_000, 1)

    used = measure_memory(r, fill, 1).total
    assert keylab.audit(r).families.bytes.sum() == pytest.approx(used, rel=0.02)


def test_a_limit_is_not_raised_to_where_it_hurts(r, monkeypatch):
    write(
        r,
        [
            (f"top:{n}", "zset", {f"m{i}": i for i in range(size)}, None)
            for n, size in enumerate([200] * 20 + [4_000])
        ],
    )
    monkeypatch.setattr(
        "keylab.auditing.slowdown.Slowdown.added_us", property(lambda self: self.members / 10)
    )
    found = keylab.audit(r)
    assert found.config == {"zset-max-listpack-entries": "256"}
    assert "a higher limit would add" in found.savings.gives_up[0]


def test_a_rewrite_that_loses_data_is_not_offered(r, monkeypatch):
    def truncate(sample):
        def apply(items):
            return [item._replace(value=item.value[:1]) for item in items]

        return changes.Rewrite("truncate", "values", "", "", "", apply, list)

    monkeypatch.setattr("keylab.auditing.savings.CHANGES", [truncate])
    r.mset({f"blob:{n}": "x" * 1_000 for n in range(200)})
    assert keylab.audit(r).savings.empty


def hex_id(n):
    return uuid.UUID(int=n * 7**40 % 2**128).hex.encode()


def record(n):
    return json.dumps({"id": n, "about": " ".join(random.Random(n).choices(WORDS, k=40))}).encode()


EXAMPLES = {
    "fold_into_hashes": ("{<n>}:n", "string", lambda n: (b"{%d}:n" % n, b"1")),
    "compress_with_zlib": ("k:<n>", "list", lambda n: (b"k:%d" % n, [record(n), b"x"])),
    "compress_with_a_dictionary": (
        "k:<n>",
        "hash",
        lambda n: (b"k:%d" % n, {b"a": record(n), b"n": b"1"}),
    ),
    "pack_json": ("k:<n>", "string", lambda n: (b"k:%d" % n, record(n))),
    "shorter_names": ("customer:<n>:basket", "string", lambda n: (b"customer:%d:basket" % n, b"1")),
    "raw_ids_in_names": ("k:<hex>", "string", lambda n: (b"k:" + hex_id(n), b"1")),
    "raw_members": ("k:<n>", "zset", lambda n: (b"k:%d" % n, {hex_id(n): 1.0})),
    "shorter_fields": ("k:<n>", "hash", lambda n: (b"k:%d" % n, {b"display_name": b"%d" % n})),
    "sets_as_bitmaps": (
        "k:<n>",
        "set",
        lambda n: (b"k:%d" % n, [b"%d" % i for i in range(n % 9, 99)]),
    ),
    "store_once": ("k:<n>", "set", lambda n: (b"k:%d" % n, [b"x" * 99, b"%d" % (n % 3)])),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_change_shrinks_its_example_and_can_be_undone(name):
    pattern, kind, example = EXAMPLES[name]
    items = [Item(key, kind, value) for key, value in map(example, range(1_000))]
    limits = {"hash-max-listpack-entries": "128", "hash-max-listpack-value": "64"}
    rewrite = getattr(changes, name)(
        changes.Sample(pattern, kind, 1_000, 0, items, items, limits, False)
    )
    rewritten = rewrite.apply(items)
    assert size(rewritten) < size(items)
    assert {each.name: each.content for each in rewrite.undo(rewritten)} == {
        each.name: each.content for each in items
    }


def size(value):
    if isinstance(value, Item):
        return 16 + len(value.name) + size(value.value)
    if isinstance(value, dict):
        return size([*value, *value.values()])
    return (
        sum(map(size, value))
        if isinstance(value, list)
        else len(value)
        if isinstance(value, bytes)
        else 8
    )
