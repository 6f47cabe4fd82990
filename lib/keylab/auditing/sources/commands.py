"""What a running server records of the commands that it has run."""

from typing import NamedTuple


class Usage(NamedTuple):
    calls: int
    seconds: float


class SlowCall(NamedTuple):
    command: str
    keys: list[bytes]
    types: set[str]  # of the keys that the command works on. It is empty if any type will do.
    ms: float
    time: int


class SlowLog(NamedTuple):
    calls: list[SlowCall]  # without those of any audit
    read: int  # entries
    by_audits: int  # of those that were read
    length: int | None  # None if there are more than were read, and SLOWLOG LEN is refused
    is_full: bool
    bytes: int  # of the whole log, or of the entries that were read if its length is not known
    threshold_ms: float | None  # below zero if the log is switched off
