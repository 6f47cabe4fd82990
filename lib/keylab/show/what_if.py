"""Controls over a result's verdict. They redraw from the table, and measure nothing."""

from base64 import b64encode
from html import escape
from typing import Any

import ipywidgets as widgets

from keylab import units
from keylab.results.measurements import Measurements
from keylab.show.comparisons import verdict_chart

LOOK = {"style": {"description_width": "110px"}, "continuous_update": False}


class WhatIf:
    """Shows as widgets; where they can't run, as a picture of the starting position."""

    def __init__(self, result: Measurements) -> None:
        self.result, self.verdict = result, result.verdict()
        constraints = result.constraints
        mix, max_memory, max_stall_ms = map(constraints.get, ("mix", "max_memory", "max_stall_ms"))
        rtt_ms, goal = constraints.get("rtt_ms", 0), constraints.get("goal", "time")
        start = self.verdict.rows[0].run.size
        larger = [10**power for power in range(4, 10) if 10**power > result.measured_sizes[-1]]
        sizes = [(units.count(each), each) for each in sorted({*result.sizes, *larger, start})]
        self.size = widgets.SelectionSlider(
            options=sizes, value=start, description=result.setup["size_unit"], **LOOK
        )
        self.rtt = widgets.FloatSlider(
            rtt_ms, max=max(5, rtt_ms), step=0.1, description="round trip, ms", **LOOK
        )
        self.memory = widgets.Text(
            str(max_memory or ""), placeholder="none, or 2GB", description="memory ceiling", **LOOK
        )
        stall = "" if max_stall_ms is None else str(max_stall_ms)
        self.stall = widgets.Text(
            stall, placeholder="none, or 10", description="stall ceiling, ms", **LOOK
        )
        self.goal = widgets.Dropdown(
            options=["time", "memory"], value=goal, description="least", style=LOOK["style"]
        )
        weights = {name: 1 if mix is None else mix.get(name, 0) for name in result.operations}
        self.mix = {
            name: widgets.FloatText(weight, description=name, **LOOK)
            for name, weight in weights.items()
        }
        self.words, self.picture = (
            widgets.HTML(),
            widgets.Image(format="png", layout={"max_width": "1000px"}),
        )
        limits = [self.size, self.rtt, self.memory, self.stall, self.goal]
        for control in [*limits, *self.mix.values()]:
            control.observe(self._update, "value")
        columns = {"Your deployment": limits, "Calls, in proportion": list(self.mix.values())}
        controls = widgets.HBox(
            [
                widgets.VBox([widgets.HTML(f"<b>{title}</b>"), *column])
                for title, column in columns.items()
            ]
        )
        self.panel = widgets.VBox([controls, self.picture, self.words])
        self._update()

    def _update(self, _change: object = None) -> None:
        try:
            self.verdict = self.result.verdict(
                {name: control.value for name, control in self.mix.items()},
                max_memory=self.memory.value.strip() or None,
                max_stall_ms=float(self.stall.value) if self.stall.value.strip() else None,
                rtt_ms=self.rtt.value,
                size=self.size.value,
                goal=self.goal.value,
            )
        except ValueError as error:
            self.words.value = f"<p><b>No verdict:</b> {escape(str(error))}.</p>"
            self.picture.layout.display = "none"  # it would still show the last verdict
            return
        self.words.value = self.verdict._repr_html_()
        self.picture.value = verdict_chart(self.result, self.verdict)._repr_png_()
        self.picture.layout.display = None

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        picture = b64encode(self.picture.value).decode()
        return {
            **self.panel._repr_mimebundle_(**options),
            "image/png": picture,
            "text/plain": repr(self),
        }

    def __repr__(self) -> str:
        return f"<What-if panel over {self.result.setup['job']}>"
