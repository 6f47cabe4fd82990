"""Pairs of large sets in several shapes, and many small sets of which a few are copies."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count, repeat

from keylab.job import Call, TenDigitIds, Trial, Workload
from keylab.jobs.sets.base import NamedSets
from keylab.layout import PAGE, Client

Chunk = tuple[str, list[str]]
COPY_EVERY = 20
EXAMPLE = {
    "ap-one": range(1, 9),
    "ap-two": range(1, 4),
    "ap-three": range(1, 4),
    "ap-four": range(1, 6),
    "ap-five": range(8, 11),
}


class NumberedSets(Workload):
    """Sets given as ranges of member numbers. Members are text, so that no set is an intset."""

    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size, seed)
        self.ids = TenDigitIds(seed, start="u")

    @abstractmethod
    def ranges(self) -> Iterator[tuple[str, range]]:
        """Yield the name of each set with a range of the member numbers to add to it."""

    def items(self) -> Iterator[Chunk]:
        for name, numbers in self.ranges():
            for start in numbers[::PAGE]:
                yield name, self.ids.between(start, min(start + PAGE, numbers.stop))

    def add(self, layout: NamedSets, item: Chunk) -> None:
        layout.add(*item)


class SetPairs(NumberedSets):
    """One base set of `size` members, and for each shape a second set to compare it with."""

    def __init__(self, size: int, seed: int, shapes: Sequence[str]) -> None:
        super().__init__(size, seed)
        partners = {
            "equal": range(size),
            "one_apart": range(1, size + 1),
            "one_in_common": range(size - 1, 2 * size - 1),
            "subset": range(max(size // 2, 1)),
            "much_smaller": range(size, size + max(size // 1000, 1)),
        }
        self.sets = {"base": range(size), **{shape: partners[shape] for shape in shapes}}
        self.item_count = sum(map(len, self.sets.values()))

    def ranges(self) -> Iterator[tuple[str, range]]:
        return iter(self.sets.items())

    def trials(self, operation: str) -> Iterator[Trial]:
        if operation == "add":
            return (
                Trial(Call("add", "base", [f"new{n}"]), undo=[Call("remove", "base", [f"new{n}"])])
                for n in count()
            )
        return repeat(
            Trial(Call("equal", "base", operation), self.sets[operation] == self.sets["base"])
        )


class ManySets(NumberedSets):
    """`size` sets of equal size. Every 20th is a copy of the one before it."""

    def __init__(self, size: int, seed: int, members: int, alike: bool) -> None:
        super().__init__(size, seed)
        self.members = members
        self.shared = members - 1 if alike else 0
        self.item_count = size * members

    def ranges(self) -> Iterator[tuple[str, range]]:
        for number in range(self.size):
            is_copy = number % COPY_EVERY == COPY_EVERY - 1
            original = number - 1 if is_copy else number
            own = (original + 1) * self.members
            yield self._name(number), range(self.shared)
            yield self._name(number), range(own, own + self.members - self.shared)

    def trials(self, operation: str) -> Iterator[Trial]:
        names = list(map(self._name, range(self.size)))
        groups = [
            names[last - 1 : last + 1] for last in range(COPY_EVERY - 1, self.size, COPY_EVERY)
        ]
        return repeat(Trial(Call("duplicates", names), groups))

    def _name(self, number: int) -> str:
        return f"{number:09}"


def load_example(r: Client) -> None:
    """Add the five example sets, and `ap-keys`, which holds their names."""
    for key, members in EXAMPLE.items():
        r.sadd(key, *members)
    r.sadd("ap-keys", *EXAMPLE)
