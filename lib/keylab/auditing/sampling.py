"""Choose the keys that stand for each family, and read their values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from keylab.auditing.census import KEPT, Census, FamilyId, Level, Stratum
from keylab.auditing.keys import MOST_BYTES, REBUILT, Item, Key, Source
from keylab.auditing.settings import needs

MOST_KEYS, LEAST_KEYS = 1_200, 24  # sampled from one tier
STRING_BYTES, COLLECTION_BYTES, MOST_TIER_BYTES = 1_000_000, 400_000, 6_000_000
FULL_SHARE = 0.05  # a tier with less of the whole gets a smaller sample
LEAST_SHARE = 0.02  # of its family, for a tier to be measured by itself
SPARES, SPARE_BYTES = 1_000, 1_000_000


@dataclass(eq=False)
class Tier:
    """Keys of one family within a few times each other's size, sampled at one rate.

    Sizes are heavy-tailed. The few large keys get tiers of their own, and are then all taken.
    """

    keys: int
    expiring: int
    weight: int
    chosen: list[Key]
    items: list[Item] = field(default_factory=list)
    sampled_weight: float = 0

    @property
    def scale(self) -> float:
        return self.weight / self.sampled_weight

    @cached_property
    def needs(self) -> list[dict[str, int]]:
        """For each item, the least limits under which it is compact."""
        return list(map(needs, self.items))


@dataclass
class Family:
    id: FamilyId
    tiers: list[Tier]
    heaviest: Key
    spare_keys: list[Key]
    spares: list[Item] = field(default_factory=list)  # for a change to learn on
    largest: Item | None = None

    @property
    def keys(self) -> int:
        return sum(tier.keys for tier in self.tiers)

    @property
    def expiring(self) -> int:
        return sum(tier.expiring for tier in self.tiers)

    @property
    def weight(self) -> int:
        return sum(tier.weight for tier in self.tiers)

    @property
    def items(self) -> list[Item]:
        return [item for tier in self.tiers for item in tier.items]


def sample(census: Census, source: Source, read: Callable[[float], object]) -> list[Family]:
    """`read` is told what share of the work each value was."""
    counted = census.families()
    whole = sum(stratum.weight for strata in counted.values() for _, stratum in strata)
    families = [_family(family, strata, whole) for family, strata in counted.items()]
    counted.clear()
    census.forget_names()
    wanted: set[Key] = set()
    for family in families:
        if family.id.type in REBUILT:
            wanted.update([family.heaviest, *family.spare_keys], *(t.chosen for t in family.tiers))
    items = {}
    for key, item in source.read(list(wanted)):
        items[key] = item
        read(1 / len(wanted))
    for family in families:
        family.largest = items.get(family.heaviest)
        family.spares = [items[key] for key in family.spare_keys if key in items]
        for tier in family.tiers:
            # Nodes of a cluster hold different names, except while a slot moves.
            found = {key.name: key for key in tier.chosen if key in items}.values()
            tier.items = [items[key] for key in found]
            tier.sampled_weight = sum(key.weight / items[key].cut for key in found)
    return families


def _family(family: FamilyId, strata: list[tuple[Level, Stratum]], whole: int) -> Family:
    strata = sorted(strata, key=lambda each: each[0])
    least = max(LEAST_SHARE * sum(stratum.weight for _, stratum in strata), whole / 2_000)
    groups: list[list[tuple[Level, Stratum]]] = [[]]
    for _, alike in groupby(strata, key=lambda each: each[0][0] // 8):  # two doublings of size
        if sum(stratum.weight for _, stratum in groups[-1]) >= least:
            groups.append([])
        groups[-1] += alike
    tiers = [_tier(group, family.type, whole) for group in groups]
    heaviest = max((stratum for _, stratum in strata), key=lambda each: each.top_weight).heaviest
    assert heaviest
    family_keys, weight = sum(t.keys for t in tiers), sum(t.weight for t in tiers)
    spares: list[Key] = []
    if (
        weight > whole / 200
        and weight / family_keys > 100
        and family.type in ("string", "list", "hash")
    ):
        # Few of a large family's keys would be learnt on, so none of its sample may be.
        chosen = {key for tier in tiers for key in tier.chosen} if family_keys > KEPT else set()
        others = [
            replace(stratum, kept=[key for key in stratum.kept if key not in chosen])
            for _, stratum in strata
        ]
        count = min(SPARES, SPARE_BYTES * family_keys // weight)
        spares = _spread([stratum for stratum in others if stratum.kept], count, 0.1)
    return Family(family, tiers, heaviest, spares)


def _tier(strata: list[tuple[Level, Stratum]], kind: str, whole: int) -> Tier:
    keys = sum(stratum.keys for _, stratum in strata)
    expiring = sum(stratum.keys for (_, expires), stratum in strata if expires)
    weight = sum(stratum.weight for _, stratum in strata)
    each = min(weight / keys, MOST_BYTES)
    budget = STRING_BYTES if kind == "string" else COLLECTION_BYTES
    count = min(MOST_KEYS, max(budget / each, min(LEAST_KEYS, MOST_TIER_BYTES / each)))
    count *= min(weight / whole / FULL_SHARE, 1) ** 0.5
    ordered = [stratum for _, stratum in sorted(strata, key=lambda each: each[0][::-1])]
    return Tier(keys, expiring, weight, _spread(ordered, max(round(count), 4), 0.5))


def _spread(strata: list[Stratum], count: int, offset: float) -> list[Key]:
    """Keys at even steps through the strata in turn, and by weight within each."""
    step = max(sum(stratum.keys for stratum in strata) / max(count, 1), 1)
    chosen, at = [], offset * step
    for stratum in strata:
        kept = sorted(stratum.kept, key=lambda key: key.weight)
        while at < stratum.keys:
            chosen.append(kept[int(at * len(kept) / stratum.keys)])
            at += step
        at -= stratum.keys
    return list(dict.fromkeys(chosen))
