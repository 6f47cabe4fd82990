"""A running server, or a whole cluster, as a source."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import count

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from keylab import units
from keylab.auditing.keys import Entry, Facts, Item, Key, Place
from keylab.auditing.lines import Line, Pace, refused
from keylab.auditing.settings import ASKED, relevant
from keylab.auditing.values import read_values
from keylab.errors import ServerError

NEEDS = "An audit needs the permissions +@read +@connection +info."
UNREADABLE = "unreadable"
NOT_DATA = {
    "the empty server": ("used_memory_startup",),
    "clients' buffers": ("mem_clients_normal", "mem_cluster_links"),
    "replication": ("mem_clients_slaves", "mem_replication_backlog"),
    "the AOF's buffer": ("mem_aof_buffer",),
    "scripts": ("used_memory_scripts",),
}


class Live:
    def __init__(self, client: redis.Redis | redis.RedisCluster, rate: float | None = None) -> None:
        self._lines: list[Line] = []
        try:
            self._connect(client, Pace(rate))
            self._infos = [_info(line) for line in self._lines]
            self.facts = self._facts()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for line in self._lines:
            line.close()

    def entries(self, only_type: str = "") -> Iterator[tuple[Place, list[Entry]]]:
        only = ("TYPE", only_type) if only_type else ()
        gone = 0
        for node, (line, info) in enumerate(zip(self._lines, self._infos, strict=True)):
            for db in _databases(info):
                self._select(Place(node, db))
                cursor = None
                while cursor != b"0":
                    reply = line.ask("SCAN", cursor or 0, "COUNT", line.pace.batch, *only)
                    if refused(reply):
                        raise ServerError(f"The server refused SCAN ({_code(reply)}). {NEEDS}")
                    cursor, names = reply
                    page = _entries(line, names)
                    gone += len(names) - len(page)
                    yield Place(node, db), page
        if gone:
            self.facts.notes.append(
                f"Keys that vanished or moved while they were counted: {gone:,}."
            )

    def read(self, keys: list[Key]) -> Iterator[tuple[Key, Item]]:
        groups = defaultdict(list)
        for key in keys:
            groups[key.place, key.type].append(key)
        for (place, kind), alike in groups.items():
            yield from read_values(self._select(place), kind, alike)

    def _select(self, place: Place) -> Line:
        line = self._lines[place.node]
        if refused(reply := line.ask("SELECT", place.db)) and place.db:
            raise ServerError(f"The server refused SELECT ({_code(reply)}). {NEEDS}")
        return line

    def _connect(self, client: redis.Redis | redis.RedisCluster, pace: Pace) -> None:
        if isinstance(client, redis.RedisCluster):
            for node in client.get_primaries():
                self._lines.append(Line(client.get_redis_connection(node).connection_pool, pace))
        else:
            self._lines.append(first := Line(client.connection_pool, pace))
            if _info(first).get("cluster_enabled") == "1":
                owners = _owners(first)
                if "" not in owners:  # a replica: its primary is among the others
                    self._lines.pop().close()
                for address in sorted(owners - {""}):
                    self._lines.append(Line(client.connection_pool, pace, address))
        for line in self._lines:  # from Redis 7.2, reading then leaves the order of eviction alone
            line.ask("CLIENT NO-TOUCH", "ON")

    def _facts(self) -> Facts:
        line, first = self._lines[0], self._infos[0]
        facts = Facts("server", nodes=len(self._lines), allocator=first.get("mem_allocator", ""))
        facts.version = f"Redis {first.get('redis_version', '')}"
        if "valkey_version" in first:
            facts.version = f"Valkey {first['valkey_version']}"
        facts.clustered = first.get("cluster_enabled") == "1"
        facts.keys = sum(sum(_databases(info).values()) for info in self._infos)
        facts.used_memory = self._total("used_memory") or None
        facts.not_data = {name: self._total(*fields) for name, fields in NOT_DATA.items()}
        known = line.ask("COMMAND INFO", "HEXPIRE")
        facts.has_field_ttls = not refused(known) and known != [None]
        told = {
            name: first.get(name.replace("-", "_")) for name in ("maxmemory", "maxmemory-policy")
        }
        for reply in line.ask_each("CONFIG GET", [(pattern,) for pattern in ASKED]):
            if not refused(reply):
                words = [word.decode() for word in reply]
                told |= dict(zip(words[::2], words[1::2], strict=True))
        facts.settings = relevant({name: value for name, value in told.items() if value})
        if (wasted := self._total("allocator_frag_bytes")) > max(
            self._total("used_memory") / 10, 1e7
        ):
            facts.notes.append(
                f"Fragmentation takes ≈{units.memory(wasted)} on top of used_memory. "
                "activedefrag or a restart gives it back."
            )
        stale = max(float(info.get("expired_stale_perc", 0)) for info in self._infos)
        if stale >= 1:
            facts.notes.append(
                f"By the server's estimate, ≈{units.share(stale / 100)} of the keys with a TTL "
                "have expired and are not yet freed."
            )
        return facts

    def _total(self, *fields: str) -> int:
        return sum(int(info.get(field, 0)) for info in self._infos for field in fields)


def from_url(url: str) -> redis.Redis:
    try:
        parts = redis.connection.parse_url(url)
        if "host" in parts or "path" in parts:  # redis-py would take localhost for no host
            return redis.Redis.from_url(url)
    except (ValueError, TypeError):
        pass  # its message may quote the password
    raise ValueError(
        "a URL looks like redis://user:password@host:6379, rediss://host or unix:///path, "
        "with any / ? # or @ in the password percent-encoded"
    )


def _entries(line: Line, names: list[bytes]) -> list[Entry]:
    rows = [(name,) for name in names]
    replies = line.ask_all(("TYPE", "MEMORY USAGE", "PTTL"), rows)
    page = []
    for name, kind, weight, ttl in zip(names, *replies, strict=True):
        if type(weight) is int and type(kind) is bytes and type(ttl) is int:
            if kind != b"none" and ttl != -2:
                page.append((name, kind.decode(), weight, ttl >= 0))
            continue
        codes = {_code(reply) for reply in (kind, weight, ttl) if refused(reply)}
        if codes == {"NOPERM"} and refused(kind):  # the user may read only some keys
            page.append((name, UNREADABLE, 1, False))
        elif codes - {"MOVED", "ASK", "TRYAGAIN"}:
            raise ServerError(f"The server refused MEMORY USAGE or PTTL ({min(codes)}). {NEEDS}")
    return page


def _info(line: Line) -> dict[str, str]:
    if refused(reply := line.ask("INFO")):
        if _code(reply) == "NOAUTH":
            raise ServerError("The server needs a password.")
        raise ServerError(f"The server refused INFO ({_code(reply)}). {NEEDS}")
    rows = (row.partition(":") for row in reply.decode(errors="replace").splitlines())
    return {name: value for name, _, value in rows}


def _databases(info: dict[str, str]) -> Counter[int]:
    """How many keys each holds, from lines such as `db0:keys=5,expires=0`."""
    return Counter({
        int(name[2:]): int(value.split(",")[0].removeprefix("keys="))
        for name, value in info.items()
        if name.startswith("db") and name[2:].isdigit()
    })  # fmt: skip


def _owners(line: Line) -> set[str]:
    """The primaries' addresses, and "" for this node if it is one.

    CLUSTER SLOTS takes more than the right to read, so ask for a key in each slot and see where
    the node sends us.
    """
    owners = set()
    for reply in line.ask_each("EXISTS", _a_key_in_each_slot()):
        if not refused(reply) or _code(reply) == "ASK":
            owners.add("")
        elif _code(reply) == "MOVED":
            owners.add(str(reply).split()[2])
        else:
            raise ServerError(f"Cannot find the cluster's nodes ({_code(reply)}). {NEEDS}")
    return owners


@cache
def _a_key_in_each_slot() -> list[tuple[bytes]]:
    names: dict[int, tuple[bytes]] = {}
    numbers = count()
    while len(names) < REDIS_CLUSTER_HASH_SLOTS:
        name = b"keylab:%d" % next(numbers)
        names[key_slot(name)] = (name,)
    return list(names.values())


def _code(refusal: object) -> str:
    """Its first word. The rest may quote a key."""
    return str(refusal).partition(" ")[0]
