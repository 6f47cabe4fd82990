"""What `bench`, `under_load` and `compare` return: measurements that can show themselves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from keylab import units
from keylab.results import files
from keylab.results.measurements import Measurements, Size
from keylab.results.tables import METRICS, about, one_of
from keylab.show import summaries

# Charts and pages load on first use, since a test that only asserts on figures needs neither.
if TYPE_CHECKING:
    from keylab.show.curves import Curves
    from keylab.show.figure import Chart


class Result(Measurements):
    def about(
        self,
        layout: str,
        operation: str | None = None,
        metric: str = "latency_us",
        size: Size = None,
    ) -> str:
        """One figure in words, such as "≈1.2 ms"."""
        return about(self.value(layout, operation, metric, size), metric)

    def plot(
        self,
        metric: str | None = None,
        operation: str | Sequence[str] | None = None,
        *,
        layout: str | None = None,
        size: Size = None,
        recorded: Measurements | None = None,
        contrast: Sequence[str] | None = None,
        title: str | None = None,
    ) -> "Chart":
        """Chart a metric against size, or at one `size`. The default is memory beside latency.

        There is a panel for each operation, or for those in `operation`. With `layout`, the chart
        shows that layout alone, with a line for each operation. With `recorded`, this result is
        drawn as points on the recorded one's lines, or beside its bars. The default title compares
        the best layout with the worst, among all of them or among those in `contrast`, and the
        line of that best layout is the thick one.

        For a result of `under_load`, the default chart is a timeline of the neighbours' waits.
        """
        from keylab.show.comparisons import comparison
        from keylab.show.waits import waits_chart

        contrast = [contrast] if isinstance(contrast, str) else contrast
        operation = self.operations if operation is None else operation
        operations = [operation] if isinstance(operation, str) else list(operation)
        results: list[Measurements] = [self, recorded] if recorded else [self]
        if metric:
            one_of(metric, METRICS, "metric")
        elif any(run.loads for run in self.runs):
            return waits_chart(results, operations, layout, contrast, title)
        at = None if size is None else units.parse_count(size)
        return comparison(results, metric, operations, layout, at, contrast, title)

    def over_network(
        self, operation: str, rtts_ms: Sequence[float] = (0.1, 0.5, 1, 2, 5)
    ) -> "Curves":
        """Latency at the largest measured size, if each round trip took one of `rtts_ms` longer."""
        from keylab.show.curves import Curves

        largest = self.measured_sizes[-1]
        size = self.amount(largest)
        x = "network time, added for each counted round trip", "duration", "log"
        y = f"latency at {size}", "duration", "log"
        curves = Curves(x, y, setup=self.setup, recorded=self.recorded)
        for row in self.rows(largest, operation):
            if "latency_us" in row.figures:
                curves.colours[row.name] = row.run.colour
                for rtt_ms in rtts_ms:
                    curves.add(row.name, rtt_ms * 1000, row.latency_over(rtt_ms))
        if not curves.colours:
            raise ValueError(f"no layout has a latency for {operation!r} at {size}")
        ends = dict.fromkeys(pick(curves.colours, key=curves.value) for pick in (min, max))
        said = [f"{units.duration(curves.value(name))} with {name}" for name in ends]
        curves.finding = (
            f"At {size} and {max(rtts_ms):g} ms away, “{operation}” takes {units.listing(said)}"
        )
        return curves

    def what_if(self, *, report: files.FilePath | None = None, **constraints: Any) -> Any:
        """A panel of controls over `verdict`, whose arguments set where the controls start.

        Its settings become this result's own constraints, so a later `verdict`, `report` or `save`
        names the pick that the panel shows. With `report`, it links to that file, and writes it at
        once and after every change. It needs the extra `lab`.
        """
        from keylab.show.what_if import WhatIf

        self.constraints = self.with_constraints(**constraints).constraints
        return WhatIf(self, report)

    def report(self, path: files.FilePath, **constraints: Any) -> None:
        """Write a report of the verdict under these constraints.

        A path that ends in .md gets Markdown for a pull request: the verdict, one table, the
        counterexamples and where it was measured. Any other path gets one HTML page with
        charts and every figure, which opens offline.
        """
        from keylab.show import reports

        reports.write(self.with_constraints(**constraints), path)

    @property
    def provenance(self) -> str:
        return summaries.provenance(self.setup, self.recorded)

    def __repr__(self) -> str:
        return summaries.as_text(self)

    def _repr_html_(self) -> str:
        from keylab.show.pages import render

        tables, notes = summaries.tables(self), summaries.notes(self)
        return render("summary.html", tables=tables, notes=notes, provenance=self.provenance)
