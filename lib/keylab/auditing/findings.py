"""What an audit found, and the ways to look at it and keep it."""

from dataclasses import dataclass
from typing import Any

import msgspec
import pandas as pd

from keylab.auditing import chart, report, summary
from keylab.auditing.patterns import Patterns
from keylab.auditing.records import FamilyRow, Findings, Saving, Setup
from keylab.results import files
from keylab.show.figure import Chart


@dataclass(frozen=True, repr=False)
class Audit(Findings):
    """Patterns and figures. It holds no value, no variable part of a name and no password."""

    @property
    def families(self) -> pd.DataFrame:
        table = pd.DataFrame(self.family_rows, columns=FamilyRow._fields)
        optional = ["bytes", "bytes_after", "ttl_share", "largest_bytes", "largest_members"]
        table[optional] = table[optional].apply(pd.to_numeric)
        table.insert(5, "share", table["bytes"] / max(self.total_bytes, 1))
        return table

    @property
    def savings(self) -> pd.DataFrame:
        table = pd.DataFrame(self.saving_rows, columns=Saving._fields)
        first = ["pattern", "change", "bytes_saved", "gives_up"]
        return table[[*first, *table.columns.drop(first)]]

    @property
    def notes(self) -> list[str]:
        """What deserves a look but is no saving, and what the audit could not see."""
        return summary.notes(self)

    def family_of(self, key: str | bytes) -> str:
        """The pattern that a key's name falls under."""
        return self.patterns.of(
            key.encode(errors="surrogateescape") if isinstance(key, str) else key
        )

    def plot(self) -> Chart:
        return chart.today_and_after(self)

    def report(self, path: files.FilePath) -> None:
        files.write_atomically(path, report.page(self))

    def save(self, path: files.FilePath) -> None:
        content = {
            "setup": self.setup._asdict(),
            "patterns": {"given": self.patterns.given, "found": self.patterns.found},
            "families": [row._asdict() for row in self.family_rows],
            "savings": [row._asdict() for row in self.saving_rows],
            "config": self.config,
            "config_saving": self.config_saving,
            "total_saving": self.total_saving,
            "source_notes": self.source_notes,
        }
        files.save(path, "audit", content)

    def __repr__(self) -> str:
        return summary.screen(self)

    def _repr_html_(self) -> str:
        return report.for_a_notebook(self)


def from_saved(content: dict[str, Any]) -> Audit:
    """The audit whose `save` wrote this content."""
    rows = (
        Setup(**content["setup"]),
        [FamilyRow(**row) for row in content["families"]],
        [Saving(**row) for row in content["savings"]],
    )
    setup, families, savings = msgspec.convert(rows, tuple[Setup, list[FamilyRow], list[Saving]])
    return Audit(
        setup,
        Patterns(**msgspec.convert(content["patterns"], dict[str, list[str]])),
        families,
        savings,
        msgspec.convert(content["config"], dict[str, str]),
        msgspec.convert(content["config_saving"], int),
        msgspec.convert(content["total_saving"], int),
        msgspec.convert(content["source_notes"], list[str]),
        recorded=True,
    )
