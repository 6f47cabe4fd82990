"""Choose the keys that stand for each family, and read their values."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from keylab.auditing.census import FamilyId, Level, Stratum
from keylab.auditing.keys import REBUILT, Item, Key, Source
from keylab.auditing.libraries import Library, library_of
from keylab.auditing.patterns import OTHER
from keylab.auditing.settings import needs
from keylab.auditing.weights import MOST_BYTES
from keylab.auditing.words import CACHE_WORDS, words_in

MOST_KEYS, LEAST_KEYS = 1_200, 24  # sampled from one tier
STRING_BYTES, COLLECTION_BYTES, MOST_TIER_BYTES = 1_000_000, 400_000, 6_000_000
FULL_SHARE = 0.05  # a tier with less of the whole gets a smaller sample
LEAST_SHARE = 0.02  # of its family, for a tier to be measured by itself
WIDER_KEYS, WIDER_BYTES = 3_000, 30_000_000


@dataclass(eq=False)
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
    def expiring(self) -> int:
        return sum(stratum.keys for level, stratum in self.strata.items() if level.expires)

    @property
    def weight(self) -> int:
        return sum(stratum.weight for stratum in self.strata.values())

    @property
    def wider_sample_size(self) -> int:
        """For what is looked at once and not kept."""
        return max(min(WIDER_KEYS, WIDER_BYTES * self.keys // self.weight), self.sample_size)

    @property
    def scale(self) -> float:
        """How many times its sample the whole tier is."""
        return self.weight / sum(item.weight for item in self.items)

    @property
    def estimate(self) -> float:
        """Its weight, put right for the keys whose members the source misjudged."""
        if not self.items:
            return self.weight
        return self.scale * sum(item.size for item in self.items)

    @cached_property
    def needs(self) -> list[dict[str, int]]:
        """For each item, the least limits under which it is compact."""
        return list(map(needs, self.items))

    def spread(self, count: int) -> list[Key]:
        """Keys at even steps through the strata in turn, and by weight within each."""
        levels = sorted(self.strata, key=lambda level: level[::-1])
        strata = [self.strata[level] for level in levels if self.reads_resting or not level.resting]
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


@dataclass(eq=False)
class Family:
    id: FamilyId
    tiers: list[Tier]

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

    @cached_property
    def library(self) -> Library | None:
        if self.id.pattern == OTHER:
            return None
        return library_of(self.items or [Item(self.heaviest.name, self.id.type, [])])

    @property
    def is_cache(self) -> bool:
        """Whether its keys are a cache, sessions or replies, going by their library or name."""
        if self.library:
            return self.library.holds == "cache"
        words = words_in(self.id.pattern)
        # A reply to a request has a random id. A numbered one is somebody's post.
        return not CACHE_WORDS.isdisjoint(words) or (
            "reply" in words and "<n>" not in self.id.pattern
        )

    def read(self, source: Source) -> None:
        """Resting keys are read only where the evidence is their values, not their idle times."""
        self.tiers = [read_sample(tier, source) for tier in self.tiers]
        has_jobs = self.library and self.library.jobs
        may_go_idle = self.is_cache or not self.items or 0 < self.whole.expiring < self.whole.keys
        has_ages = self.id.type in ("set", "zset", "stream") and not may_go_idle
        if (has_jobs or has_ages) and any(level.resting for level in self.whole.strata):
            self.tiers = [read_sample(replace(t, reads_resting=True), source) for t in self.tiers]


def families_from(counted: dict[FamilyId, dict[Level, Stratum]]) -> list[Family]:
    whole = sum(stratum.weight for strata in counted.values() for stratum in strata.values())
    return [Family(each, _tiers(counted[each], each.type, whole)) for each in sorted(counted)]


def read_sample(tier: Tier, source: Source, effort: int = 1) -> Tier:
    keys = [key for key in tier.spread(tier.sample_size * effort) if key.type in REBUILT]
    return replace(tier, items=list(source.read(keys, effort)))


def _tiers(strata: dict[Level, Stratum], kind: str, whole: int) -> list[Tier]:
    least = max(LEAST_SHARE * Tier(strata).weight, whole / 2_000)
    tiers = [Tier({})]
    for _, levels in groupby(sorted(strata), key=lambda level: level.size_class // 8):
        if tiers[-1].weight >= least:
            tiers.append(Tier({}))
        tiers[-1].strata |= {level: strata[level] for level in levels}
    for tier in tiers:
        each = min(tier.weight / tier.keys, MOST_BYTES)
        budget = STRING_BYTES if kind == "string" else COLLECTION_BYTES
        count = min(MOST_KEYS, max(budget / each, min(LEAST_KEYS, MOST_TIER_BYTES / each)))
        tier.sample_size = max(round(count * min(tier.weight / whole / FULL_SHARE, 1) ** 0.5), 4)
    return tiers
