"""Rebuild samples on a private server, and scale what they cost there up to whole families."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from redis import ResponseError

from keylab.auditing.keys import LARGE, LOOKED_AT, Item
from keylab.auditing.keyspace import Cost, on_one_server
from keylab.auditing.sampling import Tier
from keylab.auditing.settings import ENCODING, LIMITS, fits, for_the_lab, needs
from keylab.lab.growth import growth_curve
from keylab.lab.loading import stream
from keylab.lab.memory import bytes_of, measure_memory
from keylab.layout import Command, batched, flat
from keylab.servers.single import Server, describe, has_command

TTL_SECONDS = 30 * 86_400
READ = {"string": ["GET"], "list": ["LRANGE", "0", "-1"], "set": ["SMEMBERS"], "hash": ["HGETALL"]}
EMBEDDED = 44  # bytes, up to which SET keeps a string with its header


class Scales:
    """Prices items on a server that keylab started."""

    def __init__(self, server: Server, program: str) -> None:
        self.server, self.program = server, program
        self.version = describe(server)
        self.has_field_ttls = has_command(server, "hexpire")
        self.defaults = self._config(ENCODING)
        self.settings = dict(self.defaults)
        self._measured: dict[object, Cost] = {}
        # Redis 8.0 spends 2.5 kB on a database's first key, which must not be scaled up.
        self._first = {
            ttl: max(bytes_of(server, [("SET", "k", "v", *ttl)]) - 200, 0)
            for ttl in ((), ("EX", TTL_SECONDS))
        }

    def configure(self, settings: Mapping[str, str]) -> None:
        """Settings that this server lacks are left out."""
        known = self._config(settings) if settings else {}
        self.settings = self.defaults | {name: settings[name] for name in known}
        try:
            self.server.config_set(*flat(for_the_lab(self.settings).items()))
        except ResponseError as error:
            raise ValueError(f"config holds a value that the server refuses: {error}") from None
        self.settings |= self._config(self.defaults)  # as numbers, if given as "1kb"

    def _config(self, names: Iterable[str]) -> dict[str, str]:
        return {str(name): str(value) for name, value in self.server.config_get(*names).items()}

    def today(self, tier: Tier, same_program: bool) -> Cost:
        """With the slack in the source's hash tables, if its MEMORY USAGE compares with ours.

        A table may be half-way through a rehash, or still as large as the key once was.
        """
        cost = self.as_stored(tier, restarted=False)
        large = [item for item in tier.items if item.reported and same_program]
        with self.server.pipeline(transaction=False) as pipe:
            for item in large:
                pipe.memory_usage(item.name, samples=LOOKED_AT)
            pairs = zip(large, pipe.execute(), strict=True)
        slack = sum(item.reported / item.cut - ours for item, ours in pairs)
        # Less could be chance: MEMORY USAGE does not look at every member.
        if slack > 0 and slack * tier.scale > 0.02 * cost.own:
            return cost + Cost(slack * tier.scale)
        return cost

    def as_stored(self, tier: Tier, restarted: bool) -> Cost:
        """Under the present settings. It is measured again only if it would be stored otherwise."""
        items = reloaded(tier.items) if restarted else tier.items
        compact = [
            fits(needed, self.settings) and item.encoding not in LARGE
            for item, needed in zip(items, tier.needs, strict=True)
        ]
        roomy = any(item.room > len(item.value) for item in items)
        # From Redis 7.2, a set of integers that is too long for an intset may be a listpack.
        as_listpacks = [
            self.settings.get(LIMITS["set"][0]) for item in items[:1] if item.type == "set"
        ]
        case = (tier, roomy, *compact, *as_listpacks)
        if case not in self._measured:
            self._measured[case] = self.tier(tier, items)
        return self._measured[case]

    def tier(self, tier: Tier, items: list[Item]) -> Cost:
        """The cost of the whole tier, were its sample stored as `items`."""
        if not tier.items:  # they all vanished, so the source's own figure is all that is known
            return Cost(tier.weight, 0, 0)
        cost = self.items(items)
        each = tier.keys / len(tier.items)
        sampled_ttls = sum(item.expires for item in tier.items)
        expiring = tier.expiring * cost.expiring / sampled_ttls if sampled_ttls else tier.expiring
        encodings = Counter({name: round(keys * each) for name, keys in cost.encodings.items()})
        # `own` is net of a flat amount for each entry in a table, which goes by number, not size.
        typical = self._flat(cost.keys, cost.expiring)
        scaled = self._flat(cost.keys * each, expiring)
        own = (cost.own + typical) * tier.scale - scaled
        return Cost(own, cost.keys * each, expiring, encodings)

    def items(self, items: list[Item]) -> Cost:
        if not items:
            return Cost()
        memory = measure_memory(self.server, lambda: self.store(items), len(items))
        expiring = sum(item.expires for item in items)
        first = self._first[("EX", TTL_SECONDS) if expiring else ()]
        own = memory.total - first - self._tables(len(items), expiring)
        return Cost(own, len(items), expiring, Counter(memory.encodings))

    def store(self, items: list[Item]) -> None:
        stream(self.server, (each for item in items for each in commands_for(item, self.settings)))

    def read_back(self, items: list[Item]) -> list[Item]:
        """Store the items, and ask the server what it holds under their names."""
        self.server.flushall()
        self.store(items)
        with self.server.pipeline(transaction=False) as pipe:
            for item in items:
                if item.type == "zset":
                    pipe.zrange(item.name, 0, -1, withscores=True)
                else:
                    command, *arguments = READ[item.type]
                    pipe.execute_command(command, item.name, *arguments)
            replies = pipe.execute()
        return [
            item._replace(value=dict(reply) if item.type == "zset" else reply)
            for item, reply in zip(items, replies, strict=True)
        ]

    def _tables(self, keys: float, expiring: float) -> float:
        counts = {"keys": round(keys), "expires": round(expiring)}
        return sum(on_one_server(self.program, kind, n) for kind, n in counts.items() if n)

    def _flat(self, keys: float, expiring: float) -> float:
        """The same, were the tables always full."""
        counts = {"keys": keys, "expires": expiring}
        fullest = {kind: growth_curve(self.program, kind)[-1] for kind in counts}
        return sum(counts[kind] * cost / entries for kind, (entries, cost) in fullest.items())


def commands_for(item: Item, settings: Mapping[str, str]) -> Iterator[Command]:
    """Store it as the source does."""
    name, value = item.name, item.value
    if item.type == "string" and item.encoding == "raw" and 0 < len(value) <= EMBEDDED:
        yield ("SETRANGE", name, 0, value)  # it was made by APPEND or SETBIT
    elif item.type == "string":
        yield ("SET", name, value.ljust(item.room))
    elif item.type == "list":
        yield from (("RPUSH", name, *batch) for batch in batched(value))
    elif item.type == "stream" and not value:
        yield ("XADD", name, "MAXLEN", 0, "*", "field", "value")
    elif item.type == "stream":
        yield from (("XADD", name, entry, *fields) for entry, fields in value.items())
    else:
        yield from _collection(item, settings)
    if item.fields_expire:
        yield ("HEXPIRE", name, TTL_SECONDS, "FIELDS", len(value), *value)
    if item.expires:
        yield ("EXPIRE", name, TTL_SECONDS)


def _collection(item: Item, settings: Mapping[str, str]) -> Iterator[Command]:
    too_long = b"x" * (int(settings.get(LIMITS[item.type][1], 0)) + 1) + b"\xff"
    rows: list[tuple[object, ...]]
    intruder: tuple[object, ...]
    if item.type == "set":
        add, remove, intruder = "SADD", "SREM", (too_long,)
        rows = [(member,) for member in item.value]
    elif item.type == "hash":
        add, remove, intruder = "HSET", "HDEL", (too_long, 1)
        rows = list(item.value.items())
    else:
        add, remove, intruder = "ZADD", "ZREM", (1, too_long)
        rows = [(score, member) for member, score in item.value.items()]
    # A key stays in the large encoding once it has been there, and so must a part of a large key.
    large = item.encoding in LARGE or (item.cut > 1 and not fits(needs(item), settings))
    if large and fits(needs(item._replace(cut=1)), settings):
        yield (add, item.name, *intruder, *rows.pop())
        yield (remove, item.name, too_long)
    yield from ((add, item.name, *flat(batch)) for batch in batched(rows))


def reloaded(items: list[Item]) -> list[Item]:
    """As after a restart, which stores each key in the best encoding that it fits."""
    return [item._replace(encoding="", room=0) for item in items]
