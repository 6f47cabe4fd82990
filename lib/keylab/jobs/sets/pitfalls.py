"""An exhibit: the popular way to compare sets, which can give wrong answers. Do not use it."""

from typing import Any

from keylab.layout import Client

MEANINGS = ("equal", "one inside the other", "neither inside the other")


def del_trick(r: Client, a: str, b: str) -> list[Any]:
    """The recipe as it is passed around: three replies, of which DEL's is the answer.

    It overwrites and deletes the scratch keys, and never looks at its inputs.
    """
    pipeline = r.pipeline(transaction=True)
    pipeline.sdiffstore("temp1", [a, b])
    pipeline.sdiffstore("temp2", [b, a])
    pipeline.delete("temp1", "temp2")
    return pipeline.execute(raise_on_error=False)  # type: ignore[no-any-return]
