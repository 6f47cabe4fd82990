"""Seeded keyspaces of mixed types, skews and settings, and the audit's error on each family."""

import json
import random
from functools import partial

import keylab
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import measure_stages
from keylab.layout import batched, flat
from keylab.servers.single import has_command
from tests.benchmarks.audit_keyspace import DAY, WORDS

SETTINGS = {
    "hash-max-listpack-entries": [128, 512],
    "hash-max-listpack-value": [64, 64, 256],
    "zset-max-listpack-entries": [64, 128],
    "set-max-intset-entries": [512, 4_096],
    "list-compress-depth": [0, 0, 1],
    "list-max-listpack-size": [-2, -2, 128],
}
KINDS = ["string", "list", "set", "zset", "hash", "stream"]
ADD = {"list": "RPUSH", "set": "SADD", "zset": "ZADD", "hash": "HSET"}


def family(dice, kind, members, field_ttls):
    """A description, and the commands that write about so many members in all."""
    texts = {
        "integers": lambda at: str(dice.randrange(10**7)),
        "short": lambda at: dice.randbytes(5).hex(),
        "prose": lambda at: json.dumps(dice.choices(WORDS, k=dice.randint(5, 25))) + str(at),
        "growing": lambda at: dice.randbytes(5 + int(150 * at)).hex(),
        "a few huge": lambda at: dice.randbytes(60_000 if dice.random() < 0.001 else 9).hex(),
    }
    lengths = {
        "tiny": lambda: dice.randint(1, 6),
        "near the limits": lambda: dice.randint(50, 700),
        "heavy-tailed": lambda: min(int(3 * dice.paretovariate(0.8)), members // 2),
        "one key": lambda: members,
    }
    text, length = dice.choice(list(texts)), dice.choice(list(lengths))
    if kind == "string" or (kind, length) == ("stream", "tiny"):
        members //= 2 if kind == "string" else 20
    expiring, extra = dice.choice([0, 0.5, 1]), dice.random() < 0.5
    commands, written = [], 0
    while written < members:
        name, count = f"{kind}:{written}", 1 if kind == "string" else lengths[length]()
        values = [texts[text](at / count) for at in range(count)]
        written += count
        if kind == "string":
            commands.append(("SET", name, values[0]))
        elif kind == "stream":
            commands += [("XADD", name, f"{7 * n + 1}-0", "v", v) for n, v in enumerate(values)]
            if extra:
                commands.append(("XGROUP", "CREATE", name, "g", 0))
                commands.append(("XREADGROUP", "GROUP", "g", "c", "STREAMS", name, ">"))
        else:
            rows = enumerate(values) if kind in ("hash", "zset") else zip(values, strict=True)
            commands += [(ADD[kind], name, *flat(batch)) for batch in batched(rows, 100)]
            if kind == "hash" and extra and field_ttls:
                commands.append(("HEXPIRE", name, DAY, "FIELDS", count, *range(count)))
        if dice.random() < expiring:
            commands.append(("EXPIRE", name, DAY))
    return f"{kind}, {text}, {length}{', extra' if extra else ''}", commands


def errors(seed, members, source_program=None):
    """For each source and family, the audit's figure over what a direct load took.

    Each family has a database of its own, so that it shares no table with another.
    """
    dice = random.Random(seed)
    config = {name: dice.choice(values) for name, values in SETTINGS.items()}
    with keylab.server(config, source_program) as r:
        families = [family(dice, kind, members, has_command(r, "hexpire")) for kind in KINDS]
        loads = [
            partial(stream, r, [("SELECT", db), *commands])
            for db, (_, commands) in enumerate(families)
        ]
        totals = [0, *(memory.total for memory in measure_stages(r, loads, 1))]
        r.save()
        audits = {
            "live": keylab.audit(r),
            "dump": keylab.audit(r.process.folder / "dump.rdb", config=config),
        }
    for source, found in audits.items():
        rows = found.families.set_index("db")
        saved = found.savings.groupby("db").bytes_saved.max()
        assert (rows.bytes_after > 0).all() and all(
            saved[db] < rows.bytes[db] for db in saved.index
        )
        for db, (description, _) in enumerate(families):
            yield source, description, rows.bytes[db] / (totals[db + 1] - totals[db])
