"""Data as each version lays it out. It must keep opening: add cases here, and change none."""

from datetime import timedelta

import keylab
from keylab.jobs import activity, directory, records, reminders, timers
from tests.support import ROOT, utc

FEBRUARY = utc(2026, 2, 1)


def write(r, commands):
    for command in commands.strip().splitlines():
        r.execute_command(*(word.replace("~", " ") for word in command.split()))


def test_sorted_set(r):
    write(
        r, "SET reminders:format reminders.SortedSet/1~shards=0 \n ZADD reminders:due 1769904000 42"
    )
    assert reminders.SortedSet(r).due_at(42) == FEBRUARY


def test_shards(r):
    write(
        r,
        """
        SET reminders:format reminders.SortedSet/1~shards=2
        ZADD reminders:{11}:due 1769904000 4
        ZADD reminders:{13}:due 1769904000 1
    """,
    )
    assert [reminders.SortedSet(r).due_at(user) for user in (1, 4)] == [FEBRUARY] * 2


def test_reminder_buckets(r):
    write(
        r,
        """
        SET b:format reminders.Buckets/1~shards=0
        HSET b:size users 3 buckets 3
        ZADD b:index 1769904000 0 1769904000 1 1769904000 2
        ZADD b:0 1769904000 40
        ZADD b:1 1769904000 42
        ZADD b:2 1769904000 41
    """,
    )
    pool = reminders.Buckets(r, "b:")
    assert [pool.due_at(user) for user in sorted(pool.claim_due(FEBRUARY))] == [utc(2026, 3, 1)] * 3


def test_activity(r):
    write(
        r,
        """
        SET activity:format activity.Indexed/1~shards=0
        ZADD activity:logins 1769904000000 42
        HSET activity:user:42 likes 3
    """,
    )
    assert activity.Indexed(r).profile(42, FEBRUARY) == {"last_login": FEBRUARY, "likes": 3}


def test_scheduler(r):
    write(
        r,
        """
        SET timers:format timers.Scheduler/1~shards=0
        ZADD timers:due 1769904030000 report
        HSET timers:tasks report 3600000~1769904000000~timers:claim:0
    """,
    )
    clock = timers.Scheduler(r)
    assert (clock.interval("report"), clock.claim().due) == (timedelta(hours=1), FEBRUARY)


def test_write_behind(r):
    write(
        r,
        """
        SET likes:format timers.WriteBehind/1~shards=0
        HSET likes:counts 42 2
        ZADD likes:idle 1769904000000 42
        HSET likes:batch 42 5
        HSET likes:stream id abc batch 1769904000000000
    """,
    )
    likes = timers.WriteBehind(r, timers.LikesTable(":memory:"), clock=lambda: FEBRUARY)
    likes.flush()
    assert likes.counts("42") == (7, 0)


def test_write_behind_2(r):
    write(
        r,
        """
        SET likes:format timers.WriteBehind/2~shards=0
        HSET likes:counts 42 7~0123456789abcdef
        ZADD likes:idle 1769904000000 42
    """,
    )
    table = timers.LikesTable(":memory:")
    table.add({"42": 5}, ("8fc099f4a203da48867d55df23b66b9e", 5))
    assert timers.WriteBehind(r, table).counts("42") == (5, 2)


def test_marked_records(r):
    schema = records.Schema(("n", "name", "new"), frozenset({"n"}))
    write(
        r,
        """
        SET json:format records.JsonString/1~[["name","n"],["n"]]
        SET json:format\0 {"name":"Ka","n":1}
        SET keys:format records.KeyPerField/2~[["name","n"],["n"]]~tagged=0
        MSET keys:7:name Ka keys:7:n 1
        SET buckets:format records.Buckets/2~[["name","n","new"],["n"]]~buckets=1
    """,
    )
    r.hset("buckets:bucket:0", mapping={"7": b"\x92\xa2Ka\x01", "8": "Lu"})
    ka = {"name": "Ka", "n": 1}
    assert dict(records.JsonString(r, schema, "json:").items()) == {"format": ka}
    assert dict(records.KeyPerField(r, schema, "keys:").items()) == {"7": ka}
    assert dict(records.Buckets(r, schema, "buckets:").items()) == {"7": ka, "8": {"name": "Lu"}}


def test_directory(r):
    write(
        r,
        """
        SET directory:format directory.Directory/1~shards=0
        HSET directory:person:7 national_code 7 first_name Ka last_name Rive job nurse
        SADD directory:job:nurse 7
    """,
    )
    assert directory.Directory(r).by_job("nurse") == [
        {"national_code": "7", "first_name": "Ka", "last_name": "Rive", "job": "nurse"}
    ]


def test_records(r):
    schema = records.Schema(("name", "n", "gone"), frozenset({"n"}))
    write(
        r,
        """
        SET json:7 {"name":"Ka","n":1}
        HSET hash:7 name Ka n 1
        SET keys:format records.KeyPerField/1~tagged=0
        MSET keys:7:name Ka keys:7:n 1
        SET buckets:format records.Buckets/1~[["name","n","gone"],["n"]]~buckets=10
    """,
    )
    r.set("msgpack:7", b"\x82\xa4name\xa2Ka\xa1n\x01")
    r.set("zlib:7", bytes.fromhex("789cab56ca4bcc4d55b252f24e54d251ca53b232ac050038690551"))
    r.hset("buckets:bucket:6", "7", b"\x93\xa2Ka\x01\xc7\x00\x00")
    prefixes = ["json:", "msgpack:", "keys:", "zlib:", "hash:", "buckets:"]
    for layout, prefix in zip(records.Records.palette, prefixes, strict=False):
        assert layout(r, schema, prefix).read(7) == {"name": "Ka", "n": 1}


def test_saved_results():
    result, curves = (
        keylab.load(ROOT / f"tests/format-1/{kind}.json") for kind in ("result", "curves")
    )
    assert result.value("Lean", "read") == 100 and result.verdict(goal="memory").winners == ["Lean"]
    assert curves.value("Lean") == 5_100
    assert result.plot()._repr_png_() and curves.plot()._repr_png_()
