"""Call the invariant, and refuse a return value that is neither a clear pass nor a failure."""

import dis
import inspect
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any

from keylab.coroutines import finished
from keylab.errors import ExploreError

Invariant = Callable[[Any, Any], object]


def failure_of(invariant: Invariant, call: Callable[[], Any]) -> str:
    """Why the invariant does not hold, or "" if it does."""
    try:
        verdict = finished(call(), "The invariant", ExploreError)
    except AssertionError as error:
        return str(error).partition("\nassert ")[0] or "the invariant's assert failed"
    except ExploreError:
        raise
    except Exception as error:
        return f"the invariant raised {type(error).__name__}: {error}"
    if hasattr(verdict, "tolist"):  # from numpy or pandas
        verdict = verdict.tolist()
    if verdict is None and _returns_nothing(_code_of(invariant)):
        return ""
    if isinstance(verdict, int) and verdict > 0:  # True, or the 1 of EXISTS
        return ""
    if verdict or verdict is None:
        raise ExploreError(
            f"The invariant returned {verdict!r:.80}, which is neither True nor False. Write a "
            "def that asserts and has no return value, or return a bool, as in `x is not None`."
        )
    return f"the invariant returned {verdict!r}"


def _code_of(function: Any) -> CodeType:
    function = inspect.unwrap(getattr(function, "func", function))  # a partial or a decorator
    code: CodeType = getattr(function, "__code__", None) or function.__call__.__code__
    return code


@cache
def _returns_nothing(code: CodeType) -> bool:
    """Whether the function never returns a value, so that its None cannot be a reply."""
    for before, instruction in pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        bare = before.opname == "LOAD_CONST" and before.argval is None
        if instruction.opname == "RETURN_VALUE" and (instruction.is_jump_target or not bare):
            return False
    return True
