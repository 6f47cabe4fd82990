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


def test_the_cure_and_its_check_may_be_run_twice(tmp_path):
    notebook = numbered(14)
    turn(notebook, {})
    again = [each for each in notebook.cells if each.source.startswith(("def leaked", "after ="))]
    notebook.cells += [type(each)(each, id=f"again-{n}") for n, each in enumerate(again)]
    text = run_again(notebook, tmp_path)
    assert text.count("✓ Writes are accepted again") == 2 and BROKEN not in text
