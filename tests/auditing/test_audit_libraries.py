"""Whose keys they are, and that no advice on them would cost work or data."""

import json
import pickle
import re

import pytest

import keylab
from keylab.auditing.families.libraries import LIBRARIES, WORKERS, library_of
from keylab.auditing.sources.keys import Item
from keylab.lab.layouts.loading import stream
from keylab.layout import flat
from tests.keyspaces import DAY, Dice, ago, ms_ago
from tests.support import dump_of

BY_HAND = re.compile("TRIM|ZREM|HDEL|EXPIRE|shorter TTL|trim it")
SIDEKIQ_JOB = '{"retry":true,"queue":"mail","class":"Mail","args":[],"jid":"b4a577"}'
KOMBU_MESSAGE = json.dumps(
    {"body": "", "content-encoding": "", "properties": {"delivery_info": {}, "delivery_tag": ""}}
)
TASKIQ_MESSAGE = '{"task_id": "7", "task_name": "send", "labels": {}, "args": [], "kwargs": {}}'
TASKIQ_RESULT = '{"is_err": false, "return_value": 1, "execution_time": 0.1, "labels": {}}'
WAITS = WORKERS


@pytest.fixture
def r(new_server):
    return new_server


def whose(name, text):
    return library_of([Item(name.encode(), "string", [(text.encode("latin-1"),)])])


@pytest.mark.parametrize(
    ("name", "text", "library", "says"),
    [
        ("bull:mail:7", "name", "BullMQ", "`removeOnFail` lets that parent run"),
        ("{bull}:mail:7", "name", "BullMQ", "`grace` in milliseconds"),
        ("bull:mail:events", "1-0", "BullMQ", "maxLen"),
        ("rq:job:7", "status", "RQ", "must outlive its interval"),
        ("rq:results:7", "1-0", "RQ", "Result.delete_all"),
        ("app:celery-task-meta-7", "{}", "Celery", "outlast the longest chord"),
        ("mail", KOMBU_MESSAGE, "Celery", WAITS),
        ("redbeat:report", "definition", "RedBeat", "beat reads"),
        ("_kombu.binding.celery", "celery", "Celery", "routing table"),
        ("app:_kombu.binding.reply.celery.pidbox", "7", "Celery", "routing table"),
        ("7f.reply.celery.pidbox", KOMBU_MESSAGE, "Celery", "caller that was killed"),
        ("rq:queue:crawl", "7", "RQ", WAITS),
        ("rq:queue:failed", "7", "RQ", WAITS),
        ("rq:scheduled:mail", "7", "RQ", WAITS),
        ("rq:scheduler:scheduled_jobs", "7", "RQ", WAITS),
        ("rq:failed:mail", "7", "RQ", "`unique=True` keeps out duplicates only while"),
        ("bull:mail:wait", "7", "BullMQ", WAITS),
        ("bull:mail:delayed", "7", "BullMQ", WAITS),
        ("asynq:{default}:pending", "7", "asynq", WAITS),
        ("asynq:{default}:completed", "7", "asynq", "`TaskID` keeps out duplicates only while"),
        ("queue:dead", SIDEKIQ_JOB, "Sidekiq", WAITS),
        ("resque:mail_failed", "{}", "Resque", "Failure.clear"),
        ("resque:shop:failed", "{}", "Resque", "Failure.clear"),
        ("resque:stat:failed", "7", "Resque", "counters"),
        ("resque:shop:stat:failed", "7", "Resque", "counters"),
        ("resque:queue:failed", "{}", "Resque", WAITS),
        ("resque:shop:queue:payment_failed", "{}", "Resque", WAITS),
        ("huey.results.mailer", "7", "Huey", "a revoked task runs after"),
        ("queue:mail", SIDEKIQ_JOB, "Sidekiq", WAITS),
        ("shop:retry", SIDEKIQ_JOB, "Sidekiq", WAITS),
        ("dead", SIDEKIQ_JOB, "Sidekiq", "dead_max_jobs"),
        ("stat:failed:2026-01-01", "7", "Sidekiq", "dashboard"),
        ("resque:failed", "{}", "Resque", "Failure.clear"),
        ("resque:queue:mail", "{}", "Resque", WAITS),
        ("laravel_horizon:7", "payload", "Horizon", "minutes"),
        ("huey.results.mailer", "7", "Huey", "`expire_time` seconds"),
        ("huey.redis.mailer", "7", "Huey", WAITS),
        ("asynq:{default}:t:7", "msg", "asynq", "Retention"),
        ("arq:job:7", "\x80\x04", "arq", WAITS),
        ("arq:result:7", "\x80\x04", "arq", "`keep_result` is the seconds"),
        ("mail", TASKIQ_MESSAGE, "taskiq", WAITS),
        ("taskiq", "1700000000000-0", "taskiq", "whether or not they have run"),
        ("0f3a9c", TASKIQ_RESULT, "taskiq", "`result_ex_time` is the seconds"),
        ("dramatiq:default.DQ.msgs", "7", "Dramatiq", WAITS),
        ("dramatiq:default.XQ.msgs", "7", "Dramatiq", "`dead_message_ttl` is the milliseconds"),
        (":1:fragment", "1", "Django", "`TIMEOUT` is a key's TTL in seconds"),
        ("shop:1:template.cache.menu.7", "\x80\x05", "Django", "TIMEOUT"),
        (":1:django.contrib.sessions.cacheab7", "\x80\x05", "Django", "SESSION_COOKIE_AGE"),
        ("shop:2:django.contrib.sessions.cached_db7", "\x80\x05", "Django", "SESSION_COOKIE_AGE"),
        ("spring:session:sessions:7", "creationTime", "Spring Session", "logs users out"),
        ("myapp:7", '{"cookie":{"originalMaxAge":null}}', "connect-redis", "in milliseconds"),
        ("PHPREDIS_SESSION:7", "", "PHP sessions", "in seconds"),
        ("zc:k:7", "d", "Magento", "backend_clean_cache"),
        ("example.com:wp:posts:7", "O:8", "WordPress", "in seconds"),
        ("wp:wc_session_id:7", "a:2:{", "WordPress", "WP_REDIS_MAXTTL"),
        ("shop_cache_:tag:users:entries", "", "Laravel", "forever"),
        ("tag:users:entries", f"{'a1' * 20}:7", "Laravel", "prune-stale-tags"),
    ],
)
def test_whose_keys_they_are_and_what_their_owner_is_told(name, text, library, says):
    found = whose(name, text)
    assert found.name == library and says in found.question_on(name.encode())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("user:1:profile", "\x80\x05\x95"),
        ("route:wp:7", "{}"),
        ("wp:7", "52.5,13.4"),
        ("posts:7", "O:8"),
        ("hashtag:7:entries", "99"),
        ("blog:tag:redis:entries", "99"),
        ("failed", SIDEKIQ_JOB),
        ("roster:7", '{"jid":"a@example.com"}'),
        ("processes", "billing"),
        ("stat:processed_orders:7", "1"),
        ("amqp:log", '{"delivery_tag": 7, "body": ""}'),
        ("celeryville:7", "1"),
        ("forecast:horizon:7", "rain"),
        ("newhorizon:7", "id"),
        ("consent:7", '{"cookie":{"analytics":true}}'),
        ("sess:7", "user|i:7;"),
        ("todo:7", '{"task_id": 7, "task_name": "shop"}'),
    ],
)
def test_a_likeness_is_not_enough(name, text):
    assert whose(name, text) is None


def test_a_queue_under_a_prefix_of_its_own_is_waiting_work_too(r):
    job = {"created_at": "", "origin": "mail", "data": "x", "status": "finished"}
    stream(r, (("HSET", f"shop:job:{n}", *flat(job.items())) for n in range(30)))
    r.rpush("shop:queue:mail", *range(20_000))
    assert keylab.audit(r).questions.set_index("pattern").action["shop:queue:mail"] == WORKERS


def test_no_librarys_advice_has_a_command_to_run_by_hand():
    assert [each.name for each in LIBRARIES if BY_HAND.search(each.advice)] == []


def waiting_arq_jobs(dice):
    for job in (dice.randbytes(16).hex() for _ in range(1_100)):
        yield "SET", f"arq:job:{job}", pickle.dumps({"f": "mail"}), "EX", DAY
        yield "ZADD", "arq:queue", ms_ago(dice.uniform(0, 20)), job


def laravel_tags(dice):
    for n in range(2_000):
        score = ago(dice.uniform(0, 60)) if n % 500 else -1  # -1 is for `forever`
        yield "ZADD", f"shop_cache_:tag:{n % 2}:entries", score, f"{dice.randbytes(20).hex()}:{n}"


def moving_windows(dice):
    for n in range(900):
        yield "LPUSH", f"LIMITS:LIMITER/{n % 90}/100/1/hour", ago(0)


@pytest.mark.parametrize("fill", [waiting_arq_jobs, laravel_tags, moving_windows])
def test_a_librarys_keys_are_offered_no_ttl_and_no_trimming_by_hand(r, fill):
    stream(r, fill(Dice()))
    for found in (keylab.audit(r), keylab.audit(dump_of(r))):
        assert found.families.owner.all() and len(found.questions)
        assert not BY_HAND.search(found.questions.action.sum())


def test_a_queue_that_has_no_row_is_told_that_waiting_work_must_stay(r):
    for job in (Dice().token() + str(n) for n in range(1_100)):
        r.set(f"work:{job}", "x" * 99, ex=DAY)
        r.set(f"args:{job}", "x" * 99)
        r.zadd("due", {job: ago(20)})
        r.rpush("failed", SIDEKIQ_JOB * 2)
    lines = "\n".join(keylab.audit(r).questions.action).splitlines()
    levers = [line for line in lines if re.search("TTL|TRIM|ZREMRANGE", line)]
    assert len(levers) == 5 and all(re.search("still waits|must stay", line) for line in levers)
    assert any("LTRIM caps a log" in line for line in levers)
