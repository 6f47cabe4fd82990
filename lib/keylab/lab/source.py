"""Show a layout's real Python and Lua, so that no notebook holds a pasted copy."""

import inspect
import re
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename

from keylab.lua import Script


@dataclass(frozen=True)
class Source:
    files: dict[str, str]

    def __repr__(self) -> str:
        return "\n".join(f"# {name}\n{text}" for name, text in self.files.items()).rstrip()

    def _repr_html_(self) -> str:
        # Inline styles on a light ground read the same in any theme, and on GitHub.
        formatter = HtmlFormatter(noclasses=True, prestyles="color: #222; background: #f8f8f8")
        return "".join(
            f"<b>{escape(name)}</b>{highlight(text, get_lexer_for_filename(name), formatter)}"
            for name, text in self.files.items()
        )


def source(code: Any) -> Source:
    """The source of a layout, function or script, followed by the scripts that it runs."""
    if isinstance(code, Script):
        return Source({code.name: code.own_source})
    if not (inspect.isclass(code) or inspect.isroutine(code)):
        code = type(code)
    python = _python(code)
    names = vars(inspect.getmodule(code))
    used = (names.get(word) for word in re.findall(r"\w+", python))
    scripts = {script.name: script.own_source for script in used if isinstance(script, Script)}
    return Source({f"{code.__name__}.py": python, **scripts})


def _python(code: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(code))
    except (OSError, TypeError):
        if not inspect.isclass(code):
            raise
    # A class defined in a notebook has no file, but its methods remember their cell.
    bases = ", ".join(base.__name__ for base in code.__bases__)
    methods = [inspect.getsource(part) for part in vars(code).values() if inspect.isfunction(part)]
    return f"class {code.__name__}({bases}):\n" + ("\n".join(methods) or "    ...\n")
