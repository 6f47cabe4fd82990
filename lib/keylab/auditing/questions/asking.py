"""Gather the evidence on each large family, or on siblings, into one question for the owner."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from keylab.auditing.cleanups.causes import SCRIPTS_ADVICE
from keylab.auditing.cleanups.finished_jobs import Jobs
from keylab.auditing.families.census import FamilyId
from keylab.auditing.families.sampling import Family
from keylab.auditing.grouping import grouped
from keylab.auditing.memory.accounting import Account
from keylab.auditing.memory.siblings import (
    LARGE_SHARE,
    Siblings,
    added_up,
    has_grown,
    leading,
    together,
)
from keylab.auditing.questions import evidence
from keylab.auditing.questions.ages import ages, unit_of_time
from keylab.auditing.questions.evidence import Evidence
from keylab.auditing.questions.indexes import Link, links_of, missing_keys
from keylab.auditing.records import FamilyRow, Question
from keylab.auditing.wording import size
from keylab.layout import flat


def questions(
    account: Account, rows: list[FamilyRow], left: dict[Family, float], jobs: Jobs
) -> list[Question]:
    """One for each large family and for the headline's, the largest first.

    Siblings that raise the same questions share one. `left` is the bytes that the cleanups leave of
    each family.
    """
    row_of = {row[:3]: row for row in rows}
    family_of = {row_of[family.id]: family for family in left}
    large = LARGE_SHARE * sum(left.values())
    found, in_the_headline = list(_unexplained(account)), leading(rows)[:1]

    def held(siblings: Siblings) -> int:
        return sum(round(left[family_of[row]]) for row in siblings)

    for siblings in together(rows):
        if held(siblings) >= large or siblings in in_the_headline:
            links = {row: list(links_of(account, family_of[row])) for row in siblings}
            kinds = {row: _kind(account, family_of[row], links[row]) for row in siblings}
            for alike in grouped(siblings, kinds.get):
                if held(alike) >= large or siblings[0] in alike:
                    row, families = added_up(alike, rows), [family_of[each] for each in alike]
                    facts = _evidence(account, families, row, jobs, flat(links[e] for e in alike))
                    found.append(_question(row, held(alike), list(facts), alike))
    return sorted(found, key=lambda question: -question.bytes)


def _kind(account: Account, family: Family, links: list[Link]) -> Hashable:
    """What decides the questions that a family raises."""
    return (
        family.id.db,
        family.id.type,
        family.library and family.library.question_on(family.heaviest.name),
        any(level.idle for level in family.whole.strata),
        unit_of_time(account, family),
        bool(family.pending_entries[0]),
        bool(links),
    )


def _evidence(
    account: Account, siblings: list[Family], row: FamilyRow, jobs: Jobs, links: list[Link]
) -> Iterator[Evidence]:
    """The evidence on them as if they were one family."""
    sizes = [account.sizes[each] for each in siblings]
    tiers = {tier: amount for each in sizes for tier, amount in each.tiers.items()}
    family = Family(FamilyId(*row[:3]), list(tiers), siblings[0].library)
    its_size = replace(sizes[0], tiers=tiers, pending=sum(each.pending for each in sizes))
    its_jobs = [
        job._replace(share=job.share * each.whole.weight / family.whole.weight)
        for each in siblings
        for job in jobs.get(each, [])
    ]
    account = replace(account, sizes=account.sizes | {family: its_size})
    if has_grown(row):
        yield Evidence(f"It has grown by {size(row.growth)} since the earlier audit.")
    yield from evidence.length(family)
    yield from evidence.job_states(account, family, its_jobs)
    yield from evidence.consumers(account, family)
    yield from ages(account, family)
    yield from missing_keys(account, family, links)
    yield from evidence.idleness(account, family)
    yield evidence.expiry(family, row)
    if library := family.library:
        question = library.question_on(family.heaviest.name)
        yield Evidence(f"Its keys look like those of {library.name}.", question)


def _question(row: FamilyRow, held: int, facts: list[Evidence], siblings: Siblings) -> Question:
    """The question whose yes would free most comes first, and gives the row its figure."""
    asked = sorted((each for each in facts if each.question), key=lambda each: -(each.freed or 0))
    sentences = [
        f"{each.question} That would free {size(each.freed)}." if each.freed else each.question
        for each in asked
    ]
    return Question(
        *row[:3],
        held,
        " ".join(each.fact for each in facts if each.fact),
        "\n".join(sentences),
        None if asked[0].freed is None else round(asked[0].freed),
        [each.pattern for each in siblings] if len(siblings) > 1 else [],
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
