"""What each cause of waste is looked for with: the families, the source, and how old is old."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from keylab.auditing import cures
from keylab.auditing.keys import Item, Source
from keylab.auditing.patterns import Patterns, literals
from keylab.auditing.sampling import Family
from keylab.auditing.sizing import Size
from keylab.auditing.words import period
from keylab.layout import escape_glob

T = TypeVar("T")

BACKLOG = "a backlog of work that waits. It needs workers, and no cleanup counts it."


class Judged(NamedTuple, Generic[T]):
    """What was made of a sampled key, and how much of its family that key stands for."""

    verdict: T
    keys: float
    share: float  # of the bytes


@dataclass
class Inquiry:
    source: Source
    patterns: Patterns
    sizes: dict[Family, Size]
    keep: float  # seconds
    remarks: dict[Family, str] = field(default_factory=dict)  # why something is not counted

    @property
    def old(self) -> float:
        """The Unix time before which things are old."""
        return self.source.facts.now - self.keep

    @property
    def period(self) -> str:
        return period(self.keep)

    def survey(self, family: Family, judge: Callable[[Item], T]) -> list[Judged[T]]:
        """Judge more keys than were priced: those of one size can be of any age."""
        sizes = {tier: size for tier, size in self.sizes[family].tiers.items() if tier.items}
        judged = []
        for tier, size in sizes.items():
            keys = tier.spread(tier.wider_sample_size)
            items = self.source.read(keys) if len(keys) > len(tier.items) else tier.items
            verdicts = [(judge(item), item.weight) for item in items]
            whole = sum(weight for _, weight in verdicts) * sum(sizes.values()) / size
            judged += [
                Judged(verdict, tier.keys / len(verdicts), weight / whole)
                for verdict, weight in verdicts
            ]
        return judged

    def command(self, db: int, body: str) -> str:
        return cures.command(body, self.keep, db, self.source.facts.clustered)

    def command_for_each_key(self, family: Family, steps: str) -> str:
        pattern, db, kind = family.id
        glob = "*".join(map(escape_glob, literals(pattern))).encode()
        return self.command(
            db, cures.for_each_key(glob, self.patterns.exactly(pattern), kind, steps)
        )
