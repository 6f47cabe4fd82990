"""Saved results, the HTML report and the what-if panel."""

import html
import io
import json
import re
from collections import Counter
from dataclasses import replace

import mistune
import pandas as pd
import pytest

import keylab
from keylab import units
from keylab.advice.advice import Advice
from keylab.lab import progress
from tests.made_up import SAFE, result, run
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
    assert json.loads((tmp_path / "saved.json").read_text())["version"] == 3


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
        (lambda text: text.replace('"version":3', '"version":4'), "upgrade keylab"),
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


@pytest.mark.parametrize(
    "constraints", [{}, {"constraints": {"goal": "memory", "min_saving": 0.25}}]
)
def test_advice_from_earlier_versions_opens_as_advice(tmp_path, constraints):
    path, made = tmp_path / "saved.json", "store = Lean(r, 'p:', capacity=1000000)"
    RIVALS.save(path)
    document = json.loads(path.read_text())
    del document["constraints"]
    document["setup"] |= {"notes": [], "commands": {"Quick": "", "Lean": made}}
    path.write_text(json.dumps(document | constraints))
    loaded = keylab.load(path)
    assert list(loaded.table.layout) == ["Quick", "Lean"] and loaded.commands == made
    assert loaded.with_constraints(size="50k").commands.endswith("capacity=50000)")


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


def test_a_table_without_its_curve_is_refused_by_load(tmp_path):
    memory = {"tables": [1_000], "table_kinds": ["set"], "growth_curves": {"hash": [(8_193, 1)]}}
    result(run("A", memory=memory)).save(tmp_path / "saved.json")
    with pytest.raises(keylab.FormatError, match="damaged"):
        keylab.load(tmp_path / "saved.json")


def test_a_saved_file_may_gain_a_bom(tmp_path):
    path = tmp_path / "saved.json"
    RIVALS.save(path)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert keylab.load(path).best() == ["Quick"]


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    name = '<img src=x onerror="alert(1)">'
    rivals = result(
        run(name, summary="`<i>` and <i>"),
        run("Wrong", status="wrong", reason="<script>alert(1)</script>", samples={})
        | {"memory": None},
    )
    rivals.setup |= {"notes": ["<b>note"], "commands": {name: "SET <i>"}}
    rivals = Advice(rivals.setup, rivals.runs)
    rivals.report(tmp_path / "report.html", max_memory="1GB")
    page = (tmp_path / "report.html").read_text()
    assert not re.search(
        r"<script|<img src=x|<b>note|<i>|https?:", re.sub(r"base64,[^\"]+", "", page)
    )
    assert page.count('src="data:image/png') == 3
    assert all(part in page for part in ("Pick &lt;img", "SET &lt;i&gt;", "Redis 7.0.15"))


def review_of(rivals, tmp_path, **constraints):
    rivals.report(tmp_path / "review.md", **constraints)
    return (tmp_path / "review.md").read_text()


def test_the_markdown_has_the_verdict_one_table_and_every_counterexample(tmp_path):
    def racy(name, story, **figures):
        evidence = {"race": story, "resend": "(x):\none line"}
        safety = {"race": False, "crash": None, "resend": False}
        return run(name, safety=safety, evidence=evidence, **figures)

    growth = {
        "read": {"bytes_per_call": 0, "calls": 9},
        "write": {"bytes_per_call": 52, "calls": 9},
    }
    rivals = result(
        racy("Slow", "(x):\n1", trips=9),
        racy("Quick", "(x):\n1\n2", write=300),
        run("Safe", trips=3, growth=growth),
        run("Dear", trips=4, growth=growth),
    )
    page = review_of(rivals, tmp_path, rtt_ms=1)
    assert "**Pick Safe at 1k things, though it keeps growing: " in page
    assert page.count("| :--") == 1 and "| “read” | “write” | mean time |" in page
    assert "≈100 µs, 3 round trips | ≈3.1 ms | ≈52 B (write) | passes | passes | passes |" in page
    assert "≈300 µs, 1 round trip | ≈1.2 ms |  | FAILS | unproven | FAILS |" in page
    assert "```text\nQuick does not survive a race (x):\n1\n2\n```" in page
    assert re.findall(r"(?m)^- (\w+)", page) == ["Quick", "Safe"]
    assert "Safe keeps growing" in page and "Measured on Redis 7.0.15; a CPU" in page
    assert "It would save" in page and "accept=" not in page
    lenient = review_of(rivals, tmp_path, accept=["race", "resend"], rtt_ms=1)
    assert re.findall(r"(\w+) does not survive a (\w+) \(", lenient) == [
        ("Slow", "race"),
        ("Quick", "race"),
    ]
    assert "accept=" not in lenient
    rivals.report(tmp_path / "review.markdown", rtt_ms=1)
    assert (tmp_path / "review.markdown").read_text() == page


def test_the_markdown_serves_forecasts_old_files_advice_and_a_result_with_no_figures(tmp_path):
    forecast = review_of(RIVALS, tmp_path, size="1M", goal="memory")
    assert "| Lean | ≈20 MB |" in forecast and "round trips are those at 4k things" in forecast
    assert "Recorded on" in review_of(keylab.load(ROOT / "tests/format-1/result.json"), tmp_path)
    setup = RIVALS.setup | {"notes": ["Read a.csv."], "commands": {"Quick": "SET k", "Lean": ""}}
    advice = review_of(Advice(setup, RIVALS.runs), tmp_path)
    assert "```text\nSET k\n```" in advice and "- Read a.csv." in advice
    broken = result(run("A", status="fails", reason="it broke", samples={}) | {"memory": None})
    assert "- A fails: it broke." in review_of(broken, tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "a|b",
        "<img src=x>",
        "[a](http://b)",
        "**a** _b_ `c`",
        "- a",
        "1. a",
        "# a",
        "a\\",
        "&lt;",
        "a\n```",
    ],
)
def test_names_stay_text_in_the_markdown(name, tmp_path):
    unsafe = {"race": False, "crash": True, "resend": True}
    rivals = result(run(name, read=1, safety=unsafe, evidence={"race": f"({name})"}), run("Safe"))
    rivals.setup |= {"job": name, "item": name}
    page = mistune.html(review_of(rivals, tmp_path))
    tags = Counter(re.findall(r"<(\w+)", page))
    assert tags.keys() <= {
        *[
            "h3",
            "p",
            "strong",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
            "ul",
            "li",
            "pre",
            "code",
        ]
    }
    assert [tags[tag] for tag in ("strong", "ul", "li", "code", "td")] == [1, 1, 1, 1, 18]
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", page)]
    assert cells[0] == " ".join(name.split())


def report_of(rivals, tmp_path, **constraints):
    rivals.report(tmp_path / "report.html", **constraints)
    return " ".join((tmp_path / "report.html").read_text().split())


def test_the_report_explains_itself(tmp_path):
    rivals = result(run("Packed", summary="A `<key>` each.", drawback="cannot expire a field"))
    rivals.setup["servers"][""]["config"] = {"hash-max-listpack-value": "256"}
    page = report_of(rivals, tmp_path, max_memory="1GB", rtt_ms=2, mix={"read": 3, "write": 1})
    assert re.search(r'"lead"><b>Pick Packed[^<]*hash-max-listpack-value set to 256', page)
    for words in (
        "loaded with 1k things",
        "A <code>&lt;key&gt;</code> each. It cannot expire a field.",
        "at most 1 GB of memory",
        "75% “read” and 25% “write”",
        "Each round trip adds 2 ms",
    ):
        assert words in page
    terms = set(re.findall("<dt>(.*?)</dt>", page))
    assert terms >= {"layout", "stall", "round trip", "race", "crash", "resend"}
    assert not terms & {"pitfall", "forecast", "p99"}


def test_the_panel_follows_its_controls_without_a_server(monkeypatch):
    monkeypatch.setenv("KEYLAB_SERVER", "none")
    panel = replace(RIVALS).what_if()
    picture = re.search('src="[^"]+', panel.answer.value)[0]
    assert "Pick Quick at 4k" in panel.answer.value
    panel.rtt.value = "40"
    assert "Pick Lean" in panel.answer.value and picture not in panel.answer.value
    assert panel.verdict.constraints.rtt_ms == 40
    for typed, ceiling in {"5ms": 5, "10 ms": 10, "None": None, "500 µs": 0.5, "": None}.items():
        panel.stall.value = typed
        assert panel.verdict.constraints.max_stall_ms == ceiling
    panel.memory.value, panel.size.value = "3G", "100M"
    assert "Pick Lean at 100M things (forecast)" in panel.answer.value
    panel.memory.value = "1GB"
    assert "No layout meets" in panel.answer.value


def test_the_panel_keeps_a_markdown_report_as_markdown(tmp_path):
    replace(RIVALS).what_if(report=tmp_path / "live.md")
    assert (tmp_path / "live.md").read_text().startswith("### Redis layouts compared")


def test_the_panel_accepts_a_hazard():
    rivals = result(run("Racy", read=1, write=1, safety={**SAFE, "race": False}), run("Safe"))
    panel = rivals.what_if(accept="crash")
    assert "Pick Safe" in panel.answer.value and panel.accept["crash"].value
    panel.accept["race"].value = True
    assert "Pick Racy" in panel.answer.value and rivals.constraints["accept"] == ["race", "crash"]


@pytest.mark.parametrize("control", ["rtt", "memory", "stall"])
def test_bad_input_names_the_control_and_what_to_type(control):
    panel = replace(RIVALS).what_if()
    box = getattr(panel, control)
    box.value = "<plenty>"
    assert re.search(f"for “{box.description}”, .* is not .* such as", panel.answer.value)
    assert "&lt;plenty&gt;" in panel.answer.value and "Pick" not in panel.answer.value


def test_a_bad_mix_or_size_gets_no_verdict_and_changes_nothing():
    rivals = replace(RIVALS)
    panel = rivals.what_if(mix={"read": 1})
    panel.mix["read"].value = 0
    assert "the mix needs an operation" in panel.answer.value
    panel.mix["read"].value = -1
    assert "read must be a number from 0 up" in panel.answer.value
    panel.size.value = "10"
    panel.mix["read"].value = 5
    assert "cannot forecast a size of 10" in panel.answer.value
    assert rivals.constraints == {"mix": {"read": 1}}


def test_the_slider_and_its_read_out_follow_each_other():
    panel = replace(RIVALS).what_if()
    panel.size.value = "2,345,678"
    assert (panel.size.value, panel.slider.value) == ("2,345,678", 10**6)
    assert panel.verdict.rows[0].run.size == 2_345_678
    panel.slider.value = 10**9
    assert panel.size.value == "1B" and "at 1B things" in panel.answer.value


def test_the_pick_of_the_panel_is_that_of_the_verdict_the_report_and_the_saved_file(tmp_path):
    rivals = result(run("Quick", read=50, write=50, trips=3), run("Terse"))
    panel = rivals.what_if(max_memory=2e9, report=tmp_path / "live.html")
    assert "Pick Quick" in (tmp_path / "live.html").read_text()
    panel.rtt.value = "1ms"
    rivals.save(tmp_path / "saved.json")
    assert "Pick Terse" in panel.answer.value
    assert "Pick Terse" in (tmp_path / "live.html").read_text()
    assert "Pick Terse" in report_of(rivals, tmp_path)
    assert rivals.verdict().winners == ["Terse"]
    assert keylab.load(tmp_path / "saved.json").verdict().winners == ["Terse"]
    assert rivals.what_if().rtt.value == "1.0 ms"


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("25G", 25e9),
        ("32Gi", 32 * 2**30),
        ("512m", 512e6),
        ("1.5 Ti", 1.5 * 2**40),
        ("7", 7),
        ("64Ki", 65_536),
        ("2 GiB", 2**31),
        ("1.1GB", 1_100_000_000),
        ("10 B", 10),
    ],
)
def test_amounts_of_memory_as_people_write_them(text, amount):
    assert units.parse_memory(text) == amount


def test_quick_work_shows_no_progress_bar(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    with progress.progress_bar(2) as bar:
        bar.set_description("working")
        bar.update()
        assert not terminal.getvalue()
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
        bar.set_description("still working")
    assert "still working" in terminal.getvalue()
