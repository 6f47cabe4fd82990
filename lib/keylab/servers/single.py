"""A private Redis server, handed over as an ordinary client."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import redis
import redis.asyncio

from keylab.layout import Client
from keylab.servers.copies import holding
from keylab.servers.dump_files import LACKS_WRITES, mapped
from keylab.servers.processes import Binary, Process
from keylab.servers.wire import node_clients

R = TypeVar("R", bound=redis.Redis | redis.asyncio.Redis)

log = logging.getLogger("keylab.server")

DEFAULTS = {
    "port": 0,
    "save": "",
    "latency-tracking": False,  # it takes 24 KB on each command's first use
}
# These would open the server to others, reach another server, or leave something behind.
RESERVED = {
    "port", "tls-port", "bind", "unixsocket", "unixsocketperm", "dir", "daemonize", "pidfile",
    "include", "replicaof", "slaveof", "cluster-enabled", "requirepass",
}  # fmt: skip
# No timeout and no retry: a long command is the thing being measured, and must run once.
PATIENT: dict[str, Any] = {"socket_timeout": None, "retry": None}


class Server(redis.Redis):
    """A client of a server that keylab started. Closing it stops the server."""

    process: Process
    _owner = False  # `client()` makes further instances, which must not stop the server

    @property
    def url(self) -> str:
        """A unix:// URL of the server and this client's database, for a library that wants one."""
        return url_of(self.process, self.connection_pool.connection_kwargs)

    def connect(self, **options: Any) -> redis.Redis:
        """Another client, with redis-py's defaults unless `options` say otherwise."""
        return _attached(
            self.process, redis.Redis(unix_socket_path=self.process.socket_path, **options)
        )

    def connect_async(self, **options: Any) -> redis.asyncio.Redis:
        """Like `connect`, for asyncio."""
        client = redis.asyncio.Redis(unix_socket_path=self.process.socket_path, **options)
        vars(client)["url"] = url_of(self.process, options)
        return _attached(self.process, client)

    def connect_to_nodes(self) -> list[Client]:
        return [self.connect(**PATIENT)]

    def close(self) -> None:
        super().close()
        if self._owner:
            self.process.stop()

    def __del__(self) -> None:
        """Do nothing. Pipelines may outlive this object, so the server stops with its pool."""

    def __repr__(self) -> str:
        return "<a private keylab server>"


def server(
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    *,
    dump: str | os.PathLike[str] | None = None,
    **client_options: Any,
) -> Server:
    """Start a server on a unix socket, in a folder that only you can enter, and return a client.

    The server survives a kernel interrupt. It stops, and its files are removed, when the `with`
    block ends, `close()` is called or this process dies, even by SIGKILL.

    `config` holds redis.conf settings; those that would open the server up, such as `port`, are
    refused. `binary` is the program: by default $KEYLAB_SERVER, else redis-server or valkey-server
    on PATH. `client_options`, such as `decode_responses=True`, go to redis-py. The client has no
    timeout and no retry; its `connect(**options)` gives another, with redis-py's defaults.
    Its `url` is for a library that makes its own connections.

    With `dump`, the server starts with a copy of that file's data, and the file is never changed.
    Keys and hash fields have the TTLs that they had when it was written, which run on from there.
    The logger `keylab.server` warns if it is only the start of an append-only file.
    """
    if dump is None:
        process = Process(binary, settings(config))
    else:
        file = mapped(Path(dump))
        process = holding(file, settings(config), binary, then=file.written)
        if file.lacks_writes:
            log.warning("%s: %s", file.path, LACKS_WRITES)
    client = Server(unix_socket_path=process.socket_path, **{**PATIENT, **client_options})
    client.process, client._owner = process, True
    return _attached(process, client)


def url_of(process: Process, options: Mapping[str, Any]) -> str:
    return f"unix://{quote(process.socket_path)}?db={options.get('db') or 0}"


def _attached(process: Process, client: R) -> R:
    pool = client.connection_pool
    vars(pool)["keylab_process"] = process  # it runs for as long as any client's pool is in use
    # With RESP3, redis-py 7 asks for these, and then fails because a unix socket has no host.
    if notifications := pool.connection_kwargs.get("maint_notifications_config"):
        notifications.enabled = False
    return client


def settings(config: Mapping[str, Any] | None) -> dict[str, Any]:
    given = {name.lower(): value for name, value in (config or {}).items()}
    if refused := sorted(RESERVED & given.keys()):
        raise ValueError(f"keylab keeps its servers private, so {', '.join(refused)} cannot be set")
    return {**DEFAULTS, **given}


def describe(r: Client) -> str:
    """The server's name and version, such as "Redis 7.0.15"."""
    info = node_clients(r)[0].info("server")
    if "valkey_version" in info:  # Valkey's redis_version is always 7.2.4
        return f"Valkey {info['valkey_version']}"
    return f"Redis {info['redis_version']}"


def has_command(r: Client, name: str) -> bool:
    return bool(node_clients(r)[0].execute_command("COMMAND LIST", "FILTERBY", "PATTERN", name))
