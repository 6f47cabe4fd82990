"""`load`: open any file that keylab saved."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from keylab.advice.advice import Advice
from keylab.auditing.report.result import from_saved
from keylab.errors import FormatError
from keylab.results import files
from keylab.show.curves import Curves
from keylab.show.result import Result

DAMAGE = (
    msgspec.ValidationError,
    ValueError,
    AttributeError,
    LookupError,
    TypeError,
    ArithmeticError,
)


def load(path: files.FilePath) -> Any:
    """Open what `save` wrote. Its figures are marked as recorded wherever they appear."""
    kind, content = files.read(path)
    if kind not in READERS:
        raise FormatError(f"{path} is a saved {kind!r}, which this version of keylab cannot open")
    try:
        return READERS[kind](content)
    except DAMAGE as error:
        raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _result(content: dict[str, Any]) -> Result:
    for saved in content["runs"]:
        if saved.get("leaks"):
            _migrate_bench_run(saved)
            content["setup"]["proof"] = "shape"
    kind = Advice if "commands" in content["setup"] else Result
    result: Result = msgspec.convert({**content, "recorded": True}, kind)
    if kind is Advice and "constraints" not in content:  # as release 0.1.0 saved it
        result.constraints, result.setup["constant_time"] = {"goal": "memory"}, True
    for run in result.runs:
        if run.server not in result.setup["servers"] or bool(run.memory) != (run.status == "ok"):
            raise ValueError(f"the run of {run.name} lacks its server or its memory")
        if not all(load.timeline for load in run.loads.values()):
            raise ValueError(f"the run of {run.name} lacks its timeline")
    # The types are right, but the parts may not fit together. Using them once shows that.
    _ = result.table, result.verdict(), repr(result)
    with suppress(ValueError):  # a result may be too small to forecast from, and still be sound
        result.rows(2 * result.sizes[-1])
    return result


def _migrate_bench_run(run: dict[str, Any]) -> None:
    """In format 1, a search that found nothing was a pass, and keys with TTLs were growth."""
    why = "it was saved by keylab 0.4.0, which proved nothing, so run bench again"
    run["evidence"] |= {hazard: why for hazard, outcome in run["safety"].items() if outcome}
    for safety in (run["safety"], *run["safety_by_operation"].values()):
        safety |= {hazard: None for hazard, outcome in safety.items() if outcome}
    why = "its figure is from keylab 0.4.0, which counted keys that expire, so run bench again"
    run["growth"] = {
        name: {**each, "reason": each["reason"] or why} for name, each in run["leaks"].items()
    }


def _curves(content: dict[str, Any]) -> Curves:
    curves = msgspec.convert({**content, "recorded": True}, Curves)
    if not curves.points or not curves.setup["servers"]:
        raise ValueError("it lacks its points or its server")
    return curves


READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "result": _result,
    "curves": _curves,
    "audit": from_saved,
}
