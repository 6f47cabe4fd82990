"""Compare sets and find duplicates. These write nothing, so they work at maxmemory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

from redis import RedisCluster, WatchError

from keylab.arguments import as_list, positive
from keylab.jobs.sets.base import (
    DuplicatesLayout,
    EqualityLayout,
    Key,
    NamedSets,
    SetsChanged,
    as_key,
    require,
)
from keylab.layout import (
    AS_BYTES,
    PAGE,
    Client,
    ask_primary,
    batched,
    require_sync,
    send_for_each,
    wrong_type,
)
from keylab.lua import Script

MOST_IN_ONE_READ = 5 * PAGE  # A larger set is read in pages.
ATTEMPTS = 3
EQUAL = Script(__file__, "lua/equal.lua", read_only=True)
OVERLAP = Script(__file__, "lua/overlap.lua", read_only=True)
STEP = Script(__file__, "lua/step.lua", read_only=True)
Relation = Literal["equal", "subset", "superset", "overlap", "disjoint"]
SAMPLE = 16
MEMBERS_PER_REQUEST = 20_000


def members_of(r: Client, keys: Iterable[Key]) -> list[Any]:
    return send_for_each(
        r, keys, lambda r, key: r.execute_command("SMEMBERS", key, keys=[key], **AS_BYTES)
    )


def sizes_of(r: Client, keys: Sequence[Key], missing_ok: bool) -> list[int]:
    return [
        require(key, size, missing_ok)
        for key, size in zip(keys, send_for_each(r, keys, lambda r, key: r.scard(key)), strict=True)
    ]


def members_in_steps(r: Client, key: Key) -> set[bytes]:
    for _ in range(ATTEMPTS):
        members: set[bytes] = set()
        cursor = None
        while cursor != 0:
            cursor, page = ask_primary(r, "SSCAN", key, cursor or 0, "COUNT", PAGE, **AS_BYTES)
            members.update(page)
        # A cursor is not valid on another node, so a scan can miss members if the slot moves.
        if len(members) == ask_primary(r, "SCARD", key):
            return members
    raise SetsChanged(f"{key!r} changed during each of {ATTEMPTS} attempts to read it")


def equal(r: Client, a: Key, b: Key, *, missing_ok: bool = False) -> bool:
    """Tell whether two sets have the same members. The answer is exact.

    It compares the sizes, then looks for a few sampled members, and only then runs SINTERCARD.
    """
    if in_different_slots(require_sync(r), as_key(a), as_key(b)):
        return _equal_by_client(r, a, b, missing_ok)
    ((size_a, size_b, same),) = EQUAL(r, [a, b])
    _validate([a, b], [size_a, size_b], missing_ok)
    return bool(same)


def relation(r: Client, a: Key, b: Key, *, missing_ok: bool = False) -> Relation:
    """Tell how `a` relates to `b`: "equal", "subset", "superset", "overlap" or "disjoint".

    "subset" and "superset" mean proper ones. The empty set is a subset of any other set.
    """
    if in_different_slots(require_sync(r), as_key(a), as_key(b)):
        size_a, size_b = sizes_of(r, [a, b], missing_ok)
        common = _common_by_client(r, *((a, b) if size_a <= size_b else (b, a)))
    else:
        size_a, size_b, common = OVERLAP(r, [a, b])
        _validate([a, b], [size_a, size_b], missing_ok)
    if common == size_a:
        return "equal" if common == size_b else "subset"
    if common == size_b:
        return "superset"
    return "overlap" if common else "disjoint"


def equal_in_steps(r: Client, a: Key, b: Key, *, missing_ok: bool = False, step: int = 250) -> bool:
    """Like `equal`, but in scripts of about `step` members each, so that the server never stalls.

    If either set is written to meanwhile, the comparison starts again, and after three attempts it
    raises SetsChanged. On a cluster the sets are compared through the client instead, which is
    exact as long as neither is written to meanwhile.
    """
    keys, step = [as_key(a), as_key(b)], positive(step, "step")
    if isinstance(require_sync(r), RedisCluster):
        return _equal_by_client(r, a, b, missing_ok)
    for _ in range(ATTEMPTS):
        same, cursor = True, None
        with suppress(WatchError), r.pipeline() as watched:
            watched.watch(*keys)
            while same and cursor != 0:
                size_a, size_b, same, page_end = STEP(watched, keys, cursor or 0, step)
                _validate(keys, [size_a, size_b], missing_ok)
                cursor = int(page_end)
            watched.multi()
            watched.execute()
            return bool(same)
        if not same:  # The sets did differ when that step ran, so the answer stands.
            return False
    raise SetsChanged(f"{a!r} or {b!r} changed during each of {ATTEMPTS} attempts: use equal()")


def in_different_slots(r: Client, *keys: Key) -> bool:
    return isinstance(r, RedisCluster) and len(set(map(r.keyslot, keys))) > 1


def _validate(keys: Sequence[Key], sizes: Sequence[int], missing_ok: bool) -> None:
    for key, size in zip(keys, sizes, strict=True):
        if size < 0:
            raise wrong_type(key)
        require(key, size, missing_ok)


def _equal_by_client(r: Client, a: Key, b: Key, missing_ok: bool) -> bool:
    size_a, size_b = sizes_of(r, [a, b], missing_ok)
    if size_a != size_b:
        return False
    sample = ask_primary(r, "SRANDMEMBER", a, SAMPLE, **AS_BYTES)
    if sample and not all(ask_primary(r, "SMISMEMBER", b, *sample)):
        return False
    if len(sample) == size_a:  # The sample was the whole set.
        return True
    return _common_by_client(r, a, b) == size_a


def _common_by_client(r: Client, smaller: Key, larger: Key) -> int:
    pages = batched(members_in_steps(r, smaller))
    return sum(sum(ask_primary(r, "SMISMEMBER", larger, *page)) for page in pages)


def duplicates(r: Client, keys: Iterable[Key], *, missing_ok: bool = False) -> list[list[Key]]:
    """Return sorted groups of two or more keys whose sets have the same members.

    Sets are grouped by size and by a hash of their members, and the server confirms each match. A
    key that is given twice counts once.
    """
    encode = r.get_encoder().encode
    groups = [
        sorted(group, key=encode)
        for group in _groups(r, _distinct(r, keys), missing_ok)
        if len(group) > 1
    ]
    return sorted(groups, key=lambda group: encode(group[0]))


def unique(r: Client, keys: Iterable[Key], *, missing_ok: bool = False) -> list[Key]:
    """Return the keys in the order given, leaving out each set that equals an earlier one."""
    distinct = _distinct(r, keys)
    copies = {key for group in _groups(r, distinct, missing_ok) for key in group[1:]}
    return [key for key in distinct if key not in copies]


def _distinct(r: Client, keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, Key):  # It was probably meant as a pattern, or as a set of key names.
        raise TypeError(f"expected a list of keys, not the one key {keys!r}")
    encode = require_sync(r).get_encoder().encode
    first: dict[bytes, Key] = {}
    for key in keys:
        first.setdefault(encode(as_key(key)), key)
    return list(first.values())


def _groups(r: Client, keys: list[Key], missing_ok: bool) -> Iterator[list[Key]]:
    """Yield groups of keys whose sets are confirmed equal. A group keeps the order of `keys`."""
    size_of = dict(zip(keys, sizes_of(r, keys, missing_ok), strict=True))
    sets_of_size = Counter(size_of.values())
    alike: dict[tuple[int, int], list[Key]] = defaultdict(list)
    for key, members in _read(
        r, {key: size for key, size in size_of.items() if sets_of_size[size] > 1}
    ):
        alike[size_of[key], fingerprint(members)].append(key)
    suspects = [group for group in alike.values() if len(group) > 1]
    while suspects:  # This repeats only if hashes collide or the sets change.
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
    yield from (
        (key, members_in_steps(r, key)) for key, size in size_of.items() if size > MOST_IN_ONE_READ
    )
    small = [key for key, size in size_of.items() if size <= MOST_IN_ONE_READ]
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
    """Batch the keys by MEMBERS_PER_REQUEST, to limit our memory and the server's stall."""
    start = members = 0
    for end, key in enumerate(keys, 1):
        members += size_of[key]
        if members >= MEMBERS_PER_REQUEST or end == len(keys):
            yield keys[start:end]
            start, members = end, 0


class SinterCard(EqualityLayout):
    """`sets.equal`: sizes, a few sampled members, then SINTERCARD."""

    drawback = "stalls the server while it walks sets that are equal or nearly equal"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        return equal(self.r, self.key(a), self.key(b))


class Stepped(EqualityLayout):
    """`sets.equal_in_steps`: the same answer from short steps."""

    drawback = "takes a round trip for each step, and gives up on sets that keep changing"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        return equal_in_steps(self.r, self.key(a), self.key(b))


class OnePass(DuplicatesLayout):
    """`sets.duplicates`: group by size and by a hash of the content, then confirm each match."""

    drawback = "reads sets of equal size into the client, and its answer is not a snapshot"
    bulk = NamedSets.bulk

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        groups = duplicates(self.r, map(self.key, as_list(names)))
        return [[str(key).removeprefix(self.prefix) for key in group] for group in groups]
