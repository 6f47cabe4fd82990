"""HTML and Markdown pages from the files in templates/. A page loads nothing and runs no script.

Every value that a template prints is escaped, so users' names and data stay plain text.
"""

import html
import re
from base64 import b64encode
from pathlib import Path

import jinja2
from markupsafe import Markup

from keylab.results.files import FilePath
from keylab.results.runs import without_hint
from keylab.show.figure import Chart

MARKDOWN_SYNTAX = re.compile(
    r"""[\\`*\[\]<>|~&$#]            # special anywhere
    | (?<![^\W_])_ | _(?![^\W_])     # emphasis, which an underscore inside a word never starts
    | :(?=//) | (?<=www)\.           # an address, which would become a link
    | ^[-+=]                         # a bullet, or the underline of a heading
    """,
    re.VERBOSE,
)
NUMBERED_ITEM = re.compile(r"^(\d+)(?=[.)]( |$))")


def code(text: str) -> Markup:
    """Escape `text`, and set what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text)))


def picture(chart: Chart) -> str:
    """A chart as a data: URL."""
    return f"data:image/png;base64,{b64encode(chart._repr_png_()).decode()}"


def markdown_text(value: object) -> Markup:
    """The value on one line, with whatever Markdown would interpret escaped."""
    if isinstance(value, Markup):
        return value
    text = MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))
    # No backslash stops GitHub from taking @name for a mention, but an empty comment does.
    return Markup(NUMBERED_ITEM.sub(r"\1\\", text).replace("@", "@<!-- -->"))


def fenced(text: str) -> Markup:
    """A Markdown code block, whose fence is longer than any run of backticks in the text."""
    fence = max(["``", *re.findall("`+", text)], key=len) + "`"
    return Markup(f"{fence}text\n{text}\n{fence}")


HTML = jinja2.Environment(
    loader=jinja2.PackageLoader("keylab.show"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
HTML.filters.update(code=code, picture=picture, fenced=fenced, without_hint=without_hint)
MARKDOWN = HTML.overlay(finalize=markdown_text)


def is_markdown(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".md", ".markdown")


def render(template_name: str, **context: object) -> str:
    environment = MARKDOWN if template_name.endswith(".md") else HTML
    return environment.get_template(template_name).render(context)
