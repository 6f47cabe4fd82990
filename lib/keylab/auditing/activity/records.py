"""The rows on a server's time. They hold no argument of any command."""

from collections.abc import Sequence
from dataclasses import dataclass

NOT_LOGGED = "(keys not in the log)"  # the pattern of a slow command that only the statistics show


@dataclass(frozen=True)
class CommandRow:
    command: str
    calls: int
    seconds: float  # for a script or EXEC, only what cannot be that of the commands inside it
    share: float
    inclusive_seconds: float  # as the server counts them, with any commands inside


@dataclass(frozen=True)
class SlowRow:
    """The slow log's entries for one command on one family."""

    command: str
    pattern: str  # empty if the command names no key
    calls: int
    total_ms: float
    worst_ms: float  # if it is NOT_LOGGED, its average call, which the longest took at least
    action: str
    seconds_ago: int | None = None  # since the last of them
    largest_bytes: int | None = None  # of the family that now holds the key of the longest call
    largest_members: int | None = None


@dataclass(frozen=True)
class Cost:
    """Something that keeps a server busy, whether or not any one call is slow."""

    fact: str
    lever: str
    leads: bool = False  # whether it opens the first paragraph


@dataclass(frozen=True)
class Activity:
    """Over all the nodes that were read. The rows are in order of time taken, the most first."""

    commands: list[CommandRow]
    seconds: float  # that the shares are of
    uptime: float  # of the node that has run longest
    slow: list[SlowRow]
    refusals: int  # nodes that refused to give their slow log
    threshold_ms: float | None  # None if it is not known, and below zero if the log is off
    span: int  # seconds since the oldest entry in `slow`
    entries_read: int  # with those of audits
    entries: int | None  # None if there are more than were read, and their number is not known
    entries_of_audits: int = 0
    is_full: bool = False  # on any node. Without CONFIG, a log that was reset looks full too.
    costs: Sequence[Cost] = ()

    @property
    def misses_calls(self) -> bool:
        """Whether a call that was logged may be missing from the entries that were read."""
        return self.is_full or self.entries != self.entries_read
