"""The recommended layouts run on only the packages that docs/layouts.md tells you to install."""

import ast
import pickle
import re
import subprocess
import sys
from importlib.metadata import distribution
from itertools import islice
from random import Random

import pytest
from packaging.requirements import Requirement

from tests.support import EVERY_LAYOUT, RECOMMENDED, RIVALS, ROOT, TinyBuckets

PIP_LINE = re.search(r'(?m)^pip install (".*")$', (ROOT / "docs/layouts.md").read_text())[1]
NAMED = [Requirement(word.strip('"')) for word in PIP_LINE.split()]
AGAINST_THE_MODEL = """
import pickle, sys, redis
r = redis.Redis(unix_socket_path=sys.argv[1])
for job, layout, calls in pickle.load(sys.stdin.buffer):
    r.flushall()
    subject, model = job.build(layout, r), job.model()
    for call in calls:
        try:
            answer = call.on(subject)
        except job.errors:  # such as a missing set, which the calls ask for on purpose
            continue
        assert job.expected(model, call, answer) == answer, (layout, call)
    print(layout.__name__)
"""


def with_their_dependencies(requirements):
    for requirement in requirements:
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield (package := distribution(requirement.name))
            yield from with_their_dependencies(map(Requirement, package.requires or []))


@pytest.fixture
def run_small(tmp_path):
    """Run a program in a Python that sees the standard library, keylab and the named packages."""
    (tmp_path / "keylab").symlink_to(ROOT / "lib/keylab")
    for package in with_their_dependencies(NAMED):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (tmp_path / top).symlink_to(package.locate_file(top))

    def run(program, *arguments, given=None):
        command = [sys.executable, "-S", "-E", "-c", program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, input=given).decode().splitlines()

    return run


def test_every_recommended_layout_runs_and_nothing_else_is_importable(r, run_small):
    pairs = [pair for pair in EVERY_LAYOUT if pair not in RIVALS and pair[1] is not TinyBuckets]
    work = [(job, layout, [*islice(job.random_calls(Random(0)), 100)]) for job, layout in pairs]
    ran = run_small(AGAINST_THE_MODEL, r.process.socket_path, given=pickle.dumps(work))
    assert set(ran) >= {layout.__name__ for _, layout in RECOMMENDED} - {"TinyBuckets"}
    absent = "from importlib.util import find_spec as f; print(f('hiredis'), f('pandas'))"
    assert run_small(absent) == ["None None"]


def test_the_pip_line_asks_for_the_versions_that_the_project_does():
    pyproject = (ROOT / "pyproject.toml").read_text()
    assert len(NAMED) == 3 and all(f'"{each}"' in pyproject for each in NAMED)


def statements(path):
    """Imports and docstrings are not counted."""
    return sum(
        isinstance(node, ast.stmt)
        and not isinstance(node, ast.Import | ast.ImportFrom)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in ast.walk(ast.parse(path.read_text()))
    )


@pytest.mark.parametrize(
    "job", sorted(path.parent.name for path in ROOT.glob("lib/keylab/jobs/*/__init__.py"))
)
def test_a_job_loads_as_few_statements_as_the_readme_says(job, run_small, tmp_path):
    said = re.search(r"under ([\d,]+) of keylab's statements", (ROOT / "README.md").read_text())
    files = run_small(
        f"import sys, keylab.jobs.{job}\n"
        "print(*(m.__file__ for name, m in sys.modules.items() if 'keylab' in name), sep='\\n')"
    )
    assert 0 < sum(statements(tmp_path / file) for file in files) < int(said[1].replace(",", ""))
