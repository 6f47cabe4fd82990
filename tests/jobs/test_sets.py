import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keylab
from keylab.jobs import sets
from keylab.jobs.sets import pitfalls
from keylab.jobs.sets import recommended as comparing
from keylab.jobs.sets import recommended as grouping
from keylab.lab.memory.readings import measure_memory
from tests.pitfalls import ByDump, ByJoinedMembers
from tests.support import snapshot

MEMBERS = st.sampled_from([b"a", b"b", b"a,b", b"7", b"007", b"", b"\xff\x00", "é".encode()])
PAIRWISE = [sets.equal, sets.equal_in_steps, sets.relation]
ALL = [
    *PAIRWISE,
    lambda r, *keys, **o: sets.duplicates(r, keys, **o),
    lambda r, *keys, **o: sets.unique(r, keys, **o),
]


def assert_like_python(r, contents):
    r.flushall()
    keys = [f"k{number}" for number in range(len(contents))]
    for key, members in zip(keys, contents, strict=True):
        if members:
            r.sadd(key, *members)
    a, b = contents[:2]
    relation = (
        "equal"
        if a == b
        else "subset"
        if a < b
        else "superset"
        if a > b
        else "overlap"
        if a & b
        else "disjoint"
    )
    assert [f(r, "k0", "k1", missing_ok=True) for f in PAIRWISE] == [a == b, a == b, relation]
    groups = {}
    for key, members in zip(keys, contents, strict=True):
        groups.setdefault(members, []).append(key)
    assert sets.duplicates(r, keys, missing_ok=True) == [g for g in groups.values() if len(g) > 1]
    assert sets.unique(r, keys, missing_ok=True) == [group[0] for group in groups.values()]


@settings(max_examples=25)
@given(contents=st.lists(st.frozensets(MEMBERS, max_size=2), min_size=2, max_size=8))
def test_the_functions_agree_with_python(any_client, contents):
    assert_like_python(any_client, contents)


@pytest.mark.parametrize("size", [65, 6_000])
def test_large_sets_one_member_apart(r, size):
    base = frozenset(b"\xff%d" % number for number in range(size))
    near = base - {b"\xff3"} | {b"other"}
    assert_like_python(
        r.connect(decode_responses=True), [base, near, base, near, base - {b"\xff3"}]
    )
    assert sets.equal(r, "k0", "k2") and sets.equal_in_steps(r, "k0", "k2", step=5_000)


def test_the_example(r):
    sets.load_example(r)
    keys = sorted(r.smembers("ap-keys"))
    assert sets.duplicates(r, keys) == [[b"ap-three", b"ap-two"]]
    assert len(sets.unique(r, keys)) == 4
    assert sets.relation(r, "ap-one", "ap-five") == "overlap"


def test_a_key_is_not_its_own_duplicate_and_comes_back_as_passed(r):
    sets.load_example(r)
    assert sets.duplicates(r, iter(["ap-one", b"ap-one", "ap-one"])) == []
    assert sets.duplicates(r, ["ap-two", b"ap-three"]) == [[b"ap-three", "ap-two"]]
    assert sets.duplicates(r, []) == sets.unique(r, []) == []
    with pytest.raises(TypeError, match="list of keys"):
        sets.duplicates(r, "ap-keys")


def test_colliding_fingerprints_cost_time_and_not_exactness(r, monkeypatch):
    monkeypatch.setattr(grouping, "fingerprint", lambda members: 0)
    assert_like_python(
        r, [frozenset([member]) for member in (b"a", b"b", b"c", b"b", b"a", b"c", b"d")]
    )


def test_work_is_linear_when_every_set_is_one_member_from_the_others(r):
    for number in range(200):
        r.sadd(f"k{number}", *range(50), f"own{number}")
    traced = keylab.trace(r, sets.duplicates, r, [f"k{number}" for number in range(200)])
    assert (traced.result, len(traced.commands), traced.round_trips) == ([], 400, 2)


@pytest.mark.parametrize("function", ALL)
def test_missing_and_wrong_typed_keys_are_named(any_client, function):
    any_client.sadd("set", 1)
    any_client.set("text", 1)
    with pytest.raises(keylab.MissingKey, match="'typo'"):
        function(any_client, "set", "typo")
    with pytest.raises(keylab.WrongType, match="'text'"):
        function(any_client, "set", "text", missing_ok=True)


def test_they_write_nothing_and_work_at_maxmemory():
    with keylab.server() as r:
        for key in "ab":
            r.sadd(key, *(f"m{number}" for number in range(20_000)))
        r.config_set("maxmemory", 1)
        changes = r.info("persistence")["rdb_changes_since_last_save"]
        assert [function(r, "a", "b") for function in ALL] == [
            True,
            True,
            "equal",
            [["a", "b"]],
            ["a"],
        ]
        assert r.info("persistence")["rdb_changes_since_last_save"] == changes
        with pytest.raises(Exception, match="maxmemory"):
            pitfalls.del_trick(r, "a", "b")


def test_only_the_del_trick_needs_extra_memory():
    with keylab.server() as r:

        def fill():
            for key in "ab":
                r.sadd(key, *(f"{key}{number}" for number in range(50_000)))

        both_sets = measure_memory(r, fill, 100_000).total
        sets.equal(r, "a", "b")
        assert keylab.scratch_bytes(r, sets.equal, r, "a", "b") < 50_000
        assert keylab.scratch_bytes(r, pitfalls.del_trick, r, "a", "b") > 0.9 * both_sets


def test_the_stepped_test_refuses_to_guess_about_changing_sets(r, monkeypatch):
    for key in "ab":
        r.sadd(key, 1)
    step = comparing.STEP
    monkeypatch.setattr(
        comparing,
        "STEP",
        lambda *args: (r.pipeline().sadd("a", 2).srem("a", 2).execute(), step(*args))[1],
    )
    with pytest.raises(sets.SetsChanged):
        sets.equal_in_steps(r, "a", "b")


def test_scard_then_diff_takes_at_most_one_difference(r):
    layout = sets.ScardThenDiff(r)
    for name, members in {"a": "12", "same": "21", "other": "13", "longer": "123"}.items():
        layout.add(name, list(members))
    for name, answer, differences in [("longer", False, 0), ("other", False, 1), ("same", True, 1)]:
        r.config_resetstat()
        assert layout.equal("a", name) is answer
        assert (
            r.info("commandstats").get("cmdstat_sdiffstore", {"calls": 0})["calls"] == differences
        )
    assert r.dbsize() == 4


def test_a_write_that_bypasses_digest_falsifies_it(r):
    layout = sets.Digest(r)
    for name in "ab":
        layout.add(name, ["1"])
    r.sadd(layout.key("a"), "2")
    assert layout.equal("a", "b") and "bypasses" in layout.drawback
    r.sadd(layout.key("c"), "1")
    with pytest.raises(keylab.MissingKey, match="sets:set:c"):
        layout.equal("b", "c")


def test_all_pairs_refuses_past_its_limit(r):
    with pytest.raises(keylab.TooBig, match="1,500"):
        sets.AllPairs(r).duplicates(list(map(str, range(1_501))))


def test_sdiff_costs_what_its_first_set_does():
    def large_first(r, n):
        return fill(r, n, "large", "small")

    def small_first(r, n):
        return fill(r, n, "small", "large")

    def fill(r, n, first, second):
        r.sadd("large", *(f"l{number}" for number in range(n)))
        r.sadd("small", *(f"s{number}" for number in range(100)))
        return lambda i: r.sdiffstore("out", [first, second]) > 0

    result = keylab.bench([large_first, small_first], sizes=[20_000], safety=False)
    slow, quick = (
        result.value(name, metric="server_us") for name in ("large_first", "small_first")
    )
    assert slow > 5 * quick


def test_pitfall_replies_of_the_del_trick(r):
    sets.load_example(r)
    pairs = [("ap-two", "ap-three"), ("ap-one", "ap-two"), ("ap-one", "ap-five")]
    assert [pitfalls.del_trick(r, *pair) for pair in pairs] == [[0, 0, 0], [5, 0, 1], [7, 2, 2]]
    replies = pitfalls.del_trick(r, "ap-two", "ap-three", "ap-one", "ap-four")
    assert " ".join(map(str, replies)) == "0 0 0 0 5 1 0 2 1 0 5 1 0 2 1 3 0 1"


def test_pitfall_fixed_scratch_names(r):
    r.sadd("temp2", 1, 2)
    r.sadd("temp1", 1, 2, 3)
    assert pitfalls.del_trick(r, "temp2", "temp1") == [0, 0, 0]  # "equal"
    assert snapshot(r) == {}


def test_pitfall_unchecked_inputs(r):
    r.sadd("set", 1)
    r.set("text", "x")
    assert pitfalls.del_trick(r, "text", "set")[2] == 0
    assert pitfalls.del_trick(r, "typo", "tpyo")[2] == 0


def test_pitfall_dumps_and_joined_members(r):
    by_dump, joined = ByDump(r), ByJoinedMembers(r)
    by_dump.add("a", ["1", "2"])
    by_dump.add("b", ["x", "2", "1"])
    by_dump.remove("b", ["x"])
    assert sets.equal(r, "sets:a", "sets:b") and not by_dump.equal("a", "b")
    joined.add("c", ["1,2"])
    assert joined.equal("a", "c")
