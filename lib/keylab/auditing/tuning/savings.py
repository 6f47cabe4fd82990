"""Try settings, and then rewrites, on what the cleanups leave of each family."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from keylab.auditing.families.patterns import OTHER
from keylab.auditing.families.sampling import Family, Tier
from keylab.auditing.memory.accounting import Account
from keylab.auditing.memory.rebuilding import Rebuild, reloaded
from keylab.auditing.records import Saving
from keylab.auditing.sources.releases import is_from
from keylab.auditing.tuning.limits import GIVES_UP, settings_to_try
from keylab.auditing.tuning.rewrites import REWRITES, Rewrite

LEAST_OF_FAMILY = 0.1  # that a rewrite must save, to be worth the trouble
LEAST_FOR_A_RELOAD = 0.25  # less may be a half-done rehash, which use will finish by itself
RELOAD = (
    "a failover or a restart",
    "Keys keep the room, the tables or the large encoding that they once needed.",
    "Fail over to a replica that has just synced, or restart from a dump.",
)
Bytes = dict[Family, float]


class Savings(NamedTuple):
    savings: list[Saving]
    config: dict[str, str]
    config_saving: int
    saved: Bytes  # by the settings and the best rewrite of each family together


@dataclass(frozen=True)
class Tuner:
    account: Account
    left: Bytes  # what the cleanups leave of each family
    least: float  # the bytes that a change must save, to be listed

    def savings(self) -> Savings:
        fresh = self._after_restart({})
        config, rows = self._settings_that_save(fresh)
        tuned = self._after_restart(config)
        saved = {family: tuned[family] for family in tuned if tuned[family] != fresh[family]}
        config_saving = round(sum(saved.values()))
        for family, gain in fresh.items():
            is_sure = self.account.sizes[family].basis == "rebuilt"
            if is_sure and self._is_worthwhile(family, gain, LEAST_FOR_A_RELOAD):
                rows.append(Saving(*family.id, "reload", "reload", round(gain), *RELOAD))
                saved[family] = tuned[family]
        offers = [(family, *offer) for family in fresh for offer in self._rewrites(family)]
        for family, gain, rewrite in sorted(offers, key=lambda offer: -offer[1]):
            if self._is_worthwhile(family, gain - fresh[family], LEAST_OF_FAMILY):
                # A family's rewrite is made instead of its setting, if it saves more.
                is_best = gain > saved.get(family, 0)
                saved[family] = max(gain, saved.get(family, 0))
                texts = rewrite.gives_up, rewrite.before, rewrite.after
                rows.append(
                    Saving(*family.id, "rewrite", rewrite.name, round(gain), *texts, is_best)
                )
        return Savings(rows, self._named(config), config_saving, saved)

    def _is_worthwhile(self, family: Family, gain: float, share: float) -> bool:
        return gain >= max(self.least, share * self.left[family])

    def _saving(self, family: Family, changed: Callable[[Tier], Rebuild]) -> float:
        """The share that a change saves in the rebuild, of what is left at the source."""
        size = self.account.sizes[family]
        saved = sum(
            size.tiers[tier] * (1 - changed(tier).bytes / today)
            for tier, today in size.rebuilt.items()
        )
        return saved * self.left[family] / size.bytes

    def _after_restart(self, changed: dict[str, str]) -> Bytes:
        """What a restart with these settings saves in each family whose rebuild matches it."""

        def restarted(tier: Tier) -> Rebuild:
            settings = self.account.settings | changed
            return self.account.rebuilder.as_stored(tier, reloaded(tier.items), settings)

        # Sizes that exceed the source's own total are those of a server that differs from it.
        sizes = self.account.sizes if self.account.gap >= 0 else {}
        trusted = [family for family in sizes if sizes[family].matches and family.items]
        return {family: self._saving(family, restarted) for family in trusted}

    def _settings_that_save(self, fresh: Bytes) -> tuple[dict[str, str], list[Saving]]:
        config: dict[str, str] = {}
        rows, today = [], self.account.settings
        has_set_listpacks = is_from(self.account.source.facts.version, redis=(7, 2), valkey=(7, 2))
        for kind, changed in settings_to_try(list(self.left), today, self.least / 2):
            if not changed or (kind == "set" and not has_set_listpacks):
                continue
            saved = self._after_restart(changed)
            if sum(saved.values()) - sum(fresh.values()) >= self.least:
                config |= changed
                before, after = (
                    "\n".join(f"{name} {value}" for name, value in self._named(each).items())
                    for each in ({name: today[name] for name in changed}, changed)
                )
                change, texts = after.replace("\n", ", "), (GIVES_UP[kind], before, after)
                rows += [
                    Saving(*family.id, "setting", change, round(gain), *texts)
                    for family, gain in saved.items()
                    if gain - fresh[family] >= self.least / 10
                ]
        return config, sorted(rows, key=lambda row: -row.bytes_saved)

    def _named(self, config: dict[str, str]) -> dict[str, str]:
        """The settings by the names that the source has for them."""
        if is_from(self.account.source.facts.version, redis=(7, 0), valkey=(7, 0)):
            return config
        return {name.replace("listpack", "ziplist"): value for name, value in config.items()}

    def _rewrites(self, family: Family) -> Iterator[tuple[float, Rewrite]]:
        if self.left[family] < self.least or family.id.pattern == OTHER or family.library:
            return
        for rewrite in filter(None, (offer(family, self.account) for offer in REWRITES)):
            yield self._saving(family, partial(self._rewritten, rewrite)), rewrite

    def _rewritten(self, rewrite: Rewrite, tier: Tier) -> Rebuild:
        items = rewrite.apply(reloaded(tier.items))
        return self.account.rebuilder.rebuild(tier, items, self.account.settings)
