"""Read what each job library records about a job. A key that is no such record gives None."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from keylab.auditing.sources.keys import Item

Listing = tuple[bytes, bytes]  # the name of a sorted set, and a member

# These match JSON, MessagePack and pickle alike, so that nothing is unpickled.
CELERY_STATUS = re.compile(rb"(?s).{0,40}?status.{1,8}?([A-Z]{5,8})")
CELERY_DONE = re.compile(
    rb"(?s).*children.*date_done\W.{0,7}?(\d{4}-\d\d-\d\dT[\d:]{8}(\.\d{6})?([+-]\d\d:\d\d)?)"
)


class JobRecord(NamedTuple):
    name: bytes
    queue: bytes  # how the names of its queue's keys start
    finished: bool  # it has completed, or failed for good
    at: float | None = None  # the Unix time at which it finished, if that can be read
    dependants: bytes | None = None  # a key that exists while another job waits for this one
    parents: Sequence[bytes] = ()  # the names of the jobs whose results it will read
    schedule: Listing | None = None  # where it is listed if it will run again
    listing: Listing | None = None  # where it must be listed, for its library to find it


def bullmq(item: Item) -> JobRecord | None:
    fields = _fields(item)
    name = re.fullmatch(rb"(?s)(.*?):(repeat:.*|[^:]+)", item.name)
    if not name or b"data" not in fields:
        return None
    at = float(fields[b"finishedOn"]) / 1_000 if fields.get(b"finishedOn") else None
    waiting = fields[b"parentKey"] + b":dependencies" if b"parentKey" in fields else None
    return JobRecord(item.name, name[1], at is not None, at, waiting)


def rq(item: Item) -> JobRecord | None:
    fields = _fields(item)
    prefix, _, job_id = item.name.partition(b":job:")
    if not job_id or b"status" not in fields:
        return None
    parents = re.findall(rb'"([^"]+)"', fields.get(b"dependency_ids", b""))
    return JobRecord(
        item.name,
        prefix,
        fields[b"status"] in (b"finished", b"failed", b"stopped", b"canceled"),
        _from_iso(fields[b"ended_at"]) if fields.get(b"ended_at") else None,
        dependants=item.name + b":dependents",
        parents=[prefix + b":job:" + parent for parent in parents],
        schedule=(b"rq:scheduler:scheduled_jobs", job_id),
    )


def celery(item: Item) -> JobRecord | None:
    value = item.members[0][0] if item.type == "string" else b""
    if b"celery-task-meta-" not in item.name or not (status := CELERY_STATUS.match(value)):
        return None
    finished = status[1].startswith((b"SUCCESS", b"FAILURE", b"REVOKED"))
    done = CELERY_DONE.match(value)
    return JobRecord(item.name, b"", finished, _from_iso(done[1]) if done else None)


def horizon(item: Item) -> JobRecord | None:
    fields = _fields(item)
    if b"payload" not in fields or not (status := fields.get(b"status")):
        return None
    at = fields.get(status + b"_at")
    return JobRecord(item.name, b"", status in (b"completed", b"failed"), float(at) if at else None)


def asynq(item: Item) -> JobRecord | None:
    """A task's times are inside its protobuf message, and are not read."""
    queue, _, task_id = item.name.partition(b":t:")
    if not task_id or not (state := _fields(item).get(b"state")):
        return None
    finished = state in (b"archived", b"completed")
    return JobRecord(item.name, queue, finished, listing=(queue + b":" + state, task_id))


def _fields(item: Item) -> dict[bytes, bytes]:
    return dict(item.members) if item.type == "hash" else {}


def _from_iso(text: bytes) -> float:
    moment = datetime.fromisoformat(text.decode())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
