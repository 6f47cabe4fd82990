"""What every layout of sets shares."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from keylab.errors import KeylabError, MissingKey
from keylab.layout import AS_BYTES, Command, Layout, batched, typed

Key = str | bytes
Member = str | bytes
Chunks = Iterable[tuple[str, Sequence[str]]]


class SetsChanged(KeylabError):
    """The sets kept changing while they were compared in several steps."""


def as_key(key: Key) -> Key:
    if not isinstance(key, Key):
        raise TypeError(f"a key must be str or bytes, not {key!r}")
    return key


def require(key: Key, size: int, missing_ok: bool) -> int:
    """Redis takes a missing key for the empty set, which would make two mistyped names equal."""
    if not size and not missing_ok:
        raise MissingKey(
            f"there is no key {key!r}; pass missing_ok=True to take it as the empty set"
        )
    return size


class NamedSets(Layout):
    """Sets kept at `<prefix><name>`."""

    prefix = "sets:"

    def key(self, name: str) -> str:
        return self.prefix + name

    def add(self, name: str, members: Iterable[Member]) -> None:
        self._change("SADD", name, members)

    def remove(self, name: str, members: Iterable[Member]) -> None:
        self._change("SREM", name, members)

    def _change(self, command: str, name: str, members: Iterable[Member]) -> None:
        for batch in batched(members):
            self.send(command, self.key(name), *batch)

    def bulk(self, chunks: Chunks, size: int) -> Iterator[Command]:
        return (("SADD", self.key(name), *members) for name, members in chunks)

    def scratch_keys(self) -> list[str]:
        return [f"{self.prefix}scratch:{secrets.token_hex(16)}" for _ in range(2)]

    def transact(self, keys: Sequence[str], commands: Iterable[Command]) -> list[Any]:
        """The commands' replies, from one MULTI that also makes sure that the sets exist."""
        pipeline = self.node_of(keys[0]).pipeline()
        pipeline.parse_response = partial(pipeline.parse_response, **AS_BYTES)  # members are bytes
        for command in [*(("SCARD", key) for key in keys), *commands]:
            pipeline.execute_command(*command)
        replies: list[Any] = pipeline.execute(raise_on_error=False)
        for key, size in zip(keys, replies, strict=False):
            if isinstance(size, Exception):
                with typed(key):
                    raise size
            require(key, size, missing_ok=False)
        return replies[len(keys) :]


class EqualityLayout(NamedSets):
    """Subclasses define `equal`, which raises MissingKey for a set that doesn't exist."""

    def equal(self, a: str, b: str) -> bool:
        raise NotImplementedError


class DuplicatesLayout(NamedSets):
    """Subclasses define `duplicates`: sorted groups of the names whose sets are equal."""

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        raise NotImplementedError
