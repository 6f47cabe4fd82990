"""An exhibit: the popular way to compare sets, which can give wrong answers. Do not use it."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from keylab.layout import Client

MEANINGS = ("equal", "one inside the other", "neither inside the other")


def del_trick(r: Client, *keys: str) -> list[Any]:
    """Run the popular recipe: SDIFFSTORE both ways and then DEL, for each pair of keys.

    Each pair gives three replies, and the third, from DEL, is 0 if the sets are equal. It
    overwrites and deletes the keys `temp1` and `temp2`, and never checks that its inputs are sets
    that exist.
    """
    pipeline = r.pipeline(transaction=True)
    for a, b in combinations(keys, 2):
        pipeline.sdiffstore("temp1", [a, b])
        pipeline.sdiffstore("temp2", [b, a])
        pipeline.delete("temp1", "temp2")
    return pipeline.execute(raise_on_error=False)  # type: ignore[no-any-return]


def pair_tree(keys: Sequence[str], replies: Sequence[Any]) -> str:
    """Draw `del_trick`'s replies as a tree, next to the pairs that they belong to."""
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
