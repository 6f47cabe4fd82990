"""nbval cannot see inside a chart, so these read the figures themselves."""

from dataclasses import replace
from itertools import combinations

import pytest

import keylab
from keylab.jobs import reminders
from keylab.results.runs import plural
from keylab.results.tables import UNDER_LOAD
from keylab.show.curves import Curves
from tests.made_up import result, run
from tests.support import ROOT

RIVALS = result(
    run("Scan", read=100),
    run("Index", read=50),
    run("Twin", read=50),
    run("Scan", 100_000, read=10_000),
    run("Index", 100_000, read=50),
    run("Twin", 100_000, read=51),
)


def points(axes):
    return {(*line.get_xydata()[0],) for line in axes.lines if len(line.get_xydata()) == 1}


def test_lines_show_the_table_and_the_title_is_the_finding():
    chart = RIVALS.plot("latency_us", "read")
    (axes,) = chart.axes
    assert points(axes) == {
        (1_000, 100),
        (1_000, 50),
        (100_000, 10_000),
        (100_000, 50),
        (100_000, 51),
    }
    assert len(axes.collections) == 3  # the intervals
    assert chart.finding == "At 100k things, “read” takes 50 µs with Index, but 10 ms with Scan"
    assert "Redis 7.0.15" in chart.get_supxlabel()
    assert chart._repr_png_().startswith(b"\x89PNG")
    assert {"100 µs", "10 ms"} <= {label.get_text() for label in axes.get_yticklabels()}


def test_a_pitfall_is_labelled_and_never_the_titles_best():
    chart = result(
        run("Trap", read=1, pitfall="it bites"), run("Sound"), run("Slow", read=300)
    ).plot("latency_us")
    assert "100 µs with Sound, but 300 µs with Slow" in chart.finding
    assert chart.axes[0].get_yticklabels()[0].get_text() == "Trap (pitfall)"


def test_one_size_gives_bars():
    (axes,) = RIVALS.plot("bytes_per_item", size=1_000).axes
    assert [bar.get_width() for bar in axes.patches] == [100, 100, 100]
    assert "each thing takes 100 B with Scan, Index and Twin" in axes.figure.finding


def test_a_layout_keeps_its_colour():
    recorded = keylab.load(ROOT / "data/reminders.json")
    alone = keylab.compare(reminders, [reminders.Buckets], [100], safety=False, rounds=1)
    assert {alone.runs[0].colour} == {
        run.colour for run in recorded.runs if run.layout == "Buckets"
    }


def test_a_notebook_words_its_own_title_which_nbval_does_not_see():
    assert RIVALS.about("Scan") == "≈10 ms"
    assert RIVALS.about("Scan", metric="bytes", size="1k") == "≈100 kB"
    for shown in (RIVALS, RIVALS.over_network("read")):
        chart = shown.plot(title=f"Scanning takes {RIVALS.about('Scan')}")
        assert chart.finding == "Scanning takes 10 ms"
        assert repr(chart) == repr(shown.plot())


def test_a_tie_gives_each_layout_its_own_figure():
    chart = RIVALS.plot("latency_us", contrast=["Index", "Twin"])
    assert chart.finding.endswith(
        "50 µs with Index and 51 µs with Twin, which is too close to call"
    )


def test_a_forecast_is_dotted():
    chart = RIVALS.forecast("10M").plot("bytes")
    assert "(forecast)" in chart.finding and "are forecasts" in chart.get_supxlabel()
    assert sum(line.get_linestyle() == ":" for line in chart.axes[0].lines) == 3


def live_points(axes):
    return {(*line.get_xydata()[0],) for line in axes.lines if line.get_marker() == "D"}


def test_a_live_run_is_points_on_the_recorded_lines_or_beside_its_bars():
    live, recorded = (
        result(run("Scan", read=90), run("New", read=70)),
        replace(RIVALS, recorded=True),
    )
    chart = live.plot("latency_us", "read", recorded=recorded)
    (axes,) = chart.axes
    assert live_points(axes) == {(1_000, 90), (1_000, 70)} and (100_000, 51) in points(axes)
    assert sorted(text.get_text() for text in axes.texts) == ["Index", "New", "Scan", "Twin"]
    assert [text.get_text() for text in axes.get_legend().texts] == ["recorded", "this run"]
    assert chart.finding.startswith("At 100k things (recorded)")
    (axes,) = live.plot("latency_us", "read", size="1k", recorded=recorded).axes
    assert [bar.get_width() for bar in axes.patches] == [90, 100, 70, 50, 50]
    assert [label.get_text() for label in axes.get_yticklabels()[:2]] == ["Scan", "Scan (recorded)"]
    (axes,) = live.over_network("read", [1]).plot(recorded.over_network("read", [1])).axes
    assert live_points(axes) == {(1_000, 1_090), (1_000, 1_070)} and len(axes.texts) == 4


def loaded(name, calls, limited_by, longest):
    load = dict.fromkeys(UNDER_LOAD, 100) | {"calls_per_second": calls, "neighbour_max_us": longest}
    load |= {"clients": 2, "limited_by": limited_by, "timeline": [(0, 100), (1, longest), (2, 90)]}
    return run(name, loads={"read": load})


LOADED = result(
    loaded("Freezes", 4, "server", 300_000),
    loaded("Steps", 8, "server", 2_000),
    loaded("Idle", 900, "clients", 3_000),
)


def test_under_load_each_layout_has_a_timeline_on_the_same_scale():
    chart = LOADED.plot(operation="read")
    assert [axes.get_title("left") for axes in chart.axes] == ["Freezes", "Steps", "Idle"]
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in chart.axes}) == 1
    peaks = [axes.collections[0].get_paths()[0].vertices[:, 1].max() for axes in chart.axes]
    assert peaks == [300_000, 2_000, 3_000]
    assert chart.finding.endswith("wait up to 2 ms with Steps, but 300 ms with Freezes")
    assert len(LOADED.plot(recorded=replace(LOADED, recorded=True)).axes) == 6
    with pytest.raises(ValueError, match="no layout was put under load with write"):
        LOADED.plot(operation="write")


def test_throughput_that_the_clients_limited_is_marked_and_not_ranked():
    chart = LOADED.plot("calls_per_second")
    assert chart.finding.endswith("8 times a second with Steps, but 4 with Freezes")
    assert chart.axes[0].texts[-1].get_text() == "900 (the limit of the clients)"


def test_network_latency_is_added_per_round_trip():
    curves = result(run("Chatty", trips=10), run("Terse")).over_network("read", [1, 5])
    assert (curves.value("Chatty", 1_000), curves.value("Terse")) == (10_100, 5_100)


def test_a_users_dollar_signs_are_not_mathematics():
    name = r"$\nosuchcommand$ 李"
    rivals = result(run(name), run(name, 2_000))
    for chart in (rivals.plot(), rivals.plot(size=1_000)):
        assert chart._repr_png_()
        assert name in chart.finding


@pytest.mark.parametrize("path", sorted(ROOT.glob("data/*.json")), ids=lambda path: path.name)
def test_recorded_charts_draw_without_a_server_and_no_labels_overlap(path, monkeypatch):
    monkeypatch.setenv("KEYLAB_SERVER", "none")
    saved = keylab.load(path)
    chart = saved.plot()
    chart.canvas.draw()
    assert "Recorded on" in chart.get_supxlabel()
    for axes in chart.axes:
        names = [text for text in axes.texts if text.get_fontweight() == "bold"]
        assert names or not isinstance(saved, Curves)
        boxes = [
            super(type(text), text).get_window_extent() for text in names
        ]  # without its leader
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(box.x1 <= chart.bbox.x1 for box in boxes)


def test_the_title_can_contrast_two_named_layouts():
    chart = RIVALS.plot("latency_us", contrast=["Scan", "Twin"])
    assert "51 µs with Twin, but 10 ms with Scan" in chart.finding
    with pytest.raises(ValueError, match="no layout 'Nobody'"):
        RIVALS.plot(contrast=["Nobody"])


def test_the_thick_line_is_the_best_of_those_that_are_contrasted():
    times = {"Quick": 10, "Fair": 100, "Slow": 1_000}
    rivals = result(*(run(name, n, read=us) for name, us in times.items() for n in (10, 100)))

    def thickest(contrast):
        lines = rivals.plot("latency_us", "read", contrast=contrast).axes[0].lines
        return max(lines, key=lambda line: line.get_linewidth()).get_ydata()[-1]

    assert (thickest(None), thickest(["Fair", "Slow"])) == (10, 100)


def test_a_line_under_another_still_shows():
    (axes,) = (
        result(run("Under"), run("Over"), run("Under", 2_000), run("Over", 2_000))
        .plot("latency_us", "read")
        .axes
    )
    under, over = (line for line in axes.lines if len(line.get_xydata()) == 2)
    assert under.get_linewidth() > 1.5 * over.get_linewidth()


def test_the_footer_names_what_is_unsafe():
    chart = result(run("Lossy", safety={"crash": False}), run("Sound")).plot()
    assert "Broken by a crash: Lossy." in chart.get_supxlabel()


WRONG = run("Odd", status="wrong", reason="it lost one", samples={}) | {"memory": None}


def test_bars_at_a_forecast_size_say_so_and_where_a_fault_was_found():
    footer = result(run("Sound"), WRONG).plot(size="100M", title="Mine").get_supxlabel()
    assert footer.startswith("At 100M things (forecast).")
    assert "Odd is wrong at 1k: it lost one" in footer


def test_no_line_is_drawn_through_a_size_at_which_the_layout_was_wrong():
    sizes = {1_000: True, 2_000: False, 4_000: True, 8_000: True, 16_000: False}
    runs = [run("Odd", size) if ok else WRONG | {"size": size} for size, ok in sizes.items()]
    chart = result(*runs).plot("bytes")
    segments = [tuple(line.get_xdata()) for line in chart.axes[0].lines]
    assert [each for each in segments if len(each) == 2] == [(4_000, 8_000)]
    assert "Odd is wrong at 2k and 16k: it lost one" in chart.get_supxlabel()


def test_bars_of_one_metric_share_their_scale():
    memory, read, write = result(run("A", read=10, write=1_000)).plot(None, ["read", "write"]).axes
    assert read.get_xlim() == write.get_xlim() != memory.get_xlim()
    assert read.get_xscale() == write.get_xscale() == "log"


def test_a_network_curve_needs_a_layout_that_works():
    with pytest.raises(ValueError, match="no layout has a latency"):
        result(WRONG).over_network("read")


@pytest.mark.parametrize(("idle", "doubted"), [(100, False), (90_000, True)])
def test_a_wait_that_the_idle_server_also_had_is_not_blamed_on_the_layout(idle, doubted):
    load = dict.fromkeys(UNDER_LOAD, 100) | {"neighbour_max_us": 100_000, "idle_max_us": idle}
    load |= {"clients": 1, "limited_by": "server", "timeline": [(0, 100), (1, 100_000)]}
    chart = result(run("A", loads={"read": load})).plot()
    assert ("as on an idle server" in chart.finding) == doubted != ("100 ms" in chart.finding)


def test_every_operation_is_drawn_and_the_title_tells_of_the_widest_gap():
    chart = result(run("Keys", read=80, write=140_000), run("Index")).plot()
    assert [axes.get_title("left").split(",")[0] for axes in chart.axes] == [
        "memory per thing",
        "latency of read",
        "latency of write",
    ]
    assert "“write” takes 100 µs with Index, but 140 ms with Keys" in chart.finding


def test_waits_within_the_idle_figures_make_no_finding_and_no_winner():
    rivals = result(loaded("A", 9, "server", 100), loaded("B", 9, "server", 190))
    for chart in (rivals.plot(), rivals.plot("neighbour_max_us")):
        assert chart.finding.endswith("wait about as long during “read” as on an idle server")
    assert rivals.best("read", "neighbour_max_us") == ["A", "B"]
    assert LOADED.best("read", "neighbour_max_us") == ["Steps"]
    one_stalls = result(loaded("A", 9, "server", 150), loaded("B", 9, "server", 9_000)).plot()
    assert one_stalls.finding.endswith("up to 9 ms with B, but about as on an idle server with A")


def test_one_of_a_thing_is_not_a_plural():
    one = result(run("A", 1))
    assert one.plot().finding.startswith("At 1 thing,") and "at 1 thing," in repr(one)
    assert one.plot().get_supxlabel().startswith("At 1 thing.")
    assert [*map(plural, ["key", "entry", "address"])] == ["keys", "entries", "addresses"]
