"""Exhibits: the scripts as they are usually written. Do not use them."""

from keylab.jobs.directory.base import Person
from keylab.jobs.directory.rivals import OneScript
from keylab.layout import flat
from keylab.lua import Script

ADD = Script(__file__, "lua/usual_add.lua")
DELETE = Script(__file__, "lua/usual_delete.lua")


class UsualScripts(OneScript):
    pitfall = (
        "a job change lists a person twice, deleting someone absent raises an error, "
        "and a failure leaves a write half done"
    )

    def put(self, person: Person) -> None:
        code = person["national_code"]
        keys = [self.person_key(code), self.job_key(person["job"])]
        ADD(self.r, keys, code, *flat(person.items()))

    def drop(self, code: str) -> bool:
        return bool(DELETE(self.r, [self.person_key(code)], self.job_key(""), code))
