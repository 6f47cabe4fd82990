"""The words of key names: those that a file may show, and those that say what a family is for."""

import re
from pathlib import Path

from keylab import units
from keylab.auditing.patterns import literals

COMMON = frozenset(Path(__file__).with_name("common_words.txt").read_text().split())
CACHE_WORDS = {"cache", "cached", "caches", "sess", "session", "sessions"}
QUEUE_WORDS = {
    "backlog",
    "delayed",
    "outbox",
    "queue",
    "queued",
    "queues",
    "scheduled",
    "todo",
    "waiting",
}
JOB_WORDS = {"due", "job", "jobs", "pending", "retry", "schedule", "task", "tasks", "wait"}
INDEX_WORDS = {"by", "ids", "idx", "index", "indexes", "keys", "registry", "tag", "tags"}
LOCK_WORDS = {"lease", "lock", "locks", "locked", "mutex", "redlock", "semaphore"}
HUMP = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
PERIODS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def words_in(pattern: str) -> list[str]:
    """In lower case, with camelCase taken apart."""
    return [word.lower() for word in HUMP.findall(" ".join(literals(pattern)))]


def is_listed(word: str) -> bool:
    """Whether it is a version such as v2, or made of listed words and their plurals."""
    if re.fullmatch(r"v\d\d?", word):
        return True
    listed = (each in COMMON or each.removesuffix("s") in COMMON for each in words_in(word))
    return word.isascii() and word.isalpha() and all(listed)


def period(seconds: float) -> str:
    name = next((name for name, size in PERIODS.items() if seconds % size == 0), "second")
    count = seconds / PERIODS[name]
    return f"{units.number(count)} {name}{'' if count == 1 else 's'}"
