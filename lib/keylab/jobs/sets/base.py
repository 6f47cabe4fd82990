"""What every layout of sets shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from keylab.arguments import as_list
from keylab.errors import KeylabError, MissingKey
from keylab.layout import AS_BYTES, Command, Layout, batched

Key = str | bytes
Member = str | bytes
Chunks = Iterable[tuple[str, Sequence[str]]]


class SetsChanged(KeylabError):
    """The sets kept changing while they were compared in several steps."""


def as_key(key: Key) -> Key:
    if not isinstance(key, Key):
        raise TypeError(f"a key must be str or bytes, not {key!r}")
    return key


def require(key: Key, size: int, missing_ok: bool = False) -> int:
    """Return the size of a set, or raise MissingKey if it is 0.

    Redis treats a missing key as the empty set, which would make two mistyped names equal.
    """
    if not size and not missing_ok:
        raise MissingKey(
            f"there is no key {key!r}; pass missing_ok=True to take it as the empty set"
        )
    return size


def undecoded(pipeline: Any) -> Any:
    """Keep the replies as bytes even on a client that decodes: members need not be text."""
    pipeline.parse_response = partial(pipeline.parse_response, **AS_BYTES)
    return pipeline


class NamedSets(Layout):
    """Sets kept at `<prefix><name>`."""

    prefix = "sets:"

    def key(self, name: str) -> str:
        return self.prefix + name

    def add(self, name: str, members: Iterable[Member]) -> None:
        for batch in batched(as_list(members)):
            self.r.sadd(self.key(name), *batch)

    def remove(self, name: str, members: Iterable[Member]) -> None:
        for batch in batched(as_list(members)):
            self.r.srem(self.key(name), *batch)

    def bulk(self, chunks: Chunks, size: int) -> Iterator[Command]:
        return (("SADD", self.key(name), *members) for name, members in chunks)


class EqualityLayout(NamedSets, ABC):
    @abstractmethod
    def equal(self, a: str, b: str) -> bool:
        """Tell whether the sets have the same members. A missing set raises MissingKey."""


class DuplicatesLayout(NamedSets, ABC):
    @abstractmethod
    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        """Return sorted groups of two or more names whose sets are equal."""
