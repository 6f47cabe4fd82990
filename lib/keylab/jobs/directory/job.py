"""The directory job: its model, its random calls and its race scenarios."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from keylab.job import AnyOrder, Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.directory.base import FIELDS, Person
from keylab.jobs.directory.recommended import Directory
from keylab.jobs.directory.rivals import (
    NoIndex,
    OneScript,
    Pipelined,
    SeparateCalls,
    SortGet,
    WatchMulti,
)
from keylab.jobs.directory.workload import PROFESSIONS, Population
from keylab.layout import Client, escape_glob


class PeopleModel:
    def __init__(self) -> None:
        self.people: dict[str, Person] = {}

    def add(self, *values: str) -> None:
        self.people[values[0]] = dict(zip(FIELDS, values, strict=True))

    def get(self, code: str) -> Person | None:
        return self.people.get(code)

    def by_job(self, job: str, fields: Sequence[str] = FIELDS) -> AnyOrder:
        holders = (person for person in self.people.values() if person["job"] == job)
        return AnyOrder({field: person[field] for field in fields} for person in holders)

    def delete(self, code: str) -> bool:
        return self.people.pop(code, None) is not None


class Staff(Job):
    """People spread evenly over `jobs` professions. With 10, `by_job` returns a tenth of them."""

    name, item, size_unit = "directory", "person", "people"
    operations = ("by_job", "add", "get", "delete")
    model = PeopleModel
    layouts = (SeparateCalls, Pipelined, WatchMulti, OneScript, SortGet, Directory, NoIndex)
    sizes = (1_000, 10_000)
    # Below this, a job's SET has at most 512 codes or so, and may still be compactly encoded.
    smallest_sample = 6_000

    def __init__(self, jobs: int = len(PROFESSIONS)) -> None:
        if jobs not in range(1, len(PROFESSIONS) + 1):
            raise ValueError(f"jobs must be from 1 to {len(PROFESSIONS)}, not {jobs!r}")
        self.professions = jobs
        if jobs == 1:
            self.size_unit = "people in one job"

    def workload(self, size: int, seed: int) -> Population:
        return Population(size, seed, self.professions)

    def random_calls(self, rng: Random) -> Iterator[Call]:
        codes, jobs = (
            confusable_ids(rng, 3),
            rng.sample(["nurse", "nurse*", "a:b", "", "料理人"], 2),
        )
        while True:
            code, job = rng.choice(codes), rng.choice(jobs)
            add = Call(
                "add", code, rng.choice(["Ada", "", "{x}"]), rng.choice(["O'Né", "007"]), job
            )
            by_job = Call("by_job", job, rng.sample(FIELDS, rng.randint(1, 2)))
            yield rng.choice([add, add, by_job, by_job, Call("get", code), Call("delete", code)])

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        def becomes(job: str) -> Callable[[Client], None]:
            def editor(r: Client) -> None:
                build(r).add("42", "Ka", "Rive", job)

            return editor

        def deleter(r: Client) -> Any:
            return build(r).delete("42")

        def index_agrees(r: Client, results: Any) -> None:
            people = build(r)
            person = people.get("42")
            listed = [job for job in ("nurse", "pilot", "baker") if people.by_job(job)]
            held = [person["job"]] if person else []
            assert listed == held, f"the record says {held}, and by_job says {listed}"
            entries = sum(
                r.scard(key) for key in r.scan_iter(escape_glob(people.prefix) + "*", _type="set")
            )
            assert entries <= len(held), "an index still lists person 42 under a job they have left"

        def deleted_once(r: Client, results: Any) -> None:
            index_agrees(r, results)
            deleted = results.count(True)
            assert deleted == 1 or (results.crashed and not deleted), (
                f"{deleted} callers were told that they deleted 42"
            )

        nurse = becomes("nurse")
        pilot, baker = becomes("pilot"), becomes("baker")
        return [
            Scenario("a job change", nurse, [pilot], index_agrees, ["add"]),
            Scenario("two job changes", nurse, [pilot, baker], index_agrees, ["add"]),
            Scenario("one delete", nurse, [deleter], deleted_once, ["delete"]),
            Scenario("two deletes", nurse, [deleter, deleter], deleted_once, ["delete"]),
            Scenario(
                "delete during a job change",
                nurse,
                [pilot, deleter],
                index_agrees,
                ["add", "delete"],
            ),
        ]
