from collections import Counter
from datetime import timedelta
from itertools import count
from threading import Event, Thread

import psutil
import pytest
import redis

import keylab
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.jobs.timers.rivals import NOTIFICATIONS_ON
from keylab.lab.layouts.loading import load
from keylab.shards import hash_tags
from keylab.show.result import Result
from tests.jobs.test_sets import assert_like_python
from tests.support import (
    RECOMMENDED,
    TinyBuckets,
    assert_agrees_with_model,
    each_of,
    utc,
    wait_until,
)

JANUARY, MARCH = utc(2026, 1, 1), utc(2026, 3, 1)


@pytest.fixture(scope="module")
def shared_cluster():
    with keylab.cluster(3, NOTIFICATIONS_ON) as started:
        yield started


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.flushall()
    return shared_cluster


def test_it_is_on_loopback_behind_a_password(cluster):
    assert isinstance(cluster, redis.RedisCluster) and len(cluster.get_primaries()) == 3
    for node, port in zip(cluster.connect_to_nodes(), cluster.processes, strict=True):
        listening = psutil.Process(node.info()["process_id"]).net_connections("inet")
        assert {socket.laddr.ip for socket in listening} == {"127.0.0.1"}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", port, retry=None).ping()


@pytest.mark.parametrize(
    "options", [{}, {"protocol": 2, "decode_responses": True}], ids=["default", "resp2-text"]
)
@each_of(RECOMMENDED)
def test_recommended_layouts_agree_with_their_models(cluster, job, layout, options):
    with cluster.connect(**options) as client:
        assert_agrees_with_model(client, job, layout, examples=5)


@each_of([pair for pair in RECOMMENDED if pair[0].item != "member" and pair[1] is not TinyBuckets])
def test_data_spreads_over_the_nodes(cluster, job, layout):
    load(
        cluster,
        job.build(layout, cluster),
        job.workload(30_000 if layout is records.Buckets else 3_000, 0),
    )
    keys = [node.dbsize() for node in cluster.connect_to_nodes()]
    assert max(keys) <= 0.4 * sum(keys)


def test_sets_compare_across_slots_and_within_one(cluster):
    base = frozenset(b"\xff%d" % number for number in range(6_000))
    near = base - {b"\xff3"} | {b"other"}
    client = cluster.connect(decode_responses=True)
    for contents in (
        [base, near, base, near],
        [base, base],
        [frozenset(), base],
        [base, frozenset([b"x"])],
    ):
        assert_like_python(client, contents)
    client.sadd("{k0}copy", *base)
    assert keylab.trace(client, sets.relation, client, "k0", "{k0}copy").round_trips == 1


def test_the_stored_sharding_is_followed_or_the_client_refused(cluster, r):
    directory.Directory(cluster, shards=5).add("1", "Ka", "Rive", "nurse")
    assert len(directory.Directory(cluster).by_job("nurse")) == 1
    with pytest.raises(keylab.FormatError, match=r"shards=5.*leave out shards=8"):
        directory.Directory(cluster, shards=8).get("1")
    with pytest.raises(keylab.FormatError, match="another prefix"):
        reminders.SortedSet(cluster, "directory:").due_at("1")
    with pytest.raises(ValueError, match="brace"):
        reminders.SortedSet(cluster, "{all}:")
    reminders.SortedSet(r).visit("1", JANUARY)
    for key in r.scan_iter():  # as an import into the cluster would
        cluster.restore(key, 0, r.dump(key))
    with pytest.raises(keylab.FormatError, match="laid out for one server"):
        reminders.SortedSet(cluster).due_at("1")


def test_an_id_with_colons_asks_each_node_once_and_is_refused_as_on_one_server(cluster):
    schema, record = records.Schema(("name",)), {"name": "Ka"}
    store = records.JsonString(cluster.connect(decode_responses=True), schema)
    store.write(1, record)
    assert keylab.trace(cluster, store.write, "a:" * 30, record).round_trips <= 3 + 1
    cluster.sadd("record:00:format", "no mark")
    records.HashPerRecord(cluster, schema, "record:00:1b:").write("44", record)
    with pytest.raises(keylab.FormatError, match="record:00:1b:"):
        store.write("00:1b:44", record)


def test_a_reader_that_came_first_learns_the_sharding(cluster):
    reader = reminders.SortedSet(cluster)
    assert reader.due_at("1") is None and not cluster.exists("reminders:format")
    reminders.SortedSet(cluster, shards=3).visit("1", JANUARY)
    assert reader.claim_due(MARCH) == ["1"]


def test_nothing_is_lost_doubled_or_unindexed_while_slots_move():
    with keylab.cluster(3) as cluster:
        client, table = cluster.connect(), timers.LikesTable(":memory:")
        two = {"shards": 2}
        pools = [reminders.SortedSet(client, **two), TinyBuckets(client, **two)]
        people, tracker = directory.Directory(client, **two), activity.Indexed(client, **two)
        likes = timers.WriteBehind(client, table, idle=timedelta(milliseconds=1), **two)
        clock = timers.Scheduler(client, **two)
        schema = records.Schema(("a", "b"))
        slots = [cluster.keyslot(str(tag)) for tag in hash_tags(2)]
        stores = [
            layout(client, schema, f"{{{hash_tags(2)[0]}}}{layout.__name__}:")
            for layout in records.Records().layouts
        ]
        stop, moves, errors = Event(), [], []

        def keep_moving():
            try:
                for turn in count():
                    if stop.is_set():
                        return
                    cluster.move_slot(slots[turn % 2], turn % 3, keys_per_step=10)
                    moves.append(turn)
                    stop.wait(0.03)
            except Exception as error:
                errors.append(error)

        mover = Thread(target=keep_moving)
        mover.start()
        claimed, ticks, rounds = Counter(), Counter(), 0
        try:
            while (rounds < 40 or len(moves) < 24) and not errors:
                name, rounds = str(rounds), rounds + 1
                for pool in pools:
                    pool.visit(name, JANUARY)
                    claimed.update(pool.claim_due(MARCH))
                    for passing in (pool.visit, lambda user, _, pool=pool: pool.convert(user)):
                        passing(f"passing {name}", MARCH)
                people.add(name, "Ka", "Rive", "nurse")
                people.add(name, "Ka", "Rive", "pilot")
                assert len(people.by_job("pilot")) == rounds
                tracker.like("42")
                tracker.login(name, JANUARY)
                assert len(tracker.active(JANUARY)) == rounds
                likes.like("42")
                likes.flush()
                clock.every(name, timedelta(days=1), timedelta(0))
                clock.run_pending(lambda name, due: ticks.update([name]))
                for store in stores:
                    store.write(name, {"b": "0"})
                    store.write(name, {"a": "1"})
                    store.update_field(name, "b", name)
                    assert store.read(name) == {"a": "1", "b": name}
        finally:
            stop.set()
            mover.join()
        everyone = list(map(str, range(rounds)))
        assert errors == []
        assert claimed == dict.fromkeys(everyone, 2) and ticks == dict.fromkeys(everyone, 1)
        assert tracker.profile("42")["likes"] == likes.total("42") == rounds
        assert people.by_job("nurse") == [] and all(map(people.get, everyone))
        assert all(store.read(name) for store in stores for name in everyone)


def test_a_script_that_empties_a_key_is_not_cut_short_by_a_slot_that_starts_to_move(
    cluster, monkeypatch
):
    """Redis aborts a script in such a slot when it uses a key that it has just deleted."""
    monkeypatch.setattr("keylab.layout.MIGRATION_SECONDS", 0)
    client, tag = cluster.connect(), str(hash_tags(1)[0])
    pool = TinyBuckets(client, shards=1)
    store = records.HashPerRecord(client, records.Schema(("a", "b")), f"{{{tag}}}")
    for user in range(8):
        pool.visit(user, JANUARY)
    store.write("r", {"a": "old", "b": "old"})
    owner = cluster.get_node_from_key(tag)
    other = next(node for node in cluster.get_primaries() if node.port != owner.port)
    source, slot = cluster.get_redis_connection(owner), cluster.keyslot(tag)
    before = {key: source.dump(key) for key in source.scan_iter(pool.prefix + "*")}
    source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.cluster_myid(other))
    try:
        store.write("r", {"a": "new"})
        with pytest.raises(redis.exceptions.ClusterError):
            pool.convert(0)
    finally:
        source.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")
    assert store.read("r") == {"a": "new"}
    assert {key: source.dump(key) for key in source.scan_iter(pool.prefix + "*")} == before


def test_untagged_fields_are_refused_and_a_lost_format_is_recorded_again(cluster, monkeypatch):
    cluster.set("record:format", "records.KeyPerField/1 tagged=0")
    with pytest.raises(keylab.FormatError):
        records.KeyPerField(cluster, records.Schema(("a",))).read("1")
    monkeypatch.setattr("keylab.formats.TRUST_SECONDS", 0)
    writer = reminders.SortedSet(cluster, shards=5)
    for _ in range(2):
        cluster.flushall()
        writer.visit("1", JANUARY)
    assert reminders.SortedSet(cluster).due_at("1")


def test_compare_reports_failures_and_spread():
    layouts = [reminders.PlainKeys, reminders.JoinedSet, reminders.SortedSet]
    result = keylab.compare(
        reminders, layouts, [10_000], nodes=3, operations=["claim_due"], safety=False, rounds=3
    )
    rows = result.table.set_index("layout")
    assert (
        rows.status["PlainKeys"] == "fails" and "hash to the same slot" in rows.reason["PlainKeys"]
    )
    assert (
        rows.fullest_node_share["JoinedSet"] > 0.95 and rows.fullest_node_share["SortedSet"] <= 0.4
    )
    assert len(rows.node_bytes["SortedSet"]) == 3 and rows.round_trips["SortedSet"] == 2 * 3
    assert "cluster of 3 on one machine" in result.provenance


def test_pitfall_each_node_announces_only_its_own_keys(cluster):
    listeners = [timers.ExpiryTimers(node) for node in cluster.connect_to_nodes()]
    for listener in listeners:
        listener.listen()
    for number in range(90):
        cluster.set(f"timer:{number}", "", px=1)
    wait_until(lambda: not cluster.exists(*(f"timer:{number}" for number in range(90))))
    heard = [len(list(listener.expired("timer:"))) for listener in listeners]
    assert sum(heard) == 90 and max(heard) < 45


def test_pitfall_a_delete_half_succeeds(cluster):
    careful, usual = directory.SeparateCalls(cluster), directory.pitfalls.UsualScripts(cluster)
    careful.add("1", "Ka", "Rive", "nurse")
    with pytest.raises(redis.ResponseError):
        usual.delete("1")
    assert careful.get("1") is None and cluster.sismember(careful.job_key("nurse"), "1")


def test_a_forecast_for_a_cluster_meets_a_real_load():
    options = {"nodes": 3, "operations": ["read"], "safety": False, "rounds": 1}
    job = records.Records()
    both = keylab.compare(job, [records.JsonString], [100_000, 400_000], **options)
    sampled = Result(both.setup, both.runs[:1])
    assert sampled.value("JsonString", metric="bytes", size=400_000) == pytest.approx(
        both.value("JsonString", metric="bytes"), rel=0.02
    )
