"""Notebook 14, as a reader runs it."""

from keylab.experiments import BROKEN
from tests.keyspaces import url_of
from tests.notebooks import numbered, run_again, turn
from tests.support import dump_of


def test_the_source_cell_runs_alone_and_a_wrong_source_gets_one_line(r, tmp_path):
    r.mset({f"gizmo:{n}": n for n in range(50)})
    notebook = numbered(14)
    cell = notebook.cells[-1]
    sources = [str(dump_of(r)), url_of(r), "absent.rdb", "redis://:hush@", 6379]
    notebook.cells = [
        type(cell)(cell, id=f"cell-{n}", source=cell.source.replace("= None", f"= {source!r}"))
        for n, source in enumerate(sources)
    ]
    text = run_again(notebook, tmp_path)
    assert "gizmo:<n>" in text and "hush" not in text
    reports = list(tmp_path.glob("notebooks/*.html"))
    links = "".join(each.outputs[0].data["text/html"] for each in notebook.cells[:2])
    assert len(reports) == 2 and all(f"href='{each.name}'" in links for each in reports)
    assert not any("gizmo" in each.read_text() for each in reports)
    for wrong in notebook.cells[2:]:
        assert [output.text.count("\n") for output in wrong.outputs] == [1]


def test_the_cure_takes_the_name_of_siblings_and_may_be_run_twice(tmp_path):
    notebook = numbered(14)
    turn(notebook, {})
    [cure] = [each for each in notebook.cells if "def leaked" in each.source]
    [check] = [each for each in notebook.cells if each.source.startswith("after =")]
    siblings = """
r.config_set("maxmemory", 0)
r.mset({f"memo:{n}:{code}": bytes(5_000) for n in range(90) for code in ("de", "fr", "it")})
found = keylab.audit(r)
name = next(line for line in found.summary.splitlines() if " holds " in line).split(" holds ")[0]
print(name)
"""
    for_them = (
        siblings + cure.source.replace('"recs:<n>:<n>"', "name") + '\nprint(r.keys("memo:*"))'
    )
    sources = [cure.source, check.source, for_them]
    notebook.cells += [type(cure)(cure, id=f"more-{n}", source=s) for n, s in enumerate(sources)]
    text = run_again(notebook, tmp_path)
    assert text.count("✓ Writes are accepted again") == 2 and BROKEN not in text
    assert text.endswith(
        "memo:<n>:* (3 families)\nThe loop finds 270 keys, and the audit counted 270.\n[]\n"
    )
