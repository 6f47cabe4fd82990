"""Libraries that keep data in Redis: how their keys look, and the setting that bounds them.

To teach the audit another, add a row to LIBRARIES, and check it against the library's own docs.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from keylab.auditing.families import job_records
from keylab.auditing.families.job_records import Job
from keylab.auditing.sources.keys import Item

LOOKED_AT = 9  # keys of a family, to tell whose it is
NOTHING = b"(?!)"


class Library(NamedTuple):
    name: str
    # Matched at the start of a key's name. The name is followed by a hash's fields, or by any other
    # key's first value, each after a zero byte.
    keys: bytes
    advice: str
    is_queue: bool = False  # if so, only the library itself can safely remove or trim its keys
    job: Callable[[Item], Job | None] | None = None  # reads a job's record
    companions: bytes = NOTHING  # the names of keys that go with a `queue`'s jobs, or with job `id`
    trims: bytes = NOTHING  # the names of a queue's keys that its own retention trims by age


LIBRARIES = [  # A key belongs to the first row that it matches.
    Library(
        "BullMQ",
        rb"\{?bull(mq)?[:}][^\0]*:events\0",
        "This is the queue's stream of events, which `removeOnComplete` does not touch. Lower "
        "`streams.events.maxLen`, or call `queue.trimEvents(maxLength)`.",
        is_queue=True,
        trims=rb".*",
    ),
    Library(
        "BullMQ",  # and Bull, which stores jobs alike
        rb"\{?bull(mq)?[:}]|(?=.*\0opts\0)(?=.*\0timestamp\0)(?=.*\0data\0)",
        "Give jobs `removeOnComplete` and `removeOnFail`, with an `age` or a `count`. The call "
        "that clears finished jobs is `queue.clean(grace, limit, status)` in BullMQ, and "
        "`queue.clean(grace, status, limit)` in Bull. Do not clean failed jobs while a flow's "
        "parent waits for them, since that can remove the parent.",
        is_queue=True,
        job=job_records.bullmq,
        companions=rb"(?P<queue>.*?):(completed|failed|(?P<id>[^:]+):(logs|processed))",
    ),
    Library(
        "RQ",  # from 3.1 on, RQ_KEY_PREFIX may take the place of `rq`
        rb"rq:|[^\0]*:job:(?=.*\0created_at\0)(?=.*\0origin\0)(?=.*\0data\0)",
        "Enqueue with a shorter `result_ttl` and `failure_ttl`; -1 keeps a job for ever. "
        "`job.delete()` clears a finished job. Leave those that a waiting job depends on, and "
        "those that rq-scheduler repeats, which are `finished` between their runs.",
        is_queue=True,
        job=job_records.rq,
        companions=rb"(?P<queue>.*?):(finished:.*|failed:.*|results:(?P<id>.*))",
    ),
    Library(
        "Celery",
        rb"[^\0]*\.reply\.celery\.pidbox",
        "Give `inspect` and `ping` a longer `timeout`, so that their replies are collected.",
    ),
    Library(
        "Celery",
        rb"celery\0|unacked(_index|_mutex)?\0|.*\"delivery_tag\"",
        "These are tasks that wait, and must stay. `unacked` has those that workers hold, which "
        "includes every task with an `eta` or a `countdown`. Add workers, or pass ids as arguments "
        "in place of large data.",
        is_queue=True,
    ),
    Library(
        "Celery",
        rb"[^\0]*(celery-task(set)?-meta-|_kombu\.binding\.)|redbeat:",
        "Set a shorter `result_expires`, where None keeps results for ever, or set "
        "`task_ignore_result` if nothing reads them. `AsyncResult.forget()` clears one result. "
        "Leave those of a group that is still running.",
        is_queue=True,
        job=job_records.celery,
    ),
    Library(
        "Huey",
        rb"huey\.(redis|schedule)\.",
        "These are tasks that wait or are scheduled, and must stay. Add workers, or pass ids as "
        "arguments in place of large data.",
        is_queue=True,
    ),
    Library(
        "Huey",
        rb"huey\.r\.",
        "Give `RedisExpireHuey` a shorter `expire_time`, or pass `results=False` if nothing reads "
        "the results.",
        is_queue=True,
    ),
    Library(
        "Huey",
        rb"huey\.results\.",
        "It keeps each result until that is read. Pass `results=False` if nothing reads them, or "
        "use `RedisExpireHuey`, which gives each a TTL. The hash of results also holds locks and "
        "revocations, which `flush_results()` would remove with them.",
        is_queue=True,
    ),
    Library(
        "asynq",
        rb"asynq:",
        "Give tasks a shorter `Retention`, and clear the archive with the Inspector's "
        "`DeleteAllArchivedTasks`. Upgrade to 0.25 or later: earlier releases trim the archive "
        "and leave its tasks behind.",
        is_queue=True,
        job=job_records.asynq,
    ),
    Library(
        "Horizon",
        rb"([^\0]*[-_:])?horizon:([0-9a-f-]{36}\0|[^:\0]+(?=.*\0payload\0)\0|[a-z_]+_jobs\0)",
        "Lower the minutes under `trim` in config/horizon.php.",
        is_queue=True,
        job=job_records.horizon,
    ),
    Library(
        "Sidekiq",
        rb"sidekiq[:\0]|stat:(processed|failed)[:\0]|(queues|processes)\0"
        rb"|(?=.*\"class\":)(?=.*\"jid\":)",
        "Lower `dead_timeout_in_seconds` or `dead_max_jobs`, which bound its dead jobs.",
        is_queue=True,
        trims=rb"(.*:)?dead",
    ),
    Library(
        "Resque",
        rb"resque:",
        "It keeps failed jobs until `Resque::Failure.clear` is called.",
        is_queue=True,
    ),
    Library(
        "Dramatiq",
        rb"dramatiq:",
        "Give the broker a shorter `dead_message_ttl`.",
        is_queue=True,
    ),
    Library(
        "Django",  # KEY_PREFIX, the version and the key. Its values are pickled.
        rb":\d+:|[^:\0]*:\d+:"
        rb"(django\.|views\.decorators\.cache|template\.cache|[^\0]*\0\x80[\2-\5])",
        "The cache's `TIMEOUT` is each key's TTL: set one, and pass no `timeout=None`. The keys "
        "that are already there need EXPIRE. A new `VERSION` or `KEY_PREFIX` leaves the old keys "
        "behind.",
    ),
    Library(
        "Spring Session",
        rb"spring:session:",
        "`spring.session.timeout` sets a session's TTL. Its index sets have none, and lie idle "
        "while their sessions live. They are pruned only with keyspace notifications on.",
    ),
    Library(
        "connect-redis",
        rb"[^\0]*\0\{\"cookie\":",
        "Set `saveUninitialized: false`, or every request without a cookie stores a session. The "
        "TTL is the cookie's `maxAge`, or else the store's `ttl`, unless `disableTTL` is on.",
    ),
    Library("PHP sessions", rb"PHPREDIS_SESSION:", "`session.gc_maxlifetime` sets their TTL."),
    Library(
        "Magento",
        rb"zc:(k:|ti:|tags\0|ids\0)",
        "Its tag sets have no TTL, and lie idle while their entries live. The cron job "
        "`backend_clean_cache` prunes them. `auto_expire_lifetime` gives a TTL only to entries "
        "whose id matches `auto_expire_pattern`, and `lifetimelimit` gives none.",
    ),
    Library(
        "Laravel",
        rb"[^\0]*tag:[^\0]*:entries\0|[^\0]*:(standard|forever)_ref\0",
        "Its tag sets have no TTL, and lie idle while their entries live. From Laravel 10 on, "
        "schedule `cache:prune-stale-tags`.",
    ),
    Library(
        "WordPress",
        rb"([^:\0]*:)?wp(_\d*)?:|[^\0]*:(post_meta|site-transient|post-queries):",
        "Define `WP_REDIS_MAXTTL` in wp-config.php, which gives every key a TTL.",
    ),
    Library("limits", rb"LIMITS:|LIMITER/", "Each key lives for as long as its limit's window."),
]  # fmt: skip


def library_of(items: list[Item]) -> Library | None:
    """The library that most of these keys look like."""
    votes = Counter(map(_library_of, items[:: len(items) // LOOKED_AT + 1]))
    return votes.most_common(1)[0][0]


def _library_of(item: Item) -> Library | None:
    texts = [member[0] for member in item.members[: 64 if item.type == "hash" else 1]]
    look = b"\0".join([item.name, *texts, b""])
    return next((each for each in LIBRARIES if re.match(each.keys, look, re.DOTALL)), None)
