"""Invented people: names made of random syllables, and codes that belong to no one."""

from collections.abc import Iterator
from itertools import islice, repeat
from random import Random

from keylab.job import AnyOrder, Call, Trial, Workload
from keylab.jobs.directory.base import FIELDS, People

PROFESSIONS = (
    "engineer", "nurse", "teacher", "baker", "pilot", "farmer", "painter", "judge", "driver",
    "chemist",
)  # fmt: skip
SYLLABLES = "ba del fi gor ka lu mé no pra ri sol tav ve zan".split()  # noqa: SIM905
NAME_COUNT = 997
NAME_FIELDS = ["first_name", "last_name"]


class Population(Workload):
    """Invented people, who are given the professions in rotation."""

    def __init__(self, size: int, seed: int, professions: int) -> None:
        super().__init__(size, seed)
        self.professions = professions
        rng = Random(seed)
        self.names = [
            "".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))).title()
            for _ in range(2 * NAME_COUNT)
        ]

    def items(self) -> Iterator[tuple[str, str, str, str]]:
        return map(self._person, range(self.size), self.ids.first(self.size))

    def add(self, layout: People, item: tuple[str, str, str, str]) -> None:
        layout.add(*item)

    def trials(self, operation: str) -> Iterator[Trial]:
        if operation == "by_job":
            names = (
                dict(zip(NAME_FIELDS, person[1:3], strict=True))
                for person in islice(self.items(), 0, None, self.professions)
            )
            return repeat(Trial(Call("by_job", PROFESSIONS[0], NAME_FIELDS), AnyOrder(names)))
        return (self._on_person(operation, number) for number in self.shuffled())

    def _person(self, number: int, code: str) -> tuple[str, str, str, str]:
        return (
            code,
            self.names[number % NAME_COUNT],
            self.names[NAME_COUNT + number * 31 % (NAME_COUNT - 6)],
            PROFESSIONS[number % self.professions],
        )

    def _on_person(self, operation: str, number: int) -> Trial:
        if operation == "add":
            number += self.size  # someone new
        person = self._person(number, self.ids[number])
        add, delete = Call("add", *person), Call("delete", person[0])
        return {
            "add": Trial(add, undo=[delete]),
            "delete": Trial(delete, True, undo=[add]),
            "get": Trial(Call("get", person[0]), dict(zip(FIELDS, person, strict=True))),
        }[operation]


def invented_people(
    count: int, seed: int = 0, professions: int = len(PROFESSIONS)
) -> Iterator[tuple[str, str, str, str]]:
    """Yield the national code, first name, last name and job of `count` invented people."""
    return Population(count, seed, professions).items()
