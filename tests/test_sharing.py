"""Saved results, the HTML report and the what-if panel."""

import json
import re

import pandas as pd
import pytest

import keylab
from tests.made_up import result, run
from tests.support import ROOT

RIVALS = result(
    *(
        run(name, size, **figures)
        for size in (1_000, 4_000)
        for name, figures in {
            "Quick": {"read": 50, "write": 50, "bytes_each": 200, "trips": 3},
            "Lean": {"bytes_each": 20, "stall": 9_000},
        }.items()
    )
)


def test_a_saved_result_opens_whole_and_marked(tmp_path):
    original = RIVALS.forecast("1M")
    original.save(tmp_path / "saved.json")
    loaded = keylab.load(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(
        loaded.table.drop(columns="basis"), original.table.drop(columns="basis")
    )
    assert set(loaded.table.basis) == {"recorded", "forecast"}
    assert json.loads((tmp_path / "saved.json").read_text())["version"] == 1


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "saved.json"
    path.write_text("precious")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        RIVALS.save(path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "precious")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "cut short"),
        (lambda text: "[]", "not a result"),
        (lambda text: text.replace('"version":1', '"version":2'), "upgrade keylab"),
        (lambda text: text.replace('"samples"', '"simples"'), "damaged"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(tmp_path, change, message):
    path = tmp_path / "saved.json"
    RIVALS.save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(keylab.FormatError, match=message):
        keylab.load(path)


def test_a_saved_result_keeps_its_constraints(tmp_path):
    RIVALS.with_constraints(goal="memory", size="1M").save(tmp_path / "saved.json")
    loaded = keylab.load(tmp_path / "saved.json")
    assert loaded.verdict().headline.startswith("Pick Lean for the least memory at 1M")
    assert loaded.verdict(goal="time", size="4k").winners == ["Quick"]


def places(part):
    """Each dict in a document, with each of its keys; and the same for a list's first item."""
    if isinstance(part, dict | list):
        for key in list(part) if isinstance(part, dict) else range(len(part))[:1]:
            yield part, key
            yield from places(part[key])


@pytest.mark.parametrize("kind", ["result", "curves"])
@pytest.mark.parametrize("damage", ["drop", None, "text", [], 0])
def test_damage_anywhere_is_refused_by_load_or_harmless(tmp_path, kind, damage):
    text, path = (ROOT / f"tests/format-1/{kind}.json").read_text(), tmp_path / "saved.json"
    refused = 0
    for index in range(len(list(places(json.loads(text))))):
        document = json.loads(text)
        part, key = list(places(document))[index]
        if damage == "drop":
            del part[key]
        else:
            part[key] = damage
        path.write_text(json.dumps(document))
        try:
            loaded = keylab.load(path)
        except keylab.FormatError:
            refused += 1
            continue
        assert len(loaded.table) and loaded.provenance
        if kind == "result":
            assert loaded.verdict(size="1M", goal="memory").headline
    assert refused >= 10


def test_a_saved_file_may_gain_a_bom(tmp_path):
    path = tmp_path / "saved.json"
    RIVALS.save(path)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert keylab.load(path).best() == ["Quick"]


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    name = '<img src=x onerror="alert(1)">'
    rivals = result(
        run(name),
        run("Wrong", status="wrong", reason="<script>alert(1)</script>", samples={})
        | {"memory": None},
    )
    rivals.setup |= {"notes": ["<b>note"], "commands": {name: "SET <i>"}}
    rivals.report(tmp_path / "report.html", max_memory="1GB")
    page = (tmp_path / "report.html").read_text()
    assert not re.search(
        r"<script|<img src=x|<b>note|<i>|https?:", re.sub(r"base64,[^\"]+", "", page)
    )
    assert page.count('src="data:image/png') == 2
    assert all(
        part in page
        for part in ("Pick &lt;img", "max_memory = 1GB", "SET &lt;i&gt;", "Redis 7.0.15")
    )


def test_the_panel_follows_its_controls_without_a_server(monkeypatch):
    monkeypatch.setenv("KEYLAB_SERVER", "none")
    panel = RIVALS.what_if()
    picture = bytes(panel.picture.value)
    assert "Pick Quick at 4k" in panel.words.value
    panel.rtt.value = 1
    assert "Pick Lean" in panel.words.value and bytes(panel.picture.value) != picture
    panel.stall.value = "5"
    assert "Pick Quick" in panel.words.value
    panel.stall.value, panel.memory.value, panel.size.value = "", "3GB", 10**8
    assert "Pick Lean at 100M things (forecast)" in panel.words.value
    panel.memory.value = "1GB"
    assert "No layout meets" in panel.words.value
    panel.memory.value = "<plenty>"
    assert "&lt;plenty&gt;" in panel.words.value and panel.picture.layout.display == "none"
    assert {
        "image/png",
        "application/vnd.jupyter.widget-view+json",
    } <= panel._repr_mimebundle_().keys()
