"""Keys whose layout is a library's to choose, so that the user cannot rewrite them."""

import re

from keylab.auditing.sampling import Family

OWNERS = {
    "RQ": r"rq:",
    "Celery": r"celery|_kombu\.|unacked(_index|_mutex)?$|redbeat:",
    "Sidekiq": r"sidekiq|stat:(processed|failed)|(queues|retry|schedule|dead|processes)$",
    "BullMQ": r"\{?bull(mq)?[:}]",
    "Resque": r"resque:",
    "Dramatiq": r"dramatiq:",
    "Django": r":<n>:|[^:]*:(<n>|\d+):(django\.|views\.decorators\.cache|template\.cache)",
    "limits": r"LIMITS:|LIMITER/",
}


def owner_of(family: Family) -> str:
    """The library's name, or nothing. Queues have plain names, so it takes a job to tell."""
    if family.id.type == "list" and family.largest:
        job = family.largest.value[0]
        if b'"jid"' in job:
            return "Sidekiq"
        if b'"delivery_tag"' in job:
            return "Celery"
    return next((name for name, start in OWNERS.items() if re.match(start, family.id.pattern)), "")
