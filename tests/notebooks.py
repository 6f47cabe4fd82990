"""Open a notebook, change its knobs as a reader would, and run it again."""

import re

import nbformat
from nbclient import NotebookClient

from tests.support import ROOT


def numbered(number):
    return nbformat.read(next(ROOT.glob(f"notebooks/{number:02}-*.ipynb")), 4)


def turn(notebook, knobs):
    """Set the knobs to the small sizes in the notebook's metadata, and then to these values."""
    cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    first = next(cell for cell in cells if re.search(r"(?m)^[A-Z_]+ = ", cell.source))
    for knob, value in {**notebook.metadata.edited_knobs, **knobs}.items():
        first.source, found = re.subn(rf"(?m)^{knob} = .*", f"{knob} = {value}", first.source)
        assert found == 1, f"{knob} is not set beside the other knobs"


def run_again(notebook, folder):
    """Run the notebook to its end in `folder`, and return the text of its outputs."""
    (folder / "data").symlink_to(ROOT / "data")
    (folder / "notebooks").mkdir()
    NotebookClient(notebook, resources={"metadata": {"path": folder / "notebooks"}}).execute()
    return text_of(notebook)


def text_of(notebook):
    return "".join(
        str(output.get("text", "")) + output.get("data", {}).get("text/plain", "")
        for cell in notebook.cells
        for output in cell.get("outputs", [])
    )
