"""Read the sizes and members of a user's sets. Members stay bytes, whatever the client decodes."""

from collections.abc import Iterable, Sequence
from typing import Any

from keylab.errors import KeylabError, MissingKey
from keylab.layout import AS_BYTES, PAGE, Client, on_each

Key = str | bytes
WHOLE = 5 * PAGE  # a set up to this size is read with one command
ATTEMPTS = 3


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


def members_of(r: Client, keys: Iterable[Key]) -> list[Any]:
    return on_each(
        r, keys, lambda r, key: r.execute_command("SMEMBERS", key, keys=[key], **AS_BYTES)
    )


def sizes_of(r: Client, keys: Sequence[Key], missing_ok: bool) -> list[int]:
    return [
        require(key, size, missing_ok)
        for key, size in zip(keys, on_each(r, keys, lambda r, key: r.scard(key)), strict=True)
    ]


def members_in_steps(r: Client, key: Key) -> set[bytes]:
    for _ in range(ATTEMPTS):
        members: set[bytes] = set()
        cursor = None
        while cursor != 0:
            cursor, page = r.execute_command("SSCAN", key, cursor or 0, "COUNT", PAGE, **AS_BYTES)
            members.update(page)
        # A cursor means nothing on another node, so a scan can miss members if the slot moves.
        if len(members) == r.scard(key):
            return members
    raise SetsChanged(f"{key!r} changed during each of {ATTEMPTS} attempts to read it")
