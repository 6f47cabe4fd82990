"""nbval cannot see inside a chart, so these read the figures themselves."""

from itertools import combinations

import pytest

import keylab
from keylab.jobs import reminders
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
    assert (
        chart.finding == "At 100k things, latency of read is 50 µs for Index and Twin, "
        "against 10 ms for Scan (200×)"
    )
    assert "Redis 7.0.15" in chart.get_supxlabel()
    assert chart._repr_png_().startswith(b"\x89PNG")
    assert {"100 µs", "10 ms"} <= {label.get_text() for label in axes.get_yticklabels()}


def test_a_pitfall_is_labelled_and_never_the_titles_best():
    chart = result(
        run("Trap", read=1, pitfall="it bites"), run("Sound"), run("Slow", read=300)
    ).plot("latency_us")
    assert "100 µs for Sound, against 300 µs for Slow" in chart.finding
    assert chart.axes[0].get_yticklabels()[0].get_text() == "Trap (pitfall)"


def test_one_size_gives_bars():
    (axes,) = RIVALS.plot("bytes_per_item", size=1_000).axes
    assert [bar.get_width() for bar in axes.patches] == [100, 100, 100]
    assert "for all 3, a tie" in axes.figure.finding


def test_a_layout_keeps_its_colour():
    recorded = keylab.load(ROOT / "data/reminders.json")
    alone = keylab.compare(reminders, [reminders.Buckets], [100], safety=False, rounds=1)
    assert set(alone.table.colour) == set(recorded.table.query("layout == 'Buckets'").colour)


def test_forecasts_and_recordings_are_marked(tmp_path):
    RIVALS.save(tmp_path / "saved.json")
    chart = RIVALS.forecast("10M").plot("latency_us", recorded=keylab.load(tmp_path / "saved.json"))
    assert [axes.get_title("left") for axes in chart.axes] == [
        "latency of read (this run), log scale",
        "latency of read (recorded), log scale",
    ]
    assert "(recorded)" in chart.finding and "are forecasts" in chart.get_supxlabel()
    assert sum(line.get_linestyle() == ":" for line in chart.axes[0].lines) == 3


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
    assert "(recorded)" in chart.finding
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
    assert "51 µs for Twin, against 10 ms for Scan" in chart.finding
    with pytest.raises(ValueError, match="no rival 'Nobody'"):
        RIVALS.plot(contrast=["Nobody"])


def test_a_line_under_another_still_shows():
    (axes,) = (
        result(run("Under"), run("Over"), run("Under", 2_000), run("Over", 2_000))
        .plot("latency_us")
        .axes
    )
    under, over = (line for line in axes.lines if len(line.get_xydata()) == 2)
    assert under.get_linewidth() > 1.5 * over.get_linewidth()


def test_the_footer_names_what_is_unsafe():
    chart = result(run("Lossy", safety={"crash": False}), run("Sound")).plot()
    assert "Broken by a crash: Lossy." in chart.get_supxlabel()
