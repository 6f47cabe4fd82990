"""Try each change on each family's sample, and then the best of them together."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keylab import units
from keylab.auditing.census import FamilyId
from keylab.auditing.changes import CHANGES, Change, Rewrite, Sample
from keylab.auditing.frameworks import owner_of
from keylab.auditing.keys import Facts, Item
from keylab.auditing.keyspace import Cost, Keyspace
from keylab.auditing.limits import HURTS_US, Raised, raise_limits
from keylab.auditing.patterns import OTHER
from keylab.auditing.pricing import Scales, reloaded
from keylab.auditing.records import Saving
from keylab.auditing.sampling import Family
from keylab.auditing.settings import LIMITS

# What makes a change worth the trouble.
LEAST_BYTES, LEAST_OF_ALL, LEAST_OF_FAMILY = 20_000, 0.005, 0.1
READ_BACK = 100  # keys of each rewritten sample
ORDER = ("values", "layout", "names")  # in which rewrites are stacked


class Offer(NamedTuple):
    change: Change
    rewrite: Rewrite
    cost: Cost


class Advice(NamedTuple):
    savings: list[Saving]
    config: dict[str, str]
    config_saving: int
    total_saving: int
    saved: dict[FamilyId, float]  # each family's part of the total


class Adviser:
    def __init__(
        self, scales: Scales, keyspace: Keyspace, facts: Facts, today: dict[FamilyId, Cost]
    ) -> None:
        self.scales, self.keyspace, self.facts, self.today = scales, keyspace, facts, today
        self.settings = dict(scales.settings)
        self.bytes = {
            family: cost.own + keyspace.share(family.db, cost) for family, cost in today.items()
        }
        self.least = max(LEAST_BYTES, LEAST_OF_ALL * sum(self.bytes.values()))

    def advise(self, families: list[Family], done: Callable[[float], object]) -> Advice:
        """`done` is told what share of the work each step was."""
        fresh = self._after_restart(families, {})
        savings = list(self._reloads(fresh))
        config, tuned, rows = self._raise_limits(families, fresh)
        reached = {family: cost for family, cost in tuned.items() if cost != fresh[family]}
        config_saving = self._together(reached)
        final = dict(tuned if config or savings else self.today)
        savings += rows
        for family in families:
            self.scales.configure(self.settings)
            offers = list(self._offers(family, fresh[family.id]))
            self.scales.configure(self.settings | config)
            retuned = any(name.startswith(family.id.type) for name in config)
            names, final[family.id] = self._best_plan(family, offers, final[family.id], retuned)
            for _, rewrite, cost in offers:
                saved = round(self._saving(family.id, cost))
                texts = rewrite.gives_up, rewrite.before, rewrite.after
                savings.append(
                    Saving(
                        *family.id, "rewrite", rewrite.name, saved, *texts, rewrite.name in names
                    )
                )
            done(1 / len(families))
        kinds = ["setting", "reload", "rewrite"]
        savings.sort(key=lambda row: (kinds.index(row.kind), -row.bytes_saved))
        saved_by = {family: self._saving(family, cost) for family, cost in final.items()}
        return Advice(savings, self._named(config), config_saving, self._together(final), saved_by)

    def _saving(self, family: FamilyId, after: Cost) -> float:
        return self.keyspace.saving(family.db, self.today[family], after)

    def _together(self, after: dict[FamilyId, Cost]) -> int:
        """A database's tables shrink in steps, so its families' changes are taken as one."""
        pairs: dict[int, tuple[Cost, Cost]] = defaultdict(lambda: (Cost(), Cost()))
        for family, cost in after.items():
            was, will_be = pairs[family.db]
            pairs[family.db] = was + self.today[family], will_be + cost
        return round(sum(self.keyspace.saving(db, *pair) for db, pair in pairs.items()))

    def _after_restart(
        self, families: list[Family], raised: dict[str, str]
    ) -> dict[FamilyId, Cost]:
        self.scales.configure(self.settings | raised)
        return {
            family.id: sum((self.scales.as_stored(tier, True) for tier in family.tiers), Cost())
            for family in families
        }

    def _reloads(self, fresh: dict[FamilyId, Cost]) -> Iterator[Saving]:
        for family, cost in fresh.items():
            if (saved := self._saving(family, cost)) >= self.least:
                before = (
                    "Keys keep the room, the tables or the large encoding that they once needed."
                )
                after = "Restart from a dump, or fail over to a replica that has just synced."
                yield Saving(*family, "reload", "reload", round(saved), "a restart", before, after)

    def _raise_limits(
        self, families: list[Family], fresh: dict[FamilyId, Cost]
    ) -> tuple[dict[str, str], dict[FamilyId, Cost], list[Saving]]:
        """The settings, each family's cost under all of them, and the rows."""
        config: dict[str, str] = {}
        rows = []
        for kind in LIMITS:
            if kind == "set" and self.facts.release < (7, 2):  # it lacks these settings
                continue
            raised = raise_limits(
                kind, families, self.settings, self.scales.program, self.least / 2
            )
            if raised is None:
                continue
            costs = self._after_restart(families, raised.settings)
            gains = {family: fresh[family].own - cost.own for family, cost in costs.items()}
            if sum(gains.values()) >= self.least:
                config |= raised.settings
                helped = [family for family, gain in gains.items() if gain >= self.least / 10]
                rows += [self._setting(family, raised, costs[family]) for family in helped]
        return config, self._after_restart(families, config), rows

    def _setting(self, family: FamilyId, raised: Raised, cost: Cost) -> Saving:
        before, after = (
            "\n".join(f"{name} {value}" for name, value in self._named(each).items())
            for each in ({name: self.settings[name] for name in raised.settings}, raised.settings)
        )
        slower = raised.slowdown
        gives_up = (
            f"server time: {slower.command} on {slower.members:,} members goes from "
            f"≈{units.duration(slower.before_us)} to ≈{units.duration(slower.after_us)}"
        )
        if raised.stopped:
            gives_up += f"; a higher limit would add over {HURTS_US} µs"
        saved = round(self._saving(family, cost))
        return Saving(*family, "setting", after.replace("\n", ", "), saved, gives_up, before, after)

    def _named(self, config: dict[str, str]) -> dict[str, str]:
        """As the source knows them."""
        old = bool(self.facts.release) and self.facts.release < (7, 0)
        return {
            name.replace("listpack", "ziplist") if old else name: value
            for name, value in config.items()
        }

    def _offers(self, family: Family, fresh: Cost) -> Iterator[Offer]:
        whole = self.bytes[family.id]
        if whole < self.least or family.id.pattern == OTHER or not family.items or owner_of(family):
            return
        sample = self._sample(family)
        for change in CHANGES:
            rewrite = change(sample)
            if rewrite and self._reads_back_equal(sample.items, rewrite):
                cost = self._cost(family, [rewrite])
                saved = self.keyspace.saving(family.id.db, fresh, cost)
                if saved >= max(self.least, LEAST_OF_FAMILY * whole):
                    yield Offer(change, rewrite, cost)

    def _best_plan(
        self, family: Family, offers: list[Offer], unchanged: Cost, retuned: bool
    ) -> tuple[list[str], Cost]:
        """The rewrites that save most on top of the settings, and the cost with them."""
        if retuned:
            offers = [offer._replace(cost=self._cost(family, [offer.rewrite])) for offer in offers]
        offers = sorted(offers, key=lambda offer: -self._saving(family.id, offer.cost))
        plans = [([offer.rewrite], offer.cost) for offer in offers[:1]]
        if len({offer.rewrite.alters for offer in offers}) > 1:
            stack = self._stack(family, offers)
            plans.append((stack, self._cost(family, stack)))
        best: tuple[list[Rewrite], Cost] = [], unchanged
        for plan in plans:
            if self.keyspace.saving(family.id.db, best[1], plan[1]) >= self.least / 2:
                best = plan
        return [rewrite.name for rewrite in best[0]], best[1]

    def _stack(self, family: Family, offers: list[Offer]) -> list[Rewrite]:
        """The best of each sort, each made for what the one before has left."""
        sample, stack = self._sample(family), []
        for alters in ORDER:
            best = next((offer for offer in offers if offer.rewrite.alters == alters), None)
            if best and (rewrite := best.change(sample)):
                stack.append(rewrite)
                items = rewrite.apply(sample.items)
                sample = sample._replace(items=items, type=items[0].type, spares=[], largest=None)
        return stack

    def _sample(self, family: Family) -> Sample:
        return Sample(
            family.id.pattern,
            family.id.type,
            family.keys,
            family.expiring,
            reloaded(family.items),
            family.spares,
            self.settings,
            self.facts.has_field_ttls and self.scales.has_field_ttls,
            family.largest,
        )

    def _cost(self, family: Family, rewrites: list[Rewrite]) -> Cost:
        def changed(items: list[Item]) -> list[Item]:
            items = reloaded(items)
            for rewrite in rewrites:
                items = rewrite.apply(items)
            return items

        shared = [item for rewrite in rewrites for item in rewrite.shared]
        tiers = (self.scales.tier(tier, changed(tier.items)) for tier in family.tiers)
        return sum(tiers, self.scales.items(shared))

    def _reads_back_equal(self, items: list[Item], rewrite: Rewrite) -> bool:
        whole = [item for item in items if item.cut == 1] or [items[0]._replace(cut=1)]
        tried = whole[:: -(-len(whole) // READ_BACK)]
        restored = rewrite.undo(self.scales.read_back(rewrite.apply(tried)))
        before, after = ({item.name: item.content for item in each} for each in (tried, restored))
        return before == after
