"""Keys that the real job libraries write, with invented jobs.

Each function leaves finished and waiting jobs, and dates most of the finished ones `days` back.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import bullmq
import celery
import huey
import rq

from tests.keyspaces import DAY, Dice, leave_idle, ms_ago, url_of

WEEK = timedelta(days=7)


class Queue(NamedTuple):
    family: str  # the one that holds most
    setting: str  # that bounds it
    clean: Callable[[], object]  # clears what finished over a week ago, with the library's own call
    waiting_work_is_whole: Callable[[], bool]


def real_bullmq(r, days, n=400, prefix="bull"):
    dice, options = Dice(), {"connection": url_of(r), "prefix": prefix}
    jobs = [{"name": "send", "data": {"ids": [dice.token() for _ in range(100)]}} for _ in range(n)]

    async def work():
        queue, done, finished = bullmq.Queue("invoices", options), asyncio.Event(), []

        async def handle(job, _):
            finished.append(job.id)
            if len(finished) == n * 3 // 4:
                done.set()
            if len(finished) % 5 == 0:
                raise ValueError("declined")
            return "sent"

        await queue.addBulk(jobs[: n * 3 // 4])
        worker = bullmq.Worker("invoices", handle, options)
        await done.wait()
        await worker.close()
        await queue.addBulk(jobs[n * 3 // 4 :])
        await queue.add("later", {}, {"delay": 1_000 * DAY})
        await queue.close()
        return finished

    async def clean():
        queue = bullmq.Queue("invoices", options)
        for status in ("completed", "failed"):
            await queue.clean(int(WEEK.total_seconds() * 1_000), 0, status)
        await queue.close()

    finished, name = asyncio.run(work()), f"{prefix}:invoices:{{}}".format
    old = finished[: len(finished) * 4 // 5] if days else []
    for job in old:
        r.hset(name(job), "finishedOn", at := ms_ago(days))
        for status in ("completed", "failed"):
            r.zadd(name(status), {job: at}, xx=True)
    waiting = list(map(name, range(len(finished) + 1, n + 2)))
    if days:
        leave_idle(r, waiting + list(map(name, old)), days)
    return Queue(
        name("<n>"),
        "removeOnComplete",
        lambda: asyncio.run(clean()),
        lambda: r.exists(*waiting) == len(waiting) == r.llen(name("wait")) + 1,
    )


class RqWorker(rq.SimpleWorker):
    def subscribe(self):
        """Its thread for remote commands can take a minute to stop."""


def date_back(r, jobs, days):
    long_ago = f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%M:%S.%fZ}"
    for job in jobs:
        r.hset(job.key, "ended_at", long_ago)


def real_rq(r, days, n=120):
    dice, queue = Dice(), rq.Queue(connection=r.connect())
    jobs = [queue.enqueue(len, dice.randbytes(9_000), result_ttl=-1) for _ in range(n)]
    worker = RqWorker([queue], connection=r.connect())
    worker.work(burst=True, max_jobs=n * 3 // 4, logging_level="ERROR")
    date_back(r, [*jobs[: n // 2], *jobs[n * 3 // 4 :]], days)  # a retried job has ended before

    def clean():
        for job in rq.job.Job.fetch_many(queue.finished_job_registry.get_job_ids(), r.connect()):
            if job.ended_at < datetime.now(UTC) - WEEK:
                job.delete()

    return Queue("rq:job:<uuid>", "result_ttl", clean, lambda: len(queue.jobs) == n - n * 3 // 4)


def real_celery(r, days, n=600, serializer="json"):
    dice, url = Dice(), f"redis+socket://{r.process.socket_path}"
    app = celery.Celery(broker=url, backend=url)
    app.conf.update(result_expires=None, result_serializer=serializer)
    now, started, old = app.now(), [], []
    for i in range(n):
        age = timedelta(days=days * (i % 30 + 0.5) / 30)
        app.now = lambda age=age: now - age
        result = {
            "rows": dice.token() * 40,
            "date" if i % 4 else "date_done": "2020-01-01T00:00:00",
        }
        app.backend.store_result(task := dice.token(), result, "SUCCESS" if i % 4 else "STARTED")
        if i % 4 == 0:
            started.append(f"celery-task-meta-{task}")
        elif age > WEEK:
            old.append(task)
    for i in range(n // 10):
        app.send_task("shop.send", [i], queue="mail", ignore_result=True)
    app.close()
    return Queue(
        "celery-task-meta-<uuid>",
        "result_expires",
        lambda: [app.AsyncResult(task).forget() for task in old],
        lambda: r.exists(*started) == len(started) and r.llen("mail") == n // 10,
    )


def real_huey(r, days, n=600):
    """Huey records no time with a result, so none is ever a cleanup."""
    dice, queue = Dice(), huey.RedisHuey("mailer", url=url_of(r))

    @queue.task()
    def render():
        return dice.token() * 20

    for _ in range(n):
        render()
    for _ in range(n - 9):
        queue.execute(queue.dequeue())
    return Queue("huey.results.mailer", "results=False", list, lambda: len(queue) == 9)
