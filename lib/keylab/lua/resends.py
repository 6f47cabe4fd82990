"""Make a request safe to send twice, as redis-py does by default when a reply is late.

Each call in progress is a writer, whose key holds its last request's number and reply for a day.
A default client gives up resending within half an hour: 11 attempts, each of 11 tries to connect.
A process reuses its writers, so Redis keeps a key for each concurrent caller, not for each request.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_idle_writers: list[tuple[str, int]] = []  # each one's name, and its next request's number
if hasattr(os, "register_at_fork"):  # a forked child must not repeat its parent's requests
    os.register_at_fork(after_in_child=_idle_writers.clear)


class RequestId(NamedTuple):
    """What at_most_once.lua takes as its first key, within a shard, and its first argument."""

    writer: str
    number: str


@contextmanager
def request_id() -> Iterator[RequestId]:
    """An id for one request in each shard. Its writer sends nothing else until the block ends."""
    try:
        writer, number = _idle_writers.pop()
    except IndexError:
        writer, number = secrets.token_hex(16), 1
    try:
        yield RequestId(f"writer:{writer}", f"{number:032x}")
    finally:
        _idle_writers.append((writer, number + 1))
