"""Rebuild samples on a private server, and scale what they cost there up to whole tiers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from redis import ResponseError

from keylab.auditing.census import Census
from keylab.auditing.keys import LARGE, Item
from keylab.auditing.sampling import Tier
from keylab.auditing.settings import COMPRESS_DEPTH, ENCODING, LIMITS, fits, needs
from keylab.auditing.weights import LOOKED_AT, table, weight_of
from keylab.lab.loading import stream
from keylab.lab.memory import bytes_of, measure_memory
from keylab.layout import Command, batched, flat
from keylab.servers.cluster import cluster
from keylab.servers.single import Server, describe, has_command

TTL_SECONDS = 30 * 86_400
ADD = {"set": "SADD", "hash": "HSET", "zset": "ZADD", "list": "RPUSH"}
REMOVE = {"set": "SREM", "hash": "HDEL", "zset": "ZREM"}
LEAST_KEY_BYTES = 16  # the reading of a few tiny keys is mostly noise, and may be below zero
FILLS_THE_SLOTS = 50_000  # keys
FILLS_A_NODE = b"x" * 70_000


class Pricer:
    """Prices items on a server that keylab started."""

    census: Census  # of the source whose keys are being priced

    def __init__(self, server: Server, program: str) -> None:
        self.server, self.program = server, program
        self.version = describe(server)
        self.has_field_ttls = has_command(server, "hexpire")
        self.defaults = self._config(ENCODING)
        self.settings = dict(self.defaults)
        self.encodings: Counter[str] = Counter()  # of the items that were stored last
        self._measured: dict[object, float] = {}
        # Redis 8.0 spends 2.5 kB on a database's first key, which must not be scaled up.
        self._first = {
            expires: max(bytes_of(server, [("SET", "k", "v", *ttl)]) - 200, 0)
            for expires, ttl in ((False, ()), (True, ("EX", TTL_SECONDS)))
        }

    def configure(self, settings: Mapping[str, str]) -> None:
        """Settings that this server lacks are left out."""
        known = self._config(settings) if settings else {}
        wanted = self.defaults | {name: settings[name] for name in known}
        try:
            self.server.config_set(*flat(wanted.items()))
        except ResponseError as error:
            raise ValueError(f"config holds a value that the server refuses: {error}") from None
        self.settings = self._config(wanted)  # as numbers, if given as "1kb"
        if self.settings.get("maxmemory", "0") != "0":  # the same costs, with no eviction
            self.server.config_set("maxmemory", 2**50)

    def _config(self, names: Iterable[str]) -> dict[str, str]:
        return {str(name): str(value) for name, value in self.server.config_get(*names).items()}

    def as_stored(self, tier: Tier, restarted: bool) -> float:
        """Under the present settings. It is measured again only if it would be stored otherwise."""
        items = reloaded(tier.items) if restarted else tier.items
        compact = [
            fits(needed, self.settings) and item.encoding not in LARGE
            for item, needed in zip(items, tier.needs, strict=True)
        ]
        # From Redis 7.2, a set of integers that is too long for an intset may be a listpack.
        setting = {"set": LIMITS["set"][0], "list": COMPRESS_DEPTH}.get(items[0].type, "")
        case = (tier, self.settings.get(setting), *compact)
        if case not in self._measured or not restarted:
            self._measured[case] = self.price(tier, items)
        return self._measured[case]

    def price(self, tier: Tier, items: list[Item]) -> float:
        """The bytes of the whole tier, were its sample stored as `items`."""
        commands = (command for item in items for command in self._commands(item))
        memory = measure_memory(self.server, lambda: stream(self.server, commands), len(items))
        self.encodings = Counter(memory.encodings)
        expiring = sum(item.expires for item in items)
        tables = table(len(items), self.version) + table(expiring, self.version)
        own: float = memory.total - self._first[expiring > 0] - tables
        if any(item.times != 1 for item in items):
            kept = [weight_of(item.type, item.members) + 1 for item in items]
            own *= sum(w * item.times for w, item in zip(kept, items, strict=True)) / sum(kept)
        census, each = self.census, tier.keys / len(tier.items)
        ttls_today = each * sum(item.expires for item in tier.items)
        names = census.table_share(census.keys, tier.db, tier.keys, each * len(items))
        ttls = census.table_share(census.expiring, tier.db, ttls_today, each * expiring)
        return max(own * tier.scale + names + ttls, LEAST_KEY_BYTES * each * len(items))

    def usage(self, items: list[Item]) -> float:
        """What MEMORY USAGE says of items that were stored last, as whole keys."""
        with self.server.pipeline(transaction=False) as pipe:
            for item in items:
                pipe.memory_usage(item.name, samples=LOOKED_AT)
            pairs = zip(items, pipe.execute(), strict=True)
        return float(sum(item.times * usage for item, usage in pairs))

    def pending_entry(self, ids: list[bytes]) -> float:
        """The bytes of each, which depend on how close together their ids are."""
        ordered = sorted(set(ids), key=lambda each: tuple(map(int, each.split(b"-"))))
        commands: list[Command] = [("XADD", "s", each, "f", "") for each in ordered]
        commands.append(("XGROUP", "CREATE", "s", "group", 0))
        read = ("XREADGROUP", "GROUP", "group", "consumer", "STREAMS", "s", ">")
        with_them, without = (bytes_of(self.server, each) for each in ([*commands, read], commands))
        return (with_them - without) / len(ordered)

    def slot_tables(self, census: Census) -> int:
        """What a cluster takes beyond one server: newer ones give each slot tables of its own."""
        count = min(census.keys.total(), FILLS_THE_SLOTS)
        commands: list[Command] = [("SET", str(n), 1) for n in range(count)]
        commands += [("EXPIRE", str(n), 60) for n in range(min(census.expiring.total(), count))]
        with cluster(nodes=1, binary=self.program) as node:
            # What MEMORY USAGE sees of it is already in the families.
            spread, together = (
                bytes_of(each, commands) - count * (each.memory_usage("0") or 0)
                for each in (node, self.server)
            )
        return int(spread - together)

    def _commands(self, item: Item) -> Iterator[Command]:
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
            yield from self._collection(item)
        expiring = [member[0] for member in members[: round(item.expiring_fields * len(members))]]
        if expiring and self.has_field_ttls:
            yield ("HEXPIRE", name, TTL_SECONDS, "FIELDS", len(expiring), *expiring)
        if item.expires:
            yield ("EXPIRE", name, TTL_SECONDS)

    def _collection(self, item: Item) -> Iterator[Command]:
        name, add = item.name, ADD[item.type]
        members = [member[::-1] for member in item.members] if item.type == "zset" else item.members
        writes: list[Command] = [(add, name, *flat(batch)) for batch in batched(members)]
        if item.type == "list" and item.times > 1:
            # A list's end nodes are never compressed, and must not be scaled up. Keep them tiny.
            ends = [(push, name, FILLS_A_NODE, "") for push in ("LPUSH", "RPUSH")]
            writes += [*ends, ("LREM", name, 0, FILLS_A_NODE)]
        elif item.type in LIMITS and (
            item.encoding in LARGE or (item.times > 1 and not fits(needs(item), self.settings))
        ):
            # A member that is too long forces the large encoding, which then stays.
            too_long = b"x" * (int(self.settings.get(LIMITS[item.type][1], 0)) + 1)
            intruder = {"set": (too_long,), "hash": (too_long, 1), "zset": (1, too_long)}[item.type]
            writes[:0] = [(add, name, *intruder, *members[0]), (REMOVE[item.type], name, too_long)]
        return iter(writes)


def reloaded(items: list[Item]) -> list[Item]:
    """As after a restart, which stores each key in the best encoding that it fits."""
    return [item._replace(encoding="") for item in items]
