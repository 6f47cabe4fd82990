"""The key `<prefix>format`, by which all clients of a data set agree on where its keys are."""

from time import monotonic
from typing import ClassVar

from keylab.errors import FormatError
from keylab.layout import Layout

TRUST_SECONDS = 60  # then the key is read again, in case Redis was emptied under us


class Formatted(Layout):
    """A layout whose key names depend on one number, which the first writer chooses.

    The key holds a heading and that number, as in `reminders.SortedSet/1 shards=32`.
    """

    stored_as: ClassVar[str]  # the format's name and version
    heading: str  # what the key says before the number
    number: int  # this client's choice, until it has seen the stored one
    trusted_until = 0.0

    def stored_number(self, write: bool = False) -> int:
        if monotonic() < self.trusted_until:
            return self.number
        stored = self.send("GET", key := self.prefix + "format")
        if stored is None and write:
            own = f"{self.heading}{self.number}"
            stored = self.r.set(key, own, nx=True, get=True) or own
        if stored is not None:
            stored = self.text(stored)
            digits = stored.removeprefix(self.heading)
            if digits == stored or not digits.isdecimal():
                raise FormatError(
                    f"{key} says {stored!r}, and this client needs {self.heading + 'N'!r}: "
                    "use the same layout and schema, or another prefix"
                )
            if objection := self.objection_to(int(digits)):
                raise FormatError(f"{key} says {stored!r}: {objection}")
            self.number, self.trusted_until = int(digits), monotonic() + TRUST_SECONDS
        return self.number

    def objection_to(self, number: int) -> str:
        """Why this client cannot follow the stored number, if it cannot."""
        if self.clustered and not number:
            return (
                "the data was laid out for one server. "
                "Add it again under a new prefix, through a cluster client."
            )
        return ""
