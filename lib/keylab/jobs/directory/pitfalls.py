"""Exhibits: the scripts as they are usually written. Do not use them."""

from __future__ import annotations

from itertools import chain

from keylab.jobs.directory.people import Person
from keylab.jobs.directory.rivals import OneScript
from keylab.lua import Script

ADD = Script(__file__, "usual_add.lua")
DELETE = Script(__file__, "usual_delete.lua")
ADD_BY_VALUES = Script(__file__, "values_as_keys.lua")
UNPACK_ALL = Script(__file__, "unpack_all.lua")


class UsualScripts(OneScript):
    pitfall = (
        "a job change lists a person twice, deleting someone absent raises, "
        "and a failure keeps half a write"
    )

    def put(self, person: Person) -> None:
        code = person["national_code"]
        ADD(
            self.r,
            [self.person_key(code), self.job_key(person["job"])],
            code,
            *chain(*person.items()),
        )

    def drop(self, code: str) -> bool:
        return bool(DELETE(self.r, [self.person_key(code)], self.job_key(""), code))


class ValuesAsKeys(UsualScripts):
    pitfall = "ACLs and Cluster take the field values for key names"

    def put(self, person: Person) -> None:
        ADD_BY_VALUES(self.r, list(person.values()), self.prefix)
