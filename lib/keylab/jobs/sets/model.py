"""The right answers in plain Python, and the small example that the notebooks share."""

from collections.abc import Iterable, Sequence

from keylab.errors import MissingKey
from keylab.layout import Client

EXAMPLE = {
    "ap-one": range(1, 9),
    "ap-two": range(1, 4),
    "ap-three": range(1, 4),
    "ap-four": range(1, 6),
    "ap-five": range(8, 11),
}


def load_example(r: Client) -> None:
    """Add the five example sets, and `ap-keys`, which holds their names."""
    for key, members in EXAMPLE.items():
        r.sadd(key, *members)
    r.sadd("ap-keys", *EXAMPLE)


class Model:
    def __init__(self) -> None:
        self.sets: dict[str, set[bytes]] = {}

    def add(self, name: str, members: Iterable[str | bytes]) -> None:
        self.sets.setdefault(name, set()).update(map(_as_bytes, members))

    def remove(self, name: str, members: Iterable[str | bytes]) -> None:
        self.sets.get(name, set()).difference_update(map(_as_bytes, members))

    def equal(self, a: str, b: str) -> bool:
        return self._members(a) == self._members(b)

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        groups: dict[frozenset[bytes], list[str]] = {}
        for name in sorted(set(names)):
            groups.setdefault(self._members(name), []).append(name)
        return [group for group in groups.values() if len(group) > 1]

    def _members(self, name: str) -> frozenset[bytes]:
        if not self.sets.get(name):
            raise MissingKey(name)
        return frozenset(self.sets[name])


def _as_bytes(member: str | bytes) -> bytes:
    return member.encode() if isinstance(member, str) else member
