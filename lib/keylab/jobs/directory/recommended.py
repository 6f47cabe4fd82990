"""The recommended directory: scripts that declare their keys, and reads in bounded steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.jobs.directory.base import People, Person, Rows
from keylab.layout import Command, batched, flat, send_for_each
from keylab.lua import Script
from keylab.shards import Sharded

WRITE = Script(__file__, "lua/write.lua")
SCAN = Script(__file__, "lua/scan.lua", read_only=True)
READ = Script(__file__, "lua/read.lua", read_only=True)

STEP = 125  # people to a script, which keeps other clients' waits to a millisecond or two


class Directory(People, Sharded):
    """A HASH for each person and a SET of codes for each job, always changed together.

    `by_job` is no snapshot: it has everyone who held the job throughout the call, once each, and
    no one who did not hold it when their record was read.
    """

    prefix = "directory:"
    stored_as = "directory.Directory/1"
    drawback = "reads a job in steps, so its answer is no snapshot"

    def own_format(self) -> str:
        # One check is enough: a data set that starts there later sees our keys, and is refused.
        self.require_free("person:", "job:")
        return super().own_format()

    def person_key(self, code: str) -> str:
        return f"{self.shard_of(code)}person:{code}"

    def put(self, person: Person) -> None:
        shard = self.shard_of(person["national_code"], write=True)
        self._write(shard, person["national_code"], person)

    def drop(self, code: str) -> int:
        return self._write(self.shard_of(code), code, {})

    def _write(self, shard: str, code: str, person: Person) -> int:
        """Add, replace or, with an empty `person`, delete.

        A script must be told its keys, and one of them depends on the old job. So we guess that
        the job is unchanged, and the script answers a wrong guess with the right job.
        """
        new_job = old_job = person.get("job", "")
        while True:
            keys = [f"{shard}person:{code}", f"{shard}job:{old_job}", f"{shard}job:{new_job}"]
            reply = self.run_at_most_once(WRITE, shard, keys, code, old_job, *flat(person.items()))
            if isinstance(reply, int):
                return reply
            old_job = self.text(reply)

    def rows(self, job: str, fields: list[str]) -> Rows:
        keys = self._person_keys(job)
        if self.clustered:
            rows = send_for_each(self.r, keys, lambda r, key: r.hmget(key, "job", *fields))
            return self.with_job(job, rows)
        return (row for page in batched(keys, STEP) for row in READ(self.r, page, job, *fields))

    def _person_keys(self, job: str) -> Iterator[str]:
        shards = self.shard_prefixes()
        indexes = [f"{shard}job:{job}" for shard in shards]
        # Most shards' indexes fit in one page, and those all come in one round trip to each node.
        # A longer one is read again by the script, which notices if a restart voids its cursor.
        firsts: list[Any] = [(1, [])]
        if len(shards) > 1:
            firsts = send_for_each(self.r, indexes, lambda r, key: r.sscan(key, 0, count=STEP))
        for shard, index, (more, codes) in zip(shards, indexes, firsts, strict=True):
            for code in dict.fromkeys(self._scan(index) if more else codes):
                yield f"{shard}person:{self.text(code)}"

    def _scan(self, index: str) -> Iterator[Any]:
        cursor, process = 0, ""
        while True:
            cursor, process, codes = SCAN(self.r, [index], cursor, process, STEP)
            yield from codes
            if not int(cursor):
                return

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        for shard, batch in self.by_shard(people):
            for code, first, last, job in batch:
                fields = "national_code", code, "first_name", first, "last_name", last, "job", job
                yield "HSET", f"{shard}person:{code}", *fields
                yield "SADD", f"{shard}job:{job}", code
