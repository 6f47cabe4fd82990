"""Try settings, and then rewrites, on what the cleanups leave of each family."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from keylab.auditing.changes import CHANGES, Rewrite, Sample
from keylab.auditing.keys import Source
from keylab.auditing.limits import GIVES_UP, settings_to_try
from keylab.auditing.patterns import OTHER
from keylab.auditing.pricing import Pricer, reloaded
from keylab.auditing.records import Saving
from keylab.auditing.sampling import Family, Tier
from keylab.auditing.sizing import Size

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
    total_saving: int
    saved: Bytes  # each family's part of the total


class Adviser:
    """`left` is the bytes that the cleanups leave of each family that may get advice."""

    def __init__(
        self, source: Source, pricer: Pricer, sizes: dict[Family, Size], left: Bytes, least: float
    ) -> None:
        self._source, self._pricer, self._sizes = source, pricer, sizes
        self._left, self._least, self._settings = left, least, dict(pricer.settings)

    def advise(self, done: Callable[[float], object]) -> Savings:
        """`done` is told what share of the work each step was."""
        fresh = self._after_restart({})
        config, rows = self._settings_that_save(fresh)
        tuned = self._after_restart(config)
        saved = {family: tuned[family] for family in tuned if tuned[family] != fresh[family]}
        config_saving = round(sum(saved.values()))
        for family, gain in fresh.items():
            is_sure = self._sizes[family].basis == "rebuilt"
            if is_sure and self._is_worthwhile(family, gain, LEAST_FOR_A_RELOAD):
                rows.append(Saving(*family.id, "reload", "reload", round(gain), *RELOAD))
                saved[family] = tuned[family]
        self._pricer.configure(self._settings)
        rewritten = []
        for family in self._left:
            for gain, rewrite in sorted(self._rewrites(family), key=lambda offer: -offer[0]):
                if self._is_worthwhile(family, gain - fresh[family], LEAST_OF_FAMILY):
                    # A family's rewrite is made instead of its setting, if it saves more.
                    is_best = gain > saved.get(family, 0)
                    saved[family] = max(gain, saved.get(family, 0))
                    texts = rewrite.gives_up, rewrite.before, rewrite.after
                    row = Saving(*family.id, "rewrite", rewrite.name, round(gain), *texts)
                    rewritten.append(row._replace(in_total=is_best))
            done(1 / len(self._left))
        rows += sorted(rewritten, key=lambda row: -row.bytes_saved)
        return Savings(rows, self._named(config), config_saving, round(sum(saved.values())), saved)

    def _is_worthwhile(self, family: Family, gain: float, share: float) -> bool:
        return gain >= max(self._least, share * self._left[family])

    def _saving(self, family: Family, price: Callable[[Tier], float]) -> float:
        """The rebuild shows what share is saved, of what is left at the source."""
        size = self._sizes[family]
        saved = sum(size.tiers[t] * (1 - price(t) / today) for t, today in size.rebuilt.items())
        return saved * self._left[family] / size.bytes

    def _after_restart(self, changed: dict[str, str]) -> Bytes:
        self._pricer.configure(self._settings | changed)
        price = partial(self._pricer.as_stored, restarted=True)
        return {family: self._saving(family, price) for family in self._left}

    def _settings_that_save(self, fresh: Bytes) -> tuple[dict[str, str], list[Saving]]:
        config: dict[str, str] = {}
        rows = []
        has_set_listpacks = self._source.facts.is_from(redis=(7, 2), valkey=(7, 2))
        for kind, changed in settings_to_try(list(self._sizes), self._settings, self._least / 2):
            if not changed or (kind == "set" and not has_set_listpacks):
                continue
            saved = self._after_restart(changed)
            if sum(saved.values()) - sum(fresh.values()) >= self._least:
                config |= changed
                before, after = (
                    "\n".join(f"{name} {value}" for name, value in self._named(each).items())
                    for each in ({name: self._settings[name] for name in changed}, changed)
                )
                change, texts = after.replace("\n", ", "), (GIVES_UP[kind], before, after)
                rows += [
                    Saving(*family.id, "setting", change, round(gain), *texts)
                    for family, gain in saved.items()
                    if gain - fresh[family] >= self._least / 10
                ]
        return config, sorted(rows, key=lambda row: -row.bytes_saved)

    def _named(self, config: dict[str, str]) -> dict[str, str]:
        """As the source knows them."""
        if self._source.facts.is_from(redis=(7, 0), valkey=(7, 0)):
            return config
        return {name.replace("listpack", "ziplist"): value for name, value in config.items()}

    def _rewrites(self, family: Family) -> Iterator[tuple[float, Rewrite]]:
        left = self._left[family]
        if left < self._least or family.id.pattern == OTHER or family.library:
            return
        whole, share = family.whole, left / self._sizes[family].bytes
        sample = Sample(
            family.id.pattern,
            family.id.type,
            round(whole.keys * share),
            whole.expiring,
            reloaded(family.items),
            self._settings,
            self._source.facts.has_field_ttls and self._pricer.has_field_ttls,
        )
        for rewrite in filter(None, (change(sample) for change in CHANGES)):
            yield self._saving(family, partial(self._price, rewrite)), rewrite

    def _price(self, rewrite: Rewrite, tier: Tier) -> float:
        return self._pricer.price(tier, rewrite.apply(reloaded(tier.items)))
