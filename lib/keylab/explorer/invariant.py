"""Call the invariant, and let nothing but a clear yes pass."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from keylab.errors import ExploreError
from keylab.layout import Client

Invariant = Callable[[Client, Any], object]
PROCEDURES = {"append", "add", "extend", "update", "print"}  # built-ins whose None says nothing


def require_finished(returned: object, who: str) -> None:
    if inspect.iscoroutine(returned):
        returned.close()  # or Python warns that it was never awaited
    if (
        inspect.isawaitable(returned)
        or inspect.isgenerator(returned)
        or inspect.isasyncgen(returned)
    ):
        raise ExploreError(
            f"{who} returned a {type(returned).__name__}, whose code has not run. "
            "Write a plain function, without async or yield."
        )


def failure_of(invariant: Invariant, r: Client, results: list[Any]) -> str:
    """Why the invariant does not hold, or "" if it does."""
    try:
        verdict, is_answer = _call(invariant, r, results)
    except AssertionError as error:
        return str(error).partition("\nassert ")[0] or "the invariant's assert failed"
    except Exception as error:
        return f"the invariant raised {type(error).__name__}: {error}"
    require_finished(verdict, "The invariant")
    if verdict is None and not is_answer:
        return ""
    if hasattr(verdict, "tolist"):  # from numpy or pandas
        verdict = verdict.tolist()
    if isinstance(verdict, int) and verdict > 0:  # True, or the 1 of EXISTS
        return ""
    if verdict:
        raise ExploreError(
            f"The invariant returned {verdict!r:.80}, which is neither True nor False. "
            "Assert what must hold, or return a bool."
        )
    return f"the invariant returned {verdict!r}"


def _call(invariant: Invariant, r: Client, results: list[Any]) -> tuple[Any, bool]:
    """What it returned, and whether that is an answer and not just the end of a function.

    `lambda r, results: check(r)` and `lambda r, results: r.get("k")` can both give None, so
    the None is followed back to the function that made it.
    """
    code = getattr(inspect.unwrap(invariant), "__code__", None)
    if code and _returns_nothing(code):
        return invariant(r, results), False
    returns: deque[tuple[CodeType, int] | str] = deque(maxlen=20)

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "return":
            returns.append((frame.f_code, frame.f_lasti))
        elif event == "c_return":
            returns.append(function.__name__)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        verdict = invariant(r, results)
    finally:
        sys.setprofile(previous)
    for source in reversed(returns):
        if isinstance(source, str):
            return verdict, source not in PROCEDURES
        if _returns_nothing(source[0]):
            return verdict, False
        if source[1] not in _tail_calls(source[0]):
            break
    return verdict, True


@cache
def _returns_nothing(code: CodeType) -> bool:
    for before, instruction in pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        bare = before.opname == "LOAD_CONST" and before.argval is None
        if instruction.opname == "RETURN_VALUE" and (instruction.is_jump_target or not bare):
            return False
    return True


@cache
def _tail_calls(code: CodeType) -> set[int]:
    """The offsets at which the code can return nothing but what a call has just returned."""
    return {
        instruction.offset
        for before, instruction in pairwise(dis.get_instructions(code))
        if before.opname.startswith("CALL") and not instruction.is_jump_target
    }
