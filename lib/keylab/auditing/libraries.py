"""Libraries that keep data in Redis: how their keys look, what marks a job finished, and the cure.

To teach the audit another, add a row to LIBRARIES. The facts are from each one's docs or source.
"""

import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from keylab.auditing import cures
from keylab.auditing.keys import Item

LOOKED_AT = 9  # keys of a family, to tell whose it is


class Jobs(NamedTuple):
    """How a library records finished jobs. The group `queue` ties a job to its companions."""

    record: bytes  # a job's name
    type: str
    finished_at: Callable[[Item], float | None]
    cure: str
    companions: bytes = b"(?!)"  # the names of keys that shrink or go with the jobs


class Library(NamedTuple):
    name: str
    keys: bytes  # matches at the start of a key's name, which a zero byte and its first text follow
    holds: str  # "jobs", "cache" or "state"
    advice: str = ""
    jobs: Jobs | None = None


def _bullmq(job: Item) -> float | None:
    fields = dict[bytes, bytes](job.members)
    if b"failedReason" in fields and b"parentKey" in fields:  # its parent may still be waiting
        return None
    return float(fields[b"finishedOn"]) / 1_000 if fields.get(b"finishedOn") else None


def _rq(job: Item) -> float | None:
    fields = dict[bytes, bytes](job.members)
    is_over = fields.get(b"status") in (b"finished", b"failed")
    return _from_iso(fields[b"ended_at"]) if is_over and fields.get(b"ended_at") else None


def _celery(result: Item) -> float | None:
    done = re.match(cures.CELERY_DONE, result.members[0][0])
    return _from_iso(done[1]) if done else None


def _horizon(job: Item) -> float | None:
    fields = dict[bytes, bytes](job.members)
    if (status := fields.get(b"status", b"")) in (b"completed", b"failed"):
        return float(fields.get(status + b"_at") or "inf")
    return None


def _from_iso(text: bytes) -> float:
    moment = datetime.fromisoformat(text.decode())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


LIBRARIES = [
    Library(
        "BullMQ",  # and Bull, which stores jobs alike
        rb"\{?bull(mq)?[:}]|(?=.*\0opts\0)(?=.*\0timestamp\0)(?=.*\0data\0)",
        "jobs",
        "give jobs `removeOnComplete` and `removeOnFail` with an `age`, and clear the old ones "
        "with `queue.clean(grace, 1000, 'completed')`.",
        Jobs(
            rb"(?P<queue>.*?):(repeat:.*|[^:]+)",
            "hash",
            _bullmq,
            cures.BULLMQ,
            rb"(?P<queue>.*?):(completed|failed|[^:]+:logs)",
        ),
    ),
    Library(
        "RQ",
        rb"rq:",
        "jobs",
        "enqueue with a shorter `result_ttl` and `failure_ttl` (-1 keeps a job for ever), and "
        "clear the old ones with `job.delete()`.",
        Jobs(
            rb"(?P<queue>rq):job:[^:]+",
            "hash",
            _rq,
            cures.RQ,
            rb"(?P<queue>rq):(results|finished|failed):.*",
        ),
    ),
    Library(
        "Celery",
        rb"[^\0]*\.reply\.celery\.pidbox",
        "cache",
        "give `inspect` and `ping` a longer `timeout`, so that their replies are collected.",
    ),
    Library(
        "Celery",
        rb"[^\0]*(celery-task(set)?-meta-|_kombu\.binding\.)|celery\0|unacked(_index|_mutex)?\0"
        rb"|redbeat:|.*\"delivery_tag\"",
        "jobs",
        "set a shorter `result_expires` (None keeps results for ever), or `task_ignore_result` if "
        "nothing reads them. `AsyncResult.forget()` deletes one.",
        Jobs(rb"(?P<queue>.*)celery-task-meta-.*", "string", _celery, cures.CELERY),
    ),
    Library(
        "Horizon",
        rb"([^\0]*[-_:])?horizon:",
        "jobs",
        "lower the minutes under `trim` in config/horizon.php.",
        Jobs(rb"(?P<queue>.*horizon):[^:]+", "hash", _horizon, cures.HORIZON),
    ),
    Library(
        "Sidekiq",
        rb"sidekiq[:\0]|stat:(processed|failed)|(queues|processes)\0|.*\"jid\":",
        "jobs",
        "lower `dead_timeout_in_seconds` or `dead_max_jobs`, by which `Sidekiq::DeadSet` trims.",
    ),
    Library("Resque", rb"resque:", "jobs"),
    Library("Dramatiq", rb"dramatiq:", "jobs"),
    Library(
        "Django",  # KEY_PREFIX, the version and the key. Its values are pickled.
        rb":\d+:|[^:\0]*:\d+:"
        rb"(django\.|views\.decorators\.cache|template\.cache|[^\0]*\0\x80[\2-\5])",
        "cache",
        "give the cache a `TIMEOUT`, and pass no `timeout=None`. A new `VERSION` or `KEY_PREFIX` "
        "leaves the old keys behind.",
    ),
    Library(
        "Spring Session",
        rb"spring:session:",
        "cache",
        "set `spring.session.timeout`. Its indexes are pruned only with keyspace notifications on.",
    ),
    Library(
        "connect-redis",
        rb"sess:|[^\0]*\0\{\"cookie\":",
        "cache",
        "give the cookie a `maxAge` or the store a `ttl`, and leave `disableTTL` off.",
    ),
    Library("PHP sessions", rb"PHPREDIS_SESSION:", "cache", "set `session.gc_maxlifetime`."),
    Library(
        "Magento",
        rb"zc:(k:|ti:|tags\0|ids\0)",
        "cache",
        "set `lifetimelimit` and `auto_expire_lifetime` in the cache's `backend_options`, and see "
        "that the cron job `backend_clean_cache` runs.",
    ),
    Library(
        "WordPress",
        rb"([^:\0]*:)?wp(_\d*)?:|[^\0]*:(post_meta|site-transient|post-queries):",
        "cache",
        "define `WP_REDIS_MAXTTL` in wp-config.php.",
    ),
    Library("limits", rb"LIMITS:|LIMITER/", "state"),
]  # fmt: skip


def library_of(items: list[Item]) -> Library | None:
    """The library that most of these keys look like."""
    votes = Counter(map(_library_of, items[:: len(items) // LOOKED_AT + 1]))
    return votes.most_common(1)[0][0]


def _library_of(item: Item) -> Library | None:
    texts = [member[0] for member in item.members[: 64 if item.type == "hash" else 1]]
    look = b"\0".join([item.name, *texts, b""])
    return next((each for each in LIBRARIES if re.match(each.keys, look, re.DOTALL)), None)
