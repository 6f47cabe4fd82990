"""Make a request safe to send twice, as redis-py does by default when a reply is late.

Each call in progress borrows a "writer": a random name and a request counter. The writer's key in
Redis holds its last request's number and reply for a day, so a script can recognise a resend. A day
is ample, since a default client stops resending within half an hour: it makes 11 attempts, and
tries to connect 11 times in each.

A process reuses its writers, so Redis keeps one key per concurrent caller, not one per request.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_idle_writers: list[tuple[str, int]] = []  # each writer's name and next request number
if hasattr(os, "register_at_fork"):  # A forked child must not reuse its parent's writers.
    os.register_at_fork(after_in_child=_idle_writers.clear)


class RequestId(NamedTuple):
    """The writer's key, without its shard's prefix, and the request number for at_most_once.lua."""

    writer: str
    number: str


@contextmanager
def request_id() -> Iterator[RequestId]:
    """Borrow a writer for the length of the block, and yield the id of its next request.

    The id may be used for one request in each shard.
    """
    try:
        writer, number = _idle_writers.pop()
    except IndexError:
        writer, number = secrets.token_hex(16), 1
    try:
        yield RequestId(f"writer:{writer}", f"{number:032x}")
    finally:
        _idle_writers.append((writer, number + 1))
