"""What a result records about where it was measured."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

import redis

from keylab.layout import Client
from keylab.release import VERSION
from keylab.results.runs import Origin, ServerFacts
from keylab.servers.single import describe
from keylab.servers.wire import node_clients

SECRET = re.compile("pass|auth|^user$", re.IGNORECASE)  # Such settings stay out of results.


def origin(servers: dict[str, ServerFacts]) -> Origin:
    return Origin(
        servers=servers,
        cpu=f"{_cpu_name()} ({platform.machine()}), {os.cpu_count()} cores",
        date=datetime.now(UTC).date().isoformat(),
        keylab=VERSION,
        redis_py=redis.__version__,
    )


def server_facts(r: Client, config: Mapping[str, Any] | None = None) -> ServerFacts:
    nodes = node_clients(r)
    limits = nodes[0].config_get("*-max-listpack-*", "set-max-intset-entries")
    return ServerFacts(
        version=describe(r),
        allocator=nodes[0].info("memory")["mem_allocator"],
        nodes=len(nodes) if isinstance(r, redis.RedisCluster) else None,
        limits={name: int(limits[name]) for name in sorted(limits)},
        config={
            name: str(value) for name, value in (config or {}).items() if not SECRET.search(name)
        },
    )


@cache
def _cpu_name() -> str:
    mac = platform.system() == "Darwin"
    command = "sysctl machdep.cpu.brand_string" if mac else "LC_ALL=C lscpu"
    said = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    name = re.search(r"(?:Model name|brand_string): *(\w.*)", said)
    return name[1] if name else "unnamed CPU"
