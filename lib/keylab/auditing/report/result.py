"""What an audit found, and the ways to look at it and keep it."""

from dataclasses import dataclass, fields, replace
from html import escape
from typing import Any

import msgspec
import pandas as pd

from keylab.auditing.activity import sentences as busy
from keylab.auditing.activity.chart import longest_calls
from keylab.auditing.activity.records import Activity, CommandRow, SlowRow
from keylab.auditing.families.patterns import Patterns
from keylab.auditing.memory.siblings import added_up, together
from keylab.auditing.records import (
    AuditSetup,
    Cleanup,
    FamilyRow,
    Findings,
    LargeKey,
    Note,
    Question,
    Saving,
)
from keylab.auditing.report import chart, headline, screen, summary
from keylab.auditing.report.redaction import Names, legend, redacted
from keylab.auditing.wording import moment
from keylab.results import files
from keylab.show.figure import Chart
from keylab.show.pages import is_markdown, render

SAVED: Any = tuple[
    AuditSetup, list[FamilyRow], list[LargeKey], list[Cleanup], list[Question], list[Saving],
    dict[str, str], int, int, list[Note], Activity | None,
]  # fmt: skip
NO_ACTIVITY = Activity([], 0, 0, [], 0, None, 0, 0, 0)
FIGURES = [
    "bytes", "bytes_after", "ttl_share", "largest_bytes", "largest_members", "lasting_bytes",
    "growth", "median_ttl",
]  # fmt: skip


@dataclass(frozen=True, repr=False)
class Audit(Findings):
    """What an audit found. It holds key names and figures, but no value and no password."""

    @property
    def families(self) -> pd.DataFrame:
        """A row for each pattern, database and type, the largest first.

        `keys` and `ttl_share` are counted, and the rest come from a sample. `bytes_after` is with
        the cleanups and the changes that are in the total, and `lasting_bytes` is in keys with no
        TTL. `basis` is "rebuilt" on a private server, "reported" by the source, or "not priced".
        `median_ttl` is in seconds. With `since`, `growth` is in bytes.
        """
        table = pd.DataFrame(self.family_rows, columns=FamilyRow._fields)
        table[FIGURES] = table[FIGURES].apply(pd.to_numeric)
        table.insert(5, "share", table["bytes"] / max(self.total_bytes, 1))
        return table if self.setup.since else table.drop(columns="growth")

    @property
    def largest_keys(self) -> pd.DataFrame:
        """The largest keys by name, the largest first."""
        return pd.DataFrame(self.key_rows, columns=LargeKey._fields)

    @property
    def cleanups(self) -> pd.DataFrame:
        """What the data itself records as over, the largest first."""
        table = pd.DataFrame(self.cleanup_rows, columns=Cleanup._fields).drop(columns="related")
        return table if table["command"].notna().any() else table.drop(columns="command")

    @property
    def questions(self) -> pd.DataFrame:
        """The facts about each large family, and what only its owner can decide, the largest first.

        Siblings share a row, with their name as its `pattern`, and `families` lists them.
        `bytes` is what the cleanups leave. `bytes_freed` is the memory that the first suggested
        change would free, if data newer than `keep` stays. It is empty if there is no such figure.
        A change that does not go by age, such as XACK, frees its bytes whatever `keep` is.
        """
        return pd.DataFrame(self.question_rows, columns=Question._fields).astype(
            {"bytes_freed": float}
        )

    @property
    def savings(self) -> pd.DataFrame:
        """Settings, and then rewrites, for what the cleanups leave. Each was measured by itself.

        `in_total` marks those that were made together for `total_saving`; others are alternatives.
        """
        table = pd.DataFrame(self.saving_rows, columns=Saving._fields)
        first = ["pattern", "change", "bytes_saved", "gives_up"]
        return table[[*first, *table.columns.drop(first)]]

    @property
    def commands(self) -> pd.DataFrame:
        """What took the server's time since it started or was reset, the costliest first.

        `seconds` and `share` count nothing twice. The commands inside a script or a transaction
        have rows of their own, and count for the script or EXEC only in `inclusive_seconds`, by
        which the rows are ordered. A dump gives no rows.
        """
        return _table(CommandRow, (self.activity or NO_ACTIVITY).commands)

    @property
    def slow(self) -> pd.DataFrame:
        """The slow log by command and family, the costliest first, with a lever in `action`.

        A script's time includes the commands inside it, which have rows too if they were slow.
        `largest_bytes` and `largest_members` are of the family's largest key. A dump gives no rows.
        A slow command that a full log has lost has the pattern "(keys not in the log)". Its row
        is from the statistics, and its `worst_ms` is its average call.
        """
        return _table(SlowRow, (self.activity or NO_ACTIVITY).slow)

    @property
    def summary(self) -> str:
        """The first screen: the state, where the memory is, what to look at, what keeps it busy."""
        return screen.first(self)

    @property
    def notes(self) -> list[str]:
        """What the audit could not see, and what it assumed."""
        return [" ".join(note).strip() for note in summary.notes(self)]

    @property
    def legend(self) -> dict[str, str]:
        """The word behind each stand-in of a report or a saved audit."""
        return {stand_in: word for word, stand_in in legend(self).items()}

    def families_in(self, name: str) -> pd.DataFrame:
        """The rows of `families` that a name in the first paragraph, or in its table, counts."""
        rows = self.family_rows
        counted = {
            row
            for group in [*together(rows), *([row] for row in rows)]
            if name in (summary.label(self, summary.as_one(self, group)), added_up(group, rows)[0])
            for row in group
        }
        if not counted:
            raise ValueError(f"{name!r} is not the name of a family, or of siblings, in this audit")
        return self.families[[row in counted for row in rows]]

    def family_of(self, key: str | bytes) -> str:
        """The pattern that a key's name falls under. A stand-in fits any word."""
        return self.patterns.of(
            key.encode(errors="surrogateescape") if isinstance(key, str) else key
        )

    def plot(self) -> Chart:
        return chart.today_and_after(self)

    def plot_slow(self, before: "Audit | None" = None) -> Chart:
        """The longest calls in the slow log. With `before`, that audit's are drawn above them."""
        audits = {"Before": before, "After": self} if before else {"In the slow log": self}
        logs = {when: each.activity or NO_ACTIVITY for when, each in audits.items()}
        return longest_calls(logs, summary.provenance(self))

    def report(self, path: files.FilePath, names: Names = False) -> None:
        """Write a page to pass on: Markdown if the name ends in .md or .markdown, or else HTML.

        `names` is a list of words that it may show too, or True for all that the screen shows.
        """
        found = redacted(self, names)
        template = "audit.md" if is_markdown(path) else "audit.html"
        page = render(
            template,
            found=found,
            words=summary,
            busy=busy,
            headline=headline.sentences(found),
            notes=[note.text for note in summary.notes(found) if note.text],
            moment=moment,
        )
        files.write_atomically(path, page)

    def save(self, path: files.FilePath, names: Names = False) -> None:
        """Write what `keylab.load` and `since=` open. `names` is as for `report`."""
        found = redacted(self, names)
        content = {
            "setup": found.setup._asdict(),
            "patterns": {"given": found.patterns.given, "found": found.patterns.found},
            "families": [row._asdict() for row in found.family_rows],
            "largest_keys": [row._asdict() for row in found.key_rows],
            "cleanups": [
                {name: value for name, value in row._asdict().items() if value is not None}
                for row in found.cleanup_rows
            ],
            "questions": [row._asdict() for row in found.question_rows],
            "savings": [row._asdict() for row in found.saving_rows],
            "config": found.config,
            "config_saving": found.config_saving,
            "total_saving": found.total_saving,
            "notes": [note._asdict() for note in found.source_notes],
            "activity": found.activity,
        }
        files.save(path, "audit", content)

    def __repr__(self) -> str:
        return screen.whole(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre; overflow-x: auto">{escape(repr(self))}</pre>'


def _table(kind: Any, rows: list[Any]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[field.name for field in fields(kind)])
    return table.astype({name: float for name in ("share", *FIGURES) if name in table})


def from_saved(content: dict[str, Any]) -> Audit:
    """The audit whose `save` wrote this content. Earlier formats lack some tables and fields."""
    if "source_notes" in content:  # as up to format 4
        content["notes"] = [{"text": text} for text in content["source_notes"]]
        content["setup"]["has_current_advice"] = False
    members = (
        AuditSetup(**content["setup"]),
        [FamilyRow(**row) for row in content["families"]],
        [LargeKey(**row) for row in content.get("largest_keys", [])],
        [Cleanup(**row) for row in content.get("cleanups", [])],
        [Question(**row) for row in content.get("questions", [])],
        [Saving(**row) for row in content["savings"]],
        *(content[name] for name in ("config", "config_saving", "total_saving")),
        [Note(**note) for note in content["notes"]],
        content.get("activity"),
    )
    setup, *rest = msgspec.convert(members, SAVED)
    patterns = Patterns(**msgspec.convert(content["patterns"], dict[str, list[str]]))
    return replace(Audit(setup, patterns, *rest), recorded=True)
