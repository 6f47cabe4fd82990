"""Put a workload into a layout, as fast as the server takes it and in constant memory."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from redis import ResponseError

from keylab.job import Workload
from keylab.layout import Client, Command
from keylab.servers.cluster import Cluster
from keylab.servers.wire import pack

# Well under a socket's buffer, so the server works on one chunk while we make the next.
CHUNK_BYTES = 32_768


def load(r: Client, layout: Any, workload: Workload) -> None:
    if vars(type(layout)).get("bulk"):  # An inherited `bulk` would store the parent's data.
        stream(r, layout.bulk(workload.items(), workload.size))
    else:
        for item in workload.items():
            workload.add(layout, item)


def stream(r: Client, commands: Iterable[Command]) -> None:
    """Send single-key commands with replies switched off, then ask whether any failed."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(node) for node in r.connect_to_nodes()]
        connections = [node.connection_pool.get_connection() for node in nodes]
        for node, connection in zip(nodes, connections, strict=True):
            node.config_resetstat()
            connection.send_command("CLIENT", "REPLY", "OFF")
        chunks = [bytearray() for _ in nodes]
        ports = list(r.processes) if isinstance(r, Cluster) else []  # in the order of `nodes`
        for command in commands:
            index = ports.index(r.get_node_from_key(command[1]).port) if ports else 0
            chunk = chunks[index]
            chunk += pack(command)
            if len(chunk) > CHUNK_BYTES:
                connections[index].send_packed_command([chunk], check_health=False)
                chunk.clear()
        for node, connection, chunk in zip(nodes, connections, chunks, strict=True):
            connection.send_packed_command([chunk + pack(("CLIENT", "REPLY", "ON"))])
            connection.read_response()
            # With replies off, errors reach neither us nor errorstats, but commandstats has them.
            for name, row in node.info("commandstats").items():
                if failed := row["failed_calls"] + row["rejected_calls"]:
                    command_name = name.removeprefix("cmdstat_").upper()
                    raise ResponseError(
                        f"the server refused {failed:,} {command_name} commands of the bulk load"
                    )
