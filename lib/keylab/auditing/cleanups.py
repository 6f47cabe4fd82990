"""What need not be there: each cause with its evidence, its cure, and the bytes that it frees."""

import re
from collections import Counter
from collections.abc import Iterator

from keylab import units
from keylab.auditing import cures
from keylab.auditing.ages import outdated
from keylab.auditing.finished_jobs import finished_jobs
from keylab.auditing.indexes import orphaned
from keylab.auditing.inquiry import BACKLOG, Inquiry
from keylab.auditing.patterns import OTHER, literals
from keylab.auditing.records import Cleanup
from keylab.auditing.sampling import Family, Tier
from keylab.auditing.weights import SLOT_BYTES
from keylab.auditing.words import JOB_WORDS, QUEUE_WORDS, words_in

MANY_SCRIPTS, LONG_QUEUE = 1_000, 1_000
TTL_IS_USUAL = 2 / 3  # if this share of a family's other keys has one
GIVE_A_TTL = "write them with a TTL (SET with EX, or EXPIRE: a plain SET removes it)."
UNSEEN_READS = "Reads that go to a replica are not seen."


def cleanups(inquiry: Inquiry, least: float) -> list[Cleanup]:
    """The rows of every command that frees at least `least` bytes, the largest first."""
    found = [*_scripts(inquiry), *finished_jobs(inquiry)]
    for family, size in inquiry.sizes.items():
        if size.bytes >= least and family.id.pattern != OTHER and not _may_wait(inquiry, family):
            # Its causes would free the same bytes, so only the one that frees most counts.
            offers = [list(cause(inquiry, family)) for cause in (outdated, orphaned, _idle)]
            found += max(offers, key=lambda rows: sum(row.bytes_freed for row in rows))
    freed: Counter[str] = Counter()
    for row in found:
        freed[row.command] += row.bytes_freed
    worthwhile = [row for row in found if row.bytes_freed > 0 and freed[row.command] >= least]
    return sorted(worthwhile, key=lambda row: -row.bytes_freed)


def open_questions(inquiry: Inquiry) -> Iterator[str]:
    """What could not be looked into, and which source would answer it."""
    facts, sizes = inquiry.source.facts, inquiry.sizes
    if facts.no_idle_times and sizes:
        yield f"Whether any keys are unused is open: {facts.no_idle_times}."
    unread = sum(
        size.bytes for each, size in sizes.items() if each.id.type != "string" and not each.items
    )
    if unread > sum(size.bytes for size in sizes.values()) / 50:
        yield (
            f"≈{units.memory(unread)} is in families that were not read, since on this server that "
            "would reset their idle times. Whether they are queues, untrimmed or indexes is open: "
            "a dump would show it."
        )


def _may_wait(inquiry: Inquiry, family: Family) -> bool:
    """Whether it may hold work that waits, which no age makes useless."""
    if not _is_queue(family) or any(item.groups for item in family.items):  # groups say what waits
        return False
    if family.id.type == "list" and any(item.length >= LONG_QUEUE for item in family.items):
        inquiry.remarks[family] = BACKLOG
    elif not family.library:
        inquiry.remarks[family] = "it is named as a queue, so no cleanup was looked for."
    return True


def _is_queue(family: Family) -> bool:
    pattern = family.id.pattern
    if family.library:  # Sidekiq's dead jobs are over, and are dated by their scores
        return family.library.holds == "jobs" and not pattern.endswith("dead")
    ending = words_in(literals(pattern)[-1])[-1:]
    is_named = QUEUE_WORDS.intersection(words_in(pattern)) or JOB_WORDS.intersection(ending)
    return bool(is_named) and not family.is_cache


def _is_beside_a_queue(inquiry: Inquiry, family: Family) -> bool:
    """Whether it may be the jobs, or the finished ones, of a queue under the same prefix."""
    queues = filter(_is_queue, inquiry.sizes)
    prefixes = {re.sub(r"[^:.]*$", "", queue.id.pattern) for queue in queues} - {""}
    return family.id.pattern.startswith(tuple(prefixes))


def _scripts(inquiry: Inquiry) -> Iterator[Cleanup]:
    if (facts := inquiry.source.facts).scripts >= MANY_SCRIPTS:
        yield Cleanup(
            "(cached scripts)",
            0,
            "script",
            "a script for each value",
            f"{facts.scripts:,} scripts are cached, as when values are pasted into their text.",
            "Pass values in ARGV, so that one script serves every call. Then run SCRIPT FLUSH, if "
            "your clients load a script again when EVALSHA answers NOSCRIPT, as most do.",
            facts.not_data["scripts"],
            inquiry.command(0, cures.FLUSH_SCRIPTS),
        )


def _idle(inquiry: Inquiry, family: Family) -> Iterator[Cleanup]:
    whole, library = family.whole, family.library
    stale = Tier({at: each for at, each in whole.strata.items() if at.idle and not at.expires})
    if not stale.keys or inquiry.remarks.get(family) == BACKLOG:
        return
    is_cache = family.is_cache
    namesakes = [each for each in inquiry.sizes if each.id[:2] == family.id[:2]]
    unused = f"not been used for {inquiry.period}"
    if is_cache or whole.expiring > TTL_IS_USUAL * (whole.keys - stale.keys):
        cause, steps, gone = "keys that never expire", cures.NEVER_EXPIRES, stale
        why = "They look like a cache, sessions or replies" if is_cache else "Others have a TTL"
        evidence = f"{stale.keys:,} of its keys have no TTL and have {unused}. {why}."
        advice = library.advice if library and library.advice else GIVE_A_TTL
        action = f"If the old ones can go, UNLINK them. From now on, {advice}"
    elif all(level.idle for each in namesakes for level in each.whole.strata):
        is_job = family.id.type == "list" or JOB_WORDS.intersection(words_in(family.id.pattern))
        if is_job or _is_beside_a_queue(inquiry, family):
            inquiry.remarks[family] = (
                f"it has {unused}, but may be work that waits. Find its writer."
            )
            return
        cause, steps, gone = "a family that nothing uses", cures.UNUSED, whole
        evidence = f"Every one of its keys has {unused}."
        action = (
            "Find what wrote them, and ask whether anything will read them. If not, UNLINK them."
        )
    else:
        return
    freed = inquiry.sizes[family].bytes * gone.weight / whole.weight - SLOT_BYTES * gone.keys
    command = inquiry.command_for_each_key(family, steps)
    yield Cleanup(*family.id, cause, f"{evidence} {UNSEEN_READS}", action, round(freed), command)
