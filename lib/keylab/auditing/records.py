"""The rows of an audit. They hold names and figures, and are all that outlives the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keylab.auditing.activity.records import Activity
from keylab.auditing.families.patterns import Patterns

LEAST_GAP, GAP_SHARE = 1_500_000, 0.1  # between the source's total and ours, to be worth a word


class FamilyRow(NamedTuple):
    pattern: str
    db: int
    type: str
    keys: int
    bytes: int | None = None  # None if it cannot be priced
    bytes_after: int | None = None  # with the cleanups, and every change that is in the total
    encodings: str = ""
    ttl_share: float | None = None
    largest_bytes: int | None = None
    largest_members: int | None = None
    owner: str = ""
    basis: str = "not priced"  # or "rebuilt" on a private server, or "reported" by the source
    lasting_bytes: int | None = None  # in keys with no TTL
    remark: str = ""
    growth: int | None = None
    median_ttl: float | None = None  # the seconds left to its keys that have a TTL
    has_field_ttls: bool = False

    @property
    def expiring_bytes(self) -> float:
        """In keys with a TTL. An audit of format 1 has only their share of the keys."""
        total = self.bytes or 0
        return (
            total * (self.ttl_share or 0)
            if self.lasting_bytes is None
            else total - self.lasting_bytes
        )


class LargeKey(NamedTuple):
    key: str
    pattern: str
    db: int
    type: str
    bytes: int


class Cleanup(NamedTuple):
    """Data of one family that is recorded as over. Rows with the same action are one step."""

    pattern: str
    db: int
    type: str
    cause: str
    evidence: str
    action: str
    bytes_freed: int
    # Only an audit that was saved in format 2 has these.
    related: Sequence[str] | None = None  # the other patterns that the evidence names
    command: str | None = None  # a script that deletes, which is never printed


class Question(NamedTuple):
    """The facts about a large family or about siblings, and what their owner must decide."""

    pattern: str  # or the name of the siblings
    db: int
    type: str
    bytes: int  # that the cleanups leave
    evidence: str
    action: str  # a line for each question and its lever
    bytes_freed: int | None = None  # by the first suggested change, if data newer than keep stays
    families: Sequence[str] = ()  # the siblings' patterns, the largest first


class Saving(NamedTuple):
    """One change to what the cleanups leave of one family, measured by itself."""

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


class Note(NamedTuple):
    """Something that the audit could not see, or assumed."""

    text: str
    hint: str = ""  # the option that would help. A report leaves it out: its reader ran no audit.


class AuditSetup(NamedTuple):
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
    taken: float | None = None  # the Unix time that the data is from
    keep: float | None = None  # seconds; None if no cleanup was looked for
    since: float | None = None  # the Unix time that growth is counted from
    unread: int = 0  # keys that an audit of format 2 could not read, as its notes say
    has_idle_times: bool = True
    health: Sequence[str] = ()
    names: bool = True  # False if stand-ins have taken the place of words
    fullest: int | None = None  # the most bytes that count against any one node's maxmemory
    blind_spots: Sequence[str] = ()  # sentences on data that could not be counted
    has_questions: bool = False  # False for an audit that was saved in format 1 or 2
    source_name: str = ""  # a dump's file name, or a server's run_id. It is never an address.
    has_current_advice: bool = False  # False for an audit that was saved in formats 1 to 4


@dataclass(frozen=True, repr=False)
class Findings:
    setup: AuditSetup
    patterns: Patterns
    family_rows: list[FamilyRow]  # the largest first
    key_rows: list[LargeKey]
    cleanup_rows: list[Cleanup]
    question_rows: list[Question]
    saving_rows: list[Saving]  # settings first, and then by size
    config: dict[str, str]
    config_saving: int
    total_saving: int
    source_notes: list[Note]
    activity: Activity | None = None  # None for a dump, and in formats 1 to 3
    recorded: bool = False

    @property
    def total_bytes(self) -> int:
        """The bytes of all the families that could be priced."""
        return sum(row.bytes or 0 for row in self.family_rows)

    @property
    def gap(self) -> float:
        return unexplained(self.setup.used_memory, self.setup.not_data, self.total_bytes)

    @property
    def cleanup_saving(self) -> int:
        """The bytes that the cleanups free together. No two free the same."""
        return sum(row.bytes_freed for row in self.cleanup_rows)


def unexplained(used_memory: int | None, not_data: dict[str, int], in_keys: float) -> float:
    """How much more the source uses than is accounted for, or less. It is 0 if they are close."""
    gap = used_memory - sum(not_data.values()) - in_keys if used_memory else 0
    return gap if abs(gap) > max(LEAST_GAP, GAP_SHARE * (used_memory or 0)) else 0
