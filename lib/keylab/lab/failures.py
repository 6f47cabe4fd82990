"""One layout's failure is a finding, and must not cost the others their figures."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keylab.results.runs import Run

LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


class WrongAnswer(Exception):
    pass


@contextmanager
def recording_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except WrongAnswer as error:
        run.withdraw("wrong", str(error))
    except Exception as error:
        run.withdraw("fails", explained(error))


def explained(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    said = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(LIBRARIES):
            path = Path(frame.filename)
            place = "its cell" if path.stem.isdigit() else path.name  # as Jupyter names a cell
            return f"{said} (line {frame.lineno} of {place}: {frame.line})"
    return said
