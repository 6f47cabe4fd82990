"""Other ways to tell whether sets are equal, and to find the duplicates among many."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from itertools import combinations
from struct import unpack

from keylab.arguments import as_list
from keylab.errors import MissingKey, TooBig
from keylab.jobs.sets.base import (
    Chunks,
    DuplicatesLayout,
    EqualityLayout,
    Member,
    NamedSets,
    require,
    undecoded,
)
from keylab.layout import Command, batched
from keylab.lua import Script

SCARD_THEN_DIFF = Script(__file__, "lua/scard_then_diff.lua")
CHANGE = Script(__file__, "lua/digest_change.lua")


def scratch_key(prefix: str) -> str:
    return f"{prefix}scratch:{secrets.token_hex(16)}"


class SdiffBothWays(EqualityLayout):
    """Run SDIFF in both directions, which sends both differences to the client."""

    drawback = "sends the client every member that the sets do not share"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        multi = undecoded(self.r.pipeline(transaction=True))
        multi.scard(a).scard(b)
        multi.sdiff(a, b).sdiff(b, a)
        size_a, size_b, only_in_a, only_in_b = multi.execute()
        require(a, size_a)
        require(b, size_b)
        return not only_in_a and not only_in_b


class SdiffStoreDel(EqualityLayout):
    """The DEL trick: store both differences, and see how many keys DEL then removes.

    An empty difference creates no key, so DEL replies 0 if the sets are equal.
    """

    drawback = "stores both differences, so it fails at maxmemory and on a replica"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        only_in_a, only_in_b = scratch_key(self.prefix), scratch_key(self.prefix)
        multi = self.r.pipeline(transaction=True)
        multi.scard(a).scard(b)
        multi.sdiffstore(only_in_a, [a, b])
        multi.sdiffstore(only_in_b, [b, a])
        multi.delete(only_in_a, only_in_b)
        size_a, size_b, _, _, deleted = multi.execute()
        require(a, size_a)
        require(b, size_b)
        return not deleted


class ScardThenDiff(EqualityLayout):
    """Compare the sizes, and compute one difference only if they are the same."""

    drawback = "stores a difference, so it fails at maxmemory and on a replica"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        size_a, size_b, same = SCARD_THEN_DIFF(self.r, [a, b, scratch_key(self.prefix)])
        require(a, size_a)
        require(b, size_b)
        return bool(same)


class FetchBoth(EqualityLayout):
    """Fetch both sets, and compare them in Python."""

    drawback = "sends the client both sets whole"
    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        multi = undecoded(self.r.pipeline(transaction=True))
        in_a, in_b = multi.smembers(a).smembers(b).execute()
        require(a, len(in_a))
        require(b, len(in_b))
        return set(in_a) == set(in_b)


class Digest(EqualityLayout):
    """Keep a 128-bit sum of each set's member hashes up to date, and compare only the sums.

    Two different sets get the same sum by chance once in 2^128. Someone who chooses the members can
    force a match, and any write that bypasses this class makes the sum wrong.
    """

    drawback = "gives wrong answers after any write that bypasses it"

    def key(self, name: str) -> str:
        return f"{self.prefix}set:{name}"

    def digest_key(self, name: str) -> str:
        return f"{self.prefix}digest:{name}"

    def add(self, name: str, members: Iterable[Member]) -> None:
        for batch in batched(as_list(members)):
            CHANGE(self.r, [self.key(name), self.digest_key(name)], "SADD", *batch)

    def remove(self, name: str, members: Iterable[Member]) -> None:
        for batch in batched(as_list(members)):
            CHANGE(self.r, [self.key(name), self.digest_key(name)], "SREM", *batch)

    def equal(self, a: str, b: str) -> bool:
        first, second = self.r.mget(self.digest_key(a), self.digest_key(b))
        if first is None or second is None:
            missing = a if first is None else b
            raise MissingKey(f"no set {self.key(missing)!r} was written through Digest")
        return bool(first == second)

    def bulk(self, chunks: Chunks, size: int) -> Iterator[Command]:
        sums: dict[str, list[int]] = {}
        for name, members in chunks:
            hashes = b"".join([sha1(member.encode()).digest() for member in members])
            words = unpack(f">{5 * len(members)}I", hashes)  # A SHA-1 is five 32-bit words.
            before = sums.get(name, [0] * 4)
            sums[name] = [(before[lane] + sum(words[lane::5])) % 2**32 for lane in range(4)]
            yield "SADD", self.key(name), *members
        for name, digest in sums.items():
            yield "SET", self.digest_key(name), " ".join(map(str, digest))


class AllPairs(DuplicatesLayout):
    """The DEL trick on every pair, in one MULTI. Every third reply says whether a pair is equal."""

    drawback = "stalls the server for a time that grows with the square of the number of sets"
    bulk = NamedSets.bulk
    max_size = 1_500  # That is over a million pairs, and a stall of minutes.

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        names = sorted(set(as_list(names)))
        if len(names) > self.max_size:
            raise TooBig(f"AllPairs takes at most {self.max_size:,} sets: use sets.duplicates")
        pairs = list(combinations(names, 2))
        only_in_a, only_in_b = scratch_key(self.prefix), scratch_key(self.prefix)
        multi = self.r.pipeline(transaction=True)
        for name in names:
            multi.scard(self.key(name))
        for a, b in pairs:
            multi.sdiffstore(only_in_a, [self.key(a), self.key(b)])
            multi.sdiffstore(only_in_b, [self.key(b), self.key(a)])
            multi.delete(only_in_a, only_in_b)
        replies = multi.execute()
        sizes, triples = replies[: len(names)], replies[len(names) :]
        for name, size in zip(names, sizes, strict=True):
            require(self.key(name), size)
        groups = {name: [name] for name in names}
        for (a, b), deleted in zip(pairs, triples[2::3], strict=True):
            if deleted == 0 and a in groups:
                groups[a] += groups.pop(b)
        return [group for group in groups.values() if len(group) > 1]
