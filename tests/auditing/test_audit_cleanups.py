"""What the data records as over, and whether clearing it frees what was forecast."""

import json
from functools import partial

import pytest
import rq

import keylab
from keylab.lab.layouts.loading import stream
from tests import healthy, incidents, queues
from tests.keyspaces import LRU, Dice, accounts, first_paragraph, freed_by, ms_ago
from tests.support import dump_of


@pytest.fixture
def r():
    with keylab.server(LRU) as server:
        accounts(server)
        yield server


@pytest.mark.parametrize(
    "write",
    [
        queues.real_bullmq,
        partial(queues.real_bullmq, prefix="acme:jobs"),
        queues.real_rq,
        queues.real_celery,
    ],
    ids=["BullMQ", "BullMQ under a prefix", "RQ", "Celery"],
)
def test_the_librarys_own_call_frees_what_was_forecast(r, write):
    queue = write(r, days=30)
    audits = keylab.audit(dump_of(r)), keylab.audit(r)
    freed = freed_by(r, queue.clean)
    for found in audits:
        first = found.cleanups.iloc[0]
        assert (first.pattern, first.cause) == (queue.family, "finished jobs")
        assert queue.family in first_paragraph(found) and queue.setting in first.action
        assert found.cleanup_saving == pytest.approx(freed, rel=0.15)
        assert found.families.bytes.sum() - found.families.bytes_after.sum() == pytest.approx(
            found.total_saving + found.cleanup_saving, abs=99
        )
    assert queue.waiting_work_is_whole() and keylab.audit(r).cleanups.empty


@pytest.mark.parametrize("fill", incidents.CLEANUPS, ids=lambda each: each.__name__)
def test_other_cleanups_free_what_was_forecast(r, fill):
    incident = fill(r)
    from_a_dump, live = keylab.audit(dump_of(r)), keylab.audit(r)
    freed = freed_by(r, incident.pull)
    assert live.cleanup_saving == pytest.approx(freed, rel=0.15)
    assert incident.lever in live.cleanups.action[0]
    assert incident.guilty in first_paragraph(live)
    assert incident.guilty in first_paragraph(from_a_dump)
    if fill is incidents.scripts:  # which no dump holds
        assert from_a_dump.cleanups.empty and incident.lever in from_a_dump.questions.action[0]
    else:
        assert from_a_dump.cleanup_saving == pytest.approx(freed, rel=0.15)


def test_an_audit_hands_out_no_script(r, tmp_path):
    incidents.horizon_jobs(r, 300)
    found = keylab.audit(r)
    assert list(found.cleanups.columns) == [
        "pattern", "db", "type", "cause", "evidence", "action", "bytes_freed"
    ]  # fmt: skip
    found.save(tmp_path / "audit.json", names=True)
    assert "command" not in json.loads((tmp_path / "audit.json").read_text())["cleanups"][0]


def test_entries_that_were_deleted_and_never_acknowledged_are_a_cleanup(r):
    incidents.never_acknowledged(r, 5_000)
    stream(r, (("XDEL", "orders", f"{i + 1}-0") for i in range(1, 4_001)))  # the first one stays
    assert "≈4k pending entries" in keylab.audit(r).cleanups.evidence[0]


def test_only_the_jobs_that_nothing_refers_to_are_counted(r):
    queue, dice = rq.Queue(connection=r.connect()), Dice()
    jobs = [queue.enqueue(len, dice.randbytes(20_000), result_ttl=-1) for _ in range(40)]
    queues.RqWorker([queue], connection=r.connect()).work(burst=True, logging_level="ERROR")
    queues.date_back(r, jobs, 30)
    for parent in jobs[:10]:
        queue.enqueue(len, "", depends_on=parent)
    r.zadd("rq:scheduler:scheduled_jobs", {job.id: 1 for job in jobs[10:20]})
    audits = keylab.audit(dump_of(r)), keylab.audit(r)
    freed = freed_by(r, lambda: [job.delete() for job in jobs[20:]])
    assert [found.cleanup_saving for found in audits] == pytest.approx([freed] * 2, rel=0.15)


def test_a_jobs_logs_count_only_if_that_job_does(r):
    for n in range(300):
        at = ms_ago(30 if n % 2 else 0)
        r.hset(f"bull:q:{n}", mapping={"data": "x" * 2_000, "finishedOn": at})
        r.rpush(f"bull:q:{n}:logs", "x" * (10 if n % 2 else 9_000))
    audits = keylab.audit(dump_of(r)), keylab.audit(r)
    old = [f"bull:q:{n}{part}" for n in range(1, 300, 2) for part in ("", ":logs")]
    freed = freed_by(r, lambda: r.delete(*old))
    assert [found.cleanup_saving for found in audits] == pytest.approx([freed] * 2, rel=0.15)


def test_rq_is_known_under_any_prefix(r):
    job = healthy.rq_job(Dice(), "finished", created_at="2026-01-01T00:00:00Z", origin="default")
    for n in range(100):
        r.hset(f"{{shop}}:job:{n}", mapping=job)
    assert "RQ's own records" in keylab.audit(r).cleanups.evidence[0]


@pytest.mark.parametrize("serializer", ["pickle", "msgpack"])
def test_celerys_results_are_dated_without_being_unpickled(r, serializer):
    queues.real_celery(r, 30, 120, serializer)
    [evidence] = keylab.audit(r).cleanups.evidence
    assert "Celery" in evidence and any(f"≈{share}%" in evidence for share in range(52, 62))


def test_savings_cover_what_the_cleanups_leave(r):
    def saved(days):
        for n in range(1_000):
            at = ms_ago(days if n % 4 else 0)
            r.hset(f"bull:q:{n}", mapping={"data": "x" * 99, "opts": "{}", "finishedOn": at})
        return keylab.audit(r).total_saving

    assert saved(30) == pytest.approx(saved(0) / 4, rel=0.15)
