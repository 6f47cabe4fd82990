"""Exhibits: the scripts as they are usually written. Do not use them."""

from collections import Counter
from contextlib import suppress

from redis import ResponseError

from keylab.jobs.directory.base import Person
from keylab.jobs.directory.rivals import OneScript, SeparateCalls
from keylab.jobs.directory.workload import invented_people
from keylab.layout import Client, flat
from keylab.lua import Script

ADD = Script(__file__, "lua/usual_add.lua")
DELETE = Script(__file__, "lua/usual_delete.lua")
ADD_BY_VALUES = Script(__file__, "lua/values_as_keys.lua")
UNPACK_ALL = Script(__file__, "lua/unpack_all.lua")


class UsualScripts(OneScript):
    pitfall = (
        "a job change lists a person twice, deleting someone absent raises, "
        "and a failure keeps half a write"
    )

    def put(self, person: Person) -> None:
        code = person["national_code"]
        keys = [self.person_key(code), self.job_key(person["job"])]
        ADD(self.r, keys, code, *flat(person.items()))

    def drop(self, code: str) -> bool:
        return bool(DELETE(self.r, [self.person_key(code)], self.job_key(""), code))


def delete_on_a_cluster(r: Client, people: int = 300) -> Counter[str]:
    """Add people properly, delete them with the usual script, and count what became of them."""
    careful, usual = SeparateCalls(r), UsualScripts(r)
    outcomes: Counter[str] = Counter()
    for code, first_name, last_name, job in invented_people(people):
        careful.add(code, first_name, last_name, job)
        with suppress(ResponseError):
            usual.delete(code)
        record = "stays" if careful.get(code) else "is deleted"
        entry = "stays" if r.sismember(careful.job_key(job), code) else "is deleted"
        outcomes[f"the record {record}, and its index entry {entry}"] += 1
    return outcomes


class ValuesAsKeys(UsualScripts):
    pitfall = "ACLs and Cluster take the field values for key names"

    def put(self, person: Person) -> None:
        ADD_BY_VALUES(self.r, list(person.values()), self.prefix)
