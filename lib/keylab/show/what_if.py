"""Controls over a result's verdict. They redraw from the table, and measure nothing."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from keylab import units
from keylab.results.measurements import Measurements
from keylab.results.verdicts import GOALS
from keylab.show import report, summaries
from keylab.show.comparisons import verdict_chart

LOOK = {"style": {"description_width": "120px"}}
LAZY = {"continuous_update": False, **LOOK}
MILLISECONDS = {"us": 0.001, "µs": 0.001, "ms": 1, "s": 1000, None: 1}
# JupyterLab prefers a widget to any other form of the same output, even when its kernel is gone.
# So a plain copy follows the widget: a live widget hides the copy, and the copy hides a dead one.
HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.jp-OutputArea-output.lm-Panel):has(+ * .keylab-copy)"
    ":not(:has(.keylab-panel)) { display: none }</style>"
)
HIDE_COPY = (
    "<style>.jp-OutputArea-child:has(.keylab-panel) + * .keylab-copy { display: none }</style>"
)


class WhatIf:
    """The settings of its controls become the constraints of `result`."""

    def __init__(self, result: Measurements) -> None:
        self.result, self.verdict = result, result.verdict()
        wanted, start = self.verdict.constraints, self.verdict.rows[0].run.size
        sizes = [(units.count(each), each) for each in sorted({*_sizes_known(result), start})]
        self.size = widgets.SelectionSlider(
            options=sizes, value=start, description=result.setup["size_unit"], **LAZY
        )
        self.rtt = _box("round trip", f"{wanted.rtt_ms} ms")
        self.memory = _box("memory ceiling", result.constraints.get("max_memory"))
        stall = wanted.max_stall_ms
        self.stall = _box("stall ceiling", None if stall is None else f"{stall} ms")
        self.goal = widgets.Dropdown(
            options=list(GOALS), value=wanted.goal, description="least", **LOOK
        )
        self.mix = {
            name: widgets.FloatText(wanted.mix.get(name, 0), description=name, **LAZY)
            for name in result.operations
        }
        limits = [self.size, self.rtt, self.memory, self.stall, self.goal]
        for control in [*limits, *self.mix.values()]:
            control.observe(self._moved, "value")
        columns = [widgets.VBox([widgets.HTML(f"<b>Your deployment</b>{HIDE_COPY}"), *limits])]
        if len(self.mix) > 1:
            heading = widgets.HTML("<b>Calls, in proportion</b>")
            columns.append(widgets.VBox([heading, *self.mix.values()]))
        self.answer = widgets.HTML(self._answer())
        controls = widgets.HBox(columns, layout={"flex_flow": "row wrap"})
        self.panel = widgets.VBox([controls, self.answer]).add_class("keylab-panel")
        self._copies: list[Any] = []

    def _settings(self) -> dict[str, Any]:
        for name, control in self.mix.items():
            if not 0 <= control.value < math.inf:
                raise ValueError(f"for the calls of {name}, type a number from 0 up")
        if not any(control.value for control in self.mix.values()):
            raise ValueError("under “Calls, in proportion”, type 1 or more for some operation")
        rtt_ms = _read(self.rtt, _milliseconds, "0.5 ms or 40 ms")
        limited = _read(self.memory, units.parse_memory, "512 MB or 2 GB") is not None
        return {
            "size": self.size.value,
            "rtt_ms": 0 if rtt_ms is None else rtt_ms,
            "max_memory": self.memory.value if limited else None,  # as typed, for the next panel
            "max_stall_ms": _read(self.stall, _milliseconds, "10 ms or 1 s"),
            "goal": self.goal.value,
            "mix": {name: control.value for name, control in self.mix.items()},
        }

    def _moved(self, _change: object) -> None:
        try:
            self.result.constraints = self.result.with_constraints(**self._settings()).constraints
        except ValueError as error:
            self.answer.value = f"<p><b>No verdict:</b> {escape(str(error))}.</p>"
            return
        self.verdict = self.result.verdict()
        self.answer.value = self._answer()
        for handle in self._copies:
            handle.update(self._copy(), raw=True)

    def _answer(self) -> str:
        picture = report.image(verdict_chart(self.result, self.verdict), "Each layout's figures")
        asked = escape(summaries.in_words(self.verdict.constraints))
        return f"{picture}{self.verdict._repr_html_()}<p>{asked}</p>"

    def _copy(self) -> dict[str, str]:
        html = f'<div class="keylab-copy">{HIDE_DEAD_WIDGET}{self.answer.value}</div>'
        return {"text/html": html, "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        widget = self.panel._repr_mimebundle_()
        del widget["text/plain"]  # a dump of every control
        display(widget, raw=True)
        self._copies.append(display(self._copy(), raw=True, display_id=True))

    def __repr__(self) -> str:
        return f"<What-if panel over {self.result.setup['job']}>"


def _sizes_known(result: Measurements) -> list[int]:
    """The result's own sizes, and each larger power of ten at which it can forecast memory."""
    sizes = result.sizes
    for size in (10**power for power in range(4, 10)):
        with suppress(ValueError):  # the sample is too small to go by
            if size > result.measured_sizes[-1] and any(r.run.memory for r in result.rows(size)):
                sizes.append(size)
    return sizes


def _box(name: str, start: object) -> widgets.Text:
    return widgets.Text("none" if start is None else str(start), description=name, **LAZY)


def _read(box: widgets.Text, parse: Callable[[str], float], examples: str) -> float | None:
    text = box.value.strip()
    if text.lower() in ("", "none"):
        return None
    try:
        return parse(text)
    except ValueError:
        raise ValueError(
            f"for “{box.description}”, type something like {examples}, or none, and not “{text}”"
        ) from None


def _milliseconds(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-\d+)?) *(us|µs|ms|s)?", text.lower())
    if not match:
        raise ValueError(text)
    return float(match[1]) * MILLISECONDS[match[2]]
