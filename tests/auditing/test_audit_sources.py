"""Dumps and running servers: every key is seen, and nothing is written or given away."""

import re
import socket
import time
import traceback
from contextlib import closing

import fakeredis
import pytest
import redis

import keylab
from keylab.auditing.sources.dump.files import Dumps
from keylab.auditing.sources.keys import Key
from keylab.auditing.sources.live.nodes import _a_key_in_each_slot, from_url
from keylab.auditing.sources.live.read_only import COMMANDS, RateLimit, ReadOnlyConnection
from keylab.auditing.sources.live.server import Live
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import bytes_of
from keylab.layout import batched
from keylab.servers.processes import Process, find_binary
from keylab.servers.single import DEFAULTS, has_command
from tests.support import dump_of

READER = ["on", ">s3cret", "~*", "+@read", "+@connection", "+info"]
ON_THE_SERVER = ("INFO", "CONFIG GET", "SLOWLOG GET", "SLOWLOG LEN")


def keys_of(source):
    return [Key(place, *entry) for place, page in source.entries() for entry in page]


def opened(*paths):
    return Dumps(list(paths), find_binary())


def contents(source):
    with closing(source):
        items = [(key, item) for key in keys_of(source) for item in source.read([key])]
    return {
        (key.place.db, key.name): (
            item.members if item.type == "list" else sorted(item.members),
            item.expires,
            item.expiring_fields,
            item.groups,
        )
        for key, item in items
    }


def every_type(r):
    """In each encoding that this server has, with numbers and texts of each width."""
    texts = [sign * 3**power for power in range(40) for sign in (1, -1)]
    texts += ["", "é" * 20, "x" * 64]
    for size, more in (("small", []), ("large", [*range(10_000, 11_000), "y" * 5_000])):
        r.rpush(f"list:{size}", *texts, *more, *("z" * n for n in range(16_375, 16_382)))
        r.sadd(f"set:{size}", *texts, *more)
        r.hset(f"hash:{size}", mapping=dict.fromkeys([*texts, *more], "v"))
        r.zadd(f"zset:{size}", {"low": "-inf", **{each: n / 3 for n, each in enumerate(more)}})
        if has_command(r, "hexpire"):
            r.hset(f"expiring:{size}", mapping={"a": 1, "b": more[-1] if more else 2})
            r.hexpire(f"expiring:{size}", 3_600, "a")
    r.mset({"text": b"\xff" * 100_000, "empty": "", "number": -70_000, "k" * 99: 1})
    r.sadd("integers", -(2**40), 7)
    for n in range(1, 300):
        r.xadd("stream", {"a": n} if n % 3 else {"b": "x" * n, "c": ""}, f"{n // 2 + 1}-{n}")
    r.xdel("stream", "3-4")
    for entry_id in ("7-1", f"8-{2**63 + 5}", f"{2**64 - 1}-0"):
        r.xadd("far apart", {"a": 1}, entry_id)
    r.xgroup_create("stream", "group", 0)
    r.xgroup_create("emptied", "group", 0, mkstream=True)
    r.xreadgroup("group", "consumer", {"stream": ">"}, count=20)
    if has_command(r, "xcfgset"):
        r.execute_command("XADD", "stream", "IDMP", "producer", "request", "*", "a", 1)
    if has_command(r, "xnack"):
        r.execute_command("XNACK", "stream", "group", "FAIL", "IDS", 1, "1-1")
    r.function_load("#!lua name=lib\nredis.register_function('f', function() end)", replace=True)
    r.connect(db=7).set("text", "elsewhere", ex=3_600)


def test_both_sources_read_the_same_values_from_every_database(r):
    every_type(r)
    live = contents(Live(r.connect(db=7, decode_responses=True, protocol=3)))
    assert live == contents(opened(dump_of(r)))
    assert len(live) == r.dbsize() + 1 and live[7, b"text"][:2] == ([(b"elsewhere",)], True)
    assert len(live[0, b"zset:large"][0]) == 1_002 and live[0, b"stream"][3][0][2] == 20
    if has_command(r, "hexpire"):
        assert live[0, b"expiring:small"][2] == live[0, b"expiring:large"][2] == 0.5


def test_the_server_says_that_no_listed_command_writes(r):
    with closing(ReadOnlyConnection(r.connection_pool, RateLimit(None))) as line:
        for command in COMMANDS:
            [facts] = line.ask("COMMAND INFO", command.replace(" ", "|"))
            if facts is None:
                assert command in ("CLIENT NO-TOUCH", "HTTL")  # from Redis 7.2 and 7.4
                continue
            flags, categories = set(facts[2]), set(facts[6])
            assert not flags & {b"write", b"may_replicate", b"blocking"}, command
            assert categories & {b"@read", b"@connection"} or command in ON_THE_SERVER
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
    assert found.setup.settings["hash-max-listpack-value"] == "256"


def test_no_command_takes_much_of_a_large_key(r):
    for command, name in (("SADD", "set"), ("RPUSH", "list")):
        stream(r, ((command, name, *(f"m{n}" for n in each)) for each in batched(range(70_000))))
    stream(r, (("XADD", "log", "*", "x", "y" * (1 if n < 3_000 else 9_000)) for n in range(4_000)))
    r.setrange("string", 5_000_000, "x")
    with closing(Live(r)) as live:
        keys, sizes = keys_of(live), []
        receive = live._nodes[0]._receive
        live._nodes[0]._receive = lambda n: [sizes.append(len(repr(e))) or e for e in receive(n)]
        items = {item.name: item for item in live.read(keys)}
    assert len(items[b"set"].members) * items[b"set"].times == pytest.approx(70_000, rel=0.01)
    assert items[b"list"].members[-1] > (b"m699",) and len(items[b"log"].members) < 2_001
    assert sorted(sizes)[-2] < 270_000  # only the piece in which the entries grow is longer


def test_keys_may_vanish_or_change_type(r):
    r.mset({"stays": 1, "goes": 1, "changes": 1})
    r.sadd("large", *range(2_000))
    r.zadd("ranks", {n: n for n in range(2_000)})
    with closing(Live(r)) as live:
        keys = keys_of(live)
        r.delete("goes", "changes", "ranks")
        r.rpush("changes", 1)
        r.set("large", 1)
        assert [item.name for item in live.read(keys)] == [b"stays"]


def test_the_rate_is_capped(r):
    r.mset({f"k{n}": n for n in range(100)})
    start = time.monotonic()
    with closing(Live(r, rate=1_000)) as live:
        assert len(keys_of(live)) == 100
    assert time.monotonic() - start > 0.3  # four commands a key, less the last batch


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
    slots = found.setup.not_data["the tables of each slot"]
    assert found.families.bytes.sum() + slots == pytest.approx(used, rel=0.05)
    assert "cluster of 2" in repr(found)


def test_a_clusters_replica_keeps_the_load_off_the_primaries():
    with keylab.cluster(nodes=2) as cluster:
        stream(cluster, [("SET", f"user:{n}", n) for n in range(500)])
        primaries, replicas = cluster.connect_to_nodes(), []
        for primary in primaries:
            primary.config_set("repl-diskless-sync-delay", 0)
            replicas.append(replica_of(primary, cluster._password))
            if len(replicas) == 1:
                with pytest.raises(keylab.ServerError, match="another shard has none"):
                    keylab.audit(replicas[0])
        found = keylab.audit(replicas[0])
        assert not any("cmdstat_scan" in each.info("commandstats") for each in primaries)
    assert found.families["keys"].sum() == 500
    assert any("not known" in note and "replica" in note for note in found.notes)


def replica_of(primary, password):
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        port, bus = one.getsockname()[1], other.getsockname()[1]
    settings = {"port": port, "cluster-port": bus, "bind": "127.0.0.1", "cluster-enabled": True}
    process = Process(
        None, DEFAULTS | settings | dict.fromkeys(["requirepass", "masterauth"], password)
    )
    replica = redis.Redis("127.0.0.1", port, password=password)
    replica.process, own = process, primary.execute_command("CLUSTER", "MYID")
    for line in primary.execute_command("CLUSTER", "NODES").decode().splitlines():
        replica.execute_command("CLUSTER", "MEET", "127.0.0.1", *re.findall(r"[:@](\d+)", line)[:2])
    wait_until(lambda: b"cluster_state:ok" in replica.execute_command("CLUSTER", "INFO"))
    replica.execute_command("CLUSTER", "REPLICATE", own)
    wait_until(lambda: primary.info().get("slave0", {}).get("state") == "online")
    wait_until(lambda: replica.info()["master_link_status"] == "up")
    return replica


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_slot_is_asked_for_its_node():
    assert len(_a_key_in_each_slot()) == 16_384


def test_a_sentinel_is_refused(r, monkeypatch):
    monkeypatch.setattr(
        "keylab.auditing.sources.live.nodes.info_of", lambda node: {"redis_mode": "sentinel"}
    )
    with pytest.raises(keylab.ServerError, match="This is a Sentinel"):
        keylab.audit(r)


def test_without_object_it_still_advises_and_without_memory_it_says_so():
    with keylab.server() as r:
        stream(r, (("HSET", f"user:{n}", "a", "x" * 70, "b", 1, "c", 2) for n in range(2_000)))
        for user in ("object", "memory"):
            r.execute_command("ACL", "SETUSER", user, *READER, f"-{user}")
        found = keylab.audit(r.connect(username="object", password="s3cret"))
        assert found.config == {"hash-max-listpack-value": "128"}
        assert any("refused OBJECT" in note for note in found.notes)
        with pytest.raises(keylab.ServerError, match=r"refused MEMORY USAGE.*audit a dump"):
            keylab.audit(r.connect(username="memory", password="s3cret"))


@pytest.mark.parametrize(
    ("upset", "message"),
    [
        (lambda r: r.flushall(), "was emptied"),
        (lambda r: r.delete(*r.keys()), "lost most of its keys"),
        (lambda r: r.execute_command("REPLICAOF", "127.0.0.1", 0), "failed over"),
        (lambda r: r.client_kill_filter(_type="normal", skipme=True), "Lost the server"),
    ],
)
def test_a_source_that_changes_midway_is_an_error(upset, message):
    with keylab.server() as r:
        r.mset({f"k:{n}": n for n in range(2_000)})
        with closing(Live(r)) as live, pytest.raises(keylab.ServerError, match=message):
            next(pages := live.entries())
            upset(r)
            list(pages)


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
