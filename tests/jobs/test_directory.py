from enum import Enum

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

import keylab
from keylab.jobs import directory
from keylab.jobs.directory import pitfalls, recommended
from keylab.lab.layouts.loading import load
from tests.support import snapshot

KA = {"national_code": "007", "first_name": "Ka", "last_name": "Rive", "job": "nurse"}


def data(r):
    return {key: value for key, value in snapshot(r).items() if b"writer:" not in key}


def test_add_change_job_and_delete(any_client):
    people = directory.Directory(any_client)
    people.add(**KA)
    assert people.get("007") == KA and people.get(7) is None
    people.add(**{**KA, "job": "pilot"})
    assert people.by_job("nurse") == []
    assert people.by_job("pilot", fields=["last_name", "national_code"]) == [
        {"last_name": "Rive", "national_code": "007"}
    ]
    assert (people.delete("007"), people.delete("007")) == (True, False)
    assert any_client.keys("directory:[jp]*") == []


@settings(max_examples=20)
@given(values=st.tuples(*[st.text()] * 4), new_job=st.text())
def test_any_text_is_fine_in_any_field(any_client, values, new_job):
    any_client.flushall()
    people, person = (
        directory.Directory(any_client),
        dict(zip(directory.FIELDS, values, strict=True)),
    )
    people.add(**{**person, "job": new_job})
    people.add(**person)
    assert people.by_job(person["job"]) == [person] == [people.get(values[0])]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda people: people.by_job("nurse", ["salary"]), "no field 'salary'"),
        (lambda people: people.by_job("nurse", []), "empty"),
        (lambda people: people.add(**{**KA, "job": None}), "job must be a str"),
        (lambda people: people.add(**KA, salary="1"), "salary"),
    ],
)
def test_bad_input_is_a_clear_error(r, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(directory.Directory(r))
    assert r.dbsize() == 0


@pytest.mark.parametrize(
    "key", ["directory:person:007", "directory:job:nurse", "directory:job:pilot"]
)
def test_a_wrong_typed_key_is_refused_before_any_write(r, key):
    people = directory.Directory(r)
    people.add(**KA)
    r.set(key, "someone else's")
    before = data(r)
    with pytest.raises(keylab.WrongType, match=key):
        people.add(**{**KA, "job": "pilot"})
    if "pilot" not in key:
        for call in (lambda: people.delete("007"), lambda: people.by_job("nurse")):
            with pytest.raises(keylab.WrongType, match=key):
                call()
    assert data(r) == before


def test_it_outlives_script_flush_and_a_new_server_in_the_middle_of_a_read(r, monkeypatch):
    """After a restart or a failover the data is the same, but a cursor means something else."""
    people = directory.Directory(r)
    load(r, people, directory.Staff(jobs=1).workload(3_000, 0))
    people.add(**KA)
    r.script_flush()
    assert people.delete("007")
    scan, pages = recommended.SCAN, []

    def failing_over(_, *args):
        pages.append(args)
        if len(pages) == 8:
            people.r = successor
        return scan(people.r, *args)

    with keylab.server() as successor:
        for key in r.keys("*"):
            successor.restore(key, 0, r.dump(key))
        monkeypatch.setattr(recommended, "SCAN", failing_over)
        codes = [person["national_code"] for person in people.by_job("engineer")]
    assert len(pages) > 8 and len(codes) == len(set(codes)) == 3_000


def test_a_large_job_is_read_in_bounded_steps(r):
    people = directory.Directory(r)
    load(r, people, directory.Staff(jobs=1).workload(20_000, 0))
    traced = keylab.trace(r, people.by_job, "engineer", ["first_name"])
    assert len(traced.result) == 20_000
    assert max(map(len, traced.commands)) < 510
    assert max(len(reply[2] if len(reply) == 3 else reply) for reply in traced.replies) < 600


def test_pitfalls_of_the_usual_scripts(r):
    people = pitfalls.UsualScripts(r)
    people.add(**KA)
    people.add(**{**KA, "job": "pilot"})
    assert people.by_job("nurse") and people.by_job("pilot")
    with pytest.raises(redis.ResponseError, match="concatenate"):
        people.delete("absent")
    r.set(people.job_key("baker"), "not a set")
    with pytest.raises(keylab.WrongType):
        people.add("8", "Lu", "Tav", "baker")
    assert people.get("8")


def test_pitfall_values_as_keys_break_acls(r):
    r.execute_command("ACL", "SETUSER", "clerk", "reset", "on", "nopass", "~people:*", "+@all")
    clerk = r.connect(username="clerk", password="any")
    pitfalls.UsualScripts(clerk).add(**KA)
    with pytest.raises(redis.exceptions.NoPermissionError):
        clerk.eval("return 1", len(KA), *KA.values())


def test_pitfall_unpack_ends_at_8000(r):
    script = "return #redis.call('SMISMEMBER', KEYS[1], unpack(redis.call('SMEMBERS', KEYS[1])))"
    r.sadd("codes", *range(7_990))
    assert r.eval(script, 1, "codes") == 7_990
    r.sadd("codes", *range(8_000))
    with pytest.raises(redis.ResponseError, match="too many results"):
        r.eval(script, 1, "codes")


def test_an_enum_counts_as_its_value(r):
    job = Enum("Job", {"NURSE": "nurse"}, type=str).NURSE
    people = directory.Directory(r)
    people.add(**{**KA, "job": job})
    assert people.by_job("nurse") == people.by_job(job) == [KA]
