"""What a running server's INFO says about its health, and about the evidence that it can give."""

from keylab import units
from keylab.auditing.keys import Facts
from keylab.auditing.nodes import Info, databases
from keylab.errors import ServerError

NOT_DATA = {
    "the empty server": ("used_memory_startup",),
    "clients' buffers": ("mem_clients_normal", "mem_cluster_links"),
    "replication": ("mem_clients_slaves", "mem_replication_backlog"),
    "the AOF's buffer": ("mem_aof_buffer",),
    "scripts": ("used_memory_scripts",),
}
# If one of these changes, the data after it is not the data before it.
CHANGES = {
    "run_id": "restarted",
    "role": "failed over",
    "master_host": "failed over",
    "master_port": "failed over",
    "cmdstat_flushall": "was emptied",
    "cmdstat_flushdb": "was emptied",
    "cmdstat_swapdb": "swapped its databases",
}


def facts_from(infos: list[Info], keep: float) -> Facts:
    def total(*fields: str) -> int:
        return sum(int(info.get(field, 0)) for info in infos for field in fields)

    first = infos[0]
    facts = Facts("server", nodes=len(infos), allocator=first.get("mem_allocator", ""))
    facts.version = f"Redis {first.get('redis_version', '')}"
    if "valkey_version" in first:
        facts.version = f"Valkey {first['valkey_version']}"
    facts.now = int(first.get("server_time_usec", 0)) / 1e6 or facts.now
    facts.clustered = first.get("cluster_enabled") == "1"
    facts.keys = sum(sum(databases(info).values()) for info in infos)
    facts.used_memory = total("used_memory") or None
    facts.not_data = {name: total(*fields) for name, fields in NOT_DATA.items()}
    if facts.version.startswith("Redis") and facts.is_from(redis=(7, 4), valkey=(0, 0)):
        facts.not_data["scripts"] += total("used_memory_vm_total")  # others keep Lua's heap apart
    facts.scripts = total("number_of_cached_scripts") // len(infos)
    told = {name: first.get(name.replace("-", "_")) for name in ("maxmemory", "maxmemory-policy")}
    facts.settings = {name: value for name, value in told.items() if value}

    fullest = max(int(info.get("used_memory", 0)) for info in infos)
    if fullest > 1.2 * total("used_memory") / len(infos):
        facts.health.append(f"The fullest node uses ≈{units.memory(fullest)}, so it fills first.")
    if evicted := total("evicted_keys"):
        facts.health.append(f"It has evicted ≈{units.count(evicted)} keys since it started.")
    if (wasted := total("allocator_frag_bytes")) > max(total("used_memory") / 10, 1e7):
        facts.health.append(
            f"Fragmentation takes ≈{units.memory(wasted)} more, which no key holds. "
            "`activedefrag yes` gives it back."
        )
    if (stale := max(float(info.get("expired_stale_perc", 0)) for info in infos)) >= 10:
        facts.health.append(
            f"≈{units.share(stale / 100)} of the keys with a TTL have expired and are not yet "
            "freed. A higher `active-expire-effort` frees them sooner."
        )

    if any(info.get("role", "master") != "master" for info in infos):
        facts.no_idle_times = "a replica does not see its primary's reads. Audit the primary"
    elif "lfu" in first.get("maxmemory_policy", ""):
        facts.no_idle_times = "under an LFU policy no idle time is kept. An LRU policy keeps them"
    elif min(int(info.get("uptime_in_seconds", keep)) for info in infos) < keep:
        facts.notes.append(
            "The server started within the time to keep, and a start resets idle times, so keys "
            "that nothing uses may be missed. Audit it again later, or with a shorter --keep."
        )
    return facts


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
