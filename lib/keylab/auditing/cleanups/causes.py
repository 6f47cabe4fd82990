"""The three things that data records as over: finished jobs, lost pending entries, and scripts."""

from collections import Counter
from collections.abc import Iterator

from keylab.auditing.cleanups.finished_jobs import Jobs, finished_jobs
from keylab.auditing.families.sampling import Family
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import Cleanup
from keylab.auditing.sources.keys import ConsumerGroup, Item, id_order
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


def pending_entries(family: Family) -> tuple[float, float]:
    """How many entries its groups have not acknowledged, and how many of those are gone."""
    sample = family.survey(lambda item: item)
    groups = [(keys, stream, group) for stream, keys, _ in sample for group in stream.groups]
    return (
        sum(keys * group.pending for keys, _, group in groups),
        sum(keys * _gone(stream, group) for keys, stream, group in groups),
    )


def _gone(stream: Item, group: ConsumerGroup) -> float:
    """Pending entries before the stream's first entry have been trimmed away.

    Those that XDEL took from the middle show only once more are pending than the stream has.
    """
    first = id_order(stream.members[0][0]) if stream.members else (0, 0)
    trimmed = sum(id_order(entry) < first for entry in group.sample) / max(len(group.sample), 1)
    return max(trimmed * group.pending, group.pending - stream.length)


def _lost_entries(account: Account) -> Iterator[Cleanup]:
    for family, size in account.sizes.items():
        pending, gone = pending_entries(family)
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
