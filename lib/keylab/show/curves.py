"""The outcome of an experiment that varies something other than size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from keylab.lab.machine import machine, server_facts
from keylab.results import files
from keylab.results.stats import Estimate
from keylab.servers.single import Server, server
from keylab.show.summaries import provenance

if TYPE_CHECKING:
    from keylab.show.figure import Chart


@dataclass
class Curves:
    """Named series of points. `x` and `y` are each a label, a unit and "log" or "linear"."""

    x: list[str]
    y: list[str]
    finding: str = ""  # made from the points by the experiment, and the chart's title
    points: list[dict[str, Any]] = field(default_factory=list)
    colours: dict[str, int] = field(default_factory=dict)
    setup: dict[str, Any] = field(default_factory=dict)
    recorded: bool = False

    def add(
        self, series: str, x: float, y: float | Estimate, at_least: bool = False, **more: Any
    ) -> None:
        """`at_least` marks a wait that was cut short: the true figure is `y` or more."""
        value, low, high = y if isinstance(y, Estimate) else (y, y, y)
        figure = {"y": value, "low": low, "high": high, "at_least": at_least}
        self.points.append({"series": series, "x": x, **figure, **more})

    def server(self, config: Mapping[str, Any] | None = None) -> Server:
        """Start a server to measure on, and note it as the source of the figures."""
        r = server(config)
        self.setup = {"servers": {"": server_facts(r)}, **machine()}
        return r

    def value(self, series: str, x: float | None = None) -> float:
        """A series' figure at `x`, or its last."""
        own = {point["x"]: point["y"] for point in self.points if point["series"] == series}
        return float(own[max(own) if x is None else x])

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.points)

    @property
    def provenance(self) -> str:
        return provenance(self.setup, self.recorded)

    def plot(self, recorded: Curves | None = None) -> Chart:
        from keylab.show.curve_charts import experiment

        return experiment([self, *filter(None, [recorded])])

    def save(self, path: files.FilePath) -> None:
        files.save(
            path,
            "curves",
            {name: part for name, part in asdict(self).items() if name != "recorded"},
        )

    def __repr__(self) -> str:
        series = dict.fromkeys(point["series"] for point in self.points)
        return f"Curves: {self.y[0]} against {self.x[0]}, for {', '.join(series)}"
