"""Count every key into its family, in one pass and in memory that does not grow with the keys."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

from keylab.auditing.families.learning import learn, shape_of
from keylab.auditing.families.patterns import OTHER, WIDE, Patterns
from keylab.auditing.sources.keys import Entry, Key, Place, Source
from keylab.auditing.sources.weights import table

WAITING = 30_000  # keys that fit no pattern yet, before patterns are looked for among them
SURE = 200  # waiting keys that must fit a pattern, for it to be taken before all keys are seen
MOST_PATTERNS = 300
KEPT = 4_096  # the most keys that a stratum's sample holds
LARGEST = 20  # how many of the largest keys are named
OWN_FAMILY = 0.01  # a key that fits no pattern gets its own if it has this share of all memory


class FamilyId(NamedTuple):
    pattern: str
    db: int
    type: str


class Level(NamedTuple):
    """What sets the keys of one family apart, so that each kind of them is sampled."""

    size_class: int
    expires: bool
    idle: bool  # for longer than the time to keep
    resting: bool  # reading it would reset an idle time that a later audit needs
    family: FamilyId  # so that siblings' strata can be taken together


@dataclass(slots=True)
class Stratum:
    """The keys of one family and level, with an evenly spread sample of them."""

    keys: int = 0
    weight: int = 0
    stride: int = 1
    kept: list[Key] = field(default_factory=list)
    heaviest: Key = Key(Place(0, 0), b"", "", -1, 0, 0, 0)  # noqa: RUF009


def size_class(weight: int) -> int:
    """There are four classes to each doubling, told apart by the two bits after the highest."""
    bits = weight.bit_length()
    return 4 * bits + (weight << 3 >> bits & 3)


class Census:
    def __init__(self, source: Source, patterns: Patterns, keep: float) -> None:
        self._source, self.patterns, self.keep = source, patterns, keep
        self.keys: Counter[Place] = Counter()
        self.expiring: Counter[Place] = Counter()
        self.largest: list[Key] = []
        self._strata: dict[tuple[str, int, str, int, bool, bool, bool], Stratum] = defaultdict(
            Stratum
        )
        self._waiting: list[tuple[Place, Entry]] = []
        self._fruitless = 0  # rounds of learning in a row that found no pattern

    def take(self, counted: Callable[[float], object]) -> None:
        """After each page, `counted` is told what share of the keys has been counted."""
        lightest = 0
        for place, page in self._source.entries():
            self.keys[place] += len(page)
            self.expiring[place] += sum([entry[3] > 0 for entry in page])
            if heavy := [Key(place, *entry) for entry in page if entry[2] > lightest]:
                self.largest = nlargest(LARGEST, self.largest + heavy, attrgetter("weight"))
                lightest = self.largest[-1].weight if len(self.largest) == LARGEST else 0
            self._count(place, page, self._waiting)
            if len(self._waiting) >= WAITING:
                self._learn(SURE)
            counted(self.keys.total() / max(self._source.facts.keys, 1))
        self._learn(1)
        whole = sum(stratum.weight for stratum in self._strata.values())
        whole += sum(entry[2] for _, entry in self._waiting)
        alone = [shape_of(entry[0]) for _, entry in self._waiting if entry[2] > OWN_FAMILY * whole]
        alone = [shape for shape in alone if shape.isprintable()]
        self.patterns = Patterns(self.patterns.given, [*self.patterns.found, *alone])
        self._count_waiting(None)

    def table_share(self, counts: Counter[Place], db: int, today: float, after: float) -> float:
        """The bytes of a database's hash table that some keys are charged with.

        `today` is how many they are, and each is charged an equal share. `after` is how many they
        would be after a rewrite. A table shrinks only by halves, so fewer keys may free nothing.
        """
        on_nodes = [entries for place, entries in counts.items() if place.db == db]
        whole, left = (
            sum(table(round(n * share), self._source.facts.version) for n in on_nodes)
            for share in (1, 1 - (today - after) / max(sum(on_nodes), 1))
        )
        return max(whole * today / max(sum(on_nodes), 1) - (whole - left), 0)

    def families(self) -> dict[FamilyId, dict[Level, Stratum]]:
        families: dict[FamilyId, dict[Level, Stratum]] = defaultdict(dict)
        for (pattern, db, kind, size, expires, idle, resting), stratum in self._strata.items():
            family = FamilyId(pattern, db, kind)
            families[family][Level(size, expires, idle, resting, family)] = stratum
        return families

    def _count(
        self, place: Place, page: list[Entry], waiting: list[tuple[Place, Entry]] | None
    ) -> None:
        pattern_of, strata, db, keep = self.patterns.of, self._strata, place.db, self.keep
        readable_within = self._source.facts.readable_within
        for entry in page:
            name, kind, weight, expiry, idle, _ = entry
            pattern = pattern_of(name)
            if pattern is OTHER and waiting is not None:
                waiting.append((place, entry))
                continue
            expires, is_idle, is_resting = expiry > 0, idle > keep, idle > readable_within
            stratum = strata[pattern, db, kind, size_class(weight), expires, is_idle, is_resting]
            if stratum.keys % stratum.stride == 0:
                stratum.kept.append(Key(place, *entry))
                if len(stratum.kept) > KEPT:
                    stratum.kept = stratum.kept[::2]
                    stratum.stride *= 2
            if weight > stratum.heaviest.weight:
                stratum.heaviest = Key(place, *entry)
            stratum.keys += 1
            stratum.weight += weight

    def _learn(self, least: int) -> None:
        names = [entry[0] for _, entry in self._waiting]
        if self._fruitless and least > 1:  # names that have shown no pattern get a quicker look
            names, least = names[:: 2 * self._fruitless], least // 2
        found = learn(names)
        sure = {pattern for pattern, keys in found.items() if keys >= least}
        # A wide pattern would take in the keys of a narrow one that was left for later.
        wide = Patterns(found=filter(WIDE.search, sure))
        every = Patterns(found=found)
        sure |= {every.of(name) for name in names if wide.of(name) is not OTHER}
        room = max(MOST_PATTERNS - len(self.patterns.found), 0)
        new = sorted(sure, key=lambda pattern: (-found[pattern], pattern))[:room]
        self.patterns = Patterns(self.patterns.given, [*self.patterns.found, *new])
        self._count_waiting([])
        self._fruitless = 0 if new else min(self._fruitless + 1, 5)
        if len(self._waiting) > WAITING // 2:  # the smallest become (other keys), to bound memory
            self._waiting.sort(key=lambda waiting: -waiting[1][2])
            for place, entry in self._waiting[WAITING // 10 :]:
                self._count(place, [entry], None)
            del self._waiting[WAITING // 10 :]

    def _count_waiting(self, still_waiting: list[tuple[Place, Entry]] | None) -> None:
        for place, entry in self._waiting:
            self._count(place, [entry], still_waiting)
        self._waiting = still_waiting or []
