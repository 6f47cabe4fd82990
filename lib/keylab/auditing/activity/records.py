"""The rows on a server's time. They hold no argument of any command."""

from dataclasses import dataclass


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
    worst_ms: float
    action: str
    seconds_ago: int  # since the last of them
    largest_bytes: int | None  # of the family's largest key
    largest_members: int | None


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
