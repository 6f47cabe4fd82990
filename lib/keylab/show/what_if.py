"""A notebook panel that shows a result's verdict under other constraints, without measuring."""

import math
import os
from collections.abc import Callable
from html import escape
from typing import Any

from keylab import units
from keylab.errors import MissingExtra
from keylab.results.constraints import GOALS
from keylab.results.files import FilePath
from keylab.results.measurements import Measurements
from keylab.results.runs import ACCEPTABLE
from keylab.show import pages, reports, summaries
from keylab.show.comparisons import verdict_chart

try:
    import ipywidgets as widgets
    from IPython.core.getipython import get_ipython
    from IPython.display import display
except ImportError as error:
    raise MissingExtra(
        "the what-if panel needs ipywidgets, which comes with the extra 'lab': "
        'run pip install ".[lab]" in your checkout of keylab'
    ) from error

POWERS_OF_TEN = [10**power for power in range(4, 10)]
STYLE = {"description_width": "130px"}
LOOK = {"continuous_update": False, "style": STYLE}
# A widget is not saved with the notebook, so a plain HTML copy of its answer is shown after it.
# While the widget works, it hides the copy. Once its kernel is gone, the copy hides the widget.
HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.jp-OutputArea-output.lm-Panel):has(+ * .keylab-copy)"
    ":not(:has(.keylab-panel)) { display: none }</style>"
)
HIDE_COPY = (
    "<style>.jp-OutputArea-child:has(.keylab-panel) + * .keylab-copy { display: none }</style>"
)
# A browser page can update only the outputs that it saw being made, and so not after a reload.
RUN_AGAIN = (
    "<p><b>Run this cell again</b> to see the verdict for these settings. The page was reloaded, "
    "and until then a new pick could not be saved with the notebook.</p>"
)
_pages_seen: set[str] = set()  # Some front ends use two ids. Running the cell again accepts both.


class WhatIf:
    """Each change of a control sets the constraints of `result`, and rewrites `report`."""

    def __init__(self, result: Measurements, report: FilePath | None) -> None:
        self.result, self.report = result, report
        verdict = result.verdict()
        wanted, size = verdict.constraints, verdict.rows[0].run.size
        self.size = _box(result.setup["size_unit"], units.exact_count(size))
        larger = [each for each in POWERS_OF_TEN if each > result.measured_sizes[-1]]
        # The size box stands in for the slider's read-out, which ignores what is typed into it.
        self.slider = widgets.SelectionSlider(
            options=sorted({size, *result.sizes, *larger}), readout=False, description=" ", **LOOK
        )
        self.rtt = _box("round trip", wanted.rtt_ms, " ms")
        self.memory = _box("memory ceiling", result.constraints.get("max_memory"))
        self.stall = _box("stall ceiling", wanted.max_stall_ms, " ms")
        self.goal = widgets.Dropdown(
            options=list(GOALS), value=wanted.goal, description="least", style=STYLE
        )
        self.saving = _box("awkward must save", f"{wanted.min_saving * 100:g}%")
        self.mix = {
            name: widgets.FloatText(wanted.mix.get(name, 0), description=name, **LOOK)
            for name in result.operations
        }
        applies = {"difference": result.differences, "growth": any(r.growth for r in result.runs)}
        self.accept = {
            hazard: widgets.Checkbox(hazard in wanted.accept, description=hazard, indent=False)
            for hazard in ACCEPTABLE
            if applies.get(hazard, True)
        }
        limits = [self.rtt, self.memory, self.stall, self.goal]
        if any(run.awkward for run in result.runs):
            limits.append(self.saving)
        for control in [self.size, *limits, *self.mix.values(), *self.accept.values()]:
            control.observe(self._changed, "value")
        heading = widgets.HTML(f"<b>Your deployment</b>{HIDE_COPY}")
        columns = [[heading, self.size, self.slider, *limits]]
        if len(self.mix) > 1:
            columns.append([widgets.HTML("<b>Calls, in proportion</b>"), *self.mix.values()])
        columns.append([widgets.HTML("<b>Hazards to accept</b>"), *self.accept.values()])
        controls = widgets.HBox(list(map(widgets.VBox, columns)), layout={"flex_flow": "row wrap"})
        self.answer = widgets.HTML()
        # JupyterLab follows a relative link in an Output widget, but not in an HTML one.
        link = widgets.Output(outputs=[_link_to(report)] if report else [])
        self.panel = widgets.VBox([controls, self.answer, link]).add_class("keylab-panel")
        self._copies: list[Any] = []
        self._pages = {_current_page(), *_pages_seen}
        self.slider.observe(self._slid, "value")
        self._show_verdict()

    def _slid(self, _change: object) -> None:
        self.size.value = units.exact_count(self.slider.value)

    def _changed(self, _change: object) -> None:
        try:
            self.result.constraints = self.result.with_constraints(
                size=_read(self.size, units.parse_count) or self.slider.value,
                rtt_ms=_read(self.rtt, units.parse_milliseconds) or 0,
                # The text is kept, so that the next panel shows it as it was typed.
                max_memory=_read(self.memory, units.parse_memory) and self.memory.value,
                max_stall_ms=_read(self.stall, units.parse_milliseconds),
                goal=self.goal.value,
                min_saving=_read(self.saving, units.parse_share) or 0,
                mix={name: control.value for name, control in self.mix.items()},
                accept=[hazard for hazard, box in self.accept.items() if box.value],
            ).constraints
            if _current_page() in self._pages:
                self._show_verdict()
            else:
                _pages_seen.add(_current_page())
                self.answer.value = RUN_AGAIN
        except (ValueError, OSError) as error:
            self.answer.value = f"<p><b>No verdict:</b> {escape(str(error))}.</p>"

    def _show_verdict(self) -> None:
        self.verdict = self.result.verdict()
        self.accept["resend"].value = "resend" in self.verdict.constraints.accept  # It is implied.
        size = self.verdict.rows[0].run.size
        self.slider.unobserve(self._slid, "value")  # a size between two stops must stay as typed
        self.slider.value = min(self.slider.options, key=lambda stop: abs(math.log(stop / size)))
        self.slider.observe(self._slid, "value")
        if self.report:  # first, so that the file is never older than what the panel shows
            reports.write(self.result, self.report)
        self.answer.value = pages.render(
            "what_if.html",
            chart=verdict_chart(self.result, self.verdict),
            verdict=self.verdict,
            asked=summaries.in_words(self.verdict.constraints),
            commands=self.result.commands,
        )
        for handle in self._copies:
            handle.update(self._copy(), raw=True)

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


def _current_page() -> str:
    """The id of the browser page that sent the message being handled, or "" outside Jupyter."""
    message = getattr(get_ipython(), "parent_header", {})
    return str(message.get("header", {}).get("session", ""))


def _link_to(report: FilePath) -> dict[str, Any]:
    """It is part of the widget, and so is not saved: the notebook may travel without the file."""
    html = pages.render("report_link.html", path=os.fspath(report))
    return {"output_type": "display_data", "data": {"text/html": html}, "metadata": {}}


def _box(name: str, start: object, unit: str = "") -> widgets.Text:
    return widgets.Text("none" if start is None else f"{start}{unit}", description=name, **LOOK)


def _read(box: widgets.Text, parse: Callable[[str], float]) -> float | None:
    try:
        return None if box.value.strip().lower() in ("", "none") else parse(box.value)
    except ValueError as error:
        raise ValueError(f"for “{box.description}”, {error}") from None
