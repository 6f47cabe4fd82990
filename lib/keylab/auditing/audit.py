"""Source, census, families, samples, today's cost, changes: the audit from end to end."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import redis

from keylab import units
from keylab.auditing.census import Census, FamilyId
from keylab.auditing.dumps import Dump
from keylab.auditing.findings import Audit
from keylab.auditing.frameworks import owner_of
from keylab.auditing.keys import REBUILT, Facts, Source
from keylab.auditing.keyspace import Cost, Keyspace, keyspace_of
from keylab.auditing.live import UNREADABLE, Live, from_url
from keylab.auditing.patterns import from_user
from keylab.auditing.pricing import Scales
from keylab.auditing.records import FamilyRow, Setup
from keylab.auditing.sampling import Family, sample
from keylab.auditing.savings import Adviser
from keylab.auditing.settings import ENCODING, evident, relevant
from keylab.lab.growth import growth_curve
from keylab.lab.machine import origin
from keylab.lab.progress import progress_bar
from keylab.servers.processes import Binary, find_binary
from keylab.servers.single import server

SKIPPED = "(streams and module values)"


def audit(
    source: str | os.PathLike[str] | redis.Redis | redis.RedisCluster,
    *,
    config: Mapping[str, Any] | None = None,
    patterns: Iterable[str] = (),
    rate: int | str | None = None,
    binary: Binary = None,
) -> Audit:
    """Find what uses a Redis's memory, and measure what each change would save. It only reads.

    `source` is a dump's path, a URL or a client. `config` holds the source's redis.conf settings,
    where it cannot tell them. `patterns` are tried before those that keylab finds. `rate` caps the
    commands sent each second. `binary` is the server program that the figures are measured on.
    """
    census, program = Census(from_user(patterns)), find_binary(binary)
    per_second = None if rate is None else units.parse_count(rate)
    given = relevant(config or {})
    with server(binary=program) as lab, closing(progress_bar(100)) as bar, _no_collecting():
        scales = Scales(lab, program)
        scales.configure(given)  # a bad value is refused before the long part
        with closing(_open(source, per_second, program)) as opened, ThreadPoolExecutor(1) as aside:
            aside.submit(growth_curve, program, "expires")  # it is cached for the pricing
            census.take(opened, _stage(bar, "counting keys", 55))
            families = sample(census, opened, _stage(bar, "reading a sample", 10))
        facts = opened.facts
        if ignored := len(config or {}) - len(given):
            facts.notes.append(f"{ignored} of the given settings do not bear on what data costs.")
        setup = _set_up(scales, facts, facts.settings | given, families)
        with keyspace_of(census, facts, program) as keyspace:
            rebuilt = [family for family in families if family.id.type in REBUILT]
            tiers = _price(scales, facts, rebuilt, _stage(bar, "pricing", 10))
            today = {family: sum(costs, Cost()) for family, costs in tiers.items()}
            adviser = Adviser(scales, keyspace, facts, today)
            advice = adviser.advise(rebuilt, _stage(bar, "trying changes", 24))
            rows = [_row(each, tiers[each.id], keyspace, advice.saved[each.id]) for each in rebuilt]
    rows += [_reported_row(family) for family in families if family.id not in tiers]
    rows += [FamilyRow(SKIPPED, db, "unknown", keys) for db, keys in facts.skipped.items()]
    rows.sort(key=lambda row: (-(row.bytes or 0), row.pattern, row.db, row.type))
    return Audit(
        setup,
        census.patterns,
        rows,
        advice.savings,
        advice.config,
        advice.config_saving,
        advice.total_saving,
        facts.notes,
    )


def _stage(bar: Any, name: str, percent: int) -> Callable[[float], object]:
    """What to tell the share of the stage that has just been done."""
    bar.set_description(name)
    return lambda share: bar.update(percent * share)


def _price(
    scales: Scales, facts: Facts, families: list[Family], done: Callable[[float], object]
) -> dict[FamilyId, list[Cost]]:
    same_release = facts.version.rpartition(".")[0] == scales.version.rpartition(".")[0]
    costs = {}
    for family in families:
        costs[family.id] = [scales.today(tier, same_release) for tier in family.tiers]
        done(1 / len(families))
    return costs


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Millions of small records with no cycles among them would keep the collector busy."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _open(source: object, rate: int | None, program: str) -> Source:
    if isinstance(source, redis.Redis | redis.RedisCluster):
        return Live(source, rate)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"audit takes a dump's path, a URL or a redis-py client, not {type(source)}"
        )
    text = os.fspath(source)
    if not os.path.exists(text) and ("@" in text or ":/" in text):  # noqa: PTH110
        return Live(from_url(text), rate)  # also a mistyped URL, which no error may quote
    return Dump(text, program)


def _row(family: Family, costs: list[Cost], keyspace: Keyspace, saved: float) -> FamilyRow:
    sizes = [cost.own + keyspace.share(family.id.db, cost) for cost in costs]
    encodings = sum(costs, Cost()).encodings
    largest = family.largest
    has_members = largest is not None and largest.type != "string"
    return FamilyRow(
        *family.id,
        keys=family.keys,
        bytes=round(sum(sizes)),
        bytes_after=max(round(sum(sizes) - saved), 0),
        encodings=", ".join(name for name, _ in encodings.most_common()),
        ttl_share=family.expiring / family.keys,
        largest_bytes=round(family.heaviest.weight * sizes[-1] / family.tiers[-1].weight),
        largest_members=len(largest.value) * largest.cut if largest and has_members else None,
        owner=owner_of(family),
        basis="rebuilt",
    )


def _reported_row(family: Family) -> FamilyRow:
    """A module's values cannot be rebuilt, so they stand at the source's MEMORY USAGE."""
    if family.id.type == UNREADABLE:
        return FamilyRow(*family.id, keys=family.keys)
    return FamilyRow(
        *family.id,
        keys=family.keys,
        bytes=family.weight,
        bytes_after=family.weight,
        ttl_share=family.expiring / family.keys,
        largest_bytes=family.heaviest.weight,
        basis="reported",
    )


def _set_up(scales: Scales, facts: Facts, known: dict[str, str], families: list[Family]) -> Setup:
    """Make the lab as like the source as is known, and say where it is not."""
    assumed = {name: value for name, value in scales.defaults.items() if name not in known}
    scales.configure(evident((item for each in families for item in each.items), assumed) | known)
    settings = {name: value for name, value in scales.settings.items() if name in ENCODING}
    allocator = scales.server.info("memory")["mem_allocator"]
    if facts.allocator and facts.allocator.split("-")[0] != allocator.split("-")[0]:
        facts.notes.append(
            f"The source allocates with {facts.allocator}, and the figures are for {allocator}."
        )
    here = origin({})
    return Setup(
        source=facts.kind,
        source_version=facts.version,
        nodes=facts.nodes,
        used_memory=facts.used_memory,
        not_data=facts.not_data,
        settings=dict(sorted(settings.items())),
        assumed=sorted(assumed),
        measured_on=scales.version,
        cpu=here["cpu"],
        date=here["date"],
        keylab=here["keylab"],
    )
