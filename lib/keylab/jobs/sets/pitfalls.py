"""Exhibits: popular ways to compare sets that give wrong answers. Do not use them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from keylab.jobs.sets.base import EqualityLayout
from keylab.jobs.sets.rivals import both_differences
from keylab.layout import Client

SCRATCH = ("temp1", "temp2")
MEANINGS = ("equal", "one inside the other", "neither inside the other")


def del_trick(
    r: Client, *keys: str, multi: bool = True, scratch: Sequence[str] = SCRATCH
) -> list[Any]:
    """The recipe as it is passed around: three replies for each pair of keys, the third from DEL.

    It overwrites and deletes the scratch keys, and never looks at its inputs.
    """
    pipeline = r.pipeline(transaction=multi)
    for a, b in combinations(keys, 2):
        for command in both_differences(a, b, scratch):
            pipeline.execute_command(*command)
    return pipeline.execute(raise_on_error=False)  # type: ignore[no-any-return]


def pair_tree(keys: Sequence[str], replies: Sequence[Any]) -> str:
    """`del_trick`'s replies under the pairs that they belong to."""
    lines = []
    for index, (a, b) in enumerate(combinations(keys, 2)):
        triple = replies[3 * index : 3 * index + 3]
        lines += [a] * (b == keys[keys.index(a) + 1])
        branch = "└─" if b == keys[-1] else "├─"
        lines.append(
            f"{branch} {b:<{max(map(len, keys))}}  {' '.join(map(str, triple))}  "
            f"{MEANINGS[triple[2]]}"
        )
    return "\n".join(lines)


class FixedScratchNames(EqualityLayout):
    pitfall = (
        "it destroys keys named like its scratch keys, and calls missing or mistyped keys equal"
    )
    multi = True

    def equal(self, a: str, b: str) -> bool:
        scratch = list(map(self.key, SCRATCH))
        return not del_trick(self.r, self.key(a), self.key(b), multi=self.multi, scratch=scratch)[
            -1
        ]


class WithoutMulti(FixedScratchNames):
    pitfall = "two clients share the scratch keys, and corrupt each other's answers"
    multi = False


class ByDump(EqualityLayout):
    pitfall = "DUMP shows the encoding and the order, which equal sets need not share"

    def equal(self, a: str, b: str) -> bool:
        return bool(self.r.dump(self.key(a)) == self.r.dump(self.key(b)))


class ByJoinedMembers(EqualityLayout):
    pitfall = 'joined with commas, {"a,b"} looks like {"a", "b"}'

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        first, second = self.transact([a, b], [("SMEMBERS", a), ("SMEMBERS", b)])
        return b",".join(sorted(first)) == b",".join(sorted(second))
