"""The facts that any family may have: its TTLs, its idle time, and what waits in it."""

from collections.abc import Iterator
from typing import NamedTuple

from keylab.auditing.cleanups.finished_jobs import listed
from keylab.auditing.families import streams
from keylab.auditing.families.job_records import JobRecord
from keylab.auditing.families.libraries import WORKERS
from keylab.auditing.families.sampling import Family, Sampled, weighted_median
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import FamilyRow
from keylab.auditing.sources.keys import REMOVE, Item
from keylab.auditing.sources.weights import SLOT_BYTES, share_freed
from keylab.auditing.wording import count, percent, period, size, why_it_stays

LONG = 1_000  # members of one key
# Not every queue has a row among the libraries, so each general lever says that this must stay.
WAITING_WORK = "any work that still waits"
QUEUE_OR_LOG = (
    "Is this a queue, a log, or the data itself? A queue's entries must stay, and it needs more "
    "workers. LTRIM caps a log."
)


class Evidence(NamedTuple):
    """A fact about a family, and the question that it raises."""

    fact: str
    question: str = ""  # with the lever to pull if the answer is yes
    freed: float | None = None  # the bytes that a yes would free


def expiry(family: Family, row: FamilyRow) -> Evidence:
    """A library sets its own TTLs, and a TTL on one large key would drop all of it at once."""
    question = f"Could its keys expire sooner? A shorter TTL must outlast {WAITING_WORK}."
    is_long = row.type in ("list", "stream") or (row.largest_members or 0) >= LONG
    if family.library or (row.keys == 1 and is_long):
        question = ""
    elif row.lasting_bytes and not row.has_field_ttls:
        question = (
            "Are the keys without a TTL meant to expire? If so, write them with one (SET with EX, "
            "or EXPIRE), and EXPIRE those that are already there. A TTL must outlast "
            f"{WAITING_WORK}."
        )
    fact = why_it_stays(row)
    return Evidence(f"{fact[0].upper()}{fact[1:]}.", question)


def idleness(account: Account, family: Family) -> Iterator[Evidence]:
    """A library's queues and index sets lie idle while they are needed, so they are left out."""
    idle = family.whole.where(lambda level: level.idle)
    is_needed = family.is_queue or (family.library and family.id.type in ("set", "zset"))
    if idle.keys and not account.no_idle_times and not is_needed:
        share = idle.weight / family.whole.weight
        yield Evidence(
            f"≈{percent(share)} of it, in {idle.keys:,} keys, has been idle for over "
            f"{period(account.census.keep)}. An idle time misses EXISTS, FT.SEARCH and the reads "
            "that another server answers, such as a replica.",
            "Can the idle keys go? Find their writer, and ask whether anything will read them.",
            share * account.sizes[family].bytes - SLOT_BYTES * idle.keys,
        )


def length(family: Family) -> Iterator[Evidence]:
    kind, lengths = family.id.type, list(family.survey(lambda item: item.length))
    resting = 1 - sum(tier.readable.weight for tier in family.tiers) / family.whole.weight
    if resting > 0.01 and kind != "string":
        yield Evidence(
            f"≈{percent(resting)} of it was not read, since on this server that would reset idle "
            "times. What is said of its contents leaves that part out, and a dump would show it."
        )
    elif kind == "list" or any(each.found >= LONG for each in lengths):
        yield Evidence(f"It has {count(sum(each.keys * each.found for each in lengths))} entries.")
    if kind == "list" and not family.library:
        yield Evidence("", QUEUE_OR_LOG)
    elif kind in REMOVE and not family.library and any(each.found >= LONG for each in lengths):
        yield Evidence(
            "",
            f"Are its entries meant to go? If so, {REMOVE[kind]} each once it is done with, or "
            f"start a new key for each period, with a TTL that outlasts {WAITING_WORK}.",
        )


def consumers(account: Account, family: Family) -> Iterator[Evidence]:
    pending, gone = family.pending_entries
    if pending > gone:
        yield Evidence(
            f"Its consumer groups, added together, have been given {count(pending - gone)} entries "
            "that they have not acknowledged.",
            "Have the pending entries been handled? If so, XACK them, and from now on each entry "
            "once it is done.",
            account.sizes[family].pending * (1 - gone / pending),
        )
    if waiting := sum(keys * unread for unread, keys, _ in family.survey(streams.unread)):
        yield Evidence(
            f"Its groups, added together, have yet to read {count(waiting)} entries.", WORKERS
        )
    sample = list(family.survey(_acknowledged))
    if done := sum(share * entries for (entries, _), _, share in sample):
        in_entries = account.sizes[family].bytes - account.sizes[family].pending
        held = in_entries * sum(share * freed for (_, freed), _, share in sample)
        yield Evidence(
            f"Every consumer group has read and acknowledged ≈{percent(done)} of its entries, "
            f"from the oldest on, and those hold {size(held)}.",
            "Can the acknowledged entries go, or will something replay them? XACK leaves them in "
            "the stream. XTRIM with MINID removes them, up to the oldest id that a group has yet "
            "to read or acknowledge.",
            held,
        )


def _acknowledged(stream: Item) -> tuple[float, float]:
    """The share of its entries that its groups are done with, and the share of its bytes."""
    done = streams.done_with(stream) if stream.groups else []
    return len(done) / max(len(stream.members), 1), share_freed(stream, done)


def job_states(
    account: Account, family: Family, jobs: list[Sampled[JobRecord]]
) -> Iterator[Evidence]:
    finished = [each for each in jobs if each.found.finished]
    if unfinished := sum(each.share for each in jobs if not each.found.finished):
        fact = f"≈{percent(unfinished)} of it is jobs that have not finished."
        yield Evidence(fact, WORKERS if unfinished > 1 / 3 else "")
    if done := sum(each.share for each in finished):
        yield Evidence(
            f"≈{percent(done)} of it is jobs that have finished, failed or been stopped."
        )
    if ages := [(account.source.facts.now - job.at, share) for job, _, share in finished if job.at]:
        yield Evidence(
            f"Half of those ended over ≈{period(weighted_median(ages))} ago, and the oldest in the "
            f"sample ≈{period(max(ages)[0])} ago."
        )
    indexed = {job.listing: share for job, _, share in finished if job.listing}
    unlisted = sum(
        indexed[each] for each in indexed.keys() - listed(account, family.id.db, set(indexed))
    )
    if unlisted > 0.01:  # a running server moves a few jobs while they are read
        yield Evidence(
            f"≈{percent(unlisted)} of it is archived or completed jobs that the queue's own index "
            "no longer lists, so its library can neither show nor clear them.",
            "Can the jobs that are not listed go? Only UNLINK removes them, and trimming the index "
            "further would leave more of them behind.",
            unlisted * (account.sizes[family].bytes - SLOT_BYTES * family.whole.keys),
        )
