"""A file is made to be passed on, so it shows only listed words, and what the user has chosen."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from keylab.arguments import as_list
from keylab.auditing.families.libraries import LIBRARIES
from keylab.auditing.families.patterns import STAND_IN, VARIABLE, WORD, Patterns, variables
from keylab.auditing.memory.siblings import WITH_SIBLINGS
from keylab.auditing.records import Cleanup, Findings, Question

F = TypeVar("F", bound=Findings)
R = TypeVar("R", Cleanup, Question)

LISTED = frozenset(Path(__file__).with_name("common_words.txt").read_text().split())
# These are matched first, so that no part of them is taken for a word.
NOT_WORDS = [VARIABLE.pattern, WITH_SIBLINGS, *(library.prefix for library in LIBRARIES)]
VARIABLE_OR_WORD = re.compile(f"({'|'.join(NOT_WORDS)})|{WORD}", re.MULTILINE)

Names = bool | Iterable[str]


def legend(found: Findings) -> dict[str, str]:
    """The stand-in of each word that a file does not show, from the largest family down."""
    learned = found.patterns.found
    largest_first = [row.pattern for row in found.family_rows if row.pattern in learned]
    words = dict.fromkeys(_words([*largest_first, *_private(found)]))
    taken = [int(word[5:-1]) for word in words if STAND_IN.fullmatch(word)]  # in a loaded audit
    plain = [word for word in words if word not in LISTED and not STAND_IN.fullmatch(word)]
    return {word: f"<word{n}>" for n, word in enumerate(plain, max(taken, default=0) + 1)}


def redacted(found: F, names: Names = False) -> F:
    """As a file shows it: whole if `names` is True, or else with only those words added."""
    if names is True:
        return found
    stand_ins = legend(found)
    hidden_words = stand_ins.keys() - re.findall(WORD, " ".join(as_list(names or [])))
    learned, private = found.patterns.found, set(_private(found))

    def hidden(pattern: str, text: str = "") -> str:
        """The pattern, or a text that shows it, with stand-ins for the pattern's hidden words."""
        is_private = "*" in pattern or {pattern, re.sub(WITH_SIBLINGS, "", pattern)} & private
        words = hidden_words.intersection(_words([pattern] if is_private else []))
        return VARIABLE_OR_WORD.sub(
            lambda at: stand_ins[at[0]] if at[0] in words else at[0], text or pattern
        )

    def hidden_row(row: R) -> R:
        """Evidence names only patterns with a variable, so no other words are taken for one."""
        evidence = row.evidence
        for pattern in sorted(filter(variables, learned), key=len, reverse=True):
            evidence = evidence.replace(pattern, hidden(pattern))
        return row._replace(pattern=hidden(row.pattern), evidence=evidence)

    activity = found.activity and replace(
        found.activity,
        slow=[replace(row, pattern=hidden(row.pattern)) for row in found.activity.slow],
    )
    return replace(
        found,
        setup=found.setup._replace(names=False, source_name=hidden(found.setup.source_name)),
        patterns=Patterns(found.patterns.given, map(hidden, learned)),
        family_rows=[row._replace(pattern=hidden(row.pattern)) for row in found.family_rows],
        activity=activity,
        key_rows=[row._replace(key="", pattern=hidden(row.pattern)) for row in found.key_rows],
        cleanup_rows=[
            hidden_row(row)._replace(related=None, command=None) for row in found.cleanup_rows
        ],
        question_rows=[
            hidden_row(row)._replace(families=list(map(hidden, row.families)))
            for row in found.question_rows
        ],
        saving_rows=[
            row._replace(
                pattern=hidden(row.pattern),
                before=hidden(row.pattern, row.before),
                after=hidden(row.pattern, row.after),
            )
            for row in found.saving_rows
        ],
    )


def _private(found: Findings) -> list[str]:
    """The names that the user has not chosen: the patterns that were found, and a dump's file."""
    return found.patterns.found + (
        [found.setup.source_name] if found.setup.source == "dump" else []
    )


def _words(patterns: Iterable[str]) -> list[str]:
    """Their words and stand-ins, in order."""
    matches = VARIABLE_OR_WORD.finditer("\n".join(patterns))
    return [at[0] for at in matches if not at[1] or STAND_IN.fullmatch(at[0])]
