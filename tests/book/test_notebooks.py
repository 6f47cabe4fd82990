"""What nbval cannot see, and proof that it sees the rest."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest

from keylab.experiments import BROKEN
from tests.notebooks import run_again, text_of, turn
from tests.support import ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
*CHAPTERS, APPENDIX = NOTEBOOKS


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


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output.data["image/png"] for output in outputs if "image/png" in output.get("data", {})]


# nbval has run each notebook in full. A second run only has to show that other knobs break nothing,
# so it takes few samples, and `compare` does not repeat its search for races.
IN_A_HURRY = """
import keylab

def hurried(measure, **fewer):
    return lambda *args, **options: measure(*args, **{**options, **fewer})

keylab.compare = hurried(keylab.compare, rounds=3, budget=0.02, safety=False)
keylab.bench = hurried(keylab.bench, rounds=3, budget=0.02)
keylab.under_load = hurried(keylab.under_load, seconds=0.2)
"""
# The growth of each slow operation takes seconds to give up on, and most notebooks never show it.
LITTLE_TIME_FOR_GROWTH = """
keylab.bench = hurried(keylab.bench, repeat_seconds=2)
keylab.under_load = hurried(keylab.under_load, repeat_seconds=2)
"""
# Claims that the prose makes for any settings, and not only for the defaults.
ALWAYS_TRUE = {"04-duplicate-sets.ipynb": ["sets.duplicates holds under half as much"]}


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.name)
def test_runs_to_its_end_with_its_try_it_values(path, tmp_path):
    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    assert suggested(notebook)
    turn(notebook, suggested(notebook))
    shows_growth = any("bytes_per_call" in cell.source for cell in notebook.cells)
    hurry = IN_A_HURRY if shows_growth else IN_A_HURRY + LITTLE_TIME_FOR_GROWTH
    notebook.cells.insert(0, nbformat.v4.new_code_cell(hurry))
    text = run_again(notebook, tmp_path)
    assert len(pictures(notebook)) == len(saved) and pictures(notebook) != saved
    for words in ALWAYS_TRUE.get(path.name, []):
        assert f"✓ {words}" in text


def test_the_one_page_table_says_what_is_recorded():
    page = runpy.run_path(ROOT / "scripts/answers.py")["page"]
    assert nbformat.read(NOTEBOOKS[0], 4).cells[-1].source == page()


def test_an_unexecuted_cell_is_rejected():
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    notebook.cells.append(nbformat.v4.new_code_cell("1 + 1"))
    assert faults(notebook) == ["not one run from top to bottom"]


def test_nbval_fails_when_a_layout_leaves_something_behind(tmp_path):
    shutil.copytree(ROOT / "lib/keylab", tmp_path / "keylab")
    script = tmp_path / "keylab/jobs/timers/recommended/lua/release_counts.lua"
    source, removal = script.read_text(), "redis.call('ZREM', KEYS[2], unpack(unchanged))"
    assert removal in source
    script.write_text(source.replace(removal, ""))
    notebook = nbformat.read(APPENDIX, 4)
    start = next(n for n, cell in enumerate(notebook.cells) if "## Counters" in cell.source)
    del notebook.cells[2:start]  # all between the set-up and that layout's section
    nbformat.write(notebook, path := tmp_path / "from_the_counters.ipynb")
    options = ["-x", "-p", "no:cacheprovider", "-c", "pyproject.toml", "--nbval", path]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert "Cell outputs differ" in run.stdout and "Redis still holds" in run.stdout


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
