"""Patterns such as `user:<n>:cart`, and which of them a key's name falls under."""

import re
from collections.abc import Iterable

from keylab.arguments import as_list

OTHER = "(other keys)"
DELIMITERS = ":/|{}"
CHARACTER = r"[ -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
# From the narrowest to the widest. A name that fits two patterns falls under the narrower.
VARIABLES = {
    "<uuid>": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "<date>": r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d){0,2}(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?",
    "<ip>": r"(?:\d{1,3}(?:\.\d{1,3}){3}|(?:[0-9a-f]{0,4}:){2,7}[0-9a-f.]{0,15})",
    "<n>": r"-?\d+",
    "<hex>": r"[0-9a-fA-F]{6,}",
    "<email>": r"[^:/|{}@]{1,128}@[^:/|{}@]+",
    "<text>": r"[^:/|{}]*",
    "<bytes>": rf"(?!(?:{CHARACTER})*\Z).+",
    "<any>": r".*",
}
# A word of a name, which a stand-in such as <word3> may take the place of in a file.
WORD = r"[^\x00-/:-@\[-`{-\x7f]+"
STAND_IN = re.compile(r"<word\d+>")
VARIABLE = re.compile(rf"({'|'.join(VARIABLES)}|<\d{{1,4}} chars>|{STAND_IN.pattern})")
WIDE = re.compile(r"<(?:text|bytes|any|\d+ chars)>")


class Patterns:
    """The user's patterns in their order, then those that were found, narrowest first."""

    def __init__(self, given: Iterable[str] = (), found: Iterable[str] = ()) -> None:
        self.given = list(given)
        self.found = sorted(set(found) - set(self.given), key=_width)
        self._texts = [*self.given, *self.found]
        # An empty group closes each alternative, so `lastindex` says which one matched.
        choices = b"|".join(expression(text) + b"()" for text in self._texts)
        self._match = re.compile(choices or b"(?!)", re.DOTALL).fullmatch

    def of(self, name: bytes) -> str:
        match = self._match(name)
        return self._texts[match.lastindex - 1] if match and match.lastindex else OTHER


def from_user(patterns: Iterable[str]) -> list[str]:
    """Check the user's patterns, in which `*` stands for `<any>`."""
    checked = []
    for pattern in as_list(patterns):
        if not isinstance(pattern, str):
            raise TypeError(f"a pattern is a str such as 'user:<n>:cart', not {pattern!r}")
        if not pattern or not pattern.isprintable():
            raise ValueError("a pattern is printable text: write <bytes> for a binary part")
        if unknown := re.search(r"<\w+>", VARIABLE.sub("", pattern)):
            raise ValueError(f"a pattern cannot hold {unknown[0]}: use * or {', '.join(VARIABLES)}")
        checked.append(re.sub(r"\*+", "<any>", pattern))
    return checked


def literals(pattern: str) -> list[str]:
    """The fixed text before, between and after the variables."""
    return VARIABLE.split(pattern)[::2]


def variables(pattern: str) -> list[str]:
    return VARIABLE.split(pattern)[1::2]


def splitter(pattern: str) -> re.Pattern[bytes]:
    """Matches the pattern's names, with a group for each variable."""
    return re.compile(expression(pattern, opening="("), re.DOTALL)


def expression(pattern: str, opening: str = "(?:") -> bytes:
    parts = []
    for index, part in enumerate(VARIABLE.split(pattern)):
        if index % 2 == 0:
            parts.append(re.escape(part))
        elif part in VARIABLES:
            parts.append(f"{opening}{VARIABLES[part]})")
        elif part.startswith("<word"):
            parts.append(f"{opening}{WORD})")
        else:
            parts.append(rf"{opening}[\w+=-]{{{part[1:].split()[0]}}})")
    return "".join(parts).encode(errors="surrogateescape")


def _width(pattern: str) -> tuple[int, list[int], str]:
    order = list(VARIABLES)
    ranks = [order.index(each if each in order else "<email>") for each in variables(pattern)]
    return -len("".join(literals(pattern))), sorted(ranks, reverse=True), pattern
