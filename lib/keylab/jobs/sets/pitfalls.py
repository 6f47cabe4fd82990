"""Exhibits: popular ways to compare sets that give wrong answers. Do not use them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from keylab.jobs.sets.base import EqualityLayout, require, undecoded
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
        pipeline.sdiffstore(scratch[0], [a, b])
        pipeline.sdiffstore(scratch[1], [b, a])
        pipeline.delete(*scratch)
    return pipeline.execute(raise_on_error=False)  # type: ignore[no-any-return]


def pair_tree(keys: Sequence[str], replies: Sequence[Any]) -> str:
    """`del_trick`'s replies under the pairs that they belong to."""
    lines = []
    for index, (a, b) in enumerate(combinations(keys, 2)):
        triple = replies[3 * index : 3 * index + 3]
        if b == keys[keys.index(a) + 1]:
            lines.append(a)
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

    def equal(self, a: str, b: str) -> bool:
        multi = self.r.pipeline(transaction=True)
        multi.sdiffstore(self.key("temp1"), [self.key(a), self.key(b)])
        multi.sdiffstore(self.key("temp2"), [self.key(b), self.key(a)])
        multi.delete(self.key("temp1"), self.key("temp2"))
        return not multi.execute(raise_on_error=False)[-1]


class WithoutMulti(EqualityLayout):
    pitfall = "two clients share the scratch keys, and corrupt each other's answers"

    def equal(self, a: str, b: str) -> bool:
        self.r.sdiffstore(self.key("temp1"), [self.key(a), self.key(b)])
        self.r.sdiffstore(self.key("temp2"), [self.key(b), self.key(a)])
        return not self.r.delete(self.key("temp1"), self.key("temp2"))


class ByDump(EqualityLayout):
    pitfall = "DUMP shows the encoding and the order, which equal sets need not share"

    def equal(self, a: str, b: str) -> bool:
        return bool(self.r.dump(self.key(a)) == self.r.dump(self.key(b)))


class ByJoinedMembers(EqualityLayout):
    pitfall = 'joined with commas, {"a,b"} looks like {"a", "b"}'

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        multi = undecoded(self.r.pipeline(transaction=True))
        in_a, in_b = multi.smembers(a).smembers(b).execute()
        require(a, len(in_a))
        require(b, len(in_b))
        return b",".join(sorted(in_a)) == b",".join(sorted(in_b))
