"""Count every key into its family, in one pass and in memory that does not grow with the keys."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from keylab.auditing.keys import Entry, Key, Place, Source
from keylab.auditing.learning import SUPPORT, learn
from keylab.auditing.patterns import OTHER, WIDE, Patterns

WAITING = 30_000  # keys that fit no pattern yet, before patterns are looked for among them
SURE = 200  # of those, that make a pattern before all keys have been seen
MOST_PATTERNS = 300
KEPT = 4_096  # names of each stratum
# A family of few keys and less than this share is not worth a row.
SMALL_FAMILY = 0.005


class FamilyId(NamedTuple):
    pattern: str
    db: int
    type: str


@dataclass(slots=True)
class Stratum:
    """Keys of one family and much the same weight, with an evenly spread sample of them."""

    keys: int = 0
    weight: int = 0
    stride: int = 1
    kept: list[Key] = field(default_factory=list)
    top_weight: int = 0
    heaviest: Key | None = None


Level = tuple[int, bool]  # a class of weight, four to each doubling, and whether keys have a TTL


class Census:
    def __init__(self, given: list[str]) -> None:
        self.patterns = Patterns(given)
        self.keys: Counter[Place] = Counter()
        self.expiring: Counter[Place] = Counter()
        self._strata: dict[tuple[str, int, str, int, bool], Stratum] = defaultdict(Stratum)
        self._waiting: list[tuple[Place, Entry]] = []
        self._fruitless = 0  # rounds of learning in a row

    def take(self, source: Source, counted: Callable[[float], object]) -> None:
        """`counted` is told what share of the keys each page was."""
        done = 0.0
        for place, page in source.entries():
            self.keys[place] += len(page)
            self.expiring[place] += sum([entry[3] for entry in page])
            self._count(place, page, self._waiting)
            if len(self._waiting) >= WAITING:
                self._learn(SURE)
            share = min(self.keys.total() / max(source.facts.keys, 1), 1)
            counted(max(share - done, 0))
            done = max(share, done)
        self._learn(1)
        self._count_waiting(None)
        self._drop_small_families()

    def families(self) -> dict[FamilyId, list[tuple[Level, Stratum]]]:
        families = defaultdict(list)
        shown = {*self.patterns.given, *self.patterns.found}
        for (pattern, db, kind, size, expires), stratum in self._strata.items():
            family = FamilyId(pattern if pattern in shown else OTHER, db, kind)
            families[family].append(((size, expires), stratum))
        return families

    def forget_names(self) -> None:
        """Make room for the values, once the samples have been chosen."""
        self._strata.clear()

    def _count(
        self, place: Place, page: list[Entry], waiting: list[tuple[Place, Entry]] | None
    ) -> None:
        pattern_of, strata, db = self.patterns.of, self._strata, place.db
        for entry in page:
            name, kind, weight, expires = entry
            pattern = pattern_of(name)
            if pattern is OTHER and waiting is not None:
                waiting.append((place, entry))
                continue
            bits = weight.bit_length()
            stratum = strata[pattern, db, kind, 4 * bits + (weight << 3 >> bits & 3), expires]
            if stratum.keys % stratum.stride == 0:
                stratum.kept.append(Key(place, *entry))
                if len(stratum.kept) > KEPT:
                    stratum.kept = stratum.kept[::2]
                    stratum.stride *= 2
            if weight > stratum.top_weight:
                stratum.top_weight, stratum.heaviest = weight, Key(place, *entry)
            stratum.keys += 1
            stratum.weight += weight

    def _learn(self, least: int) -> None:
        names = [entry[0] for _, entry in self._waiting]
        if self._fruitless and least > 1:  # look less hard at what has shown no pattern so far
            names, least = names[:: 2 * self._fruitless], least // 2
        found = learn(names)
        sure = {pattern for pattern, keys in found.items() if keys >= least}
        # A wide pattern would take in the keys of a narrow one that was left for later.
        wide = Patterns(found=filter(WIDE.search, sure))
        every = Patterns(found=found)
        sure |= {every.of(name) for name in names if wide.of(name) is not OTHER}
        room = MOST_PATTERNS - len(self.patterns.found)
        new = sorted(sure, key=lambda pattern: (-found[pattern], pattern))[:room]
        self.patterns = Patterns(self.patterns.given, [*self.patterns.found, *new])
        self._count_waiting([])
        self._fruitless = 0 if new else min(self._fruitless + 1, 5)
        if len(self._waiting) > WAITING // 2:  # the lightest are given up, to bound memory
            self._waiting.sort(key=lambda waiting: -waiting[1][2])
            for place, entry in self._waiting[WAITING // 10 :]:
                self._count(place, [entry], None)
            del self._waiting[WAITING // 10 :]

    def _count_waiting(self, still_waiting: list[tuple[Place, Entry]] | None) -> None:
        for place, entry in self._waiting:
            self._count(place, [entry], still_waiting)
        self._waiting = still_waiting or []

    def _drop_small_families(self) -> None:
        keys: Counter[str] = Counter()
        weights: Counter[str] = Counter()
        for (pattern, *_), stratum in self._strata.items():
            keys[pattern] += stratum.keys
            weights[pattern] += stratum.weight
        least = SMALL_FAMILY * weights.total()
        shown = [
            pattern
            for pattern in self.patterns.found
            if keys[pattern] >= SUPPORT or weights[pattern] >= least
        ]
        self.patterns = Patterns(self.patterns.given, shown)
