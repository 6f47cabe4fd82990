"""A private Redis Cluster on loopback ports, handed over as an ordinary cluster client."""

import secrets
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import combinations
from threading import Lock
from typing import Any

import redis
import redis.asyncio
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import RedisClusterException

from keylab.arguments import positive
from keylab.errors import ServerError
from keylab.layout import Client
from keylab.servers.processes import START_SECONDS, Binary, Process
from keylab.servers.single import PATIENT, server, settings

HOST = "127.0.0.1"
MOST_NODES = 32
CHOOSING_PORTS = Lock()  # Two threads could choose one port before either node listens on it.


class Cluster(redis.RedisCluster):
    """A client of a cluster that keylab started. Closing it stops the nodes."""

    def __init__(self, processes: dict[int, Process], password: str, **options: Any) -> None:
        self.processes, self._password = processes, password
        self._first_port = next(iter(processes))
        self.url = f"redis://:{password}@{HOST}:{self._first_port}"
        super().__init__(HOST, self._first_port, password=password, **options)

    def connect(self, **options: Any) -> redis.RedisCluster:
        """Another client, with redis-py's defaults unless `options` say otherwise."""
        client = redis.RedisCluster(HOST, self._first_port, password=self._password, **options)
        vars(client)["keylab_cluster"] = self  # it keeps the nodes alive
        return client

    def connect_async(self, **options: Any) -> Client:
        """Like `connect`, for asyncio. The client works only while this cluster is open."""
        client: Any = redis.asyncio.RedisCluster(
            HOST, self._first_port, password=self._password, **options
        )
        client.url = self.url
        return client

    def connect_to_nodes(self) -> list[Client]:
        return [_connect(process, self._password) for process in self.processes.values()]

    def determine_slot(self, *args: Any) -> Any:
        """Send a command even if its keys span slots, so that the server's own error is shown."""
        try:
            return super().determine_slot(*args)
        except RedisClusterException as error:
            if "same key slot" not in str(error):
                raise
            first = (
                args[3] if args[0].upper().startswith("EVAL") else self._get_command_keys(*args)[0]
            )
            return self.keyslot(first)

    def move_slot(self, slot: int, node: int, keys_per_step: int = 100) -> None:
        """Move a slot to the node of that index, as `redis-cli --cluster reshard` does."""
        with ExitStack() as stack:
            nodes = [stack.enter_context(client) for client in self.connect_to_nodes()]
            ids = [client.execute_command("CLUSTER", "MYID") for client in nodes]
            ranges = nodes[node].execute_command("CLUSTER", "SLOTS")
            owner = next(at[2] for first, last, at, *_ in ranges if first <= slot <= last)
            source, target = nodes[ids.index(owner)], nodes[node]
            if source is target:
                return
            target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", owner)
            source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[node])
            while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, keys_per_step):
                source.migrate(
                    HOST, list(self.processes)[node], keys, 0, 60_000, auth=self._password
                )
            for client in [target, *nodes]:
                client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[node])

    def close(self) -> None:
        super().close()
        for process in self.processes.values():
            process.stop()

    def __repr__(self) -> str:
        return f"<a private keylab cluster of {len(self.processes)} nodes>"


def cluster(
    nodes: int = 3,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    **client_options: Any,
) -> Cluster:
    """Start a cluster of primaries with equal slot ranges, and return a client of it.

    The nodes listen on loopback ports and need a random password, which is part of `.url`.
    """
    if positive(nodes, "nodes") > MOST_NODES:
        raise ValueError(f"nodes must be at most {MOST_NODES}, not {nodes}")
    password = secrets.token_hex(24)
    shared = {
        "cluster-node-timeout": 600_000,  # so that a long command is not taken for a failed node
        **settings(config),
        "cluster-enabled": True,
        "bind": HOST,
        "requirepass": password,
    }
    with ExitStack() as on_failure:
        processes = {}
        with CHOOSING_PORTS:
            ports = _free_ports(2 * nodes)
            bus_ports = dict(zip(ports[:nodes], ports[nodes:], strict=True))
            for port, bus in bus_ports.items():
                processes[port] = Process(binary, {**shared, "port": port, "cluster-port": bus})
                on_failure.callback(processes[port].stop)
        _join({port: _connect(process, password) for port, process in processes.items()}, bus_ports)
        client = Cluster(processes, password, **{"socket_timeout": None, **client_options})
        on_failure.pop_all()
    return client


def start(
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    nodes: int | None = None,
    **client_options: Any,
) -> Client:
    """A server, or a cluster if `nodes` is given."""
    if nodes is None:
        return server(config, binary, **client_options)
    return cluster(nodes, config, binary, **client_options)


def _connect(process: Process, password: str) -> Client:
    return redis.Redis(unix_socket_path=process.socket_path, password=password, **PATIENT)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


def _join(nodes: dict[int, Client], bus_ports: dict[int, int]) -> None:
    for index, node in enumerate(nodes.values()):
        first, after = (REDIS_CLUSTER_HASH_SLOTS * i // len(nodes) for i in (index, index + 1))
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
    for port, other in combinations(nodes, 2):
        nodes[port].execute_command("CLUSTER", "MEET", HOST, other, bus_ports[other])
    deadline = time.monotonic() + START_SECONDS
    for node in nodes.values():
        with node:
            while b"cluster_state:ok" not in node.execute_command("CLUSTER", "INFO"):
                if time.monotonic() > deadline:
                    raise ServerError(f"The cluster did not form within {START_SECONDS} s.")
                time.sleep(0.02)
