"""Show a layout's real Python and Lua, so that no notebook holds a pasted copy."""

import dis
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename

from keylab.lua import INCLUDE, SHARED, Script

PACKAGE = Path(__file__).parents[1]
REFERENCE = re.compile(r"(?<![\w.])(super\(\)|\w+)(?:\.(\w+))?")  # `name`, or `name.attribute`
PLUMBING = re.compile(r"keylab\.(?!jobs\.)")  # modules that know no job
JOB_BASE = re.compile(r"keylab\.jobs\.\w+\.base$")


class Part(NamedTuple):
    name: str
    text: str
    shared: bool  # with other layouts

    def html(self) -> str:
        # Inline styles on a light ground read the same in any theme, and on GitHub.
        formatter = HtmlFormatter(noclasses=True, prestyles="color: #222; background: #f8f8f8")
        code = highlight(self.text, get_lexer_for_filename(self.name), formatter)
        return f"<b>{escape(self.name)}</b>{code}"


@dataclass(frozen=True)
class Source:
    parts: list[Part]

    def __repr__(self) -> str:
        return "\n".join(f"# {part.name}\n{part.text}" for part in self.parts).rstrip()

    def _repr_html_(self) -> str:
        own = "".join(part.html() for part in self.parts if not part.shared)
        shared = "".join(part.html() for part in self.parts if part.shared)
        if not shared:
            return own
        return f"{own}<details><summary>Shared code that it runs</summary>{shared}</details>"


def source(code: Any) -> Source:
    """All that a layout, function or script runs, the most particular first. No bulk loader.

    It follows names in the code, so it misses what is reached by getattr or through another object.
    """
    if isinstance(code, Script) or inspect.isroutine(code):
        parts = _helper_parts([code], set())
    else:
        parts = _class_parts(code if inspect.isclass(code) else type(code))
    first, *rest = dict.fromkeys(parts)
    return Source([first._replace(shared=False), *sorted(rest, key=lambda part: part.shared)])


def _class_parts(layout: type) -> Iterator[Part]:
    reached, seen = _reached_members(layout), set[Any]()
    for owner in layout.__mro__:
        members = [member for name, member in vars(owner).items() if (owner, name) in reached]
        methods = list(filter(None, map(_function_of, members)))
        if owner is layout or methods:
            text = _class_text(owner, methods, layout)
            yield Part(f"{owner.__name__}.py", text, _is_shared(owner))
        helpers = [member for member in members if isinstance(member, Script)]
        for method in methods:
            helpers += _helpers_of(method)
        yield from _helper_parts(helpers, seen)


def _reached_members(layout: type) -> set[tuple[type, str]]:
    """The operations, and all that they reach through `self` and `super()`.

    An operation is a public method that a base declares abstract, or that no other method uses.
    """
    public, abstract, used = set(), set(), {"bulk"}
    for owner in layout.__mro__:
        for name, member in vars(owner).items():
            if method := _function_of(member):
                used |= {attr for word, attr in _references(method) if word == "self"} - {name}
                if getattr(method, "__isabstractmethod__", False):
                    abstract.add(name)
                if inspect.isfunction(member) and not PLUMBING.match(owner.__module__):
                    public.add(name)
    operations = abstract | {name for name in public - used if not name.startswith("_")}
    if "__init__" in vars(layout):
        operations.add("__init__")

    reached = set()

    def follow(name: str, classes: tuple[type, ...]) -> None:
        owner = next((each for each in classes if name in vars(each)), None)
        if owner is None or (owner, name) in reached:
            return
        reached.add((owner, name))
        if method := _function_of(vars(owner)[name]):
            for word, attribute in _references(method):
                if word == "self":
                    follow(attribute, layout.__mro__)
                elif word == "super()":
                    follow(attribute, layout.__mro__[layout.__mro__.index(owner) + 1 :])

    for name in operations:
        follow(name, layout.__mro__)
    return reached


def _class_text(owner: type, methods: list[Any], layout: type) -> str:
    """Put together from its members, since a class defined in a notebook has no file."""
    blocks = []
    if not PLUMBING.match(owner.__module__):
        if owner.__doc__:
            blocks.append(f'"""{inspect.cleandoc(owner.__doc__)}"""\n')
        if settings := "".join(_settings(owner, layout)):
            blocks.append(settings)
    blocks += map(_text, methods)
    bases = ", ".join(base.__name__ for base in owner.__bases__)
    body = "\n".join(blocks) if blocks else "...\n"
    return f"class {owner.__name__}({bases}):\n{textwrap.indent(body, '    ')}"


def _settings(owner: type, layout: type) -> Iterator[str]:
    for name, value in vars(owner).items():
        plain = isinstance(value, str | int | float | tuple) and not name.startswith("_")
        if plain and getattr(layout, name) is value:  # not overridden
            yield f"{name} = {value!r}\n"


def _helper_parts(helpers: Iterable[Any], seen: set[Any]) -> Iterator[Part]:
    for helper in sorted(helpers, key=inspect.isroutine):  # the idea is more often in the Lua
        if isinstance(helper, Script):
            yield from _script_parts(helper)
        elif isinstance(helper, Part):
            yield helper
        elif helper not in seen:
            seen.add(helper)
            yield Part(f"{helper.__name__}.py", _text(helper), _is_shared(helper))
            yield from _helper_parts(_helpers_of(inspect.unwrap(helper)), seen)


def _helpers_of(function: Any) -> Iterator[Any]:
    """The scripts and functions that it names. Of the plumbing, only what is given a client."""
    scope = {name: function.__globals__.get(name) for name in _globals_in(function.__code__)}
    scope.update(inspect.getclosurevars(function).nonlocals)
    for word, attribute in _references(function):
        value = scope.get(word)
        if inspect.ismodule(value) or inspect.isclass(value):
            value = inspect.getattr_static(value, attribute, None)
        if isinstance(value, Script):
            yield value
        elif isinstance(value, str) and re.search(r"redis\.p?call", value):
            yield Part(f"{word}.lua", value.strip() + "\n", shared=False)
        elif helper := _function_of(value):
            if PLUMBING.match(helper.__module__):
                if "r" in inspect.signature(helper).parameters:
                    yield helper
            elif helper.__module__.partition(".")[0] in (
                "keylab",
                function.__module__.partition(".")[0],
            ):
                yield helper


def _script_parts(script: Script) -> Iterator[Part]:
    """Each include is a part of its own, to be shown once. A user's script is shown whole."""
    ours = any(path.read_text("utf-8") == script.own_source for path in PACKAGE.rglob(script.name))
    if not ours:
        yield Part(script.name, script.source, shared=False)
        return
    yield Part(script.name, script.own_source, shared=False)
    for name in INCLUDE.findall(script.own_source):
        for path in PACKAGE.rglob(name):
            yield Part(name, path.read_text("utf-8"), shared=path.parent == SHARED)


def _function_of(member: Any) -> Any:
    """The plain function behind a method, property or decorated function; else None."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, cached_property):
        member = member.func
    function = inspect.unwrap(member)
    # Generated methods, such as a dataclass's, have no source.
    if inspect.isfunction(function) and function.__code__.co_filename != "<string>":
        return function
    return None


def _globals_in(code: CodeType) -> set[str]:
    """The globals that the code loads, as against its attributes, variables and comments."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(
        *(_globals_in(each) for each in code.co_consts if isinstance(each, CodeType))
    )


def _references(function: Any) -> list[tuple[str, str]]:
    return REFERENCE.findall(_text(function))


def _text(function: Any) -> str:
    return textwrap.dedent(inspect.getsource(function))


def _is_shared(code: Any) -> bool:
    return bool(PLUMBING.match(code.__module__) or JOB_BASE.match(code.__module__))
