"""The result of `compare`: its table, and the questions that can be put to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from keylab import forecasts, units
from keylab.errors import FormatError
from keylab.results import files, tables
from keylab.results.tables import METRICS, Row, one_of
from keylab.results.verdicts import Constraints, Verdict, decide
from keylab.show import summaries
from keylab.show.curves import Curves

if TYPE_CHECKING:
    from keylab.show.figure import Chart


class Result:
    """Raw samples and the set-up that they came from. Nothing here needs a server."""

    def __init__(
        self,
        setup: dict[str, Any],
        runs: list[dict[str, Any]],
        forecast_sizes: Sequence[int] = (),
        recorded: bool = False,
    ) -> None:
        self.setup, self.runs, self.recorded = setup, runs, recorded
        self.forecast_sizes = sorted(forecast_sizes)
        self.operations: list[str] = setup["operations"]
        self.measured_sizes: list[int] = sorted({run["size"] for run in runs})
        self.sizes = sorted([*self.measured_sizes, *forecast_sizes])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per layout, size and operation."""
        basis = "recorded" if self.recorded else "measured"
        rows = [row for run in self.runs for row in tables.rows_of(run, self.operations, basis)]
        for size in self.forecast_sizes:
            for rival in dict.fromkeys((run["layout"], run["server"]) for run in self.runs):
                rows += forecasts.forecast_rows(self.runs_of(*rival), self.setup, size)
        return tables.frame(rows)

    def runs_of(self, layout: str, server: str) -> list[dict[str, Any]]:
        return [run for run in self.runs if (run["layout"], run["server"]) == (layout, server)]

    def rows(self, size: int | str | None = None, operation: str | None = None) -> list[Row]:
        """The table's rows at one size, the largest by default, forecast if it wasn't measured."""
        size = self._size(size)
        table = self.forecast(size).table
        chosen = table[table["size"] == size]
        if operation is not None:
            chosen = chosen[chosen["operation"] == one_of(operation, self.operations, "operation")]
        return chosen.to_dict("records")  # type: ignore[no-any-return]

    def value(
        self,
        layout: str,
        operation: str | None = None,
        metric: str = "latency_us",
        size: int | str | None = None,
    ) -> float:
        """One figure from the table."""
        rows = {row["rival"]: row for row in self.rows(size, operation or self.operations[0])}
        row = rows[one_of(layout, rows, "layout")]
        if row["status"] != "ok":
            raise ValueError(f"{layout} has no figures: {row['reason']}")
        return float(row[one_of(metric, METRICS, "metric")])

    def best(
        self,
        operation: str | None = None,
        metric: str = "latency_us",
        size: int | str | None = None,
    ) -> list[str]:
        """The names of the best on one metric at the largest size; several if they tie."""
        one_of(metric, METRICS, "metric")
        rows = self.rows(size, operation or self.operations[0])
        return tables.best_of(
            [row for row in rows if pd.notna(row[metric]) and not row["pitfall"]], metric
        )

    def verdict(
        self,
        mix: Mapping[str, float] | None = None,
        *,
        max_memory: float | str | None = None,
        max_stall_ms: float | None = None,
        rtt_ms: float = 0,
        size: int | str | None = None,
        goal: str = "time",
    ) -> Verdict:
        """The layout to pick, and why each other one lost.

        `mix` weighs the operations (equally by default), and `rtt_ms` is added for each round trip.
        Of the layouts under the ceilings, the least mean time wins, or with `goal="memory"` the
        least memory.
        """
        wanted = Constraints.of(
            self.operations, mix, max_memory, max_stall_ms=max_stall_ms, rtt_ms=rtt_ms, goal=goal
        )
        return decide(self.rows(size), wanted, self.where(size))

    def forecast(self, size: int | str) -> Result:
        """This result with rows for another size, marked "forecast" in the `basis` column."""
        size = units.parse_count(size)
        if size in self.sizes:
            return self
        extended = Result(self.setup, self.runs, [*self.forecast_sizes, size], self.recorded)
        _ = extended.table  # refuse an impossible forecast here, and not at its first use
        return extended

    def shards_needed(
        self, size: int | str, node_memory: float | str, fill: float = 0.75
    ) -> pd.DataFrame:
        """How many cluster primaries each layout needs, if each may be `fill` full."""
        if not 0 < fill <= 1:
            raise ValueError(f"fill must be above 0 and at most 1, not {fill}")
        rows = [row for row in self.rows(size, self.operations[0]) if row["status"] == "ok"]
        return forecasts.nodes_needed(rows, units.parse_memory(node_memory) * fill)

    def plot(
        self,
        metric: str | None = None,
        operation: str | Sequence[str] | None = None,
        *,
        layout: str | None = None,
        size: int | str | None = None,
        recorded: Result | None = None,
        contrast: Sequence[str] | None = None,
    ) -> Chart:
        """A metric against size, or at one `size`. With no metric: memory beside latency.

        Several operations give a panel each; `layout` gives that layout's operations as lines;
        `recorded` is another result to draw beside this one. The title sets the best against the
        worst, of all or of those named in `contrast`.
        """
        from keylab.show.comparisons import comparison

        if metric:
            one_of(metric, METRICS, "metric")
        operations = [operation] if isinstance(operation, str) else operation
        operations = operations or self.operations[: None if layout else 1]
        if isinstance(contrast, str):
            raise TypeError(f"contrast must be a list of names, as in [{contrast!r}, ...]")
        at = None if size is None else units.parse_count(size)
        results = [each.forecast(at) if at else each for each in filter(None, [self, recorded])]
        return comparison(results, metric, operations, layout, at, contrast)

    def over_network(
        self, operation: str, rtts_ms: Sequence[float] = (0.1, 0.5, 1, 2, 5)
    ) -> Curves:
        """Latency at the largest size, with each counted round trip taking longer."""
        size = f"{units.count(self.sizes[-1])} {self.setup['size_unit']}"
        x = ["network time, added for each counted round trip", "duration", "log"]
        y = [f"latency at {size}", "duration", "log"]
        curves = Curves(x, y, setup=self.setup, recorded=self.recorded)
        rows = [row for row in self.rows(None, operation) if pd.notna(row["latency_us"])]
        for row in rows:
            curves.colours[row["rival"]] = row["colour"]
            for rtt_ms in rtts_ms:
                curves.add(row["rival"], rtt_ms * 1000, tables.latency_over(row, rtt_ms))
        ranked = sorted(curves.colours, key=curves.value)
        said = [
            f"{units.duration(curves.value(name))} with {name}"
            for name in ranked[:1] + ranked[1:][-1:]
        ]
        curves.finding = (
            f"At {size} and {max(rtts_ms):g} ms away, {operation} takes {units.listing(said)}"
        )
        return curves

    def what_if(self, **start: Any) -> Any:
        """A panel of controls over `verdict`, whose arguments set where the controls start."""
        from keylab.show.what_if import WhatIf

        return WhatIf(self, **start)

    def report(self, path: files.FilePath, **constraints: Any) -> None:
        """Write verdict, charts, table and set-up as one HTML file that opens offline."""
        from keylab.show.report import page

        files.write_atomically(path, page(self, self.verdict(**constraints), constraints))

    def save(self, path: files.FilePath) -> None:
        """Write the raw samples and the set-up as JSON, for `keylab.load`."""
        files.save(
            path,
            "result",
            {"setup": self.setup, "runs": self.runs, "forecast_sizes": self.forecast_sizes},
        )

    def where(self, size: int | str | None = None) -> str:
        """A size in words, such as "at 1M users (forecast)"."""
        size = self._size(size)
        mark = " (recorded)" * self.recorded if size in self.measured_sizes else " (forecast)"
        return f"at {units.count(size)} {self.setup['size_unit']}{mark}"

    @property
    def provenance(self) -> str:
        return summaries.provenance(self.setup, self.recorded)

    def _size(self, size: int | str | None) -> int:
        return self.sizes[-1] if size is None else units.parse_count(size)

    def __repr__(self) -> str:
        return summaries.as_text(self)

    def _repr_html_(self) -> str:
        return summaries.as_html(self)


def load(path: files.FilePath) -> Any:
    """Open what `save` wrote. Its figures are marked as recorded wherever they appear."""
    kind, content = files.read(path)
    try:
        if kind == "curves":
            return Curves(**content, recorded=True)
        result = Result(**content, recorded=True)
        repr(result)  # touches every part
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    return result
