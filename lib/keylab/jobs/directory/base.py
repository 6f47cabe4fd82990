"""What every directory layout shares: its public methods and their checks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from keylab.arguments import as_id, as_text, listed
from keylab.layout import Layout

FIELDS = ("national_code", "first_name", "last_name", "job")
Person = dict[str, str]
Rows = Iterable[Sequence[Any]]


class People(Layout, ABC):
    """A HASH for each person. Layouts differ in how they write it and find people by job."""

    prefix = "people:"

    def add(self, national_code: str | int, first_name: str, last_name: str, job: str) -> None:
        """Add a person, or replace the one with this code."""
        values = as_id(national_code), first_name, last_name, job
        self.put(
            {field: as_text(value, field) for field, value in zip(FIELDS, values, strict=True)}
        )

    def get(self, national_code: str | int) -> Person | None:
        values = self.send("HMGET", self.person_key(as_id(national_code)), *FIELDS)
        return None if values[0] is None else dict(zip(FIELDS, map(self.text, values), strict=True))

    def by_job(self, job: str, fields: str | Sequence[str] = FIELDS) -> list[Person]:
        """Return the chosen fields of everyone who has this job, in no particular order."""
        job = as_text(job, "job")
        chosen = list(dict.fromkeys(listed(fields, "fields")))
        if unknown := [field for field in chosen if field not in FIELDS]:
            raise ValueError(f"there is no field {unknown[0]!r}, only {', '.join(FIELDS)}")
        return [
            dict(zip(chosen, map(self.text, row), strict=True)) for row in self.rows(job, chosen)
        ]

    def delete(self, national_code: str | int) -> bool:
        """Remove a person. Return True if they were in the directory."""
        return bool(self.drop(as_id(national_code)))

    def person_key(self, code: str) -> str:
        return f"{self.prefix}person:{code}"

    @abstractmethod
    def put(self, person: Person) -> object: ...

    @abstractmethod
    def drop(self, code: str) -> object: ...

    @abstractmethod
    def rows(self, job: str, fields: list[str]) -> Rows:
        """Return one row for each person who has the job, with the values of these fields."""

    def with_job(self, job: str, rows: Rows) -> Rows:
        """Keep the rows whose first value is this job, and strip that first value from them."""
        wanted = self.encoder.decode(self.encoder.encode(job))
        return [row[1:] for row in rows if row[0] == wanted]
