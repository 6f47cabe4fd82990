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

# How many people one script reads. This keeps other clients' waits to a millisecond or two.
STEP = 125


class Directory(People, Sharded):
    """A HASH for each person and a SET of codes for each job, always changed together.

    `by_job` reads in steps, so its answer is not a snapshot of one moment. Each person who had that
    job for the whole call is returned exactly once. A person whose job changes during the call is
    returned only if their record still had that job when it was read.
    """

    prefix = "directory:"
    stored_as = "directory.Directory/1"
    drawback = "reads a job in steps, so its answer is not a snapshot"

    def own_format(self) -> str:
        # Checking once is enough: a data set that is created under those prefixes later will find
        # our keys there, and be refused.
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
        """Add or replace a person, or delete them if `person` is empty.

        A script must declare its keys, and one of them is the index of the old job, which we don't
        know yet. So we guess that the job is unchanged. If the guess is wrong, the script changes
        nothing and replies with the real old job, and we try again.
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
        # Most shards' indexes fit in one page, so fetch all first pages in one round trip per node.
        # A longer index is read again from its start by the script, which notices when a restart
        # has made its cursor invalid.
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
