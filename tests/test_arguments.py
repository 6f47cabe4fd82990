"""A lone value counts as a list of one, wherever a list is expected."""

import pytest

import keylab
from keylab.arguments import as_list, listed
from keylab.experiments.timers import lateness
from keylab.formats import SWAP
from keylab.jobs import directory, records, reminders, sets


@pytest.mark.parametrize("value", ["equal", "", b"raw", 1000, reminders.SortedSet])
def test_a_lone_value_is_a_list_of_one(value):
    assert as_list(value) == as_list((value,)) == listed(iter([value]), "sizes") == [value]


def test_an_empty_list_is_refused_by_name():
    with pytest.raises(ValueError, match="sizes is empty"):
        listed([], "sizes")


def test_a_lone_shape():
    assert sets.Equality("equal").operations == ["equal", "add"]


def test_a_lone_field(r):
    schema = records.Schema("visits", json_fields="visits")
    assert schema == records.Schema(("visits",), frozenset({"visits"}))
    people = directory.Directory(r)
    people.add("7", "Ka", "Rive", "nurse")
    assert people.by_job("nurse", "last_name") == [{"last_name": "Rive"}]


@pytest.mark.parametrize("build", [sets.SinterCard, sets.Digest, lambda r: sets.SetsModel()])
def test_a_lone_member(r, build):
    layout = build(r)
    layout.add("a", "ab")
    layout.add("b", ["ab", "cd"])
    layout.remove("b", b"cd")
    assert layout.equal("a", "b")


@pytest.mark.parametrize("build", [sets.OnePass, sets.AllPairs, lambda r: sets.SetsModel()])
def test_a_lone_set(r, build):
    layout = build(r)
    for name in ("a", "b", "ab"):
        layout.add(name, ["7"])
    assert layout.duplicates("ab") == []


def test_a_lone_key_of_a_script(r):
    r.set("key", "old")
    assert SWAP(r, "key", "old", "new") == 1


def test_a_lone_command_and_a_lone_operation():
    layout = type("Needy", (records.JsonString,), {"needs": "HEXPIRE"})
    assert records.Records().needs(layout) == ["HEXPIRE"]
    assert keylab.Scenario("one", print, [print], print, "visit").operations == ("visit",)


def test_a_job_with_a_lone_operation_and_a_lone_layout():
    class Visits(reminders.Reminders):
        operations, layouts = "visit", reminders.SortedSet

    assert (Visits.operations, Visits.layouts) == (("visit",), (reminders.SortedSet,))


def test_a_lone_size():
    assert set(lateness("10", timers=1, wait=0).table.x) == {10}
