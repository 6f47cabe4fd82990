"""Invented people: names made of random syllables, and codes that belong to no one."""

from collections.abc import Iterator
from functools import cache
from random import Random

from keylab.job import TenDigitIds

JOBS = "engineer nurse teacher baker pilot farmer painter judge driver chemist".split()  # noqa: SIM905
SYLLABLES = "ba del fi gor ka lu mé no pra ri sol tav ve zan".split()  # noqa: SIM905
NAMES = 997


@cache
def _names(seed: int) -> list[str]:
    rng = Random(seed)
    return ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))).title() for _ in range(2 * NAMES)]


def invented_person(number: int, code: str, seed: int, jobs: int) -> tuple[str, str, str, str]:
    names = _names(seed)
    return (
        code,
        names[number % NAMES],
        names[NAMES + number * 31 % (NAMES - 6)],
        JOBS[number % jobs],
    )


def invented_people(
    count: int, seed: int = 0, jobs: int = len(JOBS)
) -> Iterator[tuple[str, str, str, str]]:
    """National code, first name, last name and job. The first `jobs` jobs are dealt out in turn."""
    codes = TenDigitIds(seed).first(count)
    return (invented_person(number, code, seed, jobs) for number, code in enumerate(codes))
