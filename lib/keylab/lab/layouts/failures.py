"""Why a layout has no figures, in words."""

import sysconfig
import traceback
from pathlib import Path
from typing import NamedTuple

from keylab.results.runs import HINT

LIBRARIES = (
    str(Path(__file__).parents[2]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
UNSENT = "look for a missing execute() or await, or for code that uses a client other than its `r`"


class WrongAnswer(Exception):
    """The message shows the call, its answer and the right one."""


class CallFailed(Exception):
    """The message is the call, as in "checkout(7)", and the cause is what it raised."""


class NoAnswer(NamedTuple):
    """Stands for the answer of a call that did not return."""

    why: str

    @classmethod
    def raised(cls, error: object) -> "NoAnswer":
        return cls(f"raised {type(error).__name__}")

    def __repr__(self) -> str:
        return f"<{self.why}>"


def explained(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    if isinstance(error, CallFailed) and (cause := error.__cause__):
        hint = f"if that is an answer, pass raises={type(cause).__name__}"
        return f"{error} raised {explained(cause)}{HINT}{hint}"
    said = f"{type(error).__name__}: {error}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(LIBRARIES):
            path = Path(frame.filename)
            place = "its cell" if path.stem.isdigit() else path.name  # Jupyter numbers its cells.
            code = "" if str(frame.line).startswith("raise ") else f": {frame.line}"
            return f"{said} (line {frame.lineno} of {place}{code})"
    return said
