"""`load`: open any file that keylab saved."""

from typing import Any

import msgspec

from keylab.advice.advice import Advice
from keylab.auditing.report.result import from_saved
from keylab.results import files
from keylab.show.curves import Curves
from keylab.show.result import Result


def load(path: files.FilePath) -> Any:
    """Open what `save` wrote. Its figures are marked as recorded wherever they appear."""
    return files.load(path, {"result": _result, "curves": _curves, "audit": from_saved})


def _result(content: dict[str, Any]) -> Result:
    return (Advice if "commands" in content["setup"] else Result).from_saved(content)


def _curves(content: dict[str, Any]) -> Curves:
    curves = msgspec.convert({**content, "recorded": True}, Curves)
    if not curves.points or not curves.setup["servers"]:
        raise ValueError("it lacks its points or its server")
    return curves
