"""Why a layout has no figures, in words."""

import sysconfig
import traceback
from pathlib import Path

LIBRARIES = (
    str(Path(__file__).parents[2]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
UNSENT = "look for a missing execute() or await, or for code that uses a client other than its `r`"


class WrongAnswer(Exception):
    """The message shows the call, its answer and the right one."""


def explained(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    said = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(LIBRARIES):
            path = Path(frame.filename)
            place = "its cell" if path.stem.isdigit() else path.name  # Jupyter numbers its cells.
            code = "" if str(frame.line).startswith("raise ") else f": {frame.line}"
            return f"{said} (line {frame.lineno} of {place}{code})"
    return said
