from datetime import timedelta

import keylab
from keylab.jobs import records
from tests import pitfalls

SCHEMA = records.Schema(("name", "plan"))
KA, DAY = {"name": "Ka", "plan": "free"}, timedelta(days=1)


def test_pitfall_get_then_set_loses_an_update_and_the_ttl(r):
    assert keylab.check(records, pitfalls.GetThenSet, sequences=5).ok
    found = keylab.explore_layout(records, pitfalls.GetThenSet, "two updates")
    assert "is lost" in found.counterexample.failure
    store = pitfalls.GetThenSet(r, SCHEMA, ttl=DAY)
    store.write(1, KA)
    assert r.ttl("record:1") > 0
    store.update_field(1, "plan", "team")
    assert r.ttl("record:1") == -1


def test_pitfall_a_bare_hset_brings_a_deleted_record_back(r):
    store = pitfalls.BareHset(r, SCHEMA, ttl=DAY)
    store.write(1, KA)
    assert store.read(1) == KA and r.ttl("record:1") > 0
    store.delete(1)
    store.update_field(1, "plan", "team")
    assert store.read(1) == {"plan": "team"} and r.ttl("record:1") == -1
