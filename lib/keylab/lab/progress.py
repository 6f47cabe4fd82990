"""A progress bar for terminals and notebooks. It appears after a second, and then clears."""

import io
import sys
import threading
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 1
LOOK = {"leave": False, "miniters": 0, "bar_format": "{l_bar}{bar}| {elapsed}"}


class _LateBar(tqdm):  # type: ignore[misc]
    """With tqdm's own `delay`, a new description is shown at once and is never cleared."""

    _lock = threading.RLock()  # From Python 3.14, tqdm's own lock starts a helper process.

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        self.n: float = min(self.n, self.total)  # Steps are estimates, and may add up to more.
        return self.format_dict["elapsed"] >= QUIET_SECONDS and bool(super().display(msg, pos))


class _CellLine(io.TextIOBase):
    """One line of a cell's output, which each write replaces. It needs no widgets."""

    handle: Any = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if text:
            # It starts empty, because nbval compares a display but not its updates.
            self.handle = self.handle or display({}, raw=True, display_id=True)
            self.handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)
        return len(text)


def progress_bar(total: float) -> Any:
    if type(sys.stderr).__module__.startswith("ipykernel."):
        return _LateBar(total=total, file=_CellLine(), ncols=80, ascii=False, **LOOK)
    return _LateBar(total=total, disable=None, **LOOK)
