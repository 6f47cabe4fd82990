"""What each family takes today: its rebuild, held against the source's own figure."""

from dataclasses import dataclass

from keylab.auditing.families.sampling import Family, Tier
from keylab.auditing.memory.rebuilding import Rebuild, Rebuilder, Settings, above_noise
from keylab.auditing.sources.keys import Facts
from keylab.auditing.sources.releases import is_lean, same_release
from keylab.auditing.sources.weights import CONSUMER_BYTES, pending_bytes

# What MEMORY USAGE leaves out for a key, and for a TTL: on Redis 7.0, and on the lean releases.
UNREPORTED = {False: (16, 42), True: (16, 14)}
AGREEMENT = 0.25  # how far a rebuild may be from its source's figure, and still stand for it
NOISE = 0.02  # the error of MEMORY USAGE, which looks at only some of a key's members
LONG_LIST = 1_024  # bytes. Every release stores a longer list in the same way.


@dataclass(frozen=True)
class Size:
    """What a family takes."""

    tiers: dict[Tier, float]  # bytes, without pending entries
    rebuilt: dict[Tier, float]  # the bytes of each tier's rebuild, for those that could be read
    pending: float  # the bytes of streams' pending entries and consumers
    matches: bool  # whether a change to the rebuild shows what it would do to the source
    basis: str  # "rebuilt" or "reported"

    @property
    def bytes(self) -> float:
        return sum(self.tiers.values()) + self.pending


def size_of(family: Family, facts: Facts, rebuilder: Rebuilder, settings: Settings) -> Size:
    tiers = {tier: _reported(tier, facts) for tier in family.tiers}
    rebuilt, matches, basis = {}, True, "reported"
    is_same, kind = same_release(facts.version, rebuilder.version), family.id.type
    for tier in (tier for tier in family.tiers if tier.items):
        rebuild = rebuilder.as_stored(tier, tier.items, settings)
        if is_same or kind == "stream" or (kind == "list" and tier.weight / tier.keys > LONG_LIST):
            slack = _slack(tier, rebuild) if is_same and facts.kind == "server" else 0
            tiers[tier] = rebuilt[tier] = above_noise(rebuild.bytes + slack, tier.keys)
            # Where the source takes less than the rebuild, it has a setting that we don't know.
            agrees, basis = slack > -AGREEMENT * rebuild.bytes, "rebuilt"
        else:
            rebuilt[tier] = rebuild.bytes
            agrees = abs(rebuild.bytes / tiers[tier] - 1) < AGREEMENT
        matches &= agrees or tier.weight < 0.05 * family.whole.weight
    return Size(tiers, rebuilt, _pending(family, facts, rebuilder), matches, basis)


def _pending(family: Family, facts: Facts, rebuilder: Rebuilder) -> float:
    groups = [(t.scale, group) for t in family.tiers for item in t.items for group in item.groups]
    each: float = pending_bytes(facts.version)
    ids = max((group.sample for _, group in groups), key=len, default=[])
    if ids and same_release(facts.version, rebuilder.version):
        each = rebuilder.pending_entry(ids)
    return sum(
        scale * (group.consumers * CONSUMER_BYTES + group.pending * each) for scale, group in groups
    )


def _reported(tier: Tier, facts: Facts) -> float:
    if facts.kind == "dump":
        return tier.estimate
    per_key, per_ttl = UNREPORTED[is_lean(facts.version)]
    expiring = tier.where(lambda level: level.expires)
    return tier.estimate + per_key * tier.keys + per_ttl * expiring.keys


def _slack(tier: Tier, rebuild: Rebuild) -> float:
    """How much more MEMORY USAGE gives at the source than for the rebuild.

    A table may be half-way through a rehash or as large as it once was, and a string may have room.
    """
    believed = sum(item.weight for item in tier.items if not item.misjudged)
    slack = (believed - rebuild.usage) * tier.scale
    return slack if abs(slack) > NOISE * rebuild.bytes else 0
