"""Races, crashes and resends that `bench` finds in layout functions, with no invariant."""

from functools import partial

import pytest

import keylab
from keylab.results.runs import Growth
from tests import everyday_layouts as layouts
from tests.everyday_layouts import in_buckets_of_100, json_feed, seats
from tests.notebooks import numbered, run_again, turn
from tests.support import ROOT


@pytest.fixture(autouse=True)
def without_growth(monkeypatch):
    monkeypatch.setattr(
        "keylab.lab.repeats.growth_of",
        lambda player, writers: dict.fromkeys(player.entries[0].loaded, Growth(0, 0)),
    )


def judged(layout, size=20, search_seconds=60, **options):
    """The layout's run, and its three hazards as Yes, No or ?."""
    result = keylab.bench(
        {"it": layout}, [size], rounds=1, search_seconds=search_seconds, **options
    )
    (run,) = result.runs
    assert run.status == "ok", run.reason
    return run, "".join({True: "Y", False: "N", None: "?"}[each] for each in run.safety.values())


# A layout's name and options, and its race, crash and resend. They are model-labelled.
CASES = [
    ("json_feed", {}, "NYY"),
    ("json_feed", {"watched": True}, "YYN"),
    ("badge", {}, "NYN"),
    ("torn_record", {}, "NNY"),
    ("seats", {}, "NYN"),
    ("peeking_queue", {}, "NNN"),
    ("draining_queue", {}, "YNN"),
    ("token_bucket", {}, "NYY"),
    ("token_bucket", {"answer": float}, "NYY"),
    ("fixed_window", {}, "?NN"),
    ("locked_counter", {"timeout": 5}, "??N"),
    ("locked_counter", {}, "?NN"),
    ("try_lock", {}, "??N"),
    ("cache", {}, "?YY"),
    ("stock", {"units": lambda i: i % 5}, "NYN"),
    ("stock", {"units": lambda i: 10, "silent": True}, "NYN"),
    ("stock", {"units": lambda i: 500}, "?YN"),
    ("stale_cache", {}, "NYN"),
    ("stale_cache", {"warm": True}, "NYN"),
    ("high_score", {}, "NYY"),
    ("lock_with_a_token", {}, "?NN"),
    ("async_counter", {}, "NYY"),
    ("async_watched", {}, "YYN"),
    ("gathered", {}, "?NY"),
    ("python_lock", {}, "?YY"),
    ("session", {}, "?NY"),
    ("session", {"loaded": True}, "?NY"),
    ("session", {"transaction": True}, "YYY"),
    ("shared_list", {}, "NYY"),
    ("shared_list", {"field": True}, "NYY"),
    ("friends", {}, "NNY"),
    ("friends", {"transaction": True}, "YYY"),
    ("watching", {}, "YYN"),
    ("watching", {"slip": "reads first"}, "NYN"),
    ("watching", {"slip": "another key"}, "NYN"),
    ("watching", {"slip": "unwatches"}, "NYY"),
    ("watching", {"slip": "another pipeline"}, "NYY"),
    ("watching", {"slip": "no multi"}, "NYN"),
    ("expiring_counter", {}, "?NN"),
    ("expiring_counter", {"seconds": 1}, "?NN"),
    ("ban_at_the_limit", {}, "??N"),
    ("delayed_jobs", {}, "NYN"),
    ("paid_once", {}, "?NN"),
    ("numbered_posts", {}, "??N"),
    ("neighbours", {}, "NYN"),
    ("scripted", {}, "YYY"),
    ("announced", {}, "???"),
    ("blocking_queue", {}, "YNN"),
    ("raffle", {}, "?NN"),
    ("passcode", {}, "YY?"),
    ("passcode_then_ttl", {}, "?N?"),
    ("passcode_used_twice", {}, "NY?"),
    ("revived_session", {}, "NYY"),
    ("coin", {}, "??Y"),
    ("last_seen", {}, "??Y"),
    ("fan_out", {}, "???"),
    ("odd_items", {}, "??Y"),
    ("ticket", {}, "NYN"),
    ("ticket", {"reads": "elsewhere"}, "YYN"),
    ("acknowledged_once", {}, "NYY"),
    ("hidden_read", {"how": "script"}, "NYN"),
    ("hidden_read", {"how": "sort"}, "NYN"),
    ("hidden_read", {"how": "database"}, "NYN"),
    ("points_by_hand", {}, "NYY"),
    ("heartbeat_on_change", {}, "?YY"),
    ("session_of_an_item", {}, "?NY"),
    ("popping", {}, "YNN"),
    ("popping", {"answer": bool}, "YYN"),
    ("unacknowledged", {"noack": True}, "YNN"),
    ("unacknowledged", {"noack": False}, "YYN"),
]


@pytest.mark.parametrize(("name", "options", "expected"), CASES)
def test_a_pass_is_a_proof_and_a_failure_a_counterexample(name, options, expected):
    layouts.DICE.seed(0)
    run, found = judged(partial(getattr(layouts, name), **options))
    assert found == expected, run.evidence
    assert run.evidence.keys() == {name for name, each in run.safety.items() if not each}


def test_a_client_that_does_not_resend_survives_a_lost_reply():
    assert judged(lambda r, n: r.connect(retry=None).incr)[1] == "YYY"


def test_an_unproven_layout_is_measured_and_fails_an_assertion_with_its_reason():
    result = keylab.bench([layouts.cache], [20], rounds=1)
    assert result.value("cache", "read") > 0 and not result.counterexample("cache")
    assert result.survives("cache", "crash", "resend", "growth")
    assert not result.survives("cache", "crash", "race") and not result.survives("cache")
    for shown in (result, result.verdict()):
        assert "“read” writes after a read that WATCH does not guard" in repr(shown)
    assert "race unproven, crash atomic, resend harmless" in repr(result)
    assert "though it is unproven" in result.verdict().headline
    assert result.verdict({"forget": 1}).headline.startswith("Pick cache at 20 items: ")
    with pytest.raises(ValueError, match="no hazard 'races'"):
        result.survives("cache", "races")


def test_a_popped_item_is_shown_as_lost():
    run, _ = judged(layouts.draining_queue)
    assert run.evidence["crash"].endswith("call(5) has popped 0, which is lost with its caller")


def test_a_write_that_only_the_many_calls_for_growth_reach_withholds_the_proof(monkeypatch):
    monkeypatch.undo()
    run, found = judged(lambda r, n: lambda i: r.incr(i) == 1_000 and r.sadd("locked", i))
    assert found == "??N" and "sent SADD when it was measured" in run.evidence["crash"]


def test_nothing_survives_what_was_not_judged():
    assert not keylab.bench([layouts.scripted], [20], safety=False).survives("scripted", "race")
    assert not keylab.bench({"it": lambda r, n: r.set("k", n)}, [20]).survives("it", "race")


def test_a_pass_that_release_0_4_saved_opens_as_unproven():
    result = keylab.load(ROOT / "tests/format-1/bench.json")
    assert result.table[["race", "crash", "resend"]].isna().all(axis=None)
    assert not any(result.survives("shared_list", each) for each in ("race", "crash", "growth"))
    assert result.value("as_list", "join", "bytes_per_call") == 2.06
    assert "saved by keylab 0.4.0, which proved nothing" in repr(result)
    assert "unproven" in result.verdict({"join": 1}).headline


def test_a_layout_that_loads_too_much_for_every_schedule_is_refused():
    run, found = judged(lambda r, n: r.sadd("all", *range(30_000)) and r.incr)
    assert found == "???" and "loads over 25,000 entries" in run.evidence["race"]


def test_a_layout_that_needs_more_items_is_unknown():
    run, found = judged(in_buckets_of_100, 200)
    assert found == "???" and "with n=10 (it raised ZeroDivisionError)" in run.evidence["race"]


def test_a_cluster_pipeline_is_searched_as_no_transaction():
    def pair(r, n):
        return lambda i: r.pipeline().incr("a").incr("b").execute()

    assert (judged(pair)[1], judged(pair, nodes=1)[1]) == ("YYN", "N?N")


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda r, i: r.mset_nonatomic({f"a:{i}": 1, f"b:{i}": 1}), "?NY"),
        (lambda r, i: r.mset_nonatomic({f"a:{{{i}}}": 1, f"b:{{{i}}}": 1}), "YYY"),
        (lambda r, i: r.delete(f"a:{i}", f"b:{i}"), "??Y"),
    ],
)
def test_on_a_cluster_only_what_goes_to_one_slot_is_one_step(write, expected):
    def pair(r, n):
        return {"write": partial(write, r), "read": lambda i: r.exists(f"a:{i}", f"b:{i}")}

    assert judged(pair, nodes=1)[1] == expected


def test_the_time_budget_is_named_and_cannot_change_a_proof():
    run, found = judged(json_feed, search_seconds=1e-9)
    assert found == "?YY" and "used up search_seconds=1e-09" in run.evidence["race"]
    assert judged(partial(json_feed, watched=True), search_seconds=1e-9)[1] == "YYN"


def test_the_racy_layout_loses_and_its_story_is_shown_and_saved(tmp_path):
    rivals = {"racy": json_feed, "watched": partial(json_feed, watched=True, id_first=True)}
    result = keylab.bench(rivals, [20, 40], rounds=1, decode_responses=True)
    assert list(result.table.groupby("layout").race.unique()) == [[False], [True]]
    assert result.verdict().lost_on == {"racy": "race"}
    assert "Outside this mix, racy does not survive a race." in result.verdict({"read": 1}).notes
    assert "watched stores nothing when it is loaded" in repr(result.verdict())
    assert repr(result.counterexample("racy")) == (
        "racy does not survive a race (push(5) A and push(5) B):\n"
        "  1. push(5) A  GET 5  → nil\n"
        "  2. push(5) B  GET 5  → nil   ◀ fatal\n"
        "  3. push(5) A  SET 5 [1]  → OK\n"
        "  4. push(5) B  SET 5 [2]  → OK\n"
        "     Broken: afterwards read(5) gives [2].\n"
        "     One call after the other gives [2, 1]"
    )
    assert result.counterexample("watched").endswith(
        "afterwards 5 holds '[1, 1]'.\n     If no reply is lost, that is [1]"
    )
    assert result.counterexample("racy", "crash") is None
    result.save(tmp_path / "saved.json")
    assert keylab.load(tmp_path / "saved.json").runs == result.runs


def test_under_load_searches_too_unless_told_not_to():
    searched, skipped = (
        keylab.under_load([seats], 20, seconds=0.1, **options)
        for options in ({}, {"safety": False})
    )
    assert (searched.table.race[0], skipped.table.race[0]) == (False, None)


def test_a_readers_broken_feeds_are_shown_and_the_notebook_runs_on(tmp_path):
    notebook = numbered(11)
    turn(notebook, {"KEEP": 10, "SIZES": 100})
    for cell in notebook.cells:
        cell.source = cell.source.replace("0, page - 1, desc", "0, page, desc")
        cell.source = cell.source.replace("r.lpush(", "r.pipeline().lpush(")
    text = run_again(notebook, tmp_path)
    assert "as_sorted_set: wrong: read(0) returned [11, 10, 9, 8]" in text
    assert "as_list: fails: no call of “push” sent a request" in text
