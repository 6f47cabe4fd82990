"""The cause of a full Redis, and whether the printed cure frees what was forecast."""

from datetime import timedelta

import pytest

import keylab
from keylab.auditing.keys import Item
from keylab.auditing.libraries import library_of
from keylab.lab.loading import stream
from tests import incidents
from tests.incidents import CAUSES, DAY, leave_idle, ms_ago, run_cures
from tests.support import dump_of

LRU = {"maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}  # so that a dump has idle times


@pytest.fixture
def r():
    with keylab.server(LRU) as server:
        yield server


def findings(found):
    return sorted(zip(found.cleanups.pattern, found.cleanups.cause, strict=True))


@pytest.mark.parametrize("incident", CAUSES, ids=lambda each: each.__name__)
def test_the_real_cause_comes_first_and_its_cure_frees_what_was_forecast(r, incident):
    incidents.accounts(r, 500)
    waiting_work_is_whole = incident(r) or (lambda: True)
    from_a_dump, found = keylab.audit(dump_of(r)), keylab.audit(r)
    assert found.cleanups.cause[0] == CAUSES[incident]
    assert CAUSES[incident] in found.summary.split("\n\n")[0].replace("\n", " ")
    freed = run_cures(r, found)
    assert found.cleanup_saving == pytest.approx(freed, rel=0.15)
    if incident is incidents.scripts:  # which no dump holds
        assert "unexplained" in from_a_dump.summary
    else:
        assert findings(from_a_dump) == findings(found)
        assert from_a_dump.cleanup_saving == pytest.approx(freed, rel=0.15)
    assert waiting_work_is_whole() and r.exists("account:0")
    assert r.exists("quote:of:the:day") == (incident is incidents.lost_ttls)
    assert r.zcard("retry") == (600 if incident is incidents.dead_sidekiq_jobs else 0)
    families = found.families.set_index(["pattern", "type"])
    assert (families.bytes_after > 0).all()
    assert families.bytes.sum() - families.bytes_after.sum() == pytest.approx(
        found.total_saving + found.cleanups.query("type != 'script'").bytes_freed.sum(), abs=99
    )


def test_look_alikes_are_no_finding_and_a_backlog_is_called_one(r):
    incidents.look_alikes(r)
    for found in (keylab.audit(r), keylab.audit(dump_of(r))):
        assert findings(found) == []
    backlogs = found.families[found.families.remark.str.contains("backlog")]
    assert {"queue:default", "backfill"} <= set(backlogs.pattern)


def test_an_audit_does_not_spoil_the_next(r):
    incidents.stale_cache(r, 300)
    incidents.abandoned_feature(r, 300)
    r.hset("resting", "x", "y" * 50_000)
    leave_idle(r, ["resting"], days=2)
    first, second = keylab.audit(r), keylab.audit(r)
    assert findings(first) == findings(second) and len(findings(first)) == 4
    assert list(first.cleanups.evidence) == list(second.cleanups.evidence)
    assert first.config == second.config
    assert ("resting", "a family that nothing uses") in findings(keylab.audit(r, keep=timedelta(1)))


def test_a_cure_spares_what_has_been_used_since_the_audit_and_other_databases(r):
    other = r.connect(db=3)
    for client in (r, other):
        client.mset({f"cache:{n}": "x" * 500 for n in range(300)})
        for n in range(300):
            client.restore(f"cache:{n}", 0, r.dump("cache:0"), replace=True, idletime=9 * DAY)
    r.expire("cache:0", DAY)
    found = keylab.audit(r)
    other.get("cache:7")
    run_cures(r, found, "db == 3")
    assert (other.keys(), r.dbsize()) == ([b"cache:7"], 300)


def test_trimming_stops_at_what_a_group_still_needs(r):
    start = ms_ago(30)
    ids = [f"{start + n}-0" for n in range(4_000)]
    stream(r, (("XADD", "log", each, "text", "x" * 200) for each in ids))
    r.xgroup_create("log", "slow", ids[2_999])
    r.xreadgroup("slow", "one", {"log": ">"}, count=10)
    found = keylab.audit(r)
    assert found.cleanup_saving == pytest.approx(run_cures(r, found), rel=0.15)
    assert r.xlen("log") == 1_000 and r.xpending("log", "slow")["pending"] == 10


def test_a_failed_child_stays_while_its_parent_waits(r):
    for n in range(300):
        child = {"parentKey": "bull:q:parent"} if n % 2 else {}
        fields = {"data": "x" * 5_000, "finishedOn": ms_ago(30), "failedReason": "no", **child}
        r.hset(f"bull:q:{n}", mapping=fields)
        r.zadd("bull:q:failed", {n: ms_ago(30)})
    found = keylab.audit(r)
    assert found.cleanup_saving == pytest.approx(run_cures(r, found), rel=0.15)
    assert sorted(map(int, r.zrange("bull:q:failed", 0, -1))) == list(range(1, 300, 2))


@pytest.mark.parametrize("serializer", ["pickle", "msgpack"])
def test_celerys_results_are_dated_without_being_unpickled(r, serializer):
    incidents.real_celery(r, 200, serializer)
    [evidence] = keylab.audit(r).cleanups.evidence
    assert "Celery" in evidence and any(f"≈{share}%" in evidence for share in range(52, 60))


def test_savings_cover_what_the_cleanups_leave(r):
    names = [f"cache:{n}" for n in range(1_000)]
    stream(r, (("SET", name, f"{name} says hello " * 50) for name in names))
    whole = keylab.audit(r).total_saving
    leave_idle(r, names[:750])
    assert keylab.audit(r).total_saving == pytest.approx(whole / 4, rel=0.15)


def test_where_idle_times_cannot_be_had_the_question_is_open(r):
    incidents.abandoned_feature(r, 300)
    r.config_set("maxmemory-policy", "allkeys-lfu")
    for found, source in ((keylab.audit(r), "LFU"), (keylab.audit(dump_of(r)), "LRU")):
        assert found.cleanups.empty and "Nothing worth changing" not in found.summary
        assert any("is open" in note and source in note for note in found.notes)


@pytest.mark.parametrize(
    ("name", "text", "library"),
    [
        (b"bull:mail:7", b"name", "BullMQ"),
        (b"{bull}:mail:7", b"name", "BullMQ"),
        (b"rq:job:7", b"status", "RQ"),
        (b"app:celery-task-meta-7", b"{}", "Celery"),
        (b"celeryville:7", b"1", None),
        (b"mail", b'{"properties": {"delivery_tag": "x"}}', "Celery"),
        (b"queue:mail", b'{"class":"Mail","jid":"b4a577"}', "Sidekiq"),
        (b"laravel_horizon:7", b"id", "Horizon"),
        (b"newhorizon:7", b"id", None),
        (b":1:fragment", b"1", "Django"),
        (b"shop:1:fragment", b"\x80\x05\x95", "Django"),
        (b"user:1:cart", b"{}", None),
        (b"spring:session:sessions:7", b"creationTime", "Spring Session"),
        (b"myapp:7", b'{"cookie":{}}', "connect-redis"),
        (b"PHPREDIS_SESSION:7", b"", "PHP sessions"),
        (b"zc:k:7", b"d", "Magento"),
        (b"example.com:wp_:posts:7", b"O:8", "WordPress"),
        (b"posts:7", b"O:8", None),
    ],
)
def test_whose_keys_they_are(name, text, library):
    found = library_of([Item(name, "string", [(text,)])])
    assert (found and found.name) == library
