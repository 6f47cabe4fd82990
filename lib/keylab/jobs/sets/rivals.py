"""Other ways to tell whether sets are equal, and to find the duplicates among many."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from itertools import combinations
from struct import unpack

from keylab.errors import TooBig
from keylab.jobs.sets.base import (
    Chunks,
    DuplicatesLayout,
    EqualityLayout,
    Member,
    NamedSets,
    require,
)
from keylab.layout import Command, batched
from keylab.lua import Script

CHANGE = Script(__file__, "lua/digest_change.lua")
DIGESTS = Script(__file__, "lua/digest_read.lua")


def both_differences(a: str, b: str, scratch: Sequence[str]) -> list[Command]:
    """The DEL trick: an empty difference stores no key, so DEL counts those that were not empty."""
    return [("SDIFFSTORE", scratch[0], a, b), ("SDIFFSTORE", scratch[1], b, a), ("DEL", *scratch)]


class SdiffBothWays(EqualityLayout):
    """Both differences travel to the client."""

    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        return not any(self.transact([a, b], [("SDIFF", a, b), ("SDIFF", b, a)]))


class SdiffStoreDel(EqualityLayout):
    """The DEL trick, done properly: in MULTI, with scratch names of its own and checked inputs."""

    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        return not self.transact([a, b], both_differences(a, b, self.scratch_keys()))[-1]


class FetchBoth(EqualityLayout):
    """Both sets travel to the client, and Python compares them."""

    bulk = NamedSets.bulk

    def equal(self, a: str, b: str) -> bool:
        a, b = self.key(a), self.key(b)
        first, second = self.transact([a, b], [("SMEMBERS", a), ("SMEMBERS", b)])
        return set(first) == set(second)


class Digest(EqualityLayout):
    """Each write also updates a 128-bit sum of the members' hashes, and equal sums mean equal sets.

    Two sets that differ get the same sum by chance once in 2^128. Someone who chooses the members
    can force it, and a write that bypasses this class falsifies the sum.
    """

    def key(self, name: str) -> str:
        return f"{self.prefix}set:{name}"

    def digest_key(self, name: str) -> str:
        return f"{self.prefix}digest:{name}"

    def _change(self, command: str, name: str, members: Iterable[Member]) -> None:
        for batch in batched(members):
            CHANGE(self.r, [self.key(name), self.digest_key(name)], command, *batch)

    def equal(self, a: str, b: str) -> bool:
        first, second = DIGESTS(
            self.r, [self.key(a), self.digest_key(a), self.key(b), self.digest_key(b)]
        )
        require(self.key(a), first[0], missing_ok=False)
        require(self.key(b), second[0], missing_ok=False)
        return bool(first == second)

    def bulk(self, chunks: Chunks, size: int) -> Iterator[Command]:
        sums: dict[str, list[int]] = {}
        for name, members in chunks:
            hashes = b"".join([sha1(member.encode()).digest() for member in members])
            words = unpack(f">{5 * len(members)}I", hashes)  # five to a hash
            before = sums.get(name, [0] * 4)
            sums[name] = [(before[lane] + sum(words[lane::5])) % 2**32 for lane in range(4)]
            yield "SADD", self.key(name), *members
        for name, digest in sums.items():
            yield "SET", self.digest_key(name), " ".join(map(str, digest))


class AllPairs(DuplicatesLayout):
    """The DEL trick on every pair, in one MULTI. Every third reply says whether a pair is equal."""

    bulk = NamedSets.bulk
    max_size = 1_500  # over a million pairs, and minutes of stall

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        names, scratch = sorted(set(names)), self.scratch_keys()
        if len(names) > self.max_size:
            raise TooBig(f"AllPairs takes at most {self.max_size:,} sets: use sets.duplicates")
        if not names:
            return []
        pairs = list(combinations(names, 2))
        commands = (
            each for a, b in pairs for each in both_differences(self.key(a), self.key(b), scratch)
        )
        differences = self.transact(list(map(self.key, names)), commands)[2::3]
        groups = {name: [name] for name in names}
        for (a, b), different in zip(pairs, differences, strict=True):
            if not different and a in groups:
                groups[a] += groups.pop(b)
        return [group for group in groups.values() if len(group) > 1]
