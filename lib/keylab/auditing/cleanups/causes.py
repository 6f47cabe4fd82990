"""The three things that data records as over: finished jobs, lost pending entries, and scripts."""

from collections import Counter
from collections.abc import Iterator

from keylab.auditing.cleanups.finished_jobs import Jobs, finished_jobs
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import Cleanup
from keylab.auditing.wording import count

MANY_SCRIPTS = 1_000
SCRIPTS_ADVICE = (
    "Pass values in ARGV, so that one script serves every call. SCRIPT FLUSH then frees the rest, "
    "if your clients load a script again when EVALSHA answers NOSCRIPT, as most do."
)


def cleanups(account: Account, jobs: Jobs, least: float) -> list[Cleanup]:
    """The rows of every action that frees at least `least` bytes in all, the largest first."""
    found = [*_scripts(account), *_lost_entries(account)]
    for db in sorted({family.id.db for family in jobs}):
        found += finished_jobs(account, jobs, db)
    freed: Counter[str] = Counter()
    for row in found:
        freed[row.action] += row.bytes_freed
    worthwhile = [row for row in found if row.bytes_freed > 0 and freed[row.action] >= least]
    return sorted(worthwhile, key=lambda row: -row.bytes_freed)


def _lost_entries(account: Account) -> Iterator[Cleanup]:
    for family, size in account.sizes.items():
        pending, gone = family.pending_entries
        if gone:
            yield Cleanup(
                *family.id,
                "pending entries that are gone",
                f"Its consumer groups have {count(gone)} pending entries that are no longer in the "
                "stream, so nothing can deliver them again.",
                "XACK only those ids from XPENDING that XRANGE no longer finds, since the others "
                "may not have been handled. From now on, XACK each entry once it is handled.",
                round(size.pending * gone / pending),
            )


def _scripts(account: Account) -> Iterator[Cleanup]:
    if (scripts := account.source.facts.scripts) >= MANY_SCRIPTS:
        yield Cleanup(
            "(cached scripts)",
            0,
            "script",
            "a script for each value",
            f"{scripts:,} scripts are cached, as happens when values are pasted into their text.",
            SCRIPTS_ADVICE,
            account.not_data["scripts"],
        )
