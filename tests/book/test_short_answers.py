"""The notebooks' opening charts, and the answers above them, against the recorded data."""

import re
from base64 import b64decode
from functools import cache

import pytest

import keylab
from keylab import units
from tests.notebooks import numbered
from tests.support import ROOT

SCANS = ["PlainKeys", "JoinedSet", "HashPerUser", "OneHash"]
# For each notebook: its file in data/, what each panel shows, and the figures in its title.
OPENINGS = {
    2: (
        "reminders",
        [("claim_due", "bytes_per_item"), ("claim_due", "latency_us")],
        [(name, "claim_due") for name in ("PlainKeys", "JoinedSet", "OneHash", "SortedSet")],
    ),
    3: (
        "equal-sets",
        [("one_in_common", "latency_us"), ("equal", "latency_us")],
        [
            (name, pair)
            for pair in ("one_in_common", "equal")
            for name in ("SdiffBothWays", "SinterCard")
        ],
    ),
    4: (
        "duplicate-sets",
        [("duplicates", "latency_us")],
        [(name, None, "latency_us", "1k") for name in ("AllPairs", "OnePass")],
    ),
    5: (
        "active-users",
        [("active", "latency_us")],
        [(name,) for name in ("FoundByKeys", "ScanCount10", "ScanCount1000", "Indexed")],
    ),
    8: (
        "directory",
        [("by_job", "stall_us")],
        [
            (name, None, metric)
            for metric in ("stall_us", "latency_us")
            for name in ("OneScript", "Directory")
        ],
    ),
}


@cache
def recorded(name):
    return keylab.load(ROOT / f"data/{name}.json")


def opening_chart(number, monkeypatch):
    """Run the cell after the short answer by itself, where no server can start."""
    monkeypatch.setenv("KEYLAB_SERVER", "none")
    monkeypatch.chdir(ROOT / "notebooks")
    answer, cell = numbered(number).cells[:2]
    assert "**Short answer" in answer.source and "image/png" in cell.outputs[0].data
    *lines, last = cell.source.splitlines()
    exec("\n".join([*lines, f"chart = {last}"]), names := {})
    chart = names["chart"]
    assert chart.finding.endswith("(recorded)") and chart.get_supxlabel().count("Recorded on") == 1
    return chart


def points(axes):
    return {(*line.get_xydata()[0],) for line in axes.lines if len(line.get_xydata()) == 1}


def figures_in(text):
    return re.findall(r"[\d.]+ (?:µs|ms|s|B)\b", text)


@pytest.mark.parametrize("number", OPENINGS)
def test_the_opening_chart_draws_the_recorded_data_and_quotes_it(number, monkeypatch):
    name, panels, quoted = OPENINGS[number]
    chart, table = opening_chart(number, monkeypatch), recorded(name).table
    for axes, (operation, metric) in zip(chart.axes, panels, strict=True):
        rows = table[table.operation == operation].dropna(subset=metric)
        assert points(axes) == set(zip(rows["size"], rows[metric], strict=True))
    assert figures_in(chart.finding) == [recorded(name).about(*each)[1:] for each in quoted]


def lateness_among_20k(series):
    return recorded("lateness").value(series, 20_000)


def test_the_opening_chart_of_lateness(monkeypatch):
    chart, table = opening_chart(6, monkeypatch), recorded("lateness").table
    assert points(chart.axes[0]) == set(zip(table.x, table.y, strict=True))
    late, punctual = map(lateness_among_20k, ["ExpiryTimers", "Scheduler"])
    assert figures_in(chart.finding) == [units.duration(late), units.duration(punctual)]
    assert late > 100 * lateness_among_20k("ExpiryTimers, own database") > 1_000 * punctual
    assert "ExpiryTimers, slowest" in set(table.series)  # the dashed line, which the text explains


def test_the_opening_chart_of_likes(monkeypatch):
    chart, likes = opening_chart(7, monkeypatch), recorded("likes")
    rows, metrics = (
        likes.table.query("size == 10**6 and operation == 'like'"),
        ["bytes_per_item", "latency_us"],
    )
    for axes, metric in zip(chart.axes, metrics, strict=True):
        assert [bar.get_width() for bar in axes.patches] == list(rows[metric])
    assert figures_in(chart.finding) == [
        likes.about(name, "like", metric)[1:]
        for name in ("WriteBehind", "ShadowKeys")
        for metric in metrics
    ]
    assert (
        "Broken by a crash" in chart.get_supxlabel().splitlines()[-1]
    )  # as the text below it says


def test_the_titles_name_the_sizes_that_were_recorded():
    millions = ["reminders", "equal-sets", "active-users", "likes"]
    assert {recorded(name).sizes[-1] for name in millions} == {10**6}
    assert recorded("directory").sizes[-1] == 200_000


def test_a_sorted_set_claims_quickest_and_pays_in_memory_and_buckets_are_smallest():
    pools = recorded("reminders")
    size = {name: pools.value(name, metric="bytes") for name in [*SCANS, "SortedSet", "Buckets"]}
    assert pools.best("claim_due") == ["SortedSet"]
    assert all(
        pools.value(name, "claim_due") > 100 * pools.value("Buckets", "claim_due") for name in SCANS
    )
    assert size["SortedSet"] > max(size["PlainKeys"], size["JoinedSet"], size["OneHash"])
    assert 3 * size.pop("Buckets") < min(size.values())


def test_sets_equal_walks_only_sets_that_are_equal_or_nearly_so():
    sets = recorded("equal-sets")
    shapes = ["equal", "one_apart", "one_in_common", "subset", "much_smaller"]
    walked = {
        name: [shape for shape in shapes if sets.value(name, shape) > 10_000]
        for name in ("SdiffBothWays", "SinterCard", "Digest")
    }
    assert walked == {"SdiffBothWays": shapes, "SinterCard": shapes[:2], "Digest": []}
    assert sets.value("Stepped", "equal", "stall_us") < 1_000


def test_ten_times_the_sets_cost_every_pair_a_hundred_times_as_much_in_one_stall():
    copies = recorded("duplicate-sets")
    few, many = (copies.value("AllPairs", size=size) for size in (100, 1_000))
    assert many / few == pytest.approx(100, rel=0.2)
    assert copies.value("AllPairs", metric="stall_us", size=1_000) > 0.8 * many


def test_an_index_is_quickest_and_costs_memory():
    active = recorded("active-users")
    assert active.best() == ["Indexed"] and "Indexed" not in active.best(metric="bytes")


def test_only_write_behind_survives_a_crash_for_like_memory_and_a_little_more_time():
    likes = recorded("likes")
    assert set(likes.table.query("crash").layout) == {"WriteBehind"}
    space, time = (
        likes.value("WriteBehind", "like", metric) / likes.value("ShadowKeys", "like", metric)
        for metric in ("bytes", "latency_us")
    )
    assert space == pytest.approx(1, rel=0.15) and 1 < time < 1.5


def test_steps_stall_less_than_one_script_and_the_caller_waits_longer():
    people = recorded("directory")
    stall, wait = (
        people.value("Directory", metric=metric) / people.value("OneScript", metric=metric)
        for metric in ("stall_us", "latency_us")
    )
    assert stall < 0.1 and wait > 1


def test_the_readme_shows_notebook_2s_chart_and_quotes_the_recorded_figures():
    picture = numbered(2).cells[1].outputs[0].data["image/png"]
    assert (ROOT / "docs/headline.png").read_bytes() == b64decode(picture)
    pools, sets, copies, active = map(
        recorded, ["reminders", "equal-sets", "duplicate-sets", "active-users"]
    )
    quoted = [
        *(pools.value(name, "claim_due") for name in ("SortedSet", "JoinedSet")),
        *(sets.value(*each) for each in OPENINGS[3][2]),
        *(copies.value(name, size="1k") for name in ("OnePass", "AllPairs")),
        *(active.value(name) for name in ("Indexed", "FoundByKeys")),
        lateness_among_20k("ExpiryTimers"),
    ]
    assert figures_in((ROOT / "README.md").read_text()) == list(map(units.duration, quoted))
