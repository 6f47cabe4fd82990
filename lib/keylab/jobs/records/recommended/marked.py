"""How a record layout marks its prefix, and which other schemas may share it."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any, ClassVar

from redis.exceptions import OutOfMemoryError

from keylab.errors import FormatError, WrongType
from keylab.formats import FORMAT, Formatted
from keylab.jobs.records.base import Schema, Store, to_json
from keylab.layout import Client

SAMPLE = 100  # how many keys are read to tell what an unmarked prefix holds
OTHER_DATA = (
    "those fields belong to another data set. Use another prefix. If it is the same data set, "
    "keep all of its fields in your schema"
)


class MarkedStore(Store, Formatted):
    """A store that records its layout and fields, so that no other data set overwrites its records.

    Two schemas count as the same data set if one has all the fields of the other. The format key
    lists every field that any writer has had, in the order in which the fields were added.
    """

    # If key names depend on a number, the format stores that too, as in `buckets=100`.
    parameter_name: ClassVar[str] = ""
    parameter = 0

    def __init__(
        self, r: Client, schema: Schema, prefix: str | None = None, **options: Any
    ) -> None:
        super().__init__(r, schema, prefix, **options)
        self.stored_schema = self._schema_to_store = schema

    @abstractmethod
    def fields_at(self, key: str) -> Iterable[str]:
        """Return the names of the fields stored at this key.

        Raise ValueError or WrongType if the key does not hold a record of this layout.
        """

    def own_format(self) -> str:
        schema = self._with_the_fields_found()
        text = f"{self.stored_as} {to_json([schema.fields, sorted(schema.json_fields)])}"
        return f"{text} {self.parameter_name}={self.parameter}" if self.parameter_name else text

    def follow(self, stored: str) -> bool:
        parts = FORMAT.fullmatch(stored)
        if not parts or parts[1] not in (self.stored_as, *self.also_opens):
            raise self.refusal(stored)
        if self.parameter_name and not parts[3]:
            raise self.refusal(stored)
        self.parameter = int(parts[3] or 0)
        if not parts[2]:  # Version 1 of KeyPerField did not list its fields.
            return False
        fields, json_fields = json.loads(parts[2])
        theirs = Schema(tuple(fields), frozenset(json_fields))
        both = _joined(theirs, self.schema)
        if both is None:
            raise self.refusal(stored, OTHER_DATA)
        self.stored_schema, self._schema_to_store = theirs, both
        return both == theirs

    def check_before_delete(self) -> None:
        # A delete must work at maxmemory. If only writing the format key fails, the checks have
        # already passed, and a later write will store it.
        with suppress(OutOfMemoryError):
            self.check_format(write=True)

    def _with_the_fields_found(self) -> Schema:
        """Return our schema, extended by any other fields found in a sample of the prefix's keys.

        Records may have been written before the prefix was marked. If the sample shows another data
        set, raise FormatError.
        """
        keys = filterfalse(self._is_a_format_or_under_one, self.keys_under_prefix())
        found: dict[str, None] = {}
        foreign = None
        for key in islice(keys, SAMPLE):
            try:
                found |= dict.fromkeys(self.fields_at(key))
            except (ValueError, WrongType, zlib.error):
                foreign = key
        if foreign is not None and not found:
            raise FormatError(
                f"{foreign!r} is not a record of {type(self).__name__}, so the prefix "
                f"{self.prefix!r} holds other data: use another prefix"
            )
        both = _joined(self._schema_to_store, Schema(tuple(found)))
        if both is None:
            raise FormatError(f"the records under {self.prefix!r} have {list(found)}: {OTHER_DATA}")
        return both

    def _is_a_format_or_under_one(self, key: str) -> bool:
        if key == self.prefix + "format":
            return self.are_marked([self.prefix])[0]
        return self.other_prefix(key) is not None


def _joined(old: Schema, new: Schema) -> Schema | None:
    """Return the old fields and then the added ones, or None if these are different data sets."""
    shared = set(old.fields) & set(new.fields)
    if shared not in (set(old.fields), set(new.fields)):
        return None
    added = tuple(field for field in new.fields if field not in shared)
    return Schema(old.fields + added, old.json_fields | new.json_fields.intersection(added))
