"""What a higher encoding limit costs in server time, on a key that it would make compact."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from keylab.auditing.keys import Item
from keylab.auditing.pricing import commands_for
from keylab.lab.bench import Operation, bench
from keylab.lab.loading import stream
from keylab.layout import Client, flat

# A write finds its member as a read does, and then moves the rest, so it is the slower.
WRITES = {"hash": "HSET", "zset": "ZADD", "set": "SREM and SADD"}
CALLS, ROUNDS = 120, 5
STRIDE = 7_919  # a prime, so that the calls spread over the members


class Slowdown(NamedTuple):
    command: str
    members: int
    before_us: float
    after_us: float

    @property
    def added_us(self) -> float:
        return self.after_us - self.before_us


def slowdown(
    item: Item, today: Mapping[str, str], raised: Mapping[str, str], program: str
) -> Slowdown:
    item = item._replace(name=b"key", encoding="", cut=1)
    layouts = {
        "before": partial(_stored, item, today),
        "after": partial(_stored, item, {**today, **raised}),
    }
    result = bench(layouts, [CALLS], binary=program, rounds=ROUNDS)
    before, after = (result.value(name, "call", "server_us") for name in layouts)
    return Slowdown(WRITES[item.type], len(item.value), before, after)


def _stored(item: Item, settings: Mapping[str, str], r: Client, _: int) -> Operation:
    limits = {name: value for name, value in settings.items() if name.startswith(item.type)}
    r.config_set(*flat(limits.items()))
    stream(r, commands_for(item, settings))
    members = list(item.value)

    def write(i: int) -> Any:
        member = members[i * STRIDE % len(members)]
        if item.type == "hash":
            return r.hset(item.name, member, item.value[member])
        if item.type == "zset":
            return r.zadd(item.name, {member: item.value[members[i % len(members)]]})
        return r.srem(item.name, member), r.sadd(item.name, member)

    return write
