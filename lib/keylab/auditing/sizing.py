"""What each family takes today: its rebuild, held against the source's own figure."""

from collections import Counter
from dataclasses import dataclass, field

from keylab.auditing.keys import COMPACT, REBUILT, Facts
from keylab.auditing.pricing import LEAST_KEY_BYTES, Pricer
from keylab.auditing.sampling import Family, Tier
from keylab.auditing.weights import CONSUMER_BYTES, pending_bytes

# What MEMORY USAGE leaves out for a key, and for a TTL: on Redis 7.0, and on the lean releases.
UNREPORTED = {False: (16, 42), True: (16, 14)}
AGREEMENT = 0.25  # how far a rebuild may be from its source's figure, and still stand for it
NOISE = 0.02  # of MEMORY USAGE, which looks at only some of a key's members
LONG_LIST = 1_024  # bytes, from which every release stores a list alike


@dataclass
class Size:
    """Of a family."""

    tiers: dict[Tier, float] = field(default_factory=dict)  # bytes, without pending entries
    rebuilt: dict[Tier, float] = field(default_factory=dict)  # of the tiers that could be read
    encodings: Counter[str] = field(default_factory=Counter)
    pending: float = 0  # bytes of streams' pending entries
    matches: bool = True  # whether a change to the rebuild shows what it would do to the source
    basis: str = "reported"

    @property
    def bytes(self) -> float:
        return sum(self.tiers.values()) + self.pending


def size_of(family: Family, facts: Facts, pricer: Pricer) -> Size:
    size, kind = Size(), family.id.type
    same_release = facts.has_release_of(pricer.version)
    for tier in family.tiers:
        size.tiers[tier] = reported = _reported(tier, facts)
        if kind not in REBUILT or not tier.items:
            continue
        rebuilt = pricer.as_stored(tier, restarted=False)
        size.encodings.update(item.encoding for item in tier.items if item.encoding)
        is_long = tier.weight / tier.keys > LONG_LIST
        if same_release or kind == "stream" or (kind == "list" and is_long):
            slack = _slack(tier, pricer, rebuilt) if same_release and facts.kind == "server" else 0
            slack = max(slack, LEAST_KEY_BYTES * tier.keys - rebuilt)
            size.tiers[tier], size.basis = rebuilt + slack, "rebuilt"
            # Where the source takes less than the rebuild, it has a setting that we don't know.
            agrees = slack > -AGREEMENT * rebuilt
            rebuilt += slack
        else:
            agrees = abs(rebuilt / reported - 1) < AGREEMENT and _encoded_alike(tier, pricer)
        size.matches &= agrees or tier.weight < 0.05 * family.whole.weight
        size.rebuilt[tier] = rebuilt
    groups = [
        (tier.scale, group) for tier in size.rebuilt for item in tier.items for group in item.groups
    ]
    size.pending = sum(scale * group.consumers for scale, group in groups) * CONSUMER_BYTES
    if ids := max(([each for each, _ in group.sample] for _, group in groups), key=len, default=[]):
        entries = sum(scale * group.pending for scale, group in groups)
        size.pending += entries * (
            pricer.pending_entry(ids) if same_release else pending_bytes(facts)
        )
    return size


def _reported(tier: Tier, facts: Facts) -> float:
    if facts.kind == "dump":
        return tier.estimate
    per_key, per_ttl = UNREPORTED[facts.is_lean]
    return tier.estimate + per_key * tier.keys + per_ttl * tier.expiring


def _slack(tier: Tier, pricer: Pricer, rebuilt: float) -> float:
    """What the source's MEMORY USAGE has over the rebuild's, which was stored last.

    A table may be half-way through a rehash or as large as it once was, and a string may have room.
    """
    believed = [item for item in tier.items if not item.misjudged]
    slack = (sum(item.weight for item in believed) - pricer.usage(believed)) * tier.scale
    return slack if abs(slack) > NOISE * rebuilt else 0


def _encoded_alike(tier: Tier, pricer: Pricer) -> bool:
    if any(item.expiring_fields for item in tier.items) and not pricer.has_field_ttls:
        return False
    if not all(item.encoding for item in tier.items):  # the source can't say
        return True
    theirs = sum(item.encoding in COMPACT for item in tier.items)
    return abs(theirs - sum(pricer.encodings[name] for name in COMPACT)) <= len(tier.items) / 20
