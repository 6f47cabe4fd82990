"""Other ways to keep a record and its index, and to read the people of one job."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.jobs.directory.base import People, Person, Rows
from keylab.jobs.directory.recommended import indexed_records
from keylab.layout import Command, batched, escape_glob, flat
from keylab.lua import Script

WRITE = Script(__file__, "lua/write_undeclared.lua")
READ_ALL = Script(__file__, "lua/read_all.lua")


class SeparateCalls(People):
    """A round trip for every command."""

    def job_key(self, job: str) -> str:
        return f"{self.prefix}job:{job}"

    def put(self, person: Person) -> None:
        self.change(person["national_code"], person)

    def drop(self, code: str) -> bool:
        return self.change(code, {})

    def change(self, code: str, person: Person) -> bool:
        old_job = self.r.hget(self.person_key(code), "job")
        self.apply(self.commands(code, old_job, person))
        return old_job is not None

    def commands(self, code: str, old_job: Any, person: Person) -> Iterator[Command]:
        if old_job is not None and self.text(old_job) != person.get("job"):
            yield "SREM", self.job_key(self.text(old_job)), code
        if person:
            yield "HSET", self.person_key(code), *flat(person.items())
            yield "SADD", self.job_key(person["job"]), code
        elif old_job is not None:
            yield "DEL", self.person_key(code)

    def apply(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self.r.execute_command(*command)

    def person_keys(self, job: str) -> list[str]:
        return [self.person_key(self.text(code)) for code in self.r.smembers(self.job_key(job))]

    def rows(self, job: str, fields: list[str]) -> Rows:
        return self.with_job(
            job, [self.r.hmget(key, "job", *fields) for key in self.person_keys(job)]
        )

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        return indexed_records(self.prefix, people)


class Pipelined(SeparateCalls):
    """The same commands in fewer round trips. Other clients can still come between them."""

    bulk = SeparateCalls.bulk

    def apply(self, commands: Iterable[Command]) -> None:
        pipeline = self.r.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        pipeline.execute()

    def rows(self, job: str, fields: list[str]) -> Rows:
        return self.pipelined_rows(job, fields, self.person_keys(job))


class WatchMulti(Pipelined):
    """Writes in MULTI, tried again if the record changed since its job was read."""

    bulk = SeparateCalls.bulk

    def change(self, code: str, person: Person) -> bool:
        def attempt(pipeline: Any) -> bool:
            old_job = pipeline.hget(self.person_key(code), "job")
            pipeline.multi()
            for command in self.commands(code, old_job, person):
                pipeline.execute_command(*command)
            return old_job is not None

        key = self.person_key(code)
        return bool(self.node_of(key).transaction(attempt, key, value_from_callable=True))


class OneScript(SeparateCalls):
    """One script for each operation, which works out key names by itself: one server only."""

    bulk = SeparateCalls.bulk

    def change(self, code: str, person: Person) -> bool:
        return bool(
            WRITE(self.r, [self.person_key(code)], self.job_key(""), code, *flat(person.items()))
        )

    def rows(self, job: str, fields: list[str]) -> Rows:
        return batched(
            READ_ALL(self.r, [self.job_key(job)], self.person_key(""), *fields), len(fields)
        )


class SortGet(OneScript):
    """SORT joins the index to the hashes without a script. The prefix may hold no `*` or `->`."""

    bulk = SeparateCalls.bulk

    def rows(self, job: str, fields: list[str]) -> Rows:
        gets = flat(("GET", f"{self.person_key('*')}->{field}") for field in fields)
        return batched(
            self.r.execute_command("SORT_RO", self.job_key(job), "BY", "nosort", *gets), len(fields)
        )


class NoIndex(People):
    """Only the hashes. Nothing can disagree, and a query reads everyone."""

    def put(self, person: Person) -> None:
        self.r.hset(self.person_key(person["national_code"]), mapping=person)

    def drop(self, code: str) -> Any:
        return self.r.delete(self.person_key(code))

    def rows(self, job: str, fields: list[str]) -> Rows:
        keys = dict.fromkeys(flat(self.scan(escape_glob(self.person_key("")) + "*")))
        return self.pipelined_rows(job, fields, keys)

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        return indexed_records(self.prefix, people, index=False)
