"""Jobs and results that their library records as finished, and that nothing still refers to."""

import re
from collections.abc import Iterator
from functools import cache

from keylab.auditing.families.job_records import JobRecord, Listing
from keylab.auditing.families.sampling import Family, Sampled
from keylab.auditing.memory.accounting import Account
from keylab.auditing.records import Cleanup
from keylab.auditing.sources.weights import SLOT_BYTES
from keylab.auditing.wording import percent, period

Jobs = dict[Family, list[Sampled[JobRecord]]]


def survey_jobs(account: Account) -> Jobs:
    """A sample of the jobs in each family that holds a library's records of them."""
    return {
        family: [
            Sampled(job, keys, share)
            for job, keys, share in family.survey(family.job_in, account.source)
            if job
        ]
        for family in account.sizes
        if any(map(family.job_in, family.items))
    }


def finished_jobs(account: Account, jobs: Jobs, db: int) -> Iterator[Cleanup]:
    sample = [each for family in jobs if family.id.db == db for each in jobs[family]]
    over = _over(account, db, [each.found for each in sample])
    fates = {(job.queue, job.name.rpartition(b":")[2]): job.name in over for job, _, _ in sample}

    @cache
    def part_of_queue(queue: bytes) -> float:
        done = [(job, keys) for job, keys, _ in sample if job.finished and job.queue == queue]
        gone = sum(keys for job, keys in done if job.name in over)
        return gone / max(sum(keys for _, keys in done), 1)

    for family, size in account.sizes.items():
        if family.id.db == db and (library := family.library):
            share = sum(each.share for each in jobs.get(family, []) if each.found.name in over)
            # A companion goes with its own job. An index of jobs, or a companion whose job was not
            # sampled, shrinks in proportion to its queue's finished jobs.
            share += sum(
                part * fates.get((name["queue"], name["id"]), part_of_queue(name["queue"]))
                for item, _, part in family.survey(lambda item: item)
                if (name := re.fullmatch(library.companions, item.name, re.DOTALL))
            )
            members = sum(item.length for item in family.items if item.encoding == "skiplist")
            slots = family.whole.keys + family.expiring.keys + members
            yield Cleanup(
                *family.id,
                "finished jobs",
                f"By {library.name}'s own records, ≈{percent(share)} of it belongs to jobs that "
                f"completed or failed over {period(account.census.keep)} ago.",
                library.advice,
                round(share * (size.bytes - SLOT_BYTES * slots)),
            )


def listed(account: Account, db: int, listings: set[Listing]) -> set[Listing]:
    """Those whose sorted set has that member. One that was not read whole is taken to have it."""
    existing = account.source.existing(db, list({name for name, _ in listings}))
    read_whole = {
        item.name: {member for member, _ in item.members}
        for family in account.sizes
        if (family.id.db, family.id.type) == (db, "zset")
        for item in family.items
        if item.name in existing and len(item.members) == item.length
    }
    return {
        (name, member)
        for name, member in listings
        if name in existing and member in read_whole.get(name, [member])
    }


def _over(account: Account, db: int, jobs: list[JobRecord]) -> set[bytes]:
    """The names of those that finished before the time to keep, and that nothing refers to."""
    old = [job for job in jobs if job.finished and job.at and job.at < account.old]
    parents = {parent for job in jobs if not job.finished for parent in job.parents}
    waiting = {job.dependants for job in old if job.dependants}
    existing = account.source.existing(db, list(parents | waiting))
    scheduled = listed(account, db, {job.schedule for job in old if job.schedule})
    over = [
        job.name
        for job in old
        if job.name not in parents and job.dependants not in existing
        if job.schedule not in scheduled
    ]
    # A waiting job's parent may lie outside the sample, just as a sampled job's dependant may. For
    # each such parent two sampled jobs stay: one in its place, and one as a margin for chance.
    unseen = (parents & existing) - {job.name for job in jobs}
    return set(over[2 * len(unseen) :])
