"""The base class of the layouts that give each record one key."""

from keylab.errors import FormatError, WrongType
from keylab.formats import FORMAT
from keylab.jobs.records.recommended.marked import MarkedStore

# The key `<prefix>format` is taken, so the record with the id "format" is stored under this one.
FORMAT_ID = "format\0"


class KeyPerRecord(MarkedStore):
    """A record is stored at `<prefix><id>`. Writes check the format key, and reads do not."""

    def key(self, record_id: str) -> str:
        if record_id == FORMAT_ID:
            raise ValueError(f"the id {FORMAT_ID!r} is reserved")
        if record_id == "format" and not self._record_is_at_format():
            return self.prefix + FORMAT_ID
        return self.prefix + record_id

    def key_to_write(self, record_id: str) -> str:
        key = self.require_own(self.key(record_id))
        self.check_format(write=True)
        return key

    def drop(self, record_id: str) -> None:
        key = self.require_own(self.key(record_id))
        self.check_before_delete()
        self.r.delete(key)

    def id_at(self, key: str) -> str | None:
        if self.other_prefix(key):
            return None
        return "format" if key == self.prefix + FORMAT_ID else key.removeprefix(self.prefix)

    def read_format(self, write: bool = False) -> None:
        try:
            super().read_format(write)
        except (FormatError, WrongType):
            if not self._record_is_at_format():
                raise
            self._with_the_fields_found()
            self.trust()  # The prefix stays unmarked for as long as that record exists.

    def _record_is_at_format(self) -> bool:
        """Tell whether `<prefix>format` holds a record from before prefixes were marked."""
        try:
            stored = self.stored_format(self.prefix)
        except WrongType:
            return True
        return stored is not None and not FORMAT.fullmatch(stored)
