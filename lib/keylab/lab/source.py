"""Show a layout's real Python and Lua, so that no notebook holds a pasted copy."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename

from keylab.lua import SHARED, Script

# The modules of the classes that all layouts, or all of one job's, are built on.
SHARED_CLASSES = re.compile(r"builtins|abc|keylab\.\w+|keylab\.jobs\.\w+\.base")


class Excerpt(NamedTuple):
    name: str
    text: str

    def html(self) -> str:
        # Inline styles on a light ground read the same in any theme, and on GitHub.
        formatter = HtmlFormatter(noclasses=True, prestyles="color: #222; background: #f8f8f8")
        code = highlight(self.text, get_lexer_for_filename(self.name), formatter)
        return f"<b>{escape(self.name)}</b>{code}"


@dataclass(frozen=True)
class Listing:
    parts: list[Excerpt]

    def __repr__(self) -> str:
        return "\n".join(f"# {part.name}\n{part.text}" for part in self.parts).rstrip()

    def _repr_html_(self) -> str:
        return "".join(part.html() for part in self.parts)


def source(*code: Any) -> Listing:
    """The code of layouts, functions, scripts or files, with each part shown once.

    The listing also has the scripts that the code names, the functions that it uses from its own
    module, and a layout's parent classes below the job's base. It leaves out `bulk`. Code that many
    layouts share is shown only if you pass it, as in
    `source(reminders.Pool, keylab.lua.SHARED / "at_most_once.lua")`.
    """
    parts: list[Excerpt] = []
    for each in code:
        _add(each, parts)
    return Listing(parts)


def _add(code: Any, parts: list[Excerpt]) -> None:
    helpers: list[Any]
    if isinstance(code, Path):
        part, helpers = Excerpt(code.name, code.read_text("utf-8")), []
    elif isinstance(code, Script):
        part = Excerpt(code.name, code.path.read_text("utf-8"))
        helpers = [path for path in code.includes if path.parent != SHARED]
    elif inspect.isroutine(code):
        part, helpers = Excerpt(f"{code.__name__}.py", _text(code)), list(_named_in(code))
    else:
        part, helpers = _class_excerpt(code if inspect.isclass(code) else type(code))
    if part not in parts:
        parts.append(part)
        for helper in helpers:
            _add(helper, parts)


def _class_excerpt(layout: type) -> tuple[Excerpt, list[Any]]:
    """Rebuild a class from its methods, since one defined in a notebook has no source file."""
    members = [member for name, member in vars(layout).items() if name != "bulk"]
    # A property keeps its function in `fget`, and a class method in `__wrapped__`.
    unwrapped = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    functions = filter(inspect.isfunction, unwrapped)
    # Generated methods, such as a dataclass's, have no source.
    methods = [each for each in functions if each.__code__.co_filename != "<string>"]
    blocks = [f'"""{inspect.cleandoc(layout.__doc__)}"""\n'] if layout.__doc__ else []
    body = textwrap.indent("\n".join([*blocks, *map(_text, methods)]) or "...\n", "    ")
    bases = ", ".join(base.__name__ for base in layout.__bases__)
    excerpt = Excerpt(f"{layout.__name__}.py", f"class {layout.__name__}({bases}):\n{body}")
    parents = [base for base in layout.__bases__ if not SHARED_CLASSES.fullmatch(base.__module__)]
    return excerpt, [*(helper for method in methods for helper in _named_in(method)), *parents]


def _named_in(function: Any) -> Iterator[Any]:
    scope = inspect.unwrap(function).__globals__
    for node in ast.walk(ast.parse(_text(function))):
        value = scope.get(node.id) if isinstance(node, ast.Name) else None
        is_own = inspect.isfunction(value) and value.__module__ == function.__module__
        if is_own or isinstance(value, Script):
            yield value


def _text(function: Any) -> str:
    return textwrap.dedent(inspect.getsource(function))
