"""HTML pages from the files in templates/. A page loads nothing and runs no script."""

import html
import re
from base64 import b64encode

import jinja2
from markupsafe import Markup

from keylab.show.figure import Chart


def code(text: str) -> Markup:
    """Escape `text`, and set what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text)))


def picture(chart: Chart) -> str:
    """A chart as a data: URL."""
    return f"data:image/png;base64,{b64encode(chart._repr_png_()).decode()}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("keylab.show"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(code=code, picture=picture)


def render(template_name: str, **context: object) -> str:
    return TEMPLATES.get_template(template_name).render(context)
