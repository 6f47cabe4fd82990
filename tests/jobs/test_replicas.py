"""A client that reads from replicas, with a real replica that has stopped following."""

from datetime import timedelta

import pytest
from redis.cluster import LoadBalancingStrategy

import keylab
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.servers.cluster import _connect, _free_ports
from keylab.servers.processes import Process
from tests.support import utc, wait_until

JANUARY, MARCH = utc(2026, 1, 1), utc(2026, 3, 1)


@pytest.fixture(scope="module")
def cluster():
    with keylab.cluster(1, {"repl-diskless-sync-delay": 0}) as started:
        password, (port, bus) = started._password, _free_ports(2)
        settings = {"port": port, "cluster-port": bus, "bind": "127.0.0.1", "save": ""}
        settings |= {"cluster-enabled": True, "requirepass": password, "masterauth": password}
        process = Process(None, settings)
        (primary,), replica = started.connect_to_nodes(), _connect(process, password)
        primary.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
        primary_id = primary.execute_command("CLUSTER", "MYID")
        wait_until(lambda: primary_id in replica.execute_command("CLUSTER", "NODES"))
        replica.execute_command("CLUSTER", "REPLICATE", primary_id)

        def listed():
            primary.set("traffic", 1)  # a replica is listed once it has replicated something
            return len(primary.execute_command("CLUSTER", "SLOTS")[0]) == 4

        wait_until(listed)
        replica.client_pause(600_000, all=False)
        yield started
        replica.client_unpause()
        process.stop()


@pytest.fixture
def lagging(cluster):
    cluster.flushall()
    r = cluster.connect(load_balancing_strategy=LoadBalancingStrategy.RANDOM_REPLICA)
    r.set("probe", 1)
    assert r.get("probe") is None
    return r


@pytest.mark.parametrize("layout", records.Records.palette)
def test_no_update_is_lost(cluster, lagging, layout):
    schema = records.Schema(("plan",))
    layout(cluster, schema).write(1, {"plan": "free"})
    layout(lagging, schema).update_field(1, "plan", "paid")
    assert dict(layout(cluster, schema).items()) == {"1": {"plan": "paid"}}
    layout(lagging, schema).delete(1)
    assert layout(cluster, schema).read(1) is None


def test_set_functions(lagging):
    for key in "ab":
        lagging.sadd(key, *(f"m{number}" for number in range(6_000)))
    assert sets.equal(lagging, "a", "b") and sets.equal_in_steps(lagging, "a", "b")
    assert sets.relation(lagging, "a", "b") == "equal"
    assert sets.duplicates(lagging, ["a", "b"]) == [["a", "b"]]
    lagging.set("text", 1)
    with pytest.raises(keylab.WrongType, match="text"):
        sets.equal(lagging, "a", "text")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("layout", [reminders.SortedSetWithLastSeen, reminders.Buckets])
def test_the_format_and_a_claims_plan(cluster, lagging, layout, shards):
    for user in "abc":
        layout(cluster, shards=shards).visit(user, JANUARY)
    layout(lagging).convert("c")
    assert sorted(layout(lagging).claim_due(MARCH)) == ["a", "b"]


def test_timers_walks_and_pages(lagging):
    clock = timers.Scheduler(lagging)
    clock.every("task", timedelta(days=1), timedelta(0))
    assert clock.finish(clock.claim())
    table = timers.LikesTable(":memory:")
    timers.WriteBehind(lagging, table, clock=lambda: utc(2020, 1, 1)).like("a")
    likes = timers.WriteBehind(lagging, table)
    assert likes.counts("a") == (0, 1)
    likes.flush()
    assert likes.counts("a") == (1, 0)
    people, tracker = directory.Directory(lagging), activity.Indexed(lagging)
    people.add("7", "Ka", "Rive", "nurse")
    tracker.login("7", JANUARY)
    assert people.by_job("nurse", ["national_code"]) == [{"national_code": "7"}]
    assert tracker.active(JANUARY) == ["7"]


def test_a_user_who_may_only_read_runs_scripts_on_the_primary(cluster, lagging):
    rules = "ACL", "SETUSER", "reader", "on", "nopass", "%R~*", "+@all"
    lagging.execute_command(*rules, target_nodes=lagging.ALL_NODES)
    for key in ("{x}a", "{x}b"):
        cluster.sadd(key, "member")
    strategy = LoadBalancingStrategy.RANDOM_REPLICA
    reader = cluster.connect(username="reader", load_balancing_strategy=strategy)
    assert sets.equal(reader, "{x}a", "{x}b")
