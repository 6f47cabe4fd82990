"""Find the sets with the same members among many, in one pass."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from redis import RedisCluster

from keylab.jobs.sets.comparing import EQUAL, equal
from keylab.jobs.sets.reading import WHOLE, Key, as_key, members_in_steps, members_of, sizes_of
from keylab.layout import Client, batched

MEMBERS_PER_REQUEST = 20_000


def duplicates(r: Client, keys: Iterable[Key], *, missing_ok: bool = False) -> list[list[Key]]:
    """Sorted groups of two or more keys with the same members. A key given twice counts once.

    Sets are grouped by size and by a hash of their members, and the server confirms each match.
    """
    encode = r.get_encoder().encode
    groups = [
        sorted(group, key=encode)
        for group in _groups(r, _distinct(r, keys), missing_ok)
        if len(group) > 1
    ]
    return sorted(groups, key=lambda group: encode(group[0]))


def unique(r: Client, keys: Iterable[Key], *, missing_ok: bool = False) -> list[Key]:
    """The first key of each distinct content, in the order given."""
    distinct = _distinct(r, keys)
    copies = {key for group in _groups(r, distinct, missing_ok) for key in group[1:]}
    return [key for key in distinct if key not in copies]


def _distinct(r: Client, keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, Key):
        raise TypeError(f"expected a list of keys, not the one key {keys!r}")
    encode = r.get_encoder().encode
    first: dict[bytes, Key] = {}
    for key in keys:
        first.setdefault(encode(as_key(key)), key)
    return list(first.values())


def _groups(r: Client, keys: list[Key], missing_ok: bool) -> Iterator[list[Key]]:
    """Confirmed groups, each in the order given."""
    size_of = dict(zip(keys, sizes_of(r, keys, missing_ok), strict=True))
    sets_of_size = Counter(size_of.values())
    alike: dict[tuple[int, int], list[Key]] = defaultdict(list)
    for key, members in _read(
        r, {key: size for key, size in size_of.items() if sets_of_size[size] > 1}
    ):
        alike[size_of[key], fingerprint(members)].append(key)
    suspects = [group for group in alike.values() if len(group) > 1]
    while suspects:  # more than once only if hashes collide or the sets change
        pairs = [(first, other) for first, *others in suspects for other in others]
        confirmed = {
            other
            for (_, other), same in zip(pairs, _are_equal(r, pairs, size_of), strict=True)
            if same
        }
        yield from (
            [first, *(key for key in others if key in confirmed)] for first, *others in suspects
        )
        left = ([key for key in group[1:] if key not in confirmed] for group in suspects)
        suspects = [group for group in left if len(group) > 1]


def fingerprint(members: Iterable[bytes]) -> int:
    return hash(frozenset(members))


def _read(r: Client, size_of: dict[Key, int]) -> Iterator[tuple[Key, Iterable[bytes]]]:
    yield from ((key, members_in_steps(r, key)) for key, size in size_of.items() if size > WHOLE)
    small = [key for key, size in size_of.items() if size <= WHOLE]
    for batch in _by_members(small, size_of):
        yield from zip(batch, members_of(r, batch), strict=True)


def _are_equal(r: Client, pairs: list[tuple[Key, Key]], size_of: dict[Key, int]) -> Iterator[bool]:
    if isinstance(r, RedisCluster):
        yield from (equal(r, a, b, missing_ok=True) for a, b in pairs)
        return
    first_of = {other: first for first, other in pairs}
    for batch in chain.from_iterable(map(batched, _by_members(list(first_of), size_of))):
        replies = EQUAL(r, [key for other in batch for key in (first_of[other], other)])
        yield from (bool(same) for _, _, same in replies)


def _by_members(keys: list[Key], size_of: dict[Key, int]) -> Iterator[list[Key]]:
    """Batches of about MEMBERS_PER_REQUEST members, which bounds our memory and the stall."""
    start = members = 0
    for end, key in enumerate(keys, 1):
        members += size_of[key]
        if members >= MEMBERS_PER_REQUEST or end == len(keys):
            yield keys[start:end]
            start, members = end, 0
