import json
import re
from random import Random

import pytest

from keylab import units
from keylab.results.stats import estimate, is_unclear
from keylab.show.summaries import in_words
from tests.made_up import SAFE, result, run

RIVALS = result(
    run("Quick", read=50, write=400, bytes_each=200),
    run("Chatty", read=100, write=100, trips=10),
    run("Lean", read=300, write=300, bytes_each=20, stall=20_000),
)


@pytest.mark.parametrize(
    ("constraints", "winner", "loser", "why"),
    [
        ({}, "Chatty", "Lean", "takes ≈3× the time"),
        ({"mix": {"read": 99, "write": 1}}, "Quick", "Chatty", "takes ≈1.9× the time"),
        ({"rtt_ms": 1}, "Quick", "Chatty", "≈10.1 ms"),
        ({"max_memory": "50kB"}, "Lean", "Quick", "needs ≈200 kB, over the ceiling of 50 kB"),
        ({"goal": "memory"}, "Lean", "Chatty", "takes ≈5× the memory"),
        ({"goal": "memory", "max_stall_ms": 5}, "Chatty", "Lean", "stalls the server for ≈20 ms"),
    ],
)
def test_constraints_decide_and_each_loser_has_a_reason(constraints, winner, loser, why):
    verdict = RIVALS.verdict(**constraints)
    assert verdict.winners[0] == winner or winner in verdict.winners
    assert why in verdict.losers[loser]
    assert {*verdict.winners, *verdict.losers} == {"Quick", "Chatty", "Lean"}


def test_none_may_qualify():
    verdict = RIVALS.verdict(max_memory=1_000)
    assert verdict.winners == [] and "No layout meets" in repr(verdict)


@pytest.mark.parametrize(
    ("other", "best"),
    [
        ({"read": 103}, ["A", "B"]),
        ({"read": 130, "spread": 0.3}, ["A", "B"]),
        ({"read": 115}, ["A"]),
    ],
)
def test_ties_are_admitted(other, best):
    rivals = result(run("A"), run("B", **other))
    assert rivals.best("read") == rivals.verdict({"read": 1}).winners == best
    assert ("tie" in rivals.verdict({"read": 1}).headline) == (len(best) == 2)


def test_an_unsafe_layout_is_not_recommended_over_a_safe_one():
    unsafe = run("Unsafe", read=1, write=1, bytes_each=1, safety={**SAFE, "resend": False})
    both = result(unsafe, run("Safe"))
    verdict = both.verdict()
    assert verdict.headline.startswith("Pick Safe at 1k things: ")
    assert verdict.losers == {
        "Unsafe": "takes ≈1 kB, ≈1 µs per call, but does not survive a resend. It would save "
        '≈99% of the time. Hint: accept=["resend"] lets it in'
    }
    assert both.verdict(accept=["resend"]).winners == ["Unsafe"]
    assert both.verdict(max_memory=5_000).headline.startswith(
        "Pick Unsafe at 1k things, though it does not survive a resend: "
    )
    assert "not been shown to survive" in repr(result(run("Unknown", safety={})).verdict())


def safety(race, crash, resend):
    return {"race": race, "crash": crash, "resend": resend}


@pytest.mark.parametrize(
    ("quick", "slow", "lost_to"),
    [
        (safety(False, True, False), safety(True, True, False), "race"),
        (safety(False, True, True), safety(True, False, False), "race"),
        (safety(True, False, True), safety(True, True, False), "crash"),
        (safety(False, True, False), safety(False, True, True), "resend"),
        (safety(False, False, False), SAFE, "race"),
        (safety(False, True, True), safety(None, None, None), "race"),
        (safety(True, True, False), safety(False, True, True), None),
        (safety(None, True, False), safety(False, True, True), None),
        (safety(None, None, None), SAFE, "race"),
        (safety(True, None, True), safety(None, True, True), None),
        (safety(None, True, True), safety(True, False, True), None),
    ],
)
def test_hazards_are_weighed_one_at_a_time_and_the_race_first(quick, slow, lost_to):
    both = result(run("Quick", read=1, write=1, safety=quick), run("Slow", safety=slow))
    verdict = both.verdict()
    assert verdict.winners == ["Slow" if lost_to else "Quick"]
    assert verdict.lost_on.get("Quick") == lost_to
    if lost_to:
        accept = json.loads(re.search(r"accept=(.*) lets", verdict.losers["Quick"])[1])
        assert both.verdict(accept=accept).winners == ["Quick"]


GROWS = {"write": {"bytes_per_call": 9, "calls": 2_000}}


def test_growth_comes_after_the_crash_and_before_the_resend():
    growing = run("Growing", growth=GROWS)
    assert result(growing, run("B", safety=safety(True, True, False))).verdict().winners == ["B"]
    crashing = result(growing, run("B", safety=safety(True, False, True))).verdict()
    assert crashing.headline.startswith("Pick Growing at 1k things, though it keeps growing")


def test_only_bench_accepts_a_resend_by_default():
    both = result(run("Counter", read=1, write=1, safety=safety(True, True, False)), run("Set"))
    assert both.verdict().winners == ["Set"]
    both.setup["proof"] = "shape"
    assert both.verdict().winners == ["Counter"] and both.verdict(accept=[]).winners == ["Set"]
    assert "Counter does not survive a resend. Hint: to weigh" in both.verdict().notes[0]
    assert both.verdict(accept=["race"]).winners == ["Counter"]


@pytest.mark.parametrize("goal", ["time", "memory"])
@pytest.mark.parametrize(("cost", "saving"), [(100, ""), (1, "≈99%")])
def test_unproven_loses_to_proven_at_any_cost(goal, cost, saving):
    plain = run("Plain", read=cost, write=cost, bytes_each=cost, safety=safety(None, None, True))
    both = result(plain, run("Proven"))
    verdict = both.verdict(goal=goal)
    assert verdict.winners == ["Proven"] and "is unproven for a race" in verdict.losers["Plain"]
    assert verdict.losers["Plain"].partition("would save ")[2][:4] == saving
    assert "Plain" in both.verdict(goal=goal, accept=["race", "crash"]).winners
    assert ", though it is unproven: " in result(plain).verdict(goal=goal).headline


def test_a_saving_within_a_tie_is_not_offered():
    racy = run("Racy", read=97, write=97, safety=safety(False, True, True))
    assert "would save" not in repr(result(racy, run("Safe")).verdict())


def test_ttls_break_no_tie_but_a_pick_without_any_is_told():
    expiring = run("Expiring", ttl_share=1)
    assert result(run("Lasting", ttl_share=0), expiring).verdict().losers == {}
    notes = result(run("Lasting", read=1, ttl_share=0), expiring).verdict().notes
    assert notes == ["The keys of Lasting never expire, unlike those of Expiring."]


@pytest.mark.parametrize(
    ("own", "other", "told"), [(2_000, 900, 1), (2_000, 1_100, 0), (900, 1, 0)]
)
def test_a_long_stall_of_the_pick_is_told(own, other, told):
    notes = result(run("A", read=1, stall=own), run("B", stall=other)).verdict().notes
    assert sum("A stalls the server for ≈2 ms" in note for note in notes) == len(notes) == told


def test_the_least_is_claimed_only_among_those_for_which_it_is_true():
    assert "Pick Lean for the least memory at" in RIVALS.verdict(goal="memory").headline
    headline = RIVALS.verdict(goal="memory", max_stall_ms=5).headline
    assert headline.startswith("Pick Chatty at 1k things: ")


def test_a_mix_is_given_to_with_constraints_as_to_verdict():
    assert RIVALS.with_constraints({"read": 1}).verdict() == RIVALS.verdict({"read": 1})


def test_a_pitfall_never_wins():
    rivals = result(run("Trap", read=1, write=1, pitfall="it bites"), run("Sound"))
    assert rivals.best() == rivals.verdict().winners == ["Sound"]


@pytest.mark.parametrize(
    "constraints",
    [
        {"mix": {"raed": 1}},
        {"mix": {"read": 0}},
        {"mix": {"read": -1}},
        {"mix": "read"},
        {"rtt_ms": float("nan")},
        {"max_memory": "a lot"},
        {"max_memory": 0},
        {"max_stall_ms": -1},
        {"goal": "joy"},
        {"accept": ["races"]},
        {"size": 10},
    ],
)
def test_bad_constraints(constraints):
    with pytest.raises((ValueError, TypeError)):
        RIVALS.verdict(**constraints)


def test_the_interval_covers_the_true_median_95_times_in_100():
    rng = Random(0)
    figures = [estimate([rng.lognormvariate(0, 1) for _ in range(25)]) for _ in range(1_000)]
    assert 940 <= sum(figure.low <= 1 <= figure.high for figure in figures) <= 985
    assert estimate([3, 1, 2]) == (2, 1, 3) and estimate([5]) == (5, 5, 5)


@pytest.mark.parametrize(
    ("other", "unclear"), [([120] * 15, False), ([103] * 15, False), ([100] * 5 + [120] * 10, True)]
)
def test_only_a_slower_median_that_still_ties_needs_more_rounds(other, unclear):
    assert is_unclear([[100] * 15, other]) == unclear


def test_units():
    assert [units.parse_count(each) for each in ("100M", "2.5k", "1_000", " 1,000 ", 1e3)] == [
        10**8,
        2500,
        1000,
        1000,
        1000,
    ]
    assert [units.parse_memory(each) for each in ("2GB", "2 gib", 5)] == [2e9, 2**31, 5]
    assert [units.duration(each) for each in (0, 0.25, 999.6, 2.5e6)] == [
        "0 µs",
        "0.25 µs",
        "1 ms",
        "2.5 s",
    ]
    for ambiguous in ("1,5M", "1.5", "-3"):
        with pytest.raises((ValueError, TypeError)):
            units.parse_count(ambiguous)


def test_only_the_mixs_operations_count_and_the_rest_is_mentioned():
    unsafe = {**SAFE, "resend": False}
    by_operation = {"read": SAFE, "write": unsafe}
    both = result(run("A", read=1, safety=unsafe, safety_by_operation=by_operation), run("B"))
    reads = both.verdict({"read": 1, "write": 0})
    assert reads.winners == ["A"]
    assert reads.notes == ["Outside this mix, A does not survive a resend."]
    assert both.verdict({"read": 99, "write": 1}).winners == ["B"]


def test_the_winners_drawback_and_a_tight_ceiling_are_part_of_the_verdict():
    one = result(run("A", drawback="breaks if anything else writes"))
    assert one.verdict(max_memory="200kB").notes == ["A breaks if anything else writes."]
    assert "fills ≈90.9% of the ceiling" in one.verdict(max_memory="110kB").notes[1]


@pytest.mark.parametrize(("each", "winner"), [(76, "Plain"), (75, "Packed")])
def test_an_awkward_layout_has_to_save_enough(each, winner):
    both = result(run("Plain"), run("Packed", bytes_each=each, awkward=True, drawback="is odd"))
    assert both.verdict(goal="memory", min_saving=0.25).winners == [winner]
    assert both.verdict(goal="memory").winners == ["Packed"]
    assert both.verdict(goal="memory", min_saving=0.25, max_memory="90kB").winners == ["Packed"]


def test_a_failure_at_another_size_is_told_with_the_pick():
    broken = run("Patchy", 100, status="wrong", reason="it lost one", samples={}) | {"memory": None}
    rivals = result(broken, run("Patchy"))
    warning = "Beware: Patchy is wrong at 100 things: it lost one."
    assert warning in repr(rivals)
    assert warning in rivals.verdict().notes and warning in rivals.verdict(size="1M").notes


def test_the_best_is_so_in_every_operation_or_the_caller_is_asked_which():
    keys, index = run("Keys", read=80, write=140_000), run("Index")
    with pytest.raises(ValueError, match=r"Keys in 'read'; Index in 'write'.*name one"):
        result(keys, index).best()
    assert result(keys, index).best(metric="bytes") == ["Keys", "Index"]
    assert result(run("Keys", write=140_000), index).best() == ["Index"]


@pytest.mark.parametrize(
    ("mix", "said"),
    [
        (None, "“read” and “write”, in equal parts"),
        ({"read": 3, "write": 1}, "75% “read” and 25% “write”"),
        ({"write": 2}, "100% “write”"),
    ],
)
def test_a_mix_is_told_in_words(mix, said):
    assert in_words(result(run("A")).verdict(mix).constraints).endswith(f"The calls are {said}.")
