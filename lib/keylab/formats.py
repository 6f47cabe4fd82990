"""The key `<prefix>format`, which tells every client what kind of data is stored under a prefix."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import Any, ClassVar

from keylab import lua
from keylab.errors import FormatError
from keylab.layout import AS_BYTES, Client, Layout, flat, send_for_each

SWAP = lua.Script(lua.__file__, "swap.lua")
FORMAT = re.compile(r"([\w.]+/\d+)(?= )(?: (\[\[.*\]\]))?(?: \w+=(\d+))?", re.DOTALL)
COLON = re.compile(":")
TRUST_SECONDS = 60  # The format is read again this often, in case Redis has been emptied.
# The most prefixes that are cached. With ids such as MAC addresses, each write adds a few.
MOST_REMEMBERED = 100_000


class Formatted(Layout, ABC):
    """A layout that records its format on the first write, and refuses data of another format.

    The format key holds text such as `reminders.SortedSet/1 shards=32`. Each client reads it again
    once a minute.
    """

    stored_as: ClassVar[str]  # the format's name and version
    also_opens: ClassVar[tuple[str, ...]] = ()  # earlier versions that this class can still read
    trusted_until = 0.0
    outdated = False  # whether the format key must be updated before this client writes

    def __init__(self, r: Client, prefix: str | None = None) -> None:
        super().__init__(r, prefix)
        self._marks: dict[str, bool] = {}  # whether each longer prefix has a format key
        self._forget_at = 0.0

    @abstractmethod
    def own_format(self) -> str:
        """Return the text to write to the format key if that is missing or outdated."""

    @abstractmethod
    def follow(self, stored: str) -> bool:
        """Adopt the settings in the stored format, or raise FormatError if it is not compatible.

        Return False if the format key has to be updated before this client may write.
        """

    def check_format(self, write: bool = False) -> None:
        if monotonic() >= self.trusted_until or (write and self.outdated):
            self.read_format(write)

    def read_format(self, write: bool = False) -> None:
        key = self.prefix + "format"
        stored = self.stored_format(self.prefix)
        if stored is None:
            if not write:
                return
            own = self.own_format()
            earlier = self.r.set(key, own, nx=True, get=True)
            stored = own if earlier is None else self.text(earlier)
        self.outdated = not self.follow(stored)
        if write and self.outdated:
            SWAP(self.r, [key], stored, self.own_format())
            self.read_format(write)  # Another client may have changed the format first.
        self.trust()

    def trust(self) -> None:
        self.trusted_until = monotonic() + TRUST_SECONDS

    def other_prefix(self, key: str) -> str | None:
        """Return the prefix of another data set that contains this key, or None if there is none.

        For example, under our prefix `app:` the key `app:pool:due` belongs to another data set if
        `app:pool:format` exists. Every such longer prefix that ends in a colon is looked up, all in
        one request, and the answers are cached for a minute.
        """
        if monotonic() >= self._forget_at or len(self._marks) > MOST_REMEMBERED:
            self._marks, self._forget_at = {}, monotonic() + TRUST_SECONDS
        marks = self._marks  # Another thread may replace self._marks meanwhile.
        starts = [key[: colon.end()] for colon in COLON.finditer(key, len(self.prefix))]
        if unknown := [start for start in starts if start not in marks]:
            marks.update(zip(unknown, self.are_marked(unknown), strict=True))
        return next(filter(marks.get, starts), None)

    def require_own(self, key: str) -> str:
        self.check_format()
        if prefix := self.other_prefix(key):
            raise FormatError(
                f"{key!r} belongs to the data set under {prefix!r}: use another id or prefix"
            )
        return key

    def are_marked(self, prefixes: Sequence[str]) -> list[bool]:
        """Tell whether each prefix has a format key.

        This uses MGET because, unlike GET, it returns nil for a key of another type and raises no
        error.
        """

        def mget(r: Client, *keys: str) -> Any:
            return r.execute_command("MGET", *keys, keys=keys, **AS_BYTES)

        keys = [prefix + "format" for prefix in prefixes]
        # In a cluster, one command may name only the keys of one slot.
        found = flat(send_for_each(self.r, keys, mget)) if self.clustered else mget(self.r, *keys)
        texts = (str(stored or b"", self.encoder.encoding, "replace") for stored in found)
        return [bool(FORMAT.fullmatch(text)) for text in texts]

    def stored_format(self, prefix: str) -> str | None:
        stored = self.ask_primary("GET", prefix + "format", **AS_BYTES)
        return None if stored is None else str(stored, self.encoder.encoding, "replace")

    def refusal(self, stored: str, advice: str = "") -> FormatError:
        if not advice:
            advice = f"this client needs {self.stored_as}. Use the same layout, or another prefix"
        return FormatError(f"{self.prefix}format says {stored!r}: {advice}")

    def require_hash_tags(self, stored: str, tagged: bool) -> None:
        if self.clustered and not tagged:
            raise self.refusal(
                stored,
                "the data was laid out for one server. "
                "Add it again under a new prefix, through a cluster client.",
            )
