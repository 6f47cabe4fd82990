"""The cell of notebook 14 that audits a reader's own Redis."""

from tests.notebooks import numbered, run_again
from tests.support import dump_of


def test_the_source_cell_runs_alone_and_a_wrong_source_gets_one_line(r, tmp_path):
    r.mset({f"gizmo:{n}": n for n in range(50)})
    notebook = numbered(14)
    cell = notebook.cells[-1]
    sources = [str(dump_of(r)), "absent.rdb", "redis://:hush@", 6379]
    notebook.cells = [
        type(cell)(cell, id=f"cell-{n}", source=cell.source.replace("= None", f"= {source!r}"))
        for n, source in enumerate(sources)
    ]
    text = run_again(notebook, tmp_path)
    assert "gizmo:<n>" in text and "hush" not in text
    assert "gizmo" not in (tmp_path / "notebooks/your-audit.html").read_text()
    for wrong in notebook.cells[1:]:
        assert [output.text.count("\n") for output in wrong.outputs] == [1]
