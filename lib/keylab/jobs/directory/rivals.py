"""Other ways to keep a record and its index, and to read the people of one job."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.jobs.directory.base import People, Person, Rows
from keylab.layout import PAGE, Client, Command, batched, escape_glob, flat
from keylab.lua import Script

ADD = Script(__file__, "lua/add_undeclared.lua")
DELETE = Script(__file__, "lua/delete_undeclared.lua")
READ_ALL = Script(__file__, "lua/read_all.lua")


def read_in_pipelines(r: Client, keys: Iterable[Any], fields: list[str]) -> Rows:
    """Read each person's job and these fields, with one round trip per thousand people."""
    for batch in batched(keys):
        pipeline = r.pipeline(transaction=False)
        for key in batch:
            pipeline.hmget(key, "job", *fields)
        yield from pipeline.execute()


class SeparateCalls(People):
    """A HASH for each person, a SET of codes for each job, and a round trip for every command."""

    drawback = "can leave a record and its index in disagreement"

    def job_key(self, job: str | bytes) -> str:
        return f"{self.prefix}job:{self.text(job)}"

    def put(self, person: Person) -> None:
        old_job = self.r.hget(self.person_key(person["national_code"]), "job")
        self.write(self.r, person, old_job)

    def write(self, r: Client, person: Person, old_job: Any) -> None:
        """Send the commands of an `add` to a client, or queue them on a pipeline."""
        code = person["national_code"]
        if old_job is not None and self.text(old_job) != person["job"]:
            r.srem(self.job_key(old_job), code)
        r.hset(self.person_key(code), mapping=person)
        r.sadd(self.job_key(person["job"]), code)

    def drop(self, code: str) -> Any:
        job = self.r.hget(self.person_key(code), "job")
        if job is None:
            return False
        self.r.srem(self.job_key(job), code)
        return self.r.delete(self.person_key(code))

    def rows(self, job: str, fields: list[str]) -> Rows:
        keys = [self.person_key(self.text(code)) for code in self.r.smembers(self.job_key(job))]
        return self.with_job(job, [self.r.hmget(key, "job", *fields) for key in keys])

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        for code, first, last, job in people:
            fields = "national_code", code, "first_name", first, "last_name", last, "job", job
            yield "HSET", f"{self.prefix}person:{code}", *fields
            yield "SADD", f"{self.prefix}job:{job}", code


class Pipelined(SeparateCalls):
    """The same commands in fewer round trips. Other clients can still come between them."""

    bulk = SeparateCalls.bulk

    def put(self, person: Person) -> None:
        old_job = self.r.hget(self.person_key(person["national_code"]), "job")
        pipeline = self.r.pipeline(transaction=False)
        self.write(pipeline, person, old_job)
        pipeline.execute()

    def drop(self, code: str) -> Any:
        job = self.r.hget(self.person_key(code), "job")
        if job is None:
            return False
        pipeline = self.r.pipeline(transaction=False)
        pipeline.srem(self.job_key(job), code)
        pipeline.delete(self.person_key(code))
        return pipeline.execute()[-1]

    def rows(self, job: str, fields: list[str]) -> Rows:
        keys = (self.person_key(self.text(code)) for code in self.r.smembers(self.job_key(job)))
        return self.with_job(job, read_in_pipelines(self.r, keys, fields))


class WatchMulti(Pipelined):
    """Each write is a MULTI, which is retried if the record changed after its job was read."""

    drawback = "starts a write again whenever another client changes the same person"
    bulk = SeparateCalls.bulk

    def put(self, person: Person) -> None:
        key = self.person_key(person["national_code"])

        def attempt(pipeline: Any) -> None:
            old_job = pipeline.hget(key, "job")
            pipeline.multi()
            self.write(pipeline, person, old_job)

        self.r.transaction(attempt, key)

    def drop(self, code: str) -> Any:
        def attempt(pipeline: Any) -> bool:
            job = pipeline.hget(self.person_key(code), "job")
            pipeline.multi()
            if job is not None:
                pipeline.srem(self.job_key(job), code)
                pipeline.delete(self.person_key(code))
            return job is not None

        return self.r.transaction(attempt, self.person_key(code), value_from_callable=True)


class OneScript(SeparateCalls):
    """One script per operation. It builds key names itself, so it cannot run on a cluster."""

    drawback = "cannot run on a cluster, and stalls the server while it reads everyone in a job"
    bulk = SeparateCalls.bulk

    def put(self, person: Person) -> None:
        code = person["national_code"]
        keys = [self.person_key(code), self.job_key(person["job"])]
        ADD(self.r, keys, self.job_key(""), code, *flat(person.items()))

    def drop(self, code: str) -> Any:
        return DELETE(self.r, [self.person_key(code)], self.job_key(""), code)

    def rows(self, job: str, fields: list[str]) -> Rows:
        values = READ_ALL(self.r, [self.job_key(job)], self.person_key(""), *fields)
        return batched(values, len(fields))


class SortGet(OneScript):
    """SORT joins the index to the hashes without a script.

    The prefix must not contain `*` or `->`, which SORT would read as part of its pattern.
    """

    bulk = SeparateCalls.bulk

    def rows(self, job: str, fields: list[str]) -> Rows:
        # redis-py's sort_ro() sends SORT, which counts as a write.
        gets = flat(("GET", f"{self.person_key('*')}->{field}") for field in fields)
        values = self.r.execute_command("SORT_RO", self.job_key(job), "BY", "nosort", *gets)
        return batched(values, len(fields))


class NoIndex(People):
    """Only the hashes. There is no index to get out of step, but a query reads everyone."""

    drawback = "reads everyone to find who has a job"

    def put(self, person: Person) -> None:
        self.r.hset(self.person_key(person["national_code"]), mapping=person)

    def drop(self, code: str) -> Any:
        return self.r.delete(self.person_key(code))

    def rows(self, job: str, fields: list[str]) -> Rows:
        found = self.r.scan_iter(escape_glob(self.person_key("")) + "*", count=PAGE)
        # SCAN may return a key twice, so collect the keys in a set.
        return self.with_job(job, read_in_pipelines(self.r, set(found), fields))

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        for code, first, last, job in people:
            fields = "national_code", code, "first_name", first, "last_name", last, "job", job
            yield "HSET", f"{self.prefix}person:{code}", *fields
