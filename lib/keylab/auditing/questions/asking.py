"""Gather the evidence on each large family, or on siblings, into one question for the owner."""

from collections.abc import Iterator
from dataclasses import replace

from keylab.auditing.cleanups.causes import SCRIPTS_ADVICE
from keylab.auditing.cleanups.finished_jobs import Jobs
from keylab.auditing.families.census import FamilyId
from keylab.auditing.families.libraries import WORKERS
from keylab.auditing.families.sampling import Family
from keylab.auditing.grouping import grouped
from keylab.auditing.memory.accounting import Account
from keylab.auditing.memory.siblings import (
    LARGE_SHARE,
    Siblings,
    added_up,
    grown,
    leading,
    together,
    total,
)
from keylab.auditing.questions import evidence
from keylab.auditing.questions.ages import ages
from keylab.auditing.questions.evidence import Evidence
from keylab.auditing.questions.indexes import missing_keys
from keylab.auditing.records import FamilyRow, Question
from keylab.auditing.wording import size

LEFT = "bytes_after"  # here, what the cleanups leave


def questions(
    account: Account, rows: list[FamilyRow], left: dict[Family, float], jobs: Jobs
) -> list[Question]:
    """One for each large family and for the headline's, the largest first.

    Siblings that would be asked the same share one question. `left` is the bytes that the cleanups
    leave of each family.
    """
    row_of = {row[:3]: row for row in rows}
    family_of = {row_of[each.id]._replace(bytes_after=round(left[each])): each for each in left}
    large = LARGE_SHARE * sum(left.values())
    in_the_headline = {siblings[0] for siblings in leading(list(family_of))[:1]}
    found = list(_unexplained(account))
    for siblings in together(list(family_of), LEFT):
        if total(siblings, LEFT) >= large or in_the_headline & set(siblings):
            facts = {row: list(_evidence(account, family_of[row], row, jobs)) for row in siblings}
            for alike in _asked_the_same(facts):
                if total(alike, LEFT) >= large or {siblings[0], *in_the_headline} & set(alike):
                    shared = (
                        _shared_evidence(account, [family_of[row] for row in alike], alike, jobs)
                        if len(alike) > 1
                        else facts[alike[0]]
                    )
                    found.append(_question(alike, shared))
    return sorted(found, key=lambda question: -question.bytes)


def _asked_the_same(facts: dict[FamilyRow, list[Evidence]]) -> list[Siblings]:
    return grouped(facts, lambda row: (row.db, *(e.question for e in facts[row] if e.question)))


def _shared_evidence(
    account: Account, siblings: list[Family], rows: Siblings, jobs: Jobs
) -> list[Evidence]:
    """The evidence on them as if they were one family."""
    row, sizes = added_up(rows), [account.sizes[each] for each in siblings]
    tiers = {tier: amount for each in sizes for tier, amount in each.tiers.items()}
    family = Family(FamilyId(*row[:3]), list(tiers), siblings[0].library)
    its_size = replace(sizes[0], tiers=tiers, pending=sum(each.pending for each in sizes))
    its_jobs = [
        job._replace(share=job.share * each.whole.weight / family.whole.weight)
        for each in siblings
        for job in jobs.get(each, [])
    ]
    account = replace(account, sizes=account.sizes | {family: its_size})
    return list(_evidence(account, family, row, {family: its_jobs}))


def _evidence(account: Account, family: Family, row: FamilyRow, jobs: Jobs) -> Iterator[Evidence]:
    if grown([row]):
        yield Evidence(f"It has grown by {size(row.growth)} since the earlier audit.")
    yield from evidence.length(family)
    yield from evidence.job_states(account, family, jobs.get(family, []))
    yield from evidence.consumers(account, family)
    yield from ages(account, family)
    yield from missing_keys(account, family)
    yield from evidence.idleness(account, family)
    yield evidence.expiry(family, row)
    if library := family.library:
        opening = (
            "" if library.advice == WORKERS else f"Does {library.name} keep more than you need? "
        )
        yield Evidence(f"Its keys look like those of {library.name}.", opening + library.advice)


def _question(rows: Siblings, facts: list[Evidence]) -> Question:
    """The question whose yes would free most comes first, and gives the row its figure."""
    asked = sorted((each for each in facts if each.question), key=lambda each: -(each.freed or 0))
    sentences = [
        f"{each.question} That would free {size(each.freed)}." if each.freed else each.question
        for each in asked
    ]
    return Question(
        *added_up(rows)[:3],
        total(rows, LEFT),
        " ".join(each.fact for each in facts if each.fact),
        "\n".join(sentences),
        None if asked[0].freed is None else round(asked[0].freed),
        [row.pattern for row in rows] if len(rows) > 1 else [],
    )


def _unexplained(account: Account) -> Iterator[Question]:
    if account.gap > 0 and account.source.facts.kind == "dump":
        yield Question(
            "(not in the dump)",
            0,
            "unexplained",
            round(account.gap),
            f"The server used {size(account.gap)} more than its keys account for. A dump does not "
            "hold cached scripts, clients' buffers, the replication backlog or search indexes.",
            "Does the running server cache thousands of scripts? Audit it, or see INFO memory, "
            f"which also shows the buffers. If it is scripts: {SCRIPTS_ADVICE}",
        )
