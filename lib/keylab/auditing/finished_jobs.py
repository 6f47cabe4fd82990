"""Jobs and results that their library records as finished, and the keys that go with them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from keylab.auditing import cures
from keylab.auditing.inquiry import Inquiry
from keylab.auditing.keys import Item
from keylab.auditing.libraries import Jobs
from keylab.auditing.records import Cleanup
from keylab.auditing.sampling import Family
from keylab.auditing.weights import SLOT_BYTES

CAUSE = "finished jobs"


def finished_jobs(inquiry: Inquiry) -> Iterator[Cleanup]:
    """Companions, such as a queue's index of finished jobs, shrink in proportion to those jobs."""
    owned = [
        (family, library, library.jobs)
        for family in inquiry.sizes
        if (library := family.library) and library.jobs
    ]
    shares: dict[Family, float] = defaultdict(float)
    by_queue: dict[tuple[int, bytes, bool], float] = defaultdict(float)  # jobs, old or not
    prefixes = defaultdict(set)
    for family, _, jobs in owned:
        if family.id.type in ("hash", "string"):
            for (queue, at), keys, share in inquiry.survey(family, partial(_finished, jobs)):
                if at is not None:
                    by_queue[family.id.db, queue, at < inquiry.old] += keys
                    prefixes[jobs].add(queue.partition(b":")[0] + b":")
                    shares[family] += share if at < inquiry.old else 0
    for family, library, jobs in owned:
        share, what = shares[family], "is jobs"
        slots = family.whole.keys + family.whole.expiring
        if companion := re.fullmatch(jobs.companions, family.heaviest.name, re.DOTALL):
            old, new = (
                by_queue[family.id.db, companion["queue"], is_old] for is_old in (True, False)
            )
            share, what = old / max(old + new, 1), "goes with jobs"
            slots += sum(item.length for item in family.items if item.encoding == "skiplist")
        yield Cleanup(
            *family.id,
            CAUSE,
            f"By {library.name}'s own records, ≈{share:.0%} of it {what} that completed or failed "
            f"over {inquiry.period} ago. No waiting, delayed or active job is counted.",
            f"If you need only the last {inquiry.period} of them: {library.advice}",
            round(share * (inquiry.sizes[family].bytes - SLOT_BYTES * slots)),
            inquiry.command(family.id.db, cures.for_jobs(jobs.cure, sorted(prefixes[jobs]))),
        )


def _finished(jobs: Jobs, item: Item) -> tuple[bytes, float | None]:
    """The job's queue, and when it finished if it has."""
    name = re.fullmatch(jobs.record, item.name, re.DOTALL)
    if not name or item.type != jobs.type:
        return b"", None
    try:
        return name["queue"], jobs.finished_at(item)
    except ValueError:  # a time that can't be read is no evidence
        return b"", None
