"""Dumps and running servers: every key is seen, and nothing is written or given away."""

import time
import traceback
from contextlib import closing

import fakeredis
import pytest
import redis

import keylab
from keylab.auditing.dumps import Dump
from keylab.auditing.keys import Key
from keylab.auditing.lines import COMMANDS, Line, Pace
from keylab.auditing.live import Live, from_url
from keylab.lab.loading import stream
from keylab.lab.memory import bytes_of
from keylab.layout import batched
from tests.support import readable_dump

READER = ["on", ">s3cret", "~*", "+@read", "+@connection", "+info"]


def keys_of(source):
    return [Key(place, *entry) for place, page in source.entries() for entry in page]


def contents(source):
    with closing(source):
        return {
            (key.place.db, key.name): item.content for key, item in source.read(keys_of(source))
        }


def test_both_sources_read_the_same_values_from_every_database(r):
    r.set("text", b"\xff" * 100_000)
    r.set("empty", "")
    r.rpush("list", *range(1_000))
    r.sadd("set", *(f"m{n}" for n in range(1_000)))
    r.hset("hash", mapping=dict.fromkeys(range(1_000), "v"))
    r.zadd("zset", {"low": "-inf", **{n: n / 3 for n in range(1_000)}})
    r.connect(db=7).set("text", "elsewhere")
    live = contents(Live(r.connect(db=7, decode_responses=True, protocol=3)))
    assert live == contents(Dump(readable_dump(r)))
    assert len(live) == 7 and live[7, b"text"] == b"elsewhere" and len(live[0, b"zset"]) == 1_001


def test_keys_that_have_expired_since_the_dump_still_count(r):
    r.set("brief", 1, px=60_000)
    path = readable_dump(r)
    deadline = r.pexpiretime("brief").to_bytes(8, "little")
    path.write_bytes(path.read_bytes().replace(deadline, (10**12).to_bytes(8, "little")))
    with closing(Dump(path)) as dump:
        assert [(key.name, key.expires) for key in keys_of(dump)] == [(b"brief", True)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: whole[:-9], "cut short"),
        (lambda whole: whole[:-3], "cut short"),
        (lambda whole: whole[:7], "cut short"),
        (lambda whole: b"", "not a Redis dump"),
        (lambda whole: b"id,name\n1,a\n", "not a Redis dump"),
        (lambda whole: b"REDIS0099" + whole[9:], "newer than"),
        (lambda whole: b"VALKEY080" + whole[9:], "newer than"),
    ],
)
def test_a_bad_file_gets_one_line(r, tmp_path, spoil, message):
    r.mset({f"k{n}": n for n in range(100)})
    (path := tmp_path / "dump.rdb").write_bytes(spoil(readable_dump(r).read_bytes()))
    with pytest.raises(keylab.FormatError, match=message), closing(Dump(path)) as dump:
        keys_of(dump)


def test_the_server_says_that_no_listed_command_writes(r):
    with closing(Line(r.connection_pool, Pace(None))) as line:
        for command in COMMANDS:
            [facts] = line.ask("COMMAND INFO", command.replace(" ", "|"))
            if facts is None:
                assert command == "CLIENT NO-TOUCH"  # from Redis 7.2
                continue
            flags, categories = set(facts[2]), set(facts[6])
            assert not flags & {b"write", b"may_replicate", b"blocking"}, command
            assert categories & {b"@read", b"@connection"} or command in ("INFO", "CONFIG GET")
            assert b"@scripting" not in categories and command != "KEYS"
        with pytest.raises(ValueError, match="does not send FLUSHALL"):
            line.ask("FLUSHALL")


def test_an_audit_sends_only_listed_commands_and_needs_only_to_read():
    with keylab.server({"hash-max-listpack-value": 256}) as r:
        r.execute_command("ACL", "SETUSER", "reader", *READER)
        r.hset("user:1", "bio", "x" * 200)
        r.xadd("events", {"a": 1})
        r.config_resetstat()
        found = keylab.audit(f"unix://reader:s3cret@{r.process.socket_path}")
        sent = {name[8:].replace("|", " ").upper() for name in r.info("commandstats")}
    assert sent - COMMANDS <= {"AUTH", "CLIENT SETINFO", "CONFIG RESETSTAT"}
    assert sorted(found.families.type) == ["hash", "stream"]
    assert found.families.bytes.notna().all()
    # CONFIG is refused, but a compact hash with a long value shows that the limit was raised.
    assert any("assumed" in note and "hash-max-listpack-value 256" in note for note in found.notes)


def test_no_command_takes_much_of_a_large_key():
    config = {
        "set-max-intset-entries": 100_000,
        "slowlog-log-slower-than": 0,
        "slowlog-max-len": 10**5,
    }
    with keylab.server(config) as r:
        for command, name, part in (
            ("SADD", "set", "m{}"),
            ("RPUSH", "list", "{}"),
            ("SADD", "ints", "{}"),
        ):
            stream(r, ((command, name, *map(part.format, each)) for each in batched(range(70_000))))
        r.setrange("string", 5_000_000, "x")
        with closing(Live(r)) as live:
            keys = keys_of(live)
            receive, sizes = live._lines[0]._receive, []
            live._lines[0]._receive = lambda n: [
                sizes.append(len(repr(e))) or e for e in receive(n)
            ]
            items = {key.name: item for key, item in live.read(keys)}
    assert {name: len(item.value) * item.cut for name, item in items.items()} == pytest.approx(
        {b"set": 70_000, b"list": 70_000, b"ints": 70_000, b"string": 5_000_000}, rel=0.001
    )
    assert max(sizes) < 270_000 and sorted(sizes)[-25] < 10_000  # only the string's pieces are long


def test_keys_may_vanish_or_change_type(r):
    r.mset({"stays": 1, "goes": 1, "changes": 1})
    r.sadd("large", *range(2_000))
    with closing(Live(r)) as live:
        keys = keys_of(live)
        r.delete("goes", "changes")
        r.rpush("changes", 1)
        r.set("large", 1)
        assert [key.name for key, _ in live.read(keys)] == [b"stays"]


def test_the_rate_is_capped(r):
    r.mset({f"k{n}": n for n in range(100)})
    start = time.monotonic()
    with closing(Live(r, rate=1_000)) as live:
        assert len(keys_of(live)) == 100
    assert time.monotonic() - start > 0.25  # three commands a key, less the last batch


def test_the_users_client_is_left_as_it_was(r):
    r.connect(db=3).set("elsewhere", 1)
    client = r.connect(single_connection_client=True)
    client.set("here", 1)
    before = client.client_id()
    assert keylab.audit(client).families["keys"].sum() == 2
    assert client.get("here") == b"1" and client.client_id() == before


def test_a_whole_cluster_from_one_node_and_only_the_right_to_read():
    with keylab.cluster(nodes=2) as cluster:
        commands = [("SET", f"user:{n}", n, "EX", 3_600) for n in range(5_000)]
        used = bytes_of(cluster, commands)
        for node in cluster.connect_to_nodes():
            node.execute_command("ACL", "SETUSER", "reader", *READER)
        url = f"redis://reader:s3cret@127.0.0.1:{next(iter(cluster.processes))}"
        assert len(contents(Live(from_url(url)))) == 5_000
        found = keylab.audit(cluster)
    assert found.families[["pattern", "keys"]].values.tolist() == [["user:<n>", 5_000]]
    assert found.families.bytes.sum() == pytest.approx(used, rel=0.05)
    assert "cluster of 2" in repr(found)


def test_keys_that_the_user_may_not_read_are_a_row():
    with keylab.server() as r:
        r.execute_command("ACL", "SETUSER", "reader", *READER, "resetkeys", "~mine:*")
        r.mset({f"{whose}:{n}": 1 for whose in ("mine", "theirs") for n in range(30)})
        table = keylab.audit(r.connect(username="reader", password="s3cret")).families
    assert table[["type", "keys"]].values.tolist() == [["string", 30], ["unreadable", 30]]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("unix://nobody:s3cret@{socket}", "refused the user name or password"),
        ("unix://:s3cret@{socket}.absent", "Cannot reach the server"),
        ("redis://:s3cret@", "a URL looks like"),
        ("redis://", "a URL looks like"),
        ("redis://user:s3cret/x@host", "a URL looks like"),
        ("redis:/:s3cret@host", "a URL looks like"),
        (":s3cret@host:6379", "a URL looks like"),
    ],
)
def test_no_error_shows_the_password(r, url, message):
    with pytest.raises((keylab.ServerError, ValueError), match=message) as raised:
        keylab.audit(url.format(socket=r.process.socket_path))
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_a_source_must_be_real():
    with pytest.raises(TypeError, match="a URL or a redis-py client"):
        keylab.audit(None)
    with pytest.raises(keylab.ServerError, match="needs a real server"):
        keylab.audit(fakeredis.FakeRedis())
    assert not issubclass(Live, redis.Redis)
