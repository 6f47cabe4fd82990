"""Count and price every family of a source, and hold the sum against the source's own total."""

from dataclasses import dataclass, replace

from keylab.auditing.families.census import Census
from keylab.auditing.families.sampling import Family, read_sample, sample_families
from keylab.auditing.memory.rebuilding import Rebuilder, Settings
from keylab.auditing.memory.sizes import Size, size_of
from keylab.auditing.records import unexplained
from keylab.auditing.sources.keys import Source
from keylab.auditing.sources.releases import same_release
from keylab.auditing.sources.settings import COMPRESS_DEPTH, EVICTION, POLICY, evident

FURTHER = 8  # times as much is read of large keys, if the total is not explained
LARGE_KEY = 8_192  # bytes
UNPRICED = {
    "unreadable": "this user may not read these keys, so they are only counted.",
    "module": "a dump does not say what a module's values take. Audit the running server.",
}


@dataclass(frozen=True)
class Account:
    """Where a source's memory is. Every later stage starts from this."""

    source: Source
    census: Census
    rebuilder: Rebuilder
    families: list[Family]
    sizes: dict[Family, Size]  # of the families that can be priced
    settings: dict[str, str]
    assumed: list[str]  # those of the settings that neither the source nor the user gave
    not_data: dict[str, int]

    @property
    def old(self) -> float:
        """The Unix time before which things are older than the time to keep."""
        return self.source.facts.now - self.census.keep

    @property
    def total(self) -> float:
        return sum(size.bytes for size in self.sizes.values())

    @property
    def gap(self) -> float:
        return unexplained(self.source.facts.used_memory, self.not_data, self.total)

    @property
    def no_idle_times(self) -> str:
        """Why idle times are no evidence here, or nothing if they are."""
        if self.settings.get(POLICY, "").endswith(("lfu", "lrm")):
            return "under an LFU or LRM policy they do not show reads. An LRU policy keeps them"
        return self.source.facts.no_idle_times


def account_for(source: Source, census: Census, rebuilder: Rebuilder, given: Settings) -> Account:
    facts, not_data = source.facts, dict(source.facts.not_data)
    if facts.clustered and same_release(facts.version, rebuilder.version):
        not_data["the tables of each slot"] = rebuilder.slot_tables()
    usable = {*rebuilder.defaults, *EVICTION}
    known = {name: value for name, value in {**facts.settings, **given}.items() if name in usable}

    def priced(families: list[Family], assumed: dict[str, str]) -> Account:
        settings = dict(sorted((assumed | known).items()))
        sizes = {
            family: size_of(family, facts, rebuilder, settings)
            for family in families
            if family.id.type not in UNPRICED
        }
        return Account(
            source, census, rebuilder, families, sizes, settings, sorted(assumed), not_data
        )

    families = sample_families(census, source)
    unknown = {name: value for name, value in rebuilder.defaults.items() if name not in known}
    assumed = evident((item for family in families for item in family.items), unknown)
    account = priced(families, assumed)
    if account.gap < 0 and assumed.get(COMPRESS_DEPTH) == "0":
        # Only the total shows that lists were compressed, where the settings can't be read.
        compressed = priced(families, assumed | {COMPRESS_DEPTH: "1"})
        if abs(compressed.gap) <= -account.gap / 2:
            account, assumed = compressed, assumed | {COMPRESS_DEPTH: "1"}
    if account.gap:
        return priced([_read_further(family, source) for family in families], assumed)
    return account


def _read_further(family: Family, source: Source) -> Family:
    """A few huge members that the sample missed may be what the total lacks."""
    tiers = [
        read_sample(tier, source, FURTHER) if tier.weight / tier.keys > LARGE_KEY else tier
        for tier in family.tiers
    ]
    return replace(family, tiers=tiers)
