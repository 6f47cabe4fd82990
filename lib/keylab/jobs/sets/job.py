"""The two set jobs, equality and duplicates: their model, random calls and race scenarios."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import Any

from keylab.arguments import as_list, positive
from keylab.errors import MissingKey
from keylab.job import Build, Call, Job, Scenario
from keylab.jobs.sets.base import DuplicatesLayout, EqualityLayout
from keylab.jobs.sets.recommended import OnePass, SinterCard, Stepped
from keylab.jobs.sets.rivals import (
    AllPairs,
    Digest,
    FetchBoth,
    ScardThenDiff,
    SdiffBothWays,
    SdiffStoreDel,
)
from keylab.jobs.sets.workload import ManySets, SetPairs
from keylab.layout import Client

SHAPES = ("equal", "one_apart", "one_in_common", "subset", "much_smaller")
NAMES = ("a", "a:b", "4*", "temp1", "Zoë")
CONTENTS: list[list[str | bytes]] = [
    ["a,b"],
    ["a", "b"],
    ["b", "a"],
    ["7"],
    ["007"],
    [b"\xff\x00"],
    ["", "7"],
]


class SetsModel:
    def __init__(self) -> None:
        self.sets: dict[str, set[bytes]] = {}

    def add(self, name: str, members: Iterable[str | bytes]) -> None:
        self.sets.setdefault(name, set()).update(map(_as_bytes, as_list(members)))

    def remove(self, name: str, members: Iterable[str | bytes]) -> None:
        self.sets.get(name, set()).difference_update(map(_as_bytes, as_list(members)))

    def equal(self, a: str, b: str) -> bool:
        return self._members(a) == self._members(b)

    def duplicates(self, names: Sequence[str]) -> list[list[str]]:
        groups: dict[frozenset[bytes], list[str]] = {}
        for name in sorted(set(as_list(names))):
            groups.setdefault(self._members(name), []).append(name)
        return [group for group in groups.values() if len(group) > 1]

    def _members(self, name: str) -> frozenset[bytes]:
        if not self.sets.get(name):
            raise MissingKey(name)
        return frozenset(self.sets[name])


def _as_bytes(member: str | bytes) -> bytes:
    return member.encode() if isinstance(member, str) else member


class SetsJob(Job):
    item = "member"
    errors = (MissingKey,)
    model = SetsModel

    @abstractmethod
    def question(self, names: list[str]) -> Call:
        """Build the call that asks the job's question about these sets."""

    def random_calls(self, rng: Random) -> Iterator[Call]:
        names, contents = rng.sample(NAMES, 3), rng.sample(CONTENTS, 3)
        while True:
            name, members = rng.choice(names), rng.choice(contents)
            question = self.question(rng.choices(names, k=rng.randint(2, 4)))
            yield rng.choice(
                [
                    Call("add", name, members),
                    Call("add", name, members),
                    Call("remove", name, members),
                    question,
                    question,
                ]
            )

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        def setup(r: Client) -> None:
            for name, members in {"a": "1", "b": "12", "c": "12"}.items():
                build(r).add(name, list(members))

        def asks(*names: str) -> Callable[[Client], bool]:
            def comparer(r: Client) -> bool:
                return bool(self.question(list(names)).on(build(r)))

            return comparer

        def writer(r: Client) -> None:
            build(r).add("a", ["3"])
            build(r).add("a", ["2"])

        def both_right(r: Client, results: Any) -> None:
            assert results[0] is not True, "two sets that differ were called equal"
            assert results[1] is not False, "two equal sets were called different"

        def never_equal(r: Client, results: Any) -> None:
            assert not results[0], "two sets that were never equal were called equal"
            build(r).add("a", ["2", "3"])
            build(r).add("b", ["3"])
            assert asks("a", "b")(r), "after the writes, two equal sets are called different"

        questions = [operation for operation in self.operations if operation != "add"]
        return [
            Scenario(
                "two comparisons", setup, [asks("a", "b"), asks("b", "c")], both_right, questions
            ),
            Scenario(
                "a write during a comparison",
                setup,
                [asks("a", "b"), writer],
                never_equal,
                self.operations,
            ),
        ]


class Equality(SetsJob):
    """Are two sets equal?

    Each of `shapes` names a way in which two sets can relate, and is timed as an operation of its
    own. The operation `add` shows what a write costs.
    """

    name, size_unit = "set equality", "members"
    base = EqualityLayout
    layouts = (SdiffBothWays, SdiffStoreDel, FetchBoth, Stepped, SinterCard, Digest, ScardThenDiff)

    def __init__(self, shapes: str | Sequence[str] = SHAPES) -> None:
        self.shapes = as_list(shapes)
        if unknown := [shape for shape in self.shapes if shape not in SHAPES]:
            raise ValueError(f"there is no shape {unknown[0]!r}, only {', '.join(SHAPES)}")
        self.operations = [*self.shapes, "add"]

    def question(self, names: list[str]) -> Call:
        return Call("equal", *names[:2])

    def workload(self, size: int, seed: int) -> SetPairs:
        return SetPairs(size, seed, self.shapes)


class Duplicates(SetsJob):
    """Which of many sets are equal? Each set has `members` members.

    With `alike`, sets that are not copies differ from each other in only one member.
    """

    name, size_unit = "duplicate sets", "sets"
    operations = ("duplicates",)
    base = DuplicatesLayout
    layouts = (AllPairs, OnePass)
    sizes = (10, 30, 100)
    smallest_sample = 250

    def __init__(self, members: int = 300, alike: bool = False) -> None:
        self.members, self.alike = positive(members, "members"), alike

    def question(self, names: list[str]) -> Call:
        return Call("duplicates", names)

    def workload(self, size: int, seed: int) -> ManySets:
        return ManySets(size, seed, self.members, self.alike)
