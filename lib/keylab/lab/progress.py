"""A progress bar for terminals and notebooks. It comes after a second, and leaves nothing."""

import io
import time
from typing import Any

from tqdm import auto, notebook, tqdm

QUIET_SECONDS = 1
LOOK = {"leave": False, "bar_format": "{l_bar}{bar}| {elapsed}"}


class _LateBar(tqdm):  # type: ignore[misc]
    """tqdm's own `delay` does not hold back a new description, and then leaves it on screen."""

    def __init__(self, **options: Any) -> None:
        self.quiet_until = time.monotonic() + QUIET_SECONDS
        super().__init__(**options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if time.monotonic() < self.quiet_until:
            return False
        return bool(super().display(msg, pos))


class _CellLine(io.TextIOBase):
    """One line of a cell's output, which each write replaces. A widget would be saved, and die."""

    handle: Any = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if not text:
            return 0
        if self.handle is None:  # empty at first, as nbval compares this and not its updates
            self.handle = display({}, raw=True, display_id=True)
        line = text.strip()
        self.handle.update({"text/plain": line} if line else {}, raw=True)
        return len(text)


def progress_bar(total: int) -> Any:
    if issubclass(auto.tqdm, notebook.tqdm):
        return _LateBar(total=total, file=_CellLine(), ncols=80, ascii=False, **LOOK)
    return _LateBar(total=total, disable=None, **LOOK)
