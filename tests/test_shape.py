"""The library's folders, and which may import which."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

LIBRARY = ROOT / "lib/keylab"
BASE = {"errors", "arguments", "coroutines", "layout", "lua", "formats", "shards", "job", "units"}
BASE |= {"release"}
RESULTS = BASE | {"results", "forecasts"}
LAB = RESULTS | {"servers", "show", "explorer", "lab"}
ON_TOP = LAB | {"jobs", "advice", "auditing", "experiments", "saved"}
MAY_IMPORT = {
    **dict.fromkeys(BASE, BASE),
    "jobs": BASE,
    "servers": BASE,
    "results": RESULTS,
    "forecasts": RESULTS,
    "show": {"errors", "units", "results"},
    "explorer": RESULTS | {"servers", "show"},
    "lab": LAB,
    "advice": LAB | {"jobs"},
    "auditing": LAB,
    "experiments": LAB | {"jobs"},
    "saved": RESULTS | {"show", "advice", "auditing"},
    "cli": ON_TOP | {""},
    "": ON_TOP,  # keylab/__init__.py, through which the whole lab can be reached
}
DYNAMIC = {"import_module", "__import__", "spec_from_file_location", "modules", "exec", "runpy"}
LOADS_BY_NAME = {"keylab", "keylab.cli"}
WALKS_MODULES = {"keylab.explorer.clock"}  # to replace the clocks that they have imported


def name_of(path):
    return ".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts)


SOURCES = {name_of(path): path.read_text() for path in LIBRARY.rglob("*.py")}
MODULES = {name.removesuffix(".__init__") for name in SOURCES}


def imports(name, source):
    """The keylab modules that a file imports: anywhere in it, for any reason, in any spelling."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
            if any(each.name.startswith("keylab.") and not each.asname for each in node.names):
                found.add("keylab")  # which is the name that it binds
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
            for alias in node.names:
                inner = f"{origin}.{alias.name}"
                found.add(inner if inner in MODULES else origin)
    return found & MODULES


def violations(name, source):
    module = name.removesuffix(".__init__")
    part, job = [*module.split("."), "", ""][1:3]
    wrong = []
    for imported in imports(name, source):
        their_part, their_job = [*imported.split("."), "", ""][1:3]
        own = their_part == part and (part != "jobs" or their_job == job)
        if not own and their_part not in MAY_IMPORT[part]:
            wrong.append(imported)
    if module not in LOADS_BY_NAME:
        for node in ast.walk(ast.parse(source)):
            words = {getattr(node, field, None) for field in ("id", "attr", "name")}
            wrong += words & (DYNAMIC - {"modules"} if module in WALKS_MODULES else DYNAMIC)
    return wrong


def test_imports_run_one_way():
    found = {name: violations(name, source) for name, source in SOURCES.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_there_is_no_cycle_not_even_among_types():
    graph = {name.removesuffix(".__init__"): imports(name, text) for name, text in SOURCES.items()}
    TopologicalSorter(graph).prepare()  # raises CycleError
    assert len(graph["keylab.lab.contest"]) > 5


@pytest.mark.parametrize(
    "spelling",
    [
        "import keylab.lab.memory as memory",
        "import keylab.errors\nkeylab.compare",
        "from keylab import compare",
        "from keylab import lab",
        "from keylab.jobs import reminders",
        "from ..reminders import SortedSet",
        "from ... import servers",
        "def f():\n    from keylab.lab.memory.readings import bytes_of",
        "if TYPE_CHECKING:\n    from keylab.show.result import Result",
        "from importlib import import_module as get",
        "__import__('key' + 'lab.lab')",
        "sys.modules['keylab'].compare",
    ],
)
def test_no_spelling_lets_a_job_reach_the_lab_or_another_job(spelling):
    assert violations("keylab.jobs.sets.rivals", spelling)
