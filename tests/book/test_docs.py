"""The Python examples of each page run, in order, as one program."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program_of(page):
    """The examples, each on the lines that it has in the page, so that a traceback points there."""
    program = ""
    for example in EXAMPLE.finditer(page):
        program += "\n" * (page.count("\n", 0, example.start(1)) - program.count("\n"))
        program += textwrap.dedent(example[1])
    return program


def run_examples(page, folder):
    shutil.copytree(ROOT / "data", folder / "data")
    (folder / "examples.py").write_text(program_of(page), "utf-8")
    return subprocess.run(
        [sys.executable, "examples.py"],
        cwd=folder,
        env={**os.environ, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize(
    "path",
    [path for path in PAGES if "```python" in path.read_text("utf-8")],
    ids=lambda path: path.name,
)
def test_the_examples_run(path, tmp_path):
    page = path.read_text("utf-8")
    assert len(EXAMPLE.findall(page)) == page.count("```python")
    run = run_examples(page, tmp_path)
    assert run.returncode == 0, run.stderr


def test_a_broken_example_fails_and_names_its_line(tmp_path):
    page = "# A\n```python\nzero = 0\n```\n```sh\nls\n```\n- B\n  ```python\n  1 / zero\n  ```\n"
    run = run_examples(page, tmp_path)
    assert run.returncode == 1
    assert "line 10" in run.stderr and "ZeroDivisionError" in run.stderr
