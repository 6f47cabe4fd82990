"""Gather the evidence on each large family into one question for its owner."""

from collections.abc import Iterator

from keylab.auditing.cleanups.causes import SCRIPTS_ADVICE
from keylab.auditing.cleanups.finished_jobs import Jobs
from keylab.auditing.families.sampling import Family
from keylab.auditing.memory.accounting import Account
from keylab.auditing.questions import evidence
from keylab.auditing.questions.ages import ages
from keylab.auditing.questions.evidence import Evidence
from keylab.auditing.questions.indexes import missing_keys
from keylab.auditing.records import FamilyRow, Question, grown, leading
from keylab.auditing.wording import size

LARGE_SHARE = 0.05  # of what the cleanups leave


def questions(
    account: Account, rows: list[FamilyRow], left: dict[Family, float], jobs: Jobs
) -> list[Question]:
    """One for each large family and for the headline's, the largest first.

    `left` is the bytes that the cleanups leave of each family.
    """
    found, row_of = list(_unexplained(account)), {row[:3]: row for row in rows}
    large, in_the_headline = LARGE_SHARE * sum(left.values()), leading(rows)[:1]
    for family, remaining in left.items():
        row = row_of[family.id]
        if remaining >= large or row in in_the_headline:
            found.append(_question(family, remaining, list(_evidence(account, family, row, jobs))))
    return sorted(found, key=lambda question: -question.bytes)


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
        yield Evidence(
            f"Its keys look like those of {library.name}.",
            f"Does {library.name} keep more than you need? {library.advice}",
        )


def _question(family: Family, remaining: float, facts: list[Evidence]) -> Question:
    """The question whose yes would free most comes first, and gives the row its figure."""
    asked = sorted((each for each in facts if each.question), key=lambda each: -(each.freed or 0))
    sentences = [
        f"{each.question} That would free {size(each.freed)}." if each.freed else each.question
        for each in asked
    ]
    return Question(
        *family.id,
        round(remaining),
        " ".join(each.fact for each in facts if each.fact),
        "\n".join(sentences),
        None if asked[0].freed is None else round(asked[0].freed),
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
