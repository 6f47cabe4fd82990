from datetime import timedelta

import pytest

import keylab
from keylab.jobs import records
from keylab.jobs.records import pitfalls
from tests.support import assert_agrees_with_model

SCHEMA = records.Schema(("name", "plan"))
KA, DAY = {"name": "Ka", "plan": "free"}, timedelta(days=1)


def test_one_hash_agrees_with_the_model(any_client):
    assert_agrees_with_model(any_client, records.Records(), records.OneHash, examples=4)


@pytest.mark.parametrize("scenario", ["two updates", "an update during a delete"])
def test_one_hash_survives_races_and_crashes(scenario):
    assert keylab.explore_layout(records, records.OneHash, scenario, crashes=1).ok


def test_one_hash_is_one_key_without_a_ttl_and_no_default(r):
    for number in range(3):
        records.OneHash(r, SCHEMA).write(number, KA)
    assert r.keys() == [b"record:all"]
    with pytest.raises(ValueError, match="cannot expire"):
        records.OneHash(r, SCHEMA, ttl=DAY)
    assert records.OneHash not in records.Records().layouts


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
