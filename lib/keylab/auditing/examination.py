"""From a source to what each of its families takes, held against the source's own total."""

from collections.abc import Callable

from keylab.auditing.census import Census
from keylab.auditing.keys import Key, Source
from keylab.auditing.pricing import Pricer
from keylab.auditing.records import FamilyRow, LargeKey, unexplained
from keylab.auditing.sampling import Family, Tier, families_from, read_sample
from keylab.auditing.settings import COMPRESS_DEPTH, evident
from keylab.auditing.sizing import Size, size_of

FURTHER = 8  # times as much is read of large keys, if the total is not explained
LARGE_KEY = 8_192  # bytes
REMARKS = {
    "unreadable": "this user may not read these keys, so they are only counted.",
    "module": "a dump does not say what a module's values take. Audit the running server.",
}


class Examination:
    def __init__(
        self, source: Source, census: Census, pricer: Pricer, given: dict[str, str]
    ) -> None:
        self._source, self._census, self._pricer = source, census, pricer
        pricer.census = census
        self._known = source.facts.settings | given
        self.assumed = {
            name: value for name, value in pricer.defaults.items() if name not in self._known
        }
        self.families = families_from(census.families())
        self.sizes: dict[Family, Size] = {}  # of those that can be priced

    def take(self, done: Callable[[float], object]) -> None:
        """`done` is told what share of the work each step was."""
        for family in self.families:
            family.read(self._source)
            done(0.5 / len(self.families))
        self._price(evident((item for each in self.families for item in each.items), self.assumed))
        done(0.5)
        if self.gap() < 0 and self.assumed.get(COMPRESS_DEPTH) == "0":
            # A dump does not show that its lists were compressed, but its total does.
            plain, gap = dict(self.assumed), self.gap()
            self._price(plain | {COMPRESS_DEPTH: "1"})
            if abs(self.gap()) > -gap / 2:
                self._price(plain)
        large = {t for each in self.sizes for t in each.tiers if t.weight / t.keys > LARGE_KEY}
        if self.gap() and large:
            for family in self.sizes:
                family.tiers = [
                    read_sample(tier, self._source, FURTHER) if tier in large else tier
                    for tier in family.tiers
                ]
            self._price(self.assumed)

    def gap(self) -> float:
        facts, total = self._source.facts, sum(size.bytes for size in self.sizes.values())
        return unexplained(facts.used_memory, facts.not_data, total)

    def row(self, family: Family, less: float, remark: str) -> FamilyRow:
        """`less` is the bytes that the cleanups and changes take from it."""
        whole = family.whole
        if family not in self.sizes:
            return FamilyRow(*family.id, whole.keys, remark=REMARKS[family.id.type])
        size, heaviest = self.sizes[family], family.heaviest
        lasting = Tier({level: each for level, each in whole.strata.items() if not level.expires})
        lengths = [item.length for item in family.tiers[-1].items if item.type != "string"]
        return FamilyRow(
            *family.id,
            keys=whole.keys,
            bytes=round(size.bytes),
            bytes_after=round(size.bytes - less),
            encodings=", ".join(name for name, _ in size.encodings.most_common()),
            ttl_share=whole.expiring / whole.keys,
            largest_bytes=self._bytes_of(heaviest, family),
            largest_members=max(lengths, default=None),
            owner=family.library.name if family.library else "",
            basis=size.basis,
            lasting_bytes=round(size.bytes * lasting.weight / whole.weight),
            remark=remark,
        )

    def largest_keys(self) -> list[LargeKey]:
        rows = []
        for key in self._census.largest:
            alike = [each for each in self.sizes if each.id[1:] == (key.place.db, key.type)]
            pattern = self._census.patterns.of(key.name)
            if family := max(alike, key=lambda each: each.id.pattern == pattern, default=None):
                name = key.name.decode(errors="backslashreplace")
                rows.append(LargeKey(name, *family.id, self._bytes_of(key, family)))
        return sorted(rows, key=lambda row: (-row.bytes, row.key))

    def _bytes_of(self, key: Key, family: Family) -> int:
        """Its part of its family, by what was read of it if its weight could not be believed."""
        read = (item.size for item in family.items if item.name == key.name)
        whole = sum(tier.estimate for tier in family.tiers)
        return round(self.sizes[family].bytes * next(read, key.weight) / whole)

    def _price(self, assumed: dict[str, str]) -> None:
        self.assumed = assumed
        self._pricer.configure(assumed | self._known)
        self.sizes = {
            family: size_of(family, self._source.facts, self._pricer)
            for family in self.families
            if family.id.type not in REMARKS
        }
