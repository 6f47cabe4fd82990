"""Tell the words that programmers put in key names from the ids, tokens and people beside them."""

import re
from pathlib import Path

COMMON, FIRST_NAMES = (
    frozenset(Path(__file__).with_name(name).read_text().split())
    for name in ("common_words.txt", "first_names.txt")
)
# What follows one of these in a name is as likely to be somebody's name as a word.
WHO = re.compile(
    "(?:account|author|client|company|contact|customer|employee|follower|following|friend|inbox"
    "|login|member|merchant|org|organi[sz]ation|owner|patient|player|profile|seller|student|team"
    "|tenant|user|username|vendor|workspace)s?"
)
SLUG = re.compile(r"[^\W_]+(?:-[^\W_]+){2,}")
LONGEST_WORD = 24
HUMP = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words_in(text: str) -> list[str]:
    """Lower-case words, with camelCase taken apart."""
    return [word.lower() for word in HUMP.findall(text)]


def is_common(text: str) -> bool:
    """Whether it is made only of words that are usual in key names."""
    if not text.isascii() or not is_wordlike(text):
        return False
    words = words_in(text)
    return bool(words) and all(word in COMMON or word.removesuffix("s") in COMMON for word in words)


def names_a_person(text: str) -> bool:
    return not FIRST_NAMES.isdisjoint(words_in(text))


def announces_a_name(text: str) -> bool:
    return any(map(WHO.fullmatch, words_in(text)[-1:]))


def is_wordlike(text: str) -> bool:
    """Whether a programmer could have typed it. A random token seldom passes."""
    if not text.isprintable() or "@" in text or names_a_person(text):
        return False
    return all(map(_could_be_typed, re.findall(r"[A-Za-z0-9]+", text)))


def _could_be_typed(run: str) -> bool:
    if len(run) <= 5:  # db, jwt, v2, i18n
        return run.isalpha() or bool(re.fullmatch("[a-z]+[0-9]{1,2}[a-z]?", run))
    words = words_in(run)
    if not run.isalpha() or len(run) / len(words) < 3:
        return False
    return all(word in COMMON or _can_be_said(word) for word in words)


def _can_be_said(word: str) -> bool:
    vowels = len(re.findall("[aeiouy]", word))
    if len(word) <= 4:
        return vowels > 0
    tongue_twister = re.search("[^aeiouy]{5}|q[^ul]|[jxz][^aeiouycpst]", word)
    return len(word) <= LONGEST_WORD and vowels >= len(word) / 5 and not tongue_twister
