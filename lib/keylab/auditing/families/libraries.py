"""Libraries that keep data in Redis: how their keys look, and the setting that bounds them.

To teach the audit another, add a row to LIBRARIES, and check it against the library's own source.
Three rules keep a row harmless:

- It recognises the library only by what is its own: a fixed prefix, or a whole record.
- Its advice names the setting, with its unit, and gives no order.
- It says what must outlive a shorter retention or a clean-up.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from keylab.auditing.families import job_records
from keylab.auditing.families.job_records import JobRecord
from keylab.auditing.sources.keys import Item

LOOKED_AT = 9  # keys of a family, to tell whose it is
WORKERS = (
    "Is work waiting that is already due? Then it needs more workers, or ids as arguments in place "
    "of large data. Work that waits or is scheduled must stay."
)


class Library(NamedTuple):
    name: str
    # Matched at the start of a key's name. The name is followed by a hash's fields, or by any other
    # key's first value, each after a zero byte.
    keys: bytes
    advice: str
    is_queue: bool = False  # if so, only the library itself can safely remove or trim its keys
    job: Callable[[Item], JobRecord | None] | None = None  # reads a job's record
    companions: bytes = b"(?!)"  # the names of keys that go with a `queue`'s jobs, or with job `id`
    trims: bool = False  # whether its own retention takes the oldest entries from these keys


def _with_all(*texts: bytes) -> bytes:
    """Matches if all of these come later, in any order."""
    return b"".join(b"(?=.*%b)" % text for text in texts)


LIBRARIES = [  # A key belongs to the first row that it matches.
    Library(
        "BullMQ",
        rb"\{?bull(mq)?[:}][^\0]*:events\0",
        "This is the queue's stream of events, which `removeOnComplete` does not touch. "
        "`streams.events.maxLen` is how many it keeps, and `queue.trimEvents(maxLength)` trims it "
        "once. A listener that is further behind than that misses events.",
        is_queue=True,
        trims=True,
    ),
    Library(
        "BullMQ",  # and Bull, which stores jobs alike
        rb"\{?bull(mq)?[:}]|" + _with_all(rb"\0opts\0", rb"\0timestamp\0", rb"\0data\0"),
        "`removeOnComplete` and `removeOnFail` take a `count` of jobs, or an `age` in seconds. "
        "Finished jobs are cleared by `queue.clean(grace, limit, status)` in BullMQ, and by "
        "`queue.clean(grace, status, limit)` in Bull, with `grace` in milliseconds. A failed child "
        "must stay while its flow's parent waits: `removeOnFail` lets that parent run, and `clean` "
        "lets it run or removes it. A `jobId` keeps out duplicates only while its job is kept.",
        is_queue=True,
        job=job_records.bullmq,
        companions=rb"(?P<queue>.*?):(completed|failed|(?P<id>[^:]+):(logs|processed))",
    ),
    Library(
        "RQ",  # from 3.1 on, RQ_KEY_PREFIX may take the place of `rq`
        rb"rq:|[^\0]*:job:" + _with_all(rb"\0created_at\0", rb"\0origin\0", rb"\0data\0"),
        "`result_ttl` and `failure_ttl` are the seconds for which a job is kept once it has ended, "
        "and -1 keeps it for ever. A job must stay while another depends on it. One that "
        "rq-scheduler repeats is `finished` between its runs, and must outlive its interval, or "
        "the schedule ends. `job.delete()` clears any other finished job. In RQ 2 that leaves its "
        "result, which takes `rq.results.Result.delete_all(job)` as well.",
        is_queue=True,
        job=job_records.rq,
        companions=rb"(?P<queue>.*?):(finished:.*|failed:.*|results:(?P<id>.*))",
    ),
    Library(
        "Celery",
        rb"[^\0]*\.reply\.celery\.pidbox",
        "These are replies to `inspect` and `ping` that came too late. The `timeout` of those "
        "calls is the seconds for which they collect replies.",
    ),
    Library(
        "Celery",  # `unacked` has what workers hold, which includes every task with an `eta`
        rb"celery\0|unacked(_index|_mutex)?\0|redbeat:|[^\0]*_kombu\.binding\.|"
        + _with_all(b'"body"', b'"content-encoding"', b'"delivery_info"', b'"delivery_tag"'),
        WORKERS,
        is_queue=True,
    ),
    Library(
        "Celery",
        rb"[^\0]*celery-task(set)?-meta-",
        "`result_expires` is the seconds for which a result is kept, and None keeps it for ever. "
        "It must outlast the longest chord or group, or a chord's body never runs. "
        "`ignore_result` suits a task that is in no chord, and whose result nothing reads. "
        "`AsyncResult.forget()` clears one result, which must not be of a group that still runs.",
        is_queue=True,
        job=job_records.celery,
    ),
    Library("Huey", rb"huey\.(redis|schedule)\.", WORKERS, is_queue=True),
    Library(
        "Huey",
        rb"huey\.r\.",
        "The `expire_time` of `RedisExpireHuey` is the seconds for which a result is kept. It must "
        "outlast the longest chord, and whatever waits for a result. `results=False` stores none.",
        is_queue=True,
    ),
    Library(
        "Huey",
        rb"huey\.results\.",
        "It keeps each result until that is read. `results=False` stores none, which suits tasks "
        "whose results nothing reads. `RedisExpireHuey` keeps each for `expire_time` seconds, "
        "which must outlast the longest chord, and whatever waits for a result. The hash also "
        "holds locks and revocations, which `flush_results()` would remove with the results.",
        is_queue=True,
    ),
    Library(
        "arq",
        rb"arq:result:",
        "`keep_result` is the seconds for which a result is kept, unless `keep_result_forever` is "
        "on. It must outlast whatever waits for the result. A `_job_id` keeps out duplicates only "
        "while its job or its result is kept.",
        is_queue=True,
    ),
    Library("arq", rb"arq:", WORKERS, is_queue=True),
    Library(
        "taskiq",
        rb"taskiq\0\d+-\d+\0",
        "`RedisStreamBroker` keeps every task that it has handled, unless it is given a `maxlen` "
        "in entries. That drops the oldest whether or not they have run, so it must be far above "
        "the most tasks that ever wait.",
        is_queue=True,
    ),
    Library(
        "taskiq",
        rb"taskiq\0|" + _with_all(b'"task_id"', b'"task_name"', b'"labels"', b'"kwargs"'),
        WORKERS,
        is_queue=True,
    ),
    Library(
        "taskiq",  # A result's key is its task's id, with no prefix.
        _with_all(b"is_err", b"return_value", b"execution_time", b"labels"),
        "The result backend's `result_ex_time` is the seconds for which a result is kept, and "
        "without it a result stays for ever. It must outlast whatever waits for the result. With "
        "`keep_results=False`, a result goes once it has been read.",
        is_queue=True,
    ),
    Library(
        "asynq",
        rb"asynq:",
        "A task's `Retention` is the `time.Duration` for which it is kept once it has completed, "
        "and must outlast whatever reads its result. The Inspector's `DeleteAllArchivedTasks` "
        "clears the archive, whose tasks can then not be run again. Releases before 0.25 trim the "
        "archive and leave its tasks behind.",
        is_queue=True,
        job=job_records.asynq,
    ),
    Library(
        "Horizon",
        rb"([^\0]*[-_:])?horizon:([0-9a-f-]{36}\0|[^:\0]+(?=.*\0payload\0)\0|[a-z_]+_jobs\0)",
        "`trim` in config/horizon.php has the minutes for which each kind of record is kept. "
        "Horizon can retry a failed job only while its record is kept.",
        is_queue=True,
        job=job_records.horizon,
    ),
    Library(
        "Sidekiq",
        rb"([^\0]*:)?dead\0" + _with_all(b'"class":', b'"jid":'),
        "`dead_max_jobs` and `dead_timeout_in_seconds` bound its dead jobs. A dead job can be "
        "retried only while it is kept.",
        is_queue=True,
        trims=True,
    ),
    Library(
        "Sidekiq",
        rb"([^\0]*:)?(queue:[^\0]*|retry|schedule)\0" + _with_all(b'"class":', b'"jid":'),
        WORKERS,
        is_queue=True,
    ),
    Library(
        "Sidekiq",
        rb"(sidekiq:)?stat:(processed|failed)(:\d{4}-\d\d-\d\d)?\0",
        "These are the counters behind its dashboard, and no setting bounds them.",
    ),
    Library(
        "Resque",
        rb"resque:([^\0]*[:_])?failed\0",
        "It keeps failed jobs until `Resque::Failure.clear` is called. A failed job can be "
        "retried only while it is kept.",
        is_queue=True,
    ),
    Library("Resque", rb"resque:", WORKERS, is_queue=True),
    Library(
        "Dramatiq",
        rb"dramatiq:[^\0]*\.XQ(\.msgs)?\0",
        "The broker's `dead_message_ttl` is the milliseconds for which a dead message is kept. It "
        "can be sent again only while it is kept.",
        is_queue=True,
    ),
    Library("Dramatiq", rb"dramatiq:", WORKERS, is_queue=True),
    Library(
        "Django",
        rb"[^\0]*:\d+:django\.contrib\.sessions\.",
        "These are sessions. `SESSION_COOKIE_AGE` is their TTL in seconds, unless `set_expiry()` "
        "gives another. A shorter one logs users out sooner.",
    ),
    Library(
        "Django",  # KEY_PREFIX, which is empty by default, then the version and the key
        rb":\d+:|[^\0]*:\d+:(views\.decorators\.cache|template\.cache)\.",
        "The cache's `TIMEOUT` is a key's TTL in seconds, unless the call that writes it gives a "
        "`timeout`. None keeps the key for ever, and whatever is stored nowhere else must stay. A "
        "new `VERSION` or `KEY_PREFIX` leaves the old keys behind.",
    ),
    Library(
        "Spring Session",
        rb"spring:session:",
        "`spring.session.timeout` is a session's TTL, as in `30m`, and a shorter one logs users "
        "out sooner. Its index sets have none, and lie idle while their sessions live. They are "
        "pruned only with keyspace notifications on.",
    ),
    Library(
        "connect-redis",
        rb'(sess:[^\0]*\0|[^\0]*\0(?=.*"originalMaxAge":))\{"cookie": ?\{',
        "Unless `saveUninitialized` is false, every request without a cookie stores a session. The "
        "TTL is the cookie's `maxAge` in milliseconds, or else the store's `ttl` in seconds, "
        "unless `disableTTL` is on. A shorter one logs users out sooner.",
    ),
    Library(
        "PHP sessions",
        rb"PHPREDIS_SESSION:",
        "`session.gc_maxlifetime` is their TTL in seconds. A shorter one logs users out sooner.",
    ),
    Library(
        "Magento",
        rb"zc:(k:|ti:|tags\0|ids\0)",
        "Its tag sets have no TTL, and must stay while their entries live, though they lie idle. "
        "The cron job `backend_clean_cache` prunes them. `auto_expire_lifetime` gives a TTL, in "
        "seconds, only to entries whose id matches `auto_expire_pattern`, and `lifetimelimit` "
        "gives none.",
    ),
    Library(
        "Laravel",  # by the cache's default prefix, or by the digest that starts each member
        rb"[^\0]*[-_]cache[-_:]+tag:[^\0]*:entries\0|[^\0]*tag:[^\0]*:entries\0[0-9a-f]{40}:"
        rb"|[^\0]*:(standard|forever)_ref\0",
        "Its tag sets have no TTL, and must stay while their entries live, though they lie idle. "
        "From Laravel 10 on, `cache:prune-stale-tags` prunes them, and spares the entries that "
        "were stored with `forever`.",
    ),
    Library(
        "WordPress",  # a salt, the tables' prefix, a group and a key
        rb"[^\0]*wp_?\d*_?:(posts|post_meta|options|transient|terms|term_meta|user_meta):"
        rb"|[^\0]*:(site-transient|post-queries|term-queries):|wp:[^\0]*:[^\0]*\0[aO]:\d+:",
        "With the Redis Object Cache plugin, `WP_REDIS_MAXTTL` in wp-config.php is the longest "
        "TTL, in seconds, of each key that is written from then on. Transients are stored nowhere "
        "else, so it must outlast those that a plugin relies on.",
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
