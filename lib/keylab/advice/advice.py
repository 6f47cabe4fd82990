"""What `advise` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import pandas as pd

from keylab.results.files import FilePath
from keylab.results.runs import HAZARDS
from keylab.results.verdicts import Verdict
from keylab.show.comparisons import verdict_chart
from keylab.show.figure import Chart
from keylab.show.result import Result


def overriding(constraints: Mapping[str, Any]) -> dict[str, Any]:
    """Whoever names a goal gets its best layout, however awkward."""
    return {"min_saving": 0, **constraints} if "goal" in constraints else dict(constraints)


@dataclass(frozen=True)
class Advice:
    """A view of `result`, which holds the figures, the notes and the user's constraints."""

    result: Result

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per layout: memory at the size asked for, and latencies on the sample."""
        rows = self.result.table.set_index("layout")
        timed = rows[rows["size"] == self.result.measured_sizes[-1]]
        table = rows[(rows["size"] == self.result.sizes[-1]) & (rows.operation == "read")]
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
        return list(self.result.setup["notes"])

    @property
    def commands(self) -> str:
        """How to make the winner, and what it sends for one record."""
        winners = self.verdict().winners
        return self.result.setup["commands"][winners[0]] if winners else ""

    def verdict(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Verdict:
        return self.result.verdict(mix, **overriding(constraints))

    def plot(self, **constraints: Any) -> Chart:
        return verdict_chart(self.result, self.verdict(**constraints))

    def what_if(self, **constraints: Any) -> Any:
        return self.result.what_if(**overriding(constraints))

    def report(self, path: FilePath, **constraints: Any) -> None:
        self.result.report(path, **overriding(constraints))

    def save(self, path: FilePath) -> None:
        self.result.save(path)

    def __repr__(self) -> str:
        return f"{self.result}\n\n{self.verdict()}\n\n{self.commands}".rstrip()

    def _repr_html_(self) -> str:
        summary, verdict = self.result._repr_html_(), self.verdict()._repr_html_()
        return f"{summary}{verdict}<pre>{escape(self.commands)}</pre>"
