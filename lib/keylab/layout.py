"""The base class of every layout. It imports nothing from the lab, so applications can use it."""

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
PAGE = 1000  # how many elements one step of a long scan or load handles


class Layout:
    """One way to do a job in Redis. It touches only keys under `prefix`.

    `r` is any synchronous redis-py client, for one server or a cluster. It may use RESP2 or RESP3,
    and may decode responses or not. An async client raises TypeError.

    A subclass may define `bulk(items, size)` to make `compare` load much faster. It yields commands
    that build the same data as adding the workload's items one by one, and each command has its key
    as the first argument. `bulk` is only for loading an empty server. It takes no account of data
    that is already there, and can make that data unreachable. It is not inherited, because a
    subclass may store its data differently: write `bulk = Parent.bulk` if yours does not.

    A subclass may also set these attributes:

    - `needs`: commands that some servers lack. On such a server the layout is left out.
    - `max_size`: the largest size at which the layout is measured.
    - `drawback`: what the layout gives up. A verdict prints these words after its name.
    - `pitfall`: what goes wrong with it. A layout that has one is never recommended.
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
        """Convert a reply to text, whether or not the client decodes responses."""
        return self.encoder.decode(reply, force=True)  # type: ignore[no-any-return]

    def send(self, command: str, key: str, *args: Any, **options: Any) -> Any:
        """Send one command on one key. A key of the wrong type raises WrongType, which names it.

        The `keys` option is passed so that client-side caching knows when the reply is stale.
        """
        with naming_wrong_type(key):
            return self.r.execute_command(command, key, *args, **{"keys": [key], **options})

    def ask_primary(self, command: str, key: str, *args: Any, **options: Any) -> Any:
        """Like `send`, but never to a replica. Use it for a read that a write depends on."""
        return ask_primary(self.r, command, key, *args, **options)

    def keys_under_prefix(self) -> Iterator[str]:
        """Iterate over the layout's keys with SCAN, which may return a key more than once."""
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
    """Add the key's name to a WRONGTYPE error, since Redis's own message leaves it out."""
    try:
        yield
    except ResponseError as error:
        if "WRONGTYPE" in str(error) and not isinstance(error, WrongType):
            raise wrong_type(key) from None
        raise


def wrong_type(key: object) -> WrongType:
    return WrongType(f"WRONGTYPE key {key!r} holds another type of value")


def waiting_for_slot(request: Callable[[], T]) -> T:
    """Make a request, and retry for up to a minute while its cluster slot is being migrated.

    Redis refuses a multi-key request, without running it, until the whole slot has moved. By
    itself, redis-py gives up after half a second.
    """
    deadline = time.monotonic() + MIGRATION_SECONDS
    while True:
        try:
            return request()
        except ClusterError as error:
            if "TTL exhausted" not in str(error) or time.monotonic() > deadline:
                raise


def ask_primary(r: Client, command: str, key: Any, *args: Any, **options: Any) -> Any:
    """Read one key from its primary, even if the client is set to read from replicas."""
    return _on_primary(
        r, key, lambda r, key: r.execute_command(command, key, *args, keys=[key], **options)
    )


def send_for_each(
    r: Client, keys: Iterable[Any], request: Callable[[Any, Any], object]
) -> list[Any]:
    """Call `request(client, key)` for each key on its primary, and return the replies in order.

    The requests are sent in pipelines of up to 1,000.
    """
    replies = []
    for batch in batched(keys):
        pipeline = _pipeline_to_primaries(r)
        for key in batch:
            request(pipeline, key)
        for key, reply in zip(batch, pipeline.execute(raise_on_error=False), strict=True):
            if isinstance(reply, Exception):
                # Send it again by itself. Then it either follows a slot that has moved, or raises
                # an error that names the key.
                reply = _on_primary(r, key, request)
            replies.append(reply)
    return replies


def _on_primary(r: Client, key: Any, request: Callable[[Any, Any], object]) -> Any:
    with naming_wrong_type(key):
        if isinstance(r, RedisCluster) and (r.read_from_replicas or r.load_balancing_strategy):
            # A pipeline follows a failover, which a request with `target_nodes` would not.
            pipeline = _pipeline_to_primaries(r)
            request(pipeline, key)
            return pipeline.execute()[0]
        return request(r, key)


def _pipeline_to_primaries(r: Client) -> Any:
    pipeline = r.pipeline(transaction=False)
    if isinstance(r, RedisCluster):  # A pipeline has its own copy of these settings.
        pipeline.read_from_replicas, pipeline.load_balancing_strategy = False, None
    return pipeline


def flat(rows: Iterable[Iterable[T]]) -> list[T]:
    """Flatten rows, such as field and value pairs, into one list of command arguments."""
    return list(chain.from_iterable(rows))


def escape_glob(text: str) -> str:
    """Return the pattern for KEYS or SCAN that matches `text` and nothing else."""
    return re.sub(r"([*?\[\]\\])", r"\\\1", text)


def batched(items: Iterable[T], size: int = PAGE) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
