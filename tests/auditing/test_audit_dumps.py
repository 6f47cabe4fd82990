"""Dumps: each sound form is read, an unknown one is named, and a damaged one is refused."""

import gzip
import random
import re
import shutil
import struct
from contextlib import closing

import pytest

import keylab
from keylab.auditing.sources.dump import packed, rdb
from keylab.auditing.sources.live.server import Live
from keylab.servers.dump_files import CRC
from keylab.servers.wire import pack
from tests.auditing.test_audit_sources import contents, every_type, keys_of, opened
from tests.keyspaces import first_paragraph, ms_ago
from tests.support import dump_of, wait_until


def signed(body):
    return body + struct.pack("<Q", CRC.calc(body))


def test_a_ziplist_is_unpacked():
    entries = b"\0\x02hi" + b"\x04\xf6" + b"\x02\xfe\xff" + b"\x03\x41\x2c" + b"x" * 300
    entries += b"\xfe\x2f\x01\0\0\xf0\x40\x42\x0f"
    assert list(packed.ziplist(bytes(10) + entries + b"\xff")) == [
        b"hi", b"5", b"-1", b"x" * 300, b"1000000"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("size", "ending"),
    [
        (16_382, b"\x7f\xfe"),
        (16_383, b"\x7f\xff"),  # as Valkey 9.1 writes it
        (16_383, b"\0\xff\xff"),  # as Redis 8.6 does
        (16_384, b"\x01\x80\x80"),
        (2_097_151, b"\x7f\xff\xff"),
        (2_097_151, b"\0\xff\xff\xff"),
    ],
)
def test_a_listpacks_entry_may_end_with_either_form_of_its_size(size, ending):
    value = b"y" * (size - 5)
    entry = b"\xf0" + struct.pack("<I", len(value)) + value + ending
    assert list(packed.listpack(bytes(6) + entry + b"\0\x01" + b"\xff")) == [value, b"0"]


def test_values_around_that_size_are_read_from_this_servers_dump():
    with keylab.server({"list-max-listpack-size": -5, "stream-node-max-bytes": 0}) as r:
        for length in range(16_376, 16_381):
            r.rpush(f"list:{length}", "a", "y" * length, "z")
            r.xadd("stream", {"field": "y" * length})
        assert contents(opened(dump_of(r))) == contents(Live(r))


def test_the_base_of_an_append_only_folder_is_said_to_lack_later_writes(tmp_path):
    with keylab.server({"appendonly": True}) as r:
        r.mset({f"early:{n}": n for n in range(50)})
        r.bgrewriteaof()
        wait_until(lambda: not r.info("persistence")["aof_rewrite_in_progress"])
        r.mset({f"later:{n}": n for n in range(500)})
        [base] = r.process.folder.glob("appendonlydir/*.base.rdb")
        with pytest.raises(keylab.FormatError, match=r"is a folder.*lacks the later writes"):
            keylab.audit(base.parent)
        found = keylab.audit(shutil.copy(base, tmp_path / "renamed.rdb"))
        assert not opened(dump_of(r)).facts.blind_spots
        assert opened(dump_of(r).rename(tmp_path / "appendonly.aof.3.base.rdb")).facts.blind_spots
    assert found.families["keys"].tolist() == [50]
    assert "every later write is missing" in first_paragraph(found)


def without_streams(monkeypatch, r):
    """A dump with a type that keylab does not know, as those of later releases will have."""
    for forms in (rdb.FORMS, rdb.VALKEY_FORMS):
        for code in [code for code, form in forms.items() if form.type == "stream"]:
            monkeypatch.delitem(forms, code)
    return dump_of(r)


def test_a_type_that_only_the_server_knows_is_read_through_it(r, monkeypatch):
    every_type(r)
    r.pexpireat("stream", 2**42 + 1)
    live, path = contents(Live(r)), without_streams(monkeypatch, r)
    then, now = ((2**bits + 1).to_bytes(8, "little") for bits in (40, 42))
    path.write_bytes(signed(path.read_bytes().replace(now, then)[:-8]))  # it has expired since
    with closing(opened(path)) as dump:
        assert contents(dump) == live
    with closing(opened(path)) as dump:
        [expiry] = [key.expiry for key in keys_of(dump) if key.name == b"stream"]
    assert expiry == pytest.approx(2**40 / 1_000, abs=5)


def test_where_no_server_can_load_it_the_audit_says_what_it_read(r, monkeypatch):
    r.mset({f"k:{n}": n for n in range(50)})
    r.connect(db=1).xadd("stream", {"a": 1})
    path = without_streams(monkeypatch, r)
    path.write_bytes(signed(path.read_bytes()[:6] + b"099" + path.read_bytes()[9:-8]))
    monkeypatch.setattr("keylab.servers.copies.free_memory", lambda: 0)
    found = keylab.audit(path)
    headline = first_paragraph(found)
    assert found.families["keys"].sum() == 50 and "Only a part of the dump" in headline
    assert re.search(r"type or opcode \d+,", headline)
    assert f"program of {found.setup.source_version} with binary=" in " ".join(found.notes)
    assert "binary=" not in headline  # which a report has too


@pytest.mark.parametrize(("version", "code"), [(12, 107), (12, 22), (9, 30), (13, 243), (14, 28)])
@pytest.mark.parametrize("checksum", [signed, lambda body: body + bytes(8)])
def test_a_record_that_nothing_here_knows_is_named_and_not_called_damaged(
    tmp_path, version, code, checksum
):
    body = b"REDIS%04d\xfe\0%c\x01k\x3f\xff" % (version, code)
    (path := tmp_path / "dump.rdb").write_bytes(checksum(body))
    with pytest.raises(keylab.FormatError, match=f"type or opcode {code},") as raised:
        keylab.audit(path)
    assert "damaged" not in str(raised.value)


def test_the_sorted_sets_of_redis_3_are_read_through_the_server(tmp_path):
    body = b"REDIS0006\xfe\0\x03\x03top\x01\x01a\x031.5\xff"
    (path := tmp_path / "dump.rdb").write_bytes(signed(body))
    assert contents(opened(path))[0, b"top"][0] == [(b"a", 1.5)]


@pytest.mark.parametrize("checksum", ["yes", "no"])
@pytest.mark.parametrize(
    ("tail", "is_partial"),
    [
        (b"0123456789abcdef0123456789abcdef01234567", False),  # as `redis-cli --rdb -` leaves it
        (pack((b"SELECT", b"0")) + pack((b"SET", b"later", b"\xff" + bytes(8))), True),
        (b"#TS:1700000000\r\n" + pack((b"SELECT", b"0")), True),
    ],
)
def test_what_follows_the_checksum_is_no_damage(tmp_path, checksum, tail, is_partial):
    with keylab.server({"rdbchecksum": checksum, "rdbcompression": "no"}) as r:
        r.mset({f"k:{n}": b"\xff12345678*2\r\n$" for n in range(50)})  # like the end of a dump
        (path := tmp_path / "dump.rdb").write_bytes(dump_of(r).read_bytes() + tail)
    found = keylab.audit(path)
    assert found.families["keys"].tolist() == [50]
    assert ("append-only file" in first_paragraph(found)) == is_partial
    assert any("no checksum" in note for note in found.notes) == (checksum == "no")


def test_a_modules_values_are_counted_and_not_priced(tmp_path):
    value = b"\x81" + bytes(8) + b"\x02\x07" + b"\x04" + bytes(8) + b"\x05\x02{}" + b"\0"
    body = b"REDIS0010\xfe\0" + b"\x07\x05doc:1" + value + b"\0\x01k\x01v" + b"\xff"
    (path := tmp_path / "dump.rdb").write_bytes(signed(body))
    found = keylab.audit(path)
    assert found.families[["pattern", "basis"]].values.tolist() == [
        ["k", "reported"], ["doc:<n>", "not priced"]
    ]  # fmt: skip
    assert "cannot be priced" in found.summary


def test_keys_that_have_expired_since_the_dump_still_count(r):
    r.set("brief", 1, px=60_000)
    path = dump_of(r)
    deadline = r.pexpiretime("brief").to_bytes(8, "little")
    path.write_bytes(
        signed(path.read_bytes().replace(deadline, (10**12).to_bytes(8, "little"))[:-8])
    )
    with closing(opened(path)) as dump:
        assert [(key.name, key.expiry) for key in keys_of(dump)] == [(b"brief", 10**9)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: whole[:-3], "cut short"),
        (lambda whole: whole[:9], "cut short"),
        (lambda whole: whole.replace(b"k77", b"k78"), "checksum is wrong"),
        (lambda whole: whole[:200] + b"\xff" + bytes(8), "cut short"),
        (lambda whole: gzip.compress(whole)[:-20], "gzip file that is cut short"),
        (lambda whole: b"", "not a Redis dump"),
        (lambda whole: b"id,name\n1,a\n", "not a Redis dump"),
    ],
)
def test_a_bad_file_gets_one_line(r, tmp_path, spoil, message):
    r.mset({f"k{n}": n for n in range(100)})
    (path := tmp_path / "dump.rdb").write_bytes(spoil(dump_of(r).read_bytes()))
    with pytest.raises(keylab.FormatError, match=message):
        contents(opened(path))


def mutations(whole, count, seed):
    """Copies of a dump without its checksum, each with a few bytes changed, added or lost."""
    dice, whole = random.Random(seed), whole[:-8]
    markers = [0x00, 0x3F, 0x7F, 0x80, 0x81, 0x82, 0xC0, 0xC3, 0xC5, 0xF0, 0xFB, 0xFE, 0xFF]
    for _ in range(count):
        at = dice.randrange(9, len(whole) - 1)
        new = dice.choice(
            [b"", dice.randbytes(1), dice.randbytes(4), bytes([dice.choice(markers)])]
        )
        yield (
            whole[:at]
            + new
            + whole[at + dice.choice([len(new), len(new), 1]) : -1]
            + b"\xff"
            + bytes(8)
        )


@pytest.fixture(scope="module")
def small_dump():
    """Every type, with little text, so that most bytes are structure."""
    with keylab.server({"hash-max-listpack-entries": 4, "zset-max-listpack-entries": 4}) as r:
        for size in (3, 6):
            r.hset(f"hash:{size}", mapping={f"f{n}": n * 999 for n in range(size)})
            r.zadd(f"zset:{size}", {f"m{n}": ms_ago(n) for n in range(size)})
            r.rpush(f"list:{size}", *range(size), "ab" * 10 * size)
        r.sadd("numbers", 1, 70_000)
        r.sadd("words", "one", "two")
        r.mset({"text": "abc" * 30, "number": 70_000})
        r.hset("bull:q:1", mapping={"data": "{}", "finishedOn": ms_ago(30)})
        for n in range(5):
            r.xadd("stream", {"a" if n % 3 else "b": n}, f"{ms_ago(30 - n)}-0")
        r.xgroup_create("stream", "group", 0)
        r.xreadgroup("group", "consumer", {"stream": ">"}, count=2)
        r.connect(db=7).set("text", "elsewhere", ex=3_600)
        return dump_of(r).read_bytes()


def test_the_reader_refuses_damage_or_reads_a_likely_dump(small_dump, tmp_path, monkeypatch):
    monkeypatch.setattr("keylab.servers.copies.free_memory", lambda: 0)  # a server is slow to start
    refused = 0
    for damaged in mutations(small_dump, 1_000, seed=0):
        (path := tmp_path / "dump.rdb").write_bytes(damaged)
        try:
            with closing(opened(path)) as dump:
                keys = keys_of(dump)
                list(dump.read(keys))
        except keylab.FormatError:
            refused += 1
        else:
            assert len(keys) >= 13 and all(0 < key.weight < 100_000 for key in keys), damaged
    assert 300 < refused < 950


def test_a_whole_audit_of_a_damaged_dump_gives_a_refusal_or_likely_figures(small_dump, tmp_path):
    refused = 0
    for damaged in mutations(small_dump, 10, seed=1):
        (path := tmp_path / "dump.rdb").write_bytes(damaged)
        try:
            found = keylab.audit(path)
        except keylab.FormatError:
            refused += 1
        else:
            assert 0 < found.total_bytes < 100_000 and "no keys" not in repr(found), damaged
    assert 0 < refused < 10


def test_a_value_that_no_server_takes_is_damage(tmp_path):
    body = b"REDIS0010\xfe\0\x05\x01z\x01\x01a" + struct.pack("<d", float("nan")) + b"\xff"
    (path := tmp_path / "dump.rdb").write_bytes(body + bytes(8))
    with pytest.raises(keylab.FormatError, match="damaged"):
        keylab.audit(path)


def test_gzipped_shards_are_read_together_and_the_same_data_twice_is_refused(r, tmp_path):
    paths = [tmp_path / f"{shard}.rdb.gz" for shard in "ab"]
    for shard, path in enumerate(paths):
        r.flushall()
        r.mset({f"user:{n}": n for n in range(shard, 200, 2)})
        path.write_bytes(gzip.compress(dump_of(r).read_bytes()))
    found = keylab.audit(paths)
    assert found.families[["pattern", "keys"]].values.tolist() == [["user:<n>", 200]]
    with pytest.raises(keylab.FormatError, match="has the keys of another"):
        keylab.audit([*paths, shutil.copy(paths[0], tmp_path / "c.rdb.gz")])
