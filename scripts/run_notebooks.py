"""Run the notebooks and save their outputs: all, or those whose name holds one of the arguments."""

import sys
from base64 import b64decode
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parent.parent / "notebooks"
HEADLINE = NOTEBOOKS.parent / "docs/headline.png"
WIDGET = "application/vnd.jupyter.widget-view+json"

for path in sorted(NOTEBOOKS.glob("*.ipynb")):
    if sys.argv[1:] and not any(word in path.name for word in sys.argv[1:]):
        continue
    print("running", path.name, flush=True)
    notebook = nbformat.read(path, as_version=4)
    where = {"metadata": {"path": NOTEBOOKS}}
    NotebookClient(
        notebook,
        coalesce_streams=True,
        record_timing=False,
        store_widget_state=False,
        resources=where,
    ).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # a widget dies with its kernel, and would open as an error
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)
            cell.outputs = [output for output in cell.outputs if output.get("data", True)]
    nbformat.write(notebook, path)
    if path.name.startswith("02-"):  # The README shows this notebook's opening chart.
        HEADLINE.write_bytes(b64decode(notebook.cells[1].outputs[0].data["image/png"]))
