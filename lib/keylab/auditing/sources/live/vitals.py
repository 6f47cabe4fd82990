"""What a running server's INFO says about its health, and about the evidence that it can give."""

import re
import time
from collections.abc import Iterator

from keylab.auditing.records import Note
from keylab.auditing.sources.commands import SlowLog, Usage
from keylab.auditing.sources.keys import Facts
from keylab.auditing.sources.live.nodes import Info, databases
from keylab.auditing.sources.releases import is_from
from keylab.auditing.sources.settings import EVICTION
from keylab.auditing.wording import count, percent, size
from keylab.errors import ServerError

NOT_DATA = {
    "the empty server": ("used_memory_startup",),
    "clients' buffers": ("mem_clients_normal", "mem_cluster_links"),
    "replication": ("mem_clients_slaves", "mem_replication_backlog"),
    "the AOF's buffer": ("mem_aof_buffer",),
    "scripts": ("used_memory_scripts",),
}
COUNTERS = (
    "total_connections_received", "total_commands_processed", "total_net_output_bytes",
    "total_net_repl_output_bytes", "pubsub_patterns", "mem_clients_normal",
    "client_recent_max_output_buffer",
)  # fmt: skip
ON_A_REPLICA = "a replica does not see its primary's reads. Audit the primary"
STARTED_LATELY = Note(
    "A start resets idle times, and the server has been up for less than the time to keep, so idle "
    "keys may be missed.",
    "Audit it again later, or with a shorter --keep.",
)
# If one of these changes during an audit, the audit has read two different sets of data.
CHANGES = {
    "run_id": "restarted",
    "role": "failed over",
    "master_host": "failed over",
    "master_port": "failed over",
    "cmdstat_flushall": "was emptied",
    "cmdstat_flushdb": "was emptied",
    "cmdstat_swapdb": "swapped its databases",
}


def facts_from(infos: list[Info], logs: list[SlowLog | None], keep: float) -> Facts:
    first, version = infos[0], f"Redis {infos[0].get('redis_version', '')}"
    if "valkey_version" in first:
        version = f"Valkey {first['valkey_version']}"
    not_data = {name: _total(infos, *fields) for name, fields in NOT_DATA.items()}
    if version.startswith("Redis") and is_from(version, redis=(7, 4), valkey=(0, 0)):
        not_data["scripts"] += _total(infos, "used_memory_vm_total")  # others keep Lua's heap apart
    not_data["the slow log"] = sum(log.bytes for log in logs if log)
    told = {name: first.get(name.replace("-", "_")) for name in EVICTION}
    fullest = max(
        _total([info], "used_memory") - _total([info], "mem_not_counted_for_evict")
        for info in infos
    )
    is_replica = any(info.get("role", "master") != "master" for info in infos)
    is_young = min(int(info.get("uptime_in_seconds", keep)) for info in infos) < keep
    return Facts(
        "server",
        version,
        now=int(first.get("server_time_usec", 0)) / 1e6 or time.time(),
        run_id=first.get("run_id", ""),
        keys=sum(sum(databases(info).values()) for info in infos),
        nodes=len(infos),
        clustered=first.get("cluster_enabled") == "1",
        used_memory=_total(infos, "used_memory") or None,
        fullest=fullest,
        not_data=not_data,
        scripts=_total(infos, "number_of_cached_scripts") // len(infos),
        settings={name: value for name, value in told.items() if value},
        no_idle_times=ON_A_REPLICA if is_replica else "",
        uptime=max(int(info.get("uptime_in_seconds", 0)) for info in infos),
        commands=commands_in(infos),
        counters={name: _total(infos, name) for name in COUNTERS},
        slow_logs=logs,
        health=list(_health(infos, fullest)),
        notes=[STARTED_LATELY] if is_young and not is_replica else [],
    )


def commands_in(infos: list[Info]) -> dict[str, Usage]:
    """From lines such as `cmdstat_config|get:calls=2,usec=31,usec_per_call=15.50`."""
    used: dict[str, Usage] = {}
    for name, value in (line for info in infos for line in info.items()):
        if name.startswith("cmdstat_") and (
            line := re.match(r"calls=([1-9]\d*),usec=(\d+)", value)
        ):
            command = name.removeprefix("cmdstat_").replace("|", " ").upper()
            calls, seconds = used.get(command, (0, 0))
            used[command] = Usage(calls + int(line[1]), seconds + int(line[2]) / 1e6)
    return used


def _health(infos: list[Info], fullest: int) -> Iterator[str]:
    used = _total(infos, "used_memory")
    if fullest > 1.2 * used / len(infos):
        yield f"The fullest node uses {size(fullest)}, so it fills first."
    if refused := sum(int(info.get("errorstat_OOM", "0").removeprefix("count=")) for info in infos):
        yield f"Writes refused for lack of memory since it started: {refused:,}."
    if evicted := _total(infos, "evicted_keys"):
        yield f"It has evicted {count(evicted)} keys since it started."
    if (wasted := _total(infos, "allocator_frag_bytes")) > max(used / 10, 1e7):
        yield (
            f"Fragmentation takes {size(wasted)} more, which no key holds. `activedefrag yes` "
            "gives it back. Some builds refuse that setting, Debian's among them, and there it "
            "takes a failover."
        )
    if (stale := max(float(info.get("expired_stale_perc", 0)) for info in infos)) >= 10:
        yield (
            f"≈{percent(stale / 100)} of the keys with a TTL have expired and are not yet freed. "
            "A higher `active-expire-effort` frees them sooner."
        )


def _total(infos: list[Info], *fields: str) -> int:
    return sum(int(info.get(field, 0)) for info in infos for field in fields)


def refuse_a_change(before: Info, after: Info) -> None:
    changes = [what for field, what in CHANGES.items() if before.get(field) != after.get(field)]
    reloading = "1" in (after.get("loading"), after.get("master_sync_in_progress"))
    synced_anew = after.get("role") == "slave" and before["master_replid"] != after["master_replid"]
    if reloading or synced_anew:
        changes.append("reloaded its data")
    keys_before, keys_after = (sum(databases(info).values()) for info in (before, after))
    if keys_after < keys_before / 2 - 100:
        changes.append("lost most of its keys")
    if changes:
        raise ServerError(f"The server {changes[0]} during the audit. Run it again.")
