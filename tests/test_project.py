import re
import runpy
import tomllib

import nbformat
import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement

import keylab
from keylab.jobs import directory
from tests.support import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
NEEDED = [
    Requirement(each)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for each in group
]
CONDA_NAMES = {"redis": "redis-py", "msgpack": "msgpack-python", "matplotlib": "matplotlib-base"}
# conda-forge lacks the first two, and its `playwright` is not the Python package. The job libraries
# only write keys for the tests, and would hold back its redis-py.
FROM_PYPI = {"anycrc", "python-neo-lzf", "playwright", "bullmq", "celery", "huey", "rq"}


def test_environment_yml_is_in_step_with_pyproject():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())
    assert environment["channels"] == ["conda-forge", "nodefaults"]
    *packages, from_checkout = environment["dependencies"]
    from_pypi = [each for each in NEEDED if each.name in FROM_PYPI]
    expected = {
        f"{CONDA_NAMES.get(each.name, each.name)}{each.specifier}"
        for each in NEEDED
        if each not in from_pypi
    }
    assert set(packages) == expected | {
        f"python{PROJECT['requires-python']}",
        "redis-server>=7.0",
        "pip",
    }
    assert from_checkout == {"pip": [*map(str, from_pypi), "--editable ."]}


@pytest.mark.parametrize(
    ("path", "requirements"),
    [
        ("requirements.lock", NEEDED),
        (
            "tests/benchmarks/requirements.lock",
            list(map(Requirement, PYPROJECT["dependency-groups"]["bench"])),
        ),
    ],
)
def test_the_lock_satisfies_pyproject_and_names_no_index(path, requirements):
    lock = (ROOT / path).read_text()
    pins = [Requirement(line) for line in lock.splitlines()]
    assert "://" not in lock
    for needed in requirements:
        versions = [
            str(pin.specifier).removeprefix("==") for pin in pins if pin.name == needed.name
        ]
        assert versions and all(version in needed.specifier for version in versions), needed


def test_the_changelog_starts_with_this_release():
    headings = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
    assert headings[0] == keylab.__version__
    assert all(re.fullmatch(r"\d+\.\d+\.\d+", heading) for heading in headings)


def test_the_samples_are_what_their_seeds_make():
    invented_events = runpy.run_path(ROOT / "scripts/record.py")["invented_events"]
    assert (ROOT / "data/bot-events.csv").read_text() == invented_events().to_csv(index=False)
    people = pd.read_csv(ROOT / "data/people.csv", dtype=str)[list(directory.FIELDS)]
    assert list(people.itertuples(index=False, name=None)) == list(directory.invented_people(2_000))


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md"), *ROOT.glob("notebooks/*.ipynb")],
    ids=lambda path: path.name,
)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([\w./-]+\.\w+)?(?:#([^)\s]+))?\)", path.read_text())
    for link, anchor in links:
        target = path.parent / link if link else path
        assert target.exists() or link.endswith(".html"), link  # made by running it
        assert not anchor or anchor in anchors_of(target), f"{link}#{anchor}"


def anchors_of(path):
    """JupyterLab keeps a heading's case and punctuation in its anchor, and GitHub does not."""
    if path.suffix == ".md":
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
        return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    cells = nbformat.read(path, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return [heading.replace(" ", "-") for heading in re.findall(r"(?m)^#+ (.*)", text)]
