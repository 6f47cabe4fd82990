"""Rebuild samples on a private server, and scale what they cost there up to whole tiers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from redis import ResponseError

from keylab.auditing.families.census import Census
from keylab.auditing.families.sampling import Tier
from keylab.auditing.sources.keys import LARGE, REMOVE, Item, id_order
from keylab.auditing.sources.settings import COMPRESS_DEPTH, ENCODING, LIMITS, POLICY, fits, needs
from keylab.auditing.sources.weights import LOOKED_AT, table, weight_of
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import bytes_of, measure_memory
from keylab.layout import Command, batched, flat
from keylab.servers.cluster import cluster
from keylab.servers.single import Server, describe, has_command, server

Settings = Mapping[str, str]

TTL_SECONDS = 30 * 86_400
ADD = {"set": "SADD", "hash": "HSET", "zset": "ZADD", "list": "RPUSH"}
LEAST_KEY_BYTES = 16
FILLS_THE_SLOTS = 50_000  # keys
FILLS_A_NODE = b"x" * 70_000


class Rebuild(NamedTuple):
    bytes: float  # of the whole tier
    usage: float  # by MEMORY USAGE, of the sampled keys that the source did not misjudge


class Rebuilder:
    """Prices the keys of one census. `lab` must be a new server that keylab started."""

    def __init__(self, lab: Server, program: str, census: Census) -> None:
        self._lab, self._program, self._census = lab, program, census
        self.version = describe(lab)
        self.has_field_ttls = has_command(lab, "hexpire")
        self.defaults = _config(lab, *ENCODING)
        self._rebuilds: dict[object, Rebuild] = {}
        # Redis 8.0 spends 2.5 kB on a database's first key, which must not be scaled up.
        self._first = {
            expires: max(bytes_of(lab, [("SET", "k", "v", *ttl)]) - 200, 0)
            for expires, ttl in ((False, ()), (True, ("EX", TTL_SECONDS)))
        }

    def as_stored(self, tier: Tier, items: list[Item], settings: Settings) -> Rebuild:
        """`items` are the tier's own, as they are or `reloaded`.

        Each way of storing them is measured once, so a setting that changes nothing saves nothing.
        """
        compact = [
            fits(needed, settings) and item.encoding not in LARGE
            for item, needed in zip(items, tier.needs, strict=True)
        ]
        # From Redis 7.2, a set of integers that is too long for an intset may be a listpack.
        setting = {"set": LIMITS["set"][0], "list": COMPRESS_DEPTH}.get(items[0].type, "")
        case = (tier, settings.get(setting), *compact)
        if case not in self._rebuilds:
            self._rebuilds[case] = self.rebuild(tier, items, settings)
        return self._rebuilds[case]

    def rebuild(self, tier: Tier, items: list[Item], settings: Settings) -> Rebuild:
        """What the whole tier would take, if its sample were stored as `items`."""
        _configure(self._lab, settings)
        commands = (command for item in items for command in self._commands(item, settings))
        memory = measure_memory(self._lab, lambda: stream(self._lab, commands), len(items))
        expiring = sum(item.expires for item in items)
        tables = table(len(items), self.version) + table(expiring, self.version)
        own: float = memory.total - self._first[expiring > 0] - tables
        if any(item.times != 1 for item in items):
            kept = [weight_of(item.type, item.members) + 1 for item in items]
            own *= sum(w * item.times for w, item in zip(kept, items, strict=True)) / sum(kept)
        census, each = self._census, tier.keys / len(tier.items)
        ttls_today = each * sum(item.expires for item in tier.items)
        names = census.table_share(census.keys, tier.db, tier.keys, each * len(items))
        ttls = census.table_share(census.expiring, tier.db, ttls_today, each * expiring)
        return Rebuild(
            above_noise(own * tier.scale + names + ttls, each * len(items)),
            self._usage([item for item in items if not item.misjudged]),
        )

    def pending_entry(self, ids: list[bytes]) -> float:
        """The bytes of one pending entry, which depend on how close together the ids are."""
        ordered = sorted(set(ids), key=id_order)
        commands: list[Command] = [("XADD", "s", each, "f", "") for each in ordered]
        commands.append(("XGROUP", "CREATE", "s", "group", 0))
        read = ("XREADGROUP", "GROUP", "group", "consumer", "STREAMS", "s", ">")
        with_them, without = (bytes_of(self._lab, each) for each in ([*commands, read], commands))
        return (with_them - without) / len(ordered)

    def slot_tables(self) -> int:
        """What a cluster takes beyond one server: newer ones give each slot tables of its own."""
        count = min(self._census.keys.total(), FILLS_THE_SLOTS)
        expiring = min(self._census.expiring.total(), count)
        commands: list[Command] = [("SET", str(n), 1) for n in range(count)]
        commands += [("EXPIRE", str(n), 60) for n in range(expiring)]
        with cluster(nodes=1, binary=self._program) as node, server(binary=self._program) as single:
            # What MEMORY USAGE sees of those tables is already in the families.
            spread, together = (
                bytes_of(each, commands) - count * (each.memory_usage("0") or 0)
                for each in (node, single)
            )
        return int(spread - together)

    def _usage(self, items: list[Item]) -> float:
        with self._lab.pipeline(transaction=False) as pipe:
            for item in items:
                pipe.memory_usage(item.name, samples=LOOKED_AT)
            pairs = zip(items, pipe.execute(), strict=True)
        return float(sum(item.times * usage for item, usage in pairs))

    def _commands(self, item: Item, settings: Settings) -> Iterator[Command]:
        """Store it as the source does."""
        name, members = item.name, item.members
        if item.type == "string":
            yield ("SET", name, *members[0])
        elif item.type == "stream":
            yield from (("XADD", name, *entry) for entry in members)
            for number in range(len(item.groups)):
                yield ("XGROUP", "CREATE", name, number, 0, "MKSTREAM")
            if not members:
                yield ("XADD", name, "MAXLEN", 0, "*", "field", "value")
        else:
            yield from _collection(item, settings)
        expiring = [member[0] for member in members[: round(item.expiring_fields * len(members))]]
        if expiring and self.has_field_ttls:
            yield ("HEXPIRE", name, TTL_SECONDS, "FIELDS", len(expiring), *expiring)
        if item.expires:
            yield ("EXPIRE", name, TTL_SECONDS)


def _collection(item: Item, settings: Settings) -> list[Command]:
    name, add = item.name, ADD[item.type]
    members = [member[::-1] for member in item.members] if item.type == "zset" else item.members
    writes: list[Command] = [(add, name, *flat(batch)) for batch in batched(members)]
    if item.type == "list" and item.times > 1:
        # A list's end nodes are never compressed, and must not be scaled up. Keep them tiny.
        ends = [(push, name, FILLS_A_NODE, "") for push in ("LPUSH", "RPUSH")]
        writes += [*ends, ("LREM", name, 0, FILLS_A_NODE)]
    elif item.type in LIMITS and (
        item.encoding in LARGE or (item.times > 1 and not fits(needs(item), settings))
    ):
        # A member that is too long forces the large encoding, which then stays.
        too_long = b"x" * (int(settings.get(LIMITS[item.type][1], 0)) + 1)
        intruder = {"set": (too_long,), "hash": (too_long, 1), "zset": (1, too_long)}[item.type]
        writes[:0] = [(add, name, *intruder, *members[0]), (REMOVE[item.type], name, too_long)]
    return writes


def reloaded(items: list[Item]) -> list[Item]:
    """As after a restart, which stores each key in the best encoding that it fits."""
    return [item._replace(encoding="") for item in items]


def above_noise(reading: float, keys: float) -> float:
    """The reading of a few tiny keys is mostly noise, and may be below zero."""
    return max(reading, LEAST_KEY_BYTES * keys)


def checked(given: Settings, program: str) -> dict[str, str]:
    """The user's settings, with amounts such as 1kb as numbers. A bad value raises ValueError."""
    if not given:
        return {}
    with server(binary=program) as lab:
        known = {name: given[name] for name in _config(lab, *given)}
        try:
            _configure(lab, known)
            lab.config_set("maxmemory", given.get("maxmemory", 0))
        except ResponseError as error:
            raise ValueError(f"config holds a value that the server refuses: {error}") from None
        numbers = _config(lab, *given)
    return {
        name: text if name == POLICY else numbers.get(name, text) for name, text in given.items()
    }


def _configure(lab: Server, settings: Settings) -> None:
    """An eviction policy bears on what keys cost, so it is set too, with a limit out of reach."""
    policy = settings.get(POLICY, "noeviction").replace("lrm", "lru")  # LRM came with Redis 8.6
    limit = "0" if settings.get("maxmemory", "0") == "0" else "1000gb"
    lab.config_set(*flat({**settings, POLICY: policy, "maxmemory": limit}.items()))


def _config(lab: Server, *names: str) -> dict[str, str]:
    return {str(name): str(value) for name, value in lab.config_get(*names).items()}
