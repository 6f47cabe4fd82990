"""What `advise` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import pandas as pd

from keylab.results.files import FilePath
from keylab.results.tables import HAZARDS
from keylab.results.verdicts import Verdict
from keylab.show import summaries
from keylab.show.comparisons import verdict_chart
from keylab.show.figure import Chart
from keylab.show.result import Result


@dataclass(frozen=True)
class Advice:
    """A comparison, `result`, with the user's constraints as the defaults of its methods."""

    result: Result
    constraints: dict[str, Any]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per layout: memory at the size asked for, and latencies on the sample."""
        sampled = self.result.rows(self.result.measured_sizes[-1])
        rows = []
        for row in self.result.rows(operation=self.result.operations[0]):
            own = [each for each in sampled if each["rival"] == row["rival"]]
            rows.append(
                {
                    "layout": row["layout"],
                    "bytes": row["bytes"],
                    "bytes_per_record": row["bytes_per_item"],
                    **{f"{each['operation']}_us": each["latency_us"] for each in own},
                    "encodings": own[0]["encodings"],
                    **{name: row[name] for name in (*HAZARDS, "basis", "status", "reason")},
                }
            )
        return pd.DataFrame(rows)

    @property
    def notes(self) -> list[str]:
        return list(self.result.setup["notes"])

    @property
    def commands(self) -> str:
        """How to make the winner, and what it sends for one of the user's records."""
        return "".join(self.result.setup["commands"][name] for name in self.verdict().winners[:1])

    def verdict(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Verdict:
        return self.result.verdict(
            **{**self.constraints, **({"mix": mix} if mix else {}), **constraints}
        )

    def plot(self, **constraints: Any) -> Chart:
        return verdict_chart(self.result, self.verdict(**constraints))

    def what_if(self, **constraints: Any) -> Any:
        return self.result.what_if(**{**self.constraints, **constraints})

    def report(self, path: FilePath, **constraints: Any) -> None:
        self.result.report(path, **{**self.constraints, **constraints})

    def save(self, path: FilePath) -> None:
        self.result.save(path)

    def __repr__(self) -> str:
        summary = summaries.as_text(self.result, self.result.measured_sizes[-1])
        parts = [summary, "\n".join(self.notes), repr(self.verdict()), self.commands]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        summary = summaries.as_html(self.result, self.result.measured_sizes[-1])
        verdict = self.verdict()._repr_html_()
        return f"{summary}<ul>{notes}</ul>{verdict}<pre>{escape(self.commands)}</pre>"
