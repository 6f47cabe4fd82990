"""A file is made to be passed on, so it holds only listed words and the user's own."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from keylab.auditing.patterns import VARIABLE, WORD, Patterns, literals
from keylab.auditing.records import Findings
from keylab.auditing.words import is_listed

F = TypeVar("F", bound=Findings)

# A variable is matched first, so that its name is not taken for a word.
VARIABLE_OR_WORD = re.compile(f"{VARIABLE.pattern}|{WORD}")
BYTES_LITERAL = re.compile(r"""\bb(["'])((?:\\.|.)*?)\1""")  # where a command has the user's text


def legend(found: Findings) -> dict[str, str]:
    """The stand-in of each word that a file does not show, from the largest family down."""
    learned = set(found.patterns.found)
    largest_first = [row.pattern for row in found.family_rows if row.pattern in learned]
    words = dict.fromkeys(_words([*largest_first, *found.patterns.found]))
    own = set(_words(found.patterns.given))
    hidden = [word for word in words if word not in own and not is_listed(word)]
    return {word: f"<word{number}>" for number, word in enumerate(hidden, 1)}


def without_names(found: F) -> F:
    if not found.setup.names:
        return found
    stand_ins = legend(found)

    def hide(text: str, *patterns: str) -> str:
        """Replace the words of these patterns, or of the text itself if it is a pattern."""
        words = stand_ins.keys() & set(_words(patterns or [text]))
        return VARIABLE_OR_WORD.sub(lambda at: stand_ins[at[0]] if at[0] in words else at[0], text)

    def can_run(command: str) -> bool:
        """With a stand-in in it, a command would remove the wrong keys."""
        names = " ".join(text for _, text in BYTES_LITERAL.findall(command))
        return "\\x" not in names and stand_ins.keys().isdisjoint(re.findall(WORD, names))

    return replace(
        found,
        setup=found.setup._replace(names=False),
        patterns=Patterns(found.patterns.given, map(hide, found.patterns.found)),
        family_rows=[row._replace(pattern=hide(row.pattern)) for row in found.family_rows],
        key_rows=[row._replace(key="", pattern=hide(row.pattern)) for row in found.key_rows],
        cleanup_rows=[
            row._replace(
                pattern=hide(row.pattern),
                evidence=hide(row.evidence, "", *row.related),
                command=row.command if can_run(row.command) else "",
                related=list(map(hide, row.related)),
            )
            for row in found.cleanup_rows
        ],
        saving_rows=[
            row._replace(
                pattern=hide(row.pattern),
                before=hide(row.before, row.pattern),
                after=hide(row.after, row.pattern),
            )
            for row in found.saving_rows
        ],
    )


def _words(patterns: Iterable[str]) -> list[str]:
    return re.findall(WORD, " ".join(text for each in patterns for text in literals(each)))
