"""What nbval cannot see, and proof that it sees the rest."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from keylab.experiments import BROKEN
from tests.support import ROOT, dump_of

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def text_of(notebook):
    return "".join(
        str(output.get("text", "")) + output.get("data", {}).get("text/plain", "")
        for cell in notebook.cells
        for output in cell.get("outputs", [])
    )


def faults(notebook):
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    text = text_of(notebook)
    checks = {
        "not one run from top to bottom": [cell.execution_count for cell in cells]
        != list(range(1, len(cells) + 1)),
        "exempt from nbval": any(
            "nbval" in (cell.source + str(cell.metadata)).lower() for cell in cells
        ),
        "an error or a warning": any(
            o.output_type == "error" or o.get("name") == "stderr" for o in outputs
        ),
        "a dead widget": any(
            "widget" in kind for output in outputs for kind in output.get("data", {})
        ),
        "a local path": re.search(r"(?<![\w.])/(home|Users|root|tmp|var|work)/", text),
        "a claim that does not hold": BROKEN in text,
        "an assert, which would stop an edited notebook": any(
            re.search(r"^assert ", cell.source, re.MULTILINE) for cell in cells
        ),
        "a fixed sleep": any("sleep(" in cell.source for cell in cells),
    }
    return [fault for fault, found in checks.items() if found]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_is_saved_from_one_clean_run(path):
    assert faults(nbformat.read(path, 4)) == []


def suggested(notebook):
    """The knobs that its "Try it" sets. A million of anything is too slow for a test."""
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    settings = re.findall(r"`([A-Z_]+) = ([^`]+)`", text.partition("**Try it")[2])
    return {knob: value for knob, value in settings if 'M"' not in value}


def turn(notebook, knobs):
    """Set the small sizes of its metadata, and then these knobs."""
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    for knob, value in {**notebook.metadata.edited_knobs, **knobs}.items():
        first.source, found = re.subn(rf"(?m)^{knob} = .*", f"{knob} = {value}", first.source)
        assert found == 1, f"{knob} is not set in the first code cell"


def run_again(notebook, folder):
    """Run it to its end, and return the text of its outputs."""
    (folder / "data").symlink_to(ROOT / "data")
    (folder / "notebooks").mkdir()
    NotebookClient(notebook, resources={"metadata": {"path": folder / "notebooks"}}).execute()
    return text_of(notebook)


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output.data["image/png"] for output in outputs if "image/png" in output.get("data", {})]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_runs_to_its_end_with_its_try_it_values(path, tmp_path):
    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    assert suggested(notebook)
    turn(notebook, suggested(notebook))
    text = run_again(notebook, tmp_path)
    assert len(pictures(notebook)) == len(saved) and pictures(notebook) != saved
    assert f"{BROKEN} sets.duplicates holds" not in text


def numbered(number):
    return nbformat.read(next(ROOT.glob(f"notebooks/{number}-*.ipynb")), 4)


def test_a_readers_wrong_layout_is_shown_and_the_notebook_runs_on(tmp_path):
    notebook = numbered(11)
    turn(notebook, {"KEEP": 10})
    for cell in notebook.cells:
        cell.source = cell.source.replace("[:keep]", "[: keep + 1]")
    assert "as_json: wrong: recent(0) returned '509' at [10]" in run_again(notebook, tmp_path)


def test_ids_past_a_bitmap_and_a_small_target_are_explained(tmp_path):
    notebook = numbered(15)
    turn(notebook, {"SIZES": [100], "DENSE": '"100M"', "SPARSE": '"100M"', "TARGET": 500})
    text = run_again(notebook, tmp_path)
    assert "is past a bitmap's last bit" in text and "dense ids, who came: SET" in text


def test_the_one_page_table_says_what_is_recorded():
    page = runpy.run_path(ROOT / "scripts/answers.py")["page"]
    assert nbformat.read(NOTEBOOKS[0], 4).cells[-1].source == page()


def test_an_unexecuted_cell_is_rejected():
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    notebook.cells.append(nbformat.v4.new_code_cell("1 + 1"))
    assert faults(notebook) == ["not one run from top to bottom"]


def test_nbval_fails_when_a_layout_breaks(tmp_path):
    shutil.copytree(ROOT / "lib/keylab", tmp_path / "keylab")
    script = tmp_path / "keylab/jobs/reminders/lua/claim.lua"
    script.write_text(
        script.read_text().replace("'-inf', ARGV[2]", "'-inf', '(' .. ARGV[2]")
    )  # off by one
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "-p",
        "no:cacheprovider",
        "--nbval",
        NOTEBOOKS[0],
    ]
    run = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert "Cell outputs differ" in run.stdout and "wrong: claim_due" in run.stdout


def test_the_sanitizer_masks_measured_figures_and_nothing_else():
    rules = re.findall(
        r"^regex: (.*)\nreplace: (.*)$", (ROOT / "notebooks/sanitize.cfg").read_text(), re.MULTILINE
    )

    def masked(text):
        for pattern, replacement in rules:
            text = re.sub(pattern, replacement, text)
        return text

    assert masked("takes ≈1,200× the time, ≈3.5 ms.") == masked("takes ≈980× the time, ≈999 µs.")
    for stable in (
        "12 of 16 schedules fail",
        "ceiling of 5 ms",
        "Pick Buckets at 100k users",
        "[5, 0, 1]",
    ):
        assert masked(stable) == stable


def test_a_readers_own_dump_is_shown_with_no_claim_about_it(r, tmp_path):
    r.mset({f"gizmo:{n}": n for n in range(50)})
    notebook = numbered(14)
    turn(notebook, {})
    last = notebook.cells[-1]
    last.source = last.source.replace("SOURCE = None", f"SOURCE = {str(dump_of(r))!r}")
    text = run_again(notebook, tmp_path)
    assert "gizmo:<n>" in text and BROKEN not in text
    assert "gizmo" not in (tmp_path / "notebooks/your-audit.html").read_text()
