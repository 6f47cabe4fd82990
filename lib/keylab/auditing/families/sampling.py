"""Choose the keys that stand for each family, and read their values."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from keylab.auditing.families import streams
from keylab.auditing.families.census import Census, FamilyId, Level, Stratum
from keylab.auditing.families.job_records import JobRecord
from keylab.auditing.families.libraries import Library, library_of
from keylab.auditing.families.patterns import OTHER
from keylab.auditing.sources.keys import REBUILT, Item, Key, Source
from keylab.auditing.sources.settings import needs
from keylab.auditing.sources.weights import MOST_BYTES

T = TypeVar("T")

MOST_KEYS, LEAST_KEYS = 1_200, 24  # sampled from one tier
STRING_BYTES, COLLECTION_BYTES, MOST_TIER_BYTES = 1_000_000, 400_000, 6_000_000
FULL_SHARE = 0.05  # a tier with less of the whole gets a smaller sample
LEAST_SHARE = 0.02  # of its family, for a tier to be measured by itself
WIDER_KEYS, WIDER_BYTES = 3_000, 30_000_000  # of one tier, that a survey reads


class Sampled(NamedTuple, Generic[T]):
    """What was found in a sampled key, and how much of its family that key stands for."""

    found: T
    keys: float
    share: float  # of the family's bytes


@dataclass(frozen=True, eq=False)
class Tier:
    """Keys of one family within a few times each other's size, sampled at one rate.

    Sizes are heavy-tailed. The few large keys get tiers of their own, and more of them are taken.
    """

    strata: dict[Level, Stratum]
    sample_size: int = 0
    reads_resting: bool = False
    items: list[Item] = field(default_factory=list)

    @property
    def db(self) -> int:
        return next(iter(self.strata.values())).heaviest.place.db

    @property
    def keys(self) -> int:
        return sum(stratum.keys for stratum in self.strata.values())

    @property
    def weight(self) -> int:
        return sum(stratum.weight for stratum in self.strata.values())

    @property
    def readable(self) -> "Tier":
        """Those of its keys that may be sampled."""
        return self.where(lambda level: self.reads_resting or not level.resting)

    @property
    def scale(self) -> float:
        """How many times its sample the whole tier is."""
        return self.weight / sum(item.weight for item in self.items)

    @property
    def estimate(self) -> float:
        """Its weight, corrected where MEMORY USAGE looked at members that were not typical."""
        return self.scale * sum(item.size for item in self.items) if self.items else self.weight

    @cached_property
    def needs(self) -> list[dict[str, int]]:
        """For each item, the least limits under which it is compact."""
        return list(map(needs, self.items))

    def where(self, holds: Callable[[Level], bool]) -> "Tier":
        return Tier({level: stratum for level, stratum in self.strata.items() if holds(level)})

    def spread(self, count: int) -> list[Key]:
        """Keys at even steps through the strata in turn, and by weight within each."""
        levels = sorted(self.readable.strata, key=lambda level: level[::-1])
        strata = [self.strata[level] for level in levels]
        step = max(sum(stratum.keys for stratum in strata) / count, 1)
        chosen, at = {}, step / 2
        for stratum in strata:
            kept = sorted(stratum.kept, key=attrgetter("weight", "name"))
            while at < stratum.keys:
                key = kept[int(at * len(kept) / stratum.keys)]
                chosen[key.name] = key  # two nodes have the same name while its slot moves
                at += step
            at -= stratum.keys
        return list(chosen.values())


@dataclass(frozen=True, eq=False)
class Family:
    id: FamilyId
    tiers: list[Tier]
    library: Library | None = None

    @cached_property
    def whole(self) -> Tier:
        """All of its keys as one tier, for their totals."""
        return Tier({level: each for tier in self.tiers for level, each in tier.strata.items()})

    @property
    def heaviest(self) -> Key:
        return max((each.heaviest for each in self.whole.strata.values()), key=attrgetter("weight"))

    @property
    def items(self) -> list[Item]:
        return [item for tier in self.tiers for item in tier.items]

    @property
    def expiring(self) -> Tier:
        return self.whole.where(attrgetter("expires"))

    @property
    def is_queue(self) -> bool:
        return bool(self.library and self.library.is_queue)

    @cached_property
    def pending_entries(self) -> tuple[float, float]:
        """How many entries its groups have not acknowledged, and how many of those are gone."""
        sample = self.survey(lambda item: item)
        groups = [(keys, stream, group) for stream, keys, _ in sample for group in stream.groups]
        return (
            sum(keys * group.pending for keys, _, group in groups),
            sum(keys * streams.gone(stream, group) for keys, stream, group in groups),
        )

    def job_in(self, item: Item) -> JobRecord | None:
        """What its library records in this key, if that is a job and its times can be read."""
        with suppress(ValueError):
            return self.library.job(item) if self.library and self.library.job else None
        return None

    def survey(
        self, look: Callable[[Item], T], source: Source | None = None
    ) -> Iterator[Sampled[T]]:
        """Look at each sampled key. The shares leave out the keys that may not be read.

        Given the source, it reads more keys than were priced: keys of one size can be of any age.
        """
        for tier in filter(attrgetter("items"), self.tiers):
            wider = min(tier.keys, WIDER_KEYS, WIDER_BYTES * tier.keys // tier.weight)
            items = (
                source.read(tier.spread(wider))
                if source and wider > len(tier.items)
                else tier.items
            )
            seen = [(look(item), item.weight) for item in items]
            scale = tier.readable.weight / max(sum(weight for _, weight in seen), 1)
            for found, weight in seen:
                yield Sampled(found, scale, scale * weight / self.whole.weight)


def sample_families(census: Census, source: Source) -> list[Family]:
    """Each family, with a sample of its values and the library that wrote it."""
    counted = census.families()
    whole = sum(stratum.weight for strata in counted.values() for stratum in strata.values())
    families = [
        _sampled(each, _tiers(counted[each], each.type, whole), source) for each in sorted(counted)
    ]
    return [_read_if_a_queue(family, source) for family in _with_queues_named(families)]


def _sampled(identity: FamilyId, tiers: list[Tier], source: Source) -> Family:
    family = Family(identity, [read_sample(tier, source) for tier in tiers])
    looks = family.items or [Item(family.heaviest.name, identity.type, [])]
    return family if identity.pattern == OTHER else replace(family, library=library_of(looks))


def _with_queues_named(families: list[Family]) -> Iterator[Family]:
    """Only its jobs give away a queue with a custom prefix. Its other keys share that prefix."""
    queues = {}
    for family in families:
        job = family.job_in(family.items[0]) if family.items else None
        if job and job.queue:
            parts = family.id.pattern.split(":")[: job.queue.count(b":") + 1]
            queues[":".join([*parts, ""])] = family.library
    for family in families:
        owners = (queues[prefix] for prefix in queues if family.id.pattern.startswith(prefix))
        yield replace(family, library=family.library or next(owners, None))


def _read_if_a_queue(family: Family, source: Source) -> Family:
    """A queue's own records say more than its idle times, so even its resting keys are read."""
    if not family.is_queue or not any(level.resting for level in family.whole.strata):
        return family
    tiers = [read_sample(replace(tier, reads_resting=True), source) for tier in family.tiers]
    return replace(family, tiers=tiers)


def read_sample(tier: Tier, source: Source, effort: int = 1) -> Tier:
    keys = [key for key in tier.spread(tier.sample_size * effort) if key.type in REBUILT]
    return replace(tier, items=list(source.read(keys, effort)))


def _tiers(strata: dict[Level, Stratum], kind: str, whole: int) -> list[Tier]:
    least = max(LEAST_SHARE * Tier(strata).weight, whole / 2_000)
    groups: list[dict[Level, Stratum]] = [{}]
    for _, levels in groupby(sorted(strata), key=lambda level: level.size_class // 8):
        if Tier(groups[-1]).weight >= least:
            groups.append({})
        groups[-1] |= {level: strata[level] for level in levels}
    return [Tier(group, _sample_size(Tier(group), kind, whole)) for group in groups]


def _sample_size(tier: Tier, kind: str, whole: int) -> int:
    each = min(tier.weight / tier.keys, MOST_BYTES)
    budget = STRING_BYTES if kind == "string" else COLLECTION_BYTES
    count = min(MOST_KEYS, max(budget / each, min(LEAST_KEYS, MOST_TIER_BYTES / each)))
    return max(round(count * math.sqrt(min(tier.weight / whole / FULL_SHARE, 1))), 4)


def weighted_median(weighed: list[tuple[float, float]]) -> float:
    """Of pairs of a value and its weight, the value that half of the weight lies at or below."""
    values, weights = zip(*sorted(weighed), strict=True)
    totals = list(accumulate(weights))
    return float(values[bisect_left(totals, totals[-1] / 2)])
