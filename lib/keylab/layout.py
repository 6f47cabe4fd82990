"""What every layout is built on. Imports nothing of the lab, so applications can use it."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from itertools import chain, islice
from typing import Any, ClassVar, TypeVar

from redis import RedisCluster, ResponseError
from redis.client import NEVER_DECODE
from redis.exceptions import ClusterError, RedisClusterException, RedisError

from keylab.errors import WrongType

# A redis.Redis or redis.RedisCluster. redis-py types every reply as "maybe awaitable", and the
# real type depends on the protocol and on decode_responses.
Client = Any
Command = tuple[Any, ...]
T = TypeVar("T")

AS_BYTES: dict[str, Any] = {NEVER_DECODE: True}  # an option of execute_command
FAILURES = (RedisError, RedisClusterException)
MIGRATION_SECONDS = 60
PAGE = 1000  # elements in one step of a long walk


class Layout:
    """One way to do a job in Redis. It touches only keys under `prefix`.

    `r` is any synchronous redis-py client: RESP2 or RESP3, decoding or not, of a server or a
    cluster. An async client gets a TypeError.

    A subclass may define `bulk(items, size)`, which yields the commands that build what adding
    the workload's items one by one would build, each with its key second. `compare` then loads
    much faster. A subclass may store something else, so it gets its parent's only by saying
    `bulk = Parent.bulk`. It may also set these:

    - `needs`: commands that not every server has. Without them the layout is left out.
    - `max_size`: the size past which it is left out.
    - `drawback`: what it gives up, as words that follow its name in a verdict.
    - `pitfall`: what goes wrong. The layout is then never recommended.
    """

    prefix = ""
    needs: ClassVar[tuple[str, ...]] = ()
    max_size: ClassVar[int | None] = None
    drawback: ClassVar[str] = ""
    pitfall: ClassVar[str] = ""

    def __init__(self, r: Client, prefix: str | None = None) -> None:
        if prefix is not None:
            if not isinstance(prefix, str):
                raise TypeError(f"prefix must be a str, not {type(prefix).__name__}")
            self.prefix = prefix
        self.r = require_sync(r)
        self.encoder = r.get_encoder()
        self.clustered = isinstance(r, RedisCluster)

    def text(self, reply: bytes | str) -> str:
        """A reply as text, whether or not the client decodes responses."""
        return self.encoder.decode(reply, force=True)  # type: ignore[no-any-return]

    def send(self, command: str, key: str, *args: Any, **options: Any) -> Any:
        """One command on one key. A key of the wrong type raises WrongType, which names it.

        `keys` tells a caching client which writes make the reply stale.
        """
        with naming_wrong_type(key):
            return self.r.execute_command(command, key, *args, **{"keys": [key], **options})

    def ask_primary(self, command: str, key: str, *args: Any, **options: Any) -> Any:
        """`send`, for a read that a write depends on."""
        return ask_primary(self.r, command, key, *args, **options)

    def keys_under_prefix(self) -> Iterator[str]:
        """By SCAN, so a key may come more than once."""
        options = {"target_nodes": RedisCluster.PRIMARIES} if self.clustered else {}
        return map(self.text, self.r.scan_iter(escape_glob(self.prefix) + "*", PAGE, **options))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(prefix={self.prefix!r})"


def require_sync(r: Client) -> Client:
    if iscoroutinefunction(getattr(r, "execute_command", None)):
        raise TypeError(
            "keylab needs a synchronous client, redis.Redis or redis.RedisCluster, and this one is "
            "async. From async code, call it through asyncio.to_thread."
        )
    return r


@contextmanager
def naming_wrong_type(key: object) -> Iterator[None]:
    """Name the key in a WRONGTYPE error, which Redis does not."""
    try:
        yield
    except ResponseError as error:
        if "WRONGTYPE" in str(error) and not isinstance(error, WrongType):
            raise wrong_type(key) from None
        raise


def wrong_type(key: object) -> WrongType:
    return WrongType(f"WRONGTYPE key {key!r} holds another type of value")


def waiting_for_slot(request: Callable[[], T]) -> T:
    """Wait out a moving slot. Redis refuses a request on several keys, without running it, until
    the whole slot has moved; redis-py gives up after half a second."""
    deadline = time.monotonic() + MIGRATION_SECONDS
    while True:
        try:
            return request()
        except ClusterError as error:
            if "TTL exhausted" not in str(error) or time.monotonic() > deadline:
                raise


def ask_primary(r: Client, command: str, key: Any, *args: Any, **options: Any) -> Any:
    """One read of one key, from its primary even if the client would send it to a replica."""
    return _on_primary(
        r, key, lambda r, key: r.execute_command(command, key, *args, keys=[key], **options)
    )


def send_for_each(
    r: Client, keys: Iterable[Any], request: Callable[[Any, Any], object]
) -> list[Any]:
    """The primary's reply to `request(client, key)` for each key, pipelined a page at a time."""
    replies = []
    for batch in batched(keys):
        pipeline = _pipeline_to_primaries(r)
        for key in batch:
            request(pipeline, key)
        for key, reply in zip(batch, pipeline.execute(raise_on_error=False), strict=True):
            if isinstance(reply, Exception):
                # Sent again alone, it follows a slot that has moved, or its error names the key.
                reply = _on_primary(r, key, request)
            replies.append(reply)
    return replies


def _on_primary(r: Client, key: Any, request: Callable[[Any, Any], object]) -> Any:
    with naming_wrong_type(key):
        if isinstance(r, RedisCluster) and (r.read_from_replicas or r.load_balancing_strategy):
            # Naming the node in `target_nodes` would not follow a failover, as a pipeline does.
            pipeline = _pipeline_to_primaries(r)
            request(pipeline, key)
            return pipeline.execute()[0]
        return request(r, key)


def _pipeline_to_primaries(r: Client) -> Any:
    pipeline = r.pipeline(transaction=False)
    if isinstance(r, RedisCluster):  # a pipeline has its own copy of these settings
        pipeline.read_from_replicas, pipeline.load_balancing_strategy = False, None
    return pipeline


def flat(rows: Iterable[Iterable[T]]) -> list[T]:
    """Pairs as a command takes them: one after another."""
    return list(chain.from_iterable(rows))


def escape_glob(text: str) -> str:
    """The pattern for KEYS or SCAN that matches `text` and nothing else."""
    return re.sub(r"([*?\[\]\\])", r"\\\1", text)


def batched(items: Iterable[T], size: int = PAGE) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
