"""A progress bar for terminals and notebooks."""

from typing import Any

from tqdm import auto, notebook

LOOK = {"leave": False, "bar_format": "{l_bar}{bar}| {elapsed}"}


def progress_bar(total: int) -> Any:
    if not issubclass(auto.tqdm, notebook.tqdm):
        return auto.tqdm(total=total, disable=None, **LOOK)
    from IPython.display import display

    bar = auto.tqdm(total=total, display=False, **LOOK)
    # The widget alone: its usual text stand-in would be saved in the notebook, and compared.
    view = {"model_id": bar.container.model_id, "version_major": 2, "version_minor": 0}
    display({"application/vnd.jupyter.widget-view+json": view}, raw=True)
    return bar
