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
NONE, ALL = b"(?!)", b""  # of the names of keys


class Library(NamedTuple):
    name: str
    advice: str = ""  # on those of its keys that hold no waiting work
    prefix: str = (
        "(?!)"  # fixed text in a name by which it is recognised, and which a file may show
    )
    # Another way to recognise it, matched at the start of a key's name. The name is followed by a
    # hash's fields, or by any other key's first value, each after a zero byte.
    keys: bytes = NONE
    waiting: bytes = NONE  # found in the names of those of its keys that hold waiting work
    is_queue: bool = False  # if so, only the library itself can safely remove or trim its keys
    job: Callable[[Item], JobRecord | None] | None = None  # reads a job's record
    companions: bytes = NONE  # the names of keys that go with a `queue`'s jobs, or with job `id`
    trims: bool = False  # whether its own retention takes the oldest entries from these keys

    def question_on(self, key: bytes) -> str:
        on_retention = f"Does {self.name} keep more than you need? {self.advice}"
        return WORKERS if re.search(self.waiting, key) else on_retention


def _with_all(*texts: bytes) -> bytes:
    """Matches if all of these come later, in any order."""
    return b"".join(b"(?=.*%b)" % text for text in texts)


LIBRARIES = [  # A key belongs to the first row that it matches.
    Library(
        "BullMQ",
        "This is the queue's stream of events, which `removeOnComplete` does not touch. "
        "`streams.events.maxLen` is how many it keeps, and `queue.trimEvents(maxLength)` trims it "
        "once. A listener that is further behind than that misses events.",
        keys=rb"\{?bull(mq)?[:}][^\0]*:events\0",
        is_queue=True,
        trims=True,
    ),
    Library(
        "BullMQ",  # and Bull, which stores jobs alike
        "`removeOnComplete` and `removeOnFail` take a `count` of jobs, or an `age` in seconds. "
        "Finished jobs are cleared by `queue.clean(grace, limit, status)` in BullMQ, and by "
        "`queue.clean(grace, status, limit)` in Bull, with `grace` in milliseconds. A failed child "
        "must stay while its flow's parent waits: `removeOnFail` lets that parent run, and `clean` "
        "lets it run or removes it. A `jobId` keeps out duplicates only while its job is kept.",
        prefix=r"^\{?bull(mq)?[:}]",
        keys=_with_all(rb"\0opts\0", rb"\0timestamp\0", rb"\0data\0"),
        waiting=rb":(wait|paused|active|delayed|prioritized|priority|waiting-children)$",
        is_queue=True,
        job=job_records.bullmq,
        companions=rb"(?P<queue>.*?):(completed|failed|(?P<id>[^:]+):(logs|processed))",
    ),
    Library(
        "RQ",  # from 3.1 on, RQ_KEY_PREFIX may take the place of `rq`
        "`result_ttl` and `failure_ttl` are the seconds for which a job is kept once it has ended, "
        "and -1 keeps it for ever. A job must stay while another depends on it. One that "
        "rq-scheduler repeats is `finished` between its runs, and must outlive its interval, or "
        "the schedule ends. `job.delete()` clears any other finished job, and walks the job's "
        "whole queue to do so. In RQ 2 it leaves the result, which takes "
        "`rq.results.Result.delete_all(job)` as well. A `job_id` with `unique=True` keeps out "
        "duplicates only while its job is kept.",
        prefix="^rq:(job:)?",
        keys=rb"[^\0]*:job:" + _with_all(rb"\0created_at\0", rb"\0origin\0", rb"\0data\0"),
        waiting=rb"^(?!.*:job:).*:((queue|scheduled|deferred|ready|wip):|scheduled_jobs$)",
        is_queue=True,
        job=job_records.rq,
        companions=rb"(?P<queue>.*?):(finished:.*|failed:.*|results:(?P<id>.*))",
    ),
    Library(
        "Celery",
        "This is a routing table, which holds no work, and must stay for messages to reach their "
        "queues. It gains an entry for each queue that is bound. A monitor or a caller of "
        "`inspect` that is killed leaves its entry behind.",
        prefix=r"_kombu\.binding\.",
        is_queue=True,
    ),
    Library(
        "Celery",
        "These are workers' replies to `inspect`, to `ping` and to a worker that starts. The "
        "caller deletes its queue when the call ends, so one is left by a caller that was killed "
        "first, such as a health check. Nothing reads it again, and only the queue of a call that "
        "still runs must stay.",
        prefix=r"\.reply\.celery\.pidbox",
    ),
    Library(
        "RedBeat",
        "This is the schedule of periodic tasks, which beat reads, and no worker does. An entry "
        "that your code saves is kept until `RedBeatSchedulerEntry.delete()` is called. It must "
        "stay for as long as its task is to run.",
        prefix="^redbeat:",
        is_queue=True,
    ),
    Library(
        "Celery",  # `unacked` has what workers hold, which includes every task with an `eta`
        keys=rb"celery\0|unacked(_index|_mutex)?\0|"
        + _with_all(b'"body"', b'"content-encoding"', b'"delivery_info"', b'"delivery_tag"'),
        waiting=ALL,
        is_queue=True,
    ),
    Library(
        "Celery",
        "`result_expires` is the seconds for which a result is kept, and None keeps it for ever. "
        "It must outlast the longest chord or group, or a chord's body never runs. "
        "`ignore_result` suits a task that is in no chord, and whose result nothing reads. "
        "`AsyncResult.forget()` clears one result, which must not be of a group that still runs.",
        prefix="celery-task(set)?-meta-",
        is_queue=True,
        job=job_records.celery,
    ),
    Library("Huey", prefix=r"^huey\.(redis|schedule)\.", waiting=ALL, is_queue=True),
    Library(
        "Huey",
        "The `expire_time` of `RedisExpireHuey` is the seconds for which a result is kept. It must "
        "outlast the longest chord, and whatever waits for a result. `results=False` stores none. "
        "The keys without a TTL are locks and revocations, and must stay.",
        prefix=r"^huey\.r\.",
        is_queue=True,
    ),
    Library(
        "Huey",
        "It keeps each result until that is read. `results=False` stores none, which suits tasks "
        "whose results nothing reads. The hash also holds locks and revocations, which must stay: "
        "a revoked task runs after `flush_results()`, and after a switch to `RedisExpireHuey`, "
        "which does not read this hash. So switch only once no revoked task waits or recurs, or "
        "revoke those again before a worker starts. It then keeps each result for `expire_time` "
        "seconds, which must outlast the longest chord, and whatever waits for a result.",
        prefix=r"^huey\.results\.",
        is_queue=True,
    ),
    Library(
        "arq",
        "`keep_result` is the seconds for which a result is kept, unless `keep_result_forever` is "
        "on. It must outlast whatever waits for the result. A `_job_id` keeps out duplicates only "
        "while its job or its result is kept.",
        prefix="^arq:(job:)?",
        waiting=rb"^arq:(?!result:)",
        is_queue=True,
    ),
    Library(
        "taskiq",
        "`RedisStreamBroker` keeps every task that it has handled, unless it is given a `maxlen` "
        "in entries. That drops the oldest whether or not they have run, so it must be far above "
        "the most tasks that ever wait.",
        keys=rb"taskiq\0\d+-\d+\0",
        is_queue=True,
    ),
    Library(
        "taskiq",
        keys=rb"taskiq\0|" + _with_all(b'"task_id"', b'"task_name"', b'"labels"', b'"kwargs"'),
        waiting=ALL,
        is_queue=True,
    ),
    Library(
        "taskiq",  # A result's key is its task's id, with no prefix.
        "The result backend's `result_ex_time` is the seconds for which a result is kept, and "
        "without it a result stays for ever. It must outlast whatever waits for the result. With "
        "`keep_results=False`, a result goes once it has been read.",
        keys=_with_all(b"is_err", b"return_value", b"execution_time", b"labels"),
        is_queue=True,
    ),
    Library(
        "asynq",
        "A task's `Retention` is the `time.Duration` for which it is kept once it has completed, "
        "and must outlast whatever reads its result. The Inspector's `DeleteAllArchivedTasks` "
        "clears the archive, whose tasks can then not be run again. Releases before 0.25 trim the "
        "archive and leave its tasks behind. A `TaskID` keeps out duplicates only while its task "
        "is kept.",
        prefix="^asynq:",
        waiting=rb"\}:(pending|active|scheduled|retry)$",
        is_queue=True,
        job=job_records.asynq,
    ),
    Library(
        "Horizon",
        "`trim` in config/horizon.php has the minutes for which each kind of record is kept. "
        "Horizon can retry a failed job only while its record is kept.",
        keys=rb"([^\0]*[-_:])?horizon:([0-9a-f-]{36}\0|[^:\0]+(?=.*\0payload\0)\0|[a-z_]+_jobs\0)",
        waiting=rb"horizon:pending_jobs$",
        is_queue=True,
        job=job_records.horizon,
    ),
    Library(
        "Sidekiq",  # A queue may have any name, even `dead`.
        keys=rb"([^\0]*:)?(queue:[^\0]*|retry|schedule)\0" + _with_all(b'"class":', b'"jid":'),
        waiting=ALL,
        is_queue=True,
    ),
    Library(
        "Sidekiq",
        "`dead_max_jobs` and `dead_timeout_in_seconds` bound its dead jobs. A dead job can be "
        "retried only while it is kept.",
        keys=rb"([^\0]*:)?dead\0" + _with_all(b'"class":', b'"jid":'),
        is_queue=True,
        trims=True,
    ),
    Library(
        "Sidekiq",
        "These are the counters behind its dashboard, and no setting bounds them.",
        keys=rb"(sidekiq:)?stat:(processed|failed)(:\d{4}-\d\d-\d\d)?\0",
    ),
    Library(
        "Resque",
        "It keeps failed jobs until `Resque::Failure.clear` is called. A failed job can be "
        "retried only while it is kept.",
        keys=rb"resque:(?!([^\0]*:)?(queue|stat|worker):)([^\0]*[:_])?failed\0",
        is_queue=True,
    ),
    Library(
        "Resque",
        "These are its counters, and the records of its workers and plug-ins. No setting bounds "
        "them, and those of a running worker or a waiting job must stay.",
        prefix="^resque:",
        waiting=rb":(queue:|delayed:|timestamps:|delayed_queue_schedule$)",
        is_queue=True,
    ),
    Library(
        "Dramatiq",
        "The broker's `dead_message_ttl` is the milliseconds for which a dead message is kept. It "
        "can be sent again only while it is kept.",
        prefix="^dramatiq:",
        waiting=rb"^(?!.*\.XQ(\.msgs)?$)",
        is_queue=True,
    ),
    Library(
        "Django",
        "These are sessions. `SESSION_COOKIE_AGE` is their TTL in seconds, unless `set_expiry()` "
        "gives another. A shorter one logs users out sooner.",
        keys=rb"[^\0]*:\d+:django\.contrib\.sessions\.",
    ),
    Library(
        "Django",  # KEY_PREFIX, which is empty by default, then the version and the key
        "The cache's `TIMEOUT` is a key's TTL in seconds, unless the call that writes it gives a "
        "`timeout`. None keeps the key for ever, and whatever is stored nowhere else must stay. A "
        "new `VERSION` or `KEY_PREFIX` leaves the old keys behind.",
        keys=rb":\d+:|[^\0]*:\d+:(views\.decorators\.cache|template\.cache)\.",
    ),
    Library(
        "Spring Session",
        "`spring.session.timeout` is a session's TTL, as in `30m`, and a shorter one logs users "
        "out sooner. Its index sets have none, and lie idle while their sessions live. They are "
        "pruned only with keyspace notifications on.",
        prefix="^spring:session:",
    ),
    Library(
        "connect-redis",
        "Unless `saveUninitialized` is false, every request without a cookie stores a session. The "
        "TTL is the cookie's `maxAge` in milliseconds, or else the store's `ttl` in seconds, "
        "unless `disableTTL` is on. A shorter one logs users out sooner.",
        keys=rb'(sess:[^\0]*\0|[^\0]*\0(?=.*"originalMaxAge":))\{"cookie": ?\{',
    ),
    Library(
        "PHP sessions",
        "`session.gc_maxlifetime` is their TTL in seconds. A shorter one logs users out sooner.",
        prefix="^PHPREDIS_SESSION:",
    ),
    Library(
        "Magento",
        "Its tag sets have no TTL, and must stay while their entries live, though they lie idle. "
        "The cron job `backend_clean_cache` prunes them. `auto_expire_lifetime` gives a TTL, in "
        "seconds, only to entries whose id matches `auto_expire_pattern`, and `lifetimelimit` "
        "gives none.",
        prefix="^zc:(k:|ti:|tags$|ids$)",
    ),
    Library(
        "Laravel",  # by the cache's default prefix, or by the digest that starts each member
        "Its tag sets have no TTL, and must stay while their entries live, though they lie idle. "
        "From Laravel 10 on, `cache:prune-stale-tags` prunes them, and spares the entries that "
        "were stored with `forever`.",
        keys=rb"[^\0]*[-_]cache[-_:]+tag:[^\0]*:entries\0|[^\0]*tag:[^\0]*:entries\0[0-9a-f]{40}:"
        rb"|[^\0]*:(standard|forever)_ref\0",
    ),
    Library(
        "WordPress",  # a salt, the tables' prefix, a group and a key
        "With the Redis Object Cache plugin, `WP_REDIS_MAXTTL` in wp-config.php is the longest "
        "TTL, in seconds, of each key that is written from then on. Transients are stored nowhere "
        "else, so it must outlast those that a plugin relies on.",
        keys=rb"[^\0]*wp_?\d*_?:(posts|post_meta|options|transient|terms|term_meta|user_meta):"
        rb"|[^\0]*:(site-transient|post-queries|term-queries):|wp:[^\0]*:[^\0]*\0[aO]:\d+:",
    ),
    Library(
        "limits", "Each key lives for as long as its limit's window.", prefix="^(LIMITS:|LIMITER/)"
    ),
]  # fmt: skip


def library_of(items: list[Item]) -> Library | None:
    """The library that most of these keys look like."""
    votes = Counter(map(_library_of, items[:: len(items) // LOOKED_AT + 1]))
    return votes.most_common(1)[0][0]


def _library_of(item: Item) -> Library | None:
    texts = [member[0] for member in item.members[: 64 if item.type == "hash" else 1]]
    look = b"\0".join([item.name, *texts, b""])
    fitting = (
        each
        for each in LIBRARIES
        if re.search(each.prefix.encode(), item.name) or re.match(each.keys, look, re.DOTALL)
    )
    return next(fitting, None)
