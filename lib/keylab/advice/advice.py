"""What `advise` returns."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from keylab.jobs.records.recommended import PER_BUCKET
from keylab.results.measurements import Size
from keylab.results.runs import HAZARDS
from keylab.results.tables import Row
from keylab.results.verdicts import Verdict
from keylab.show.result import Result

if TYPE_CHECKING:
    from keylab.show.figure import Chart

# Two numbers in a layout's commands depend on the size: the `capacity=` in the line that makes the
# store, and the number of buckets in a bucket's key.
CAPACITY = re.compile(r"(?m)(?<=, capacity=)\d+(?=(, ttl=[^']*)?\)$)")
BUCKETS = re.compile(r"(?<=<crc32\(id\) % )\d+")


def with_plain_goal(constraints: Mapping[str, Any]) -> dict[str, Any]:
    """With an explicit goal, the best layout wins, however awkward it is to use."""
    if isinstance(saving := constraints.get("min_saving"), Real) and float(saving) > 1:
        raise ValueError(f"min_saving is a share from 0 to 1, such as 0.25, not {saving!r}")
    return {"min_saving": 0, **constraints} if "goal" in constraints else dict(constraints)


@dataclass(repr=False)
class Advice(Result):
    """A result that also shows the layout to pick, and the commands that this layout sends.

    Whatever it shows, reports or saves follows its `constraints`, which may include a size.
    """

    def __post_init__(self) -> None:
        self.setup.setdefault("commands_size", self.sizes[-1])

    @property
    def result(self) -> Result:
        """The whole comparison, whose table has a row per layout, size and operation."""
        return Result(self.setup, self.runs, self.forecast_sizes, self.constraints, self.recorded)

    @property
    def table(self) -> pd.DataFrame:
        """A row per layout.

        `bytes` and `bytes_per_record` are at the size asked for, and the true figure should lie
        from `bytes_low` to `bytes_high`. The latencies (`read_us`, `write_us` and so on) and
        `encodings` are those of the sample. The other columns are as in `result.table`.
        """
        rows = self.result.forecast(self._size(None)).table.set_index("layout")
        timed = rows[rows["size"] == self.measured_sizes[-1]]
        table = rows[(rows["size"] == self._size(None)) & (rows.operation == "read")]
        table = table[["bytes", "bytes_low", "bytes_high", "bytes_per_item"]].assign(
            **{
                f"{name}_us": own.latency_us for name, own in timed.groupby("operation", sort=False)
            },
            encodings=timed.encodings[timed.operation == "read"],
            **table[[*HAZARDS, "basis", "status", "reason"]],
        )
        return table.rename(columns={"bytes_per_item": "bytes_per_record"}).reset_index()

    @property
    def notes(self) -> list[str]:
        """What was read, assumed and measured, and the smallest ordinary and awkward layouts."""
        return [*self.setup["notes"], *_smallest_of_each_kind(self.verdict().rows).values()]

    @property
    def commands(self) -> str:
        """A line of Python that makes the winning store, then what it sends for one record."""
        winners, size = self.verdict().winners, self._size(None)
        text = self.setup["commands"][winners[0]] if winners else ""
        if size == self.setup["commands_size"]:
            return text
        return BUCKETS.sub(str(math.ceil(size / PER_BUCKET)), CAPACITY.sub(str(size), text))

    def verdict(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Verdict:
        """Like `Result.verdict`. A note names the smallest ordinary or awkward alternative."""
        verdict = super().verdict(mix, **with_plain_goal(constraints))
        smallest = _smallest_of_each_kind(verdict.rows)
        offers = [said for name, said in smallest.items() if name not in verdict.winners]
        return replace(verdict, notes=[*verdict.notes, *offers])

    def with_constraints(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Self:
        return super().with_constraints(mix, **with_plain_goal(constraints))

    def plot(self, metric: str | None = None, *args: Any, **options: Any) -> "Chart":
        """Chart the verdict under the given constraints, or a metric as `Result.plot` does."""
        from keylab.show.comparisons import verdict_chart  # matplotlib is slow to import

        if metric:
            return super().plot(metric, *args, **options)
        return verdict_chart(self, self.verdict(**options))

    def _size(self, size: Size) -> int:
        return super()._size(self.constraints.get("size") if size is None else size)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.verdict()}\n\n{self.commands}".rstrip()

    def _repr_html_(self) -> str:
        figures, verdict = super()._repr_html_(), self.verdict()._repr_html_()
        return f"{figures}{verdict}<pre>{escape(self.commands)}</pre>"


def _smallest_of_each_kind(rows: list[Row]) -> dict[str, str]:
    """Notes on the smallest ordinary layout and the smallest awkward one, by layout name."""
    notes = {}
    sized = [row for row in rows if row.run.memory and not row.run.pitfall]
    for kind, awkward in [("ordinary", False), ("awkward", True)]:
        if of_kind := [row for row in sized if row.run.awkward == awkward]:
            best = min(of_kind, key=lambda row: row.figures["bytes"].value)
            notes[best.name] = (
                f"The smallest {kind} layout is {best.name}, with {best.about('bytes')}. "
                f"It {best.run.drawback or 'has no known drawback'}."
            )
    return notes
