"""The recommended directory: scripts that declare their keys, and reads in bounded steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.jobs.directory.base import People, Person, Rows
from keylab.layout import Command, batched, flat, on_each
from keylab.lua import Script
from keylab.shards import Sharded

WRITE = Script(__file__, "lua/write.lua")
SCAN = Script(__file__, "lua/scan.lua")
READ = Script(__file__, "lua/read.lua", read_only=True)

STEP = 500


class Directory(People, Sharded):
    """A HASH for each person and a SET of codes for each job, always changed together.

    `by_job` is no snapshot: it has everyone who held the job throughout the call, once each, and
    no one who did not hold it when their record was read.
    """

    prefix = "directory:"
    stored_as = "directory.Directory/1"
    drawback = "reads a job in steps, so its answer is no snapshot"

    def person_key(self, code: str) -> str:
        return f"{self.home(code)}person:{code}"

    def put(self, person: Person) -> None:
        home = self.home(person["national_code"], write=True)
        self._write(home, person["national_code"], person)

    def drop(self, code: str) -> int:
        return self._write(self.home(code), code, {})

    def _write(self, home: str, code: str, person: Person) -> int:
        """A script must be told its keys, and one depends on the old job. So guess that, and let
        the script answer a wrong guess with the right one."""
        new_job = old_job = person.get("job", "")
        while True:
            keys = [f"{home}person:{code}", f"{home}job:{old_job}", f"{home}job:{new_job}"]
            reply = self.stamped(WRITE, home, keys, code, old_job, *flat(person.items()))
            if isinstance(reply, int):
                return reply
            old_job = self.text(reply)

    def rows(self, job: str, fields: list[str]) -> Rows:
        for keys in batched(self._person_keys(job), STEP):
            if self.clustered:
                yield from self.pipelined_rows(job, fields, keys)
            else:
                yield from READ(self.r, keys, job, *fields)

    def _person_keys(self, job: str) -> Iterator[str]:
        homes = self.homes()
        indexes = [f"{home}job:{job}" for home in homes]
        # Most shards' indexes fit in one page, and those all come in one round trip to each node.
        # A longer one starts again in the script, which knows whose cursor it holds.
        firsts = (
            on_each(self.r, indexes, lambda r, key: r.sscan(key, 0, count=STEP))
            if len(homes) > 1
            else [(1, [])]
        )
        for home, index, (more, codes) in zip(homes, indexes, firsts, strict=True):
            for code in dict.fromkeys(self._scan(index) if more else codes):
                yield f"{home}person:{self.text(code)}"

    def _scan(self, index: str) -> Iterator[Any]:
        cursor, process = 0, ""
        while True:
            cursor, process, codes = SCAN(self.r, [index], cursor, process, STEP)
            yield from codes
            if not int(cursor):
                return

    def bulk(self, people: Iterable[tuple[str, ...]], size: int) -> Iterator[Command]:
        for home, batch in self.by_home(people):
            for code, first, last, job in batch:
                fields = "national_code", code, "first_name", first, "last_name", last, "job", job
                yield "HSET", f"{home}person:{code}", *fields
                yield "SADD", f"{home}job:{job}", code
