"""The rows of an audit. They hold patterns and figures, and are all that outlives the samples."""

from dataclasses import dataclass
from typing import NamedTuple

from keylab.auditing.patterns import Patterns


class FamilyRow(NamedTuple):
    pattern: str
    db: int
    type: str
    keys: int
    bytes: int | None = None  # None if it cannot be priced
    bytes_after: int | None = None  # with every change that is in the total
    encodings: str = ""
    ttl_share: float | None = None
    largest_bytes: int | None = None
    largest_members: int | None = None
    owner: str = ""
    basis: str = "not priced"  # or "rebuilt" on a private server, or "reported" by the source


class Saving(NamedTuple):
    """One change to one family, measured by itself against today."""

    pattern: str
    db: int
    type: str
    kind: str  # "setting", "reload" or "rewrite"
    change: str
    bytes_saved: int
    gives_up: str
    before: str
    after: str
    in_total: bool = True  # False for an alternative to a better change


class Setup(NamedTuple):
    source: str  # "dump" or "server"
    source_version: str
    nodes: int
    used_memory: int | None
    not_data: dict[str, int]
    settings: dict[str, str]
    assumed: list[str]  # those of the settings that the source and the user did not give
    measured_on: str
    cpu: str
    date: str
    keylab: str


@dataclass(frozen=True, repr=False)
class Findings:
    setup: Setup
    patterns: Patterns
    family_rows: list[FamilyRow]  # the largest first
    saving_rows: list[Saving]  # settings first, and then by size
    config: dict[str, str]
    config_saving: int
    total_saving: int
    source_notes: list[str]
    recorded: bool = False

    @property
    def total_bytes(self) -> int:
        """Of all the families that could be priced."""
        return sum(row.bytes or 0 for row in self.family_rows)

    @property
    def total_keys(self) -> int:
        return sum(row.keys for row in self.family_rows)
