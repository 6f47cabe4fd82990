"""Compare two sets. These functions write nothing, so they work at maxmemory and on replicas."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from redis import RedisCluster, WatchError

from keylab.arguments import positive
from keylab.jobs.sets.reading import (
    ATTEMPTS,
    Key,
    SetsChanged,
    as_key,
    members_in_steps,
    require,
    sizes_of,
)
from keylab.layout import AS_BYTES, Client, batched, wrong_type
from keylab.lua import Script

EQUAL = Script(__file__, "equal.lua")
OVERLAP = Script(__file__, "overlap.lua")
STEP = Script(__file__, "step.lua")

Relation = Literal["equal", "subset", "superset", "overlap", "disjoint"]
SAMPLE = 16


def equal(r: Client, a: Key, b: Key, *, missing_ok: bool = False) -> bool:
    """Whether two sets have the same members: sizes, a few sampled members, then SINTERCARD."""
    if in_different_slots(r, as_key(a), as_key(b)):
        return _equal_by_client(r, a, b, missing_ok)
    ((size_a, size_b, same),) = EQUAL(r, [a, b])
    _validate([a, b], [size_a, size_b], missing_ok)
    return bool(same)


def relation(r: Client, a: Key, b: Key, *, missing_ok: bool = False) -> Relation:
    """How `a` stands to `b`. "subset" and "superset" are proper; the empty set is a subset."""
    if in_different_slots(r, as_key(a), as_key(b)):
        size_a, size_b = sizes_of(r, [a, b], missing_ok)
        common = _common_by_client(r, *((a, b) if size_a <= size_b else (b, a)))
    else:
        size_a, size_b, common = OVERLAP(r, [a, b])
        _validate([a, b], [size_a, size_b], missing_ok)
    if common == size_a:
        return "equal" if common == size_b else "subset"
    return "superset" if common == size_b else "overlap" if common else "disjoint"


def equal_in_steps(r: Client, a: Key, b: Key, *, missing_ok: bool = False, step: int = 250) -> bool:
    """`equal`, in scripts of about `step` members each, so that the server never stalls.

    A write to either set starts it again; after three attempts it raises SetsChanged.
    """
    keys, step = [as_key(a), as_key(b)], positive(step, "step")
    if isinstance(r, RedisCluster):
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
        if not same:  # true of the moment in which that step ran, whatever changed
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
    sample = r.execute_command("SRANDMEMBER", a, SAMPLE, **AS_BYTES)
    if sample and not all(r.smismember(b, sample)):
        return False
    return len(sample) == size_a or _common_by_client(r, a, b) == size_a


def _common_by_client(r: Client, smaller: Key, larger: Key) -> int:
    return sum(sum(r.smismember(larger, page)) for page in batched(members_in_steps(r, smaller)))
