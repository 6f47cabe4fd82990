"""Find the patterns in a list of key names, with no hint of their delimiters.

Numbers, UUIDs, dates and addresses are variables on sight. Names are then cut at `:/|{}` and
followed from the left. At each place, a part that takes few values is a word, and one that takes
many is a variable, which may have a word joined to its front or back.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from keylab.auditing.families.patterns import (
    DELIMITERS,
    OTHER,
    VARIABLE,
    VARIABLES,
    WIDE,
    Patterns,
    splitter,
    variables,
)
from keylab.auditing.grouping import grouped

SUPPORT = 20  # keys that must share a part before it can stand out among a variable's values
FEW, FEW_AT_FIRST = 20, 64  # the most words at one place, and at the first place of a name
SHARED = 3  # keys that must share a part, for it to be a word beside or after a variable
GAP = 10  # a word among a variable's values has this many times the keys of any of those
# The share of the values at one place that must start or end alike, for that text to be a word.
AFFIX_SHARE, AFFIX_SHARE_AT_FIRST = 0.15, 0.01
TOKENS = (16, 20, 24, 26, 32, 40, 43, 64)  # usual lengths of tokens, as in sess<32 chars>
DEEPEST, LONGEST = 16, 400  # the parts and the bytes of a name that are looked at

ON_SIGHT = re.compile(
    rf"(?P<uuid>{VARIABLES['<uuid>']})"
    r"|(?<![^\W_])(?:"
    r"(?P<email>[\w.+%'-]{1,64}@[\w-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,})"
    rf"|(?P<date>{VARIABLES['<date>']})"
    r"|(?P<ip>\d{1,3}(?:\.\d{1,3}){3}|[23f][0-9a-f]{3}(?::[0-9a-f]{1,4}){7}"
    r"|[23f][0-9a-f]{3}(?::[0-9a-f]{1,4}){0,6}::(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){0,5})?)"
    r"|(?P<n>-?[0-9]+)"
    r"|(?P<hex>(?=[a-fA-F]*[0-9])(?![a-fA-F]{2,4}[0-9]{1,3}(?![^\W_]))[0-9a-fA-F]{6,})"
    r"|(?P<version>v[0-9]{1,2})"
    r"|(?P<front>[A-Za-z]+)[0-9]+|[0-9]+(?P<back>[A-Za-z]+)"
    r")(?![^\W_])"
)
CUT = re.compile(f"([{DELIMITERS}])")
JOINT = re.compile("[-_.=#,;~$!+]")

Shapes = Counter[str]  # the unread ends of some names' shapes, each with its number of keys


class Part(NamedTuple):
    text: str
    delimiter: str  # empty at the end of a name


def learn(names: list[bytes]) -> Counter[str]:
    """Patterns, and how many of the names fall under each. Names that fit none are left out."""
    groups = _grouped(names, _follow(Counter(map(shape_of, names)), 0))
    groups = {_narrowed(pattern, members): members for pattern, members in groups.items()}
    groups = _grouped(names, _without_accidents(groups))
    return Counter({pattern: len(members) for pattern, members in groups.items()})


def shape_of(name: bytes) -> str:
    """The name, with variables in the place of its numbers, UUIDs, dates and addresses."""
    text = VARIABLE.sub("<text>", name[:LONGEST].decode(errors="surrogateescape"))
    if len(name) > LONGEST:
        text = text[: LONGEST // 2] + "\0"  # the zero makes the rest count as binary
    return ON_SIGHT.sub(_variable, text)


def _grouped(names: list[bytes], patterns: list[str]) -> dict[str, list[bytes]]:
    pattern_of = Patterns(found=patterns).of
    groups = {pattern_of(group[0]): group for group in grouped(names, pattern_of)}
    return {pattern: group for pattern, group in groups.items() if pattern != OTHER}


def _variable(match: re.Match[str]) -> str:
    if match["front"] or match["back"]:
        return f"{match['front'] or ''}<n>{match['back'] or ''}"
    return match["version"] or f"<{match.lastgroup}>"


def _follow(shapes: Shapes, depth: int, after_a_variable: bool = False) -> list[str]:
    """The patterns for the ends of some names whose first `depth` parts fit one pattern."""
    if depth == DEEPEST:
        return ["<any>"]
    tails: dict[Part, Shapes] = defaultdict(Counter)
    for shape, keys in shapes.items():
        text, delimiter, tail = [*CUT.split(shape, maxsplit=1), "", ""][:3]
        tails[Part(text, delimiter)][tail] += keys
    words = _words(tails, FEW if depth else FEW_AT_FIRST, after_a_variable)
    patterns = [each for part in words for each in _continued(part, tails[part], depth)]
    values = [part for part in tails if part not in words]
    often = max(SUPPORT, (AFFIX_SHARE if depth else AFFIX_SHARE_AT_FIRST) * len(values))
    fronts = _shared([_starts(part.text) for part in values], often)
    rests = [part.text.removeprefix(front) for part, front in zip(values, fronts, strict=True)]
    backs = _shared([{rest[at.start() :] for at in JOINT.finditer(rest)} for rest in rests], often)
    alike: dict[tuple[str, str], dict[Part, Shapes]] = defaultdict(dict)
    for part, front, back in zip(values, fronts, backs, strict=True):
        alike[front, back][part] = tails[part]
    return patterns + [each for ends in alike for each in _with_variable(*ends, alike[ends], depth)]


def _continued(part: Part, tails: Shapes, depth: int) -> list[str]:
    endings = _follow(tails, depth + 1, "<text>" in part.text) if part.delimiter else [""]
    return [part.text + part.delimiter + ending for ending in endings]


def _with_variable(front: str, back: str, tails: dict[Part, Shapes], depth: int) -> list[str]:
    merged: dict[Part, Shapes] = defaultdict(Counter)
    start, binary = f"{front}<text>{back}", 0
    for part, tail in tails.items():
        if part.text.isprintable():
            merged[Part(start, part.delimiter)].update(tail)
        else:
            binary += 1
    patterns = [each for part, tail in merged.items() for each in _continued(part, tail, depth)]
    if depth == 0 and not front:
        return [*patterns, "<bytes>"]
    # The variable may hold delimiters itself, as bytes, base64 and paths do.
    wordless = [each for each in patterns if not _letters(each.removeprefix(start))]
    if binary > len(tails) / 3:
        return [f"{front}<any>"]
    if len(wordless) > 2 or f"{start}/<any>" in wordless:
        return [*(each for each in patterns if each not in wordless), f"{front}<any>"]
    return patterns


def _words(tails: dict[Part, Shapes], few: int, after_a_variable: bool) -> set[Part]:
    """The parts at one place that are fixed words, and not the values of a variable.

    A place holds a variable if many different parts there are followed by the same next part.
    """
    by_sequel: dict[tuple[str, str], Counter[Part]] = defaultdict(Counter)
    for part, shapes in tails.items():
        for tail, keys in shapes.items():
            by_sequel[part.delimiter, CUT.split(tail, maxsplit=1)[0]][part] += keys
    alike: dict[tuple[str, str | None], Counter[Part]] = defaultdict(Counter)
    for (delimiter, sequel), parts in by_sequel.items():  # a rare next part is a value itself
        alike[delimiter, sequel if parts.total() >= SUPPORT else None].update(parts)
    as_a_value: Counter[Part] = Counter()
    for (_, after), parts in alike.items():
        # Unrelated families often go on with a number, but seldom with the same word.
        if len(parts) > (FEW // 2 if _letters(after or "") else few):
            standing_out = _standing_out(parts, few)
            as_a_value.update({part: parts[part] for part in parts.keys() - standing_out})
    least = SHARED if after_a_variable or as_a_value else 1
    return {
        part
        for part, shapes in tails.items()
        if part.text.isprintable()
        and least <= shapes.total()
        and as_a_value[part] <= shapes.total() / 4
    }


def _standing_out(counts: Counter[Part], few: int) -> set[Part]:
    """The parts that have far more keys than the many values at the same place."""
    ranked = counts.most_common(few + 1)
    words = set()
    for index, (_, keys) in enumerate(ranked[1:]):
        if ranked[index][1] >= max(GAP * keys, SUPPORT):
            words = {part for part, _ in ranked[: index + 1]}
    # Some random tokens are all digits by chance.
    others = counts.total() - sum(counts[part] for part in words)
    return {part for part in words if _letters(part.text) or counts[part] > others / 50}


def _starts(value: str) -> set[str]:
    """Each prefix of the value that could be a word before a variable."""
    before_tokens = {value[:-n] for n in TOKENS if re.fullmatch(r"[^<]*[A-Za-z]{3}", value[:-n])}
    return before_tokens | {value[: joint.end()] for joint in JOINT.finditer(value)}


def _shared(ends: list[set[str]], often: float) -> list[str]:
    """For each value, the longest of its ends that has letters and that `often` values share."""
    counts = Counter(end for each in ends for end in each)
    shared = {end for end in counts if counts[end] >= often and _letters(end) and end.isprintable()}
    return [max(shared & each, key=len, default="") for each in ends]


def _letters(shape: str) -> str:
    return "".join(filter(str.isalpha, VARIABLE.sub("", shape)))


def _narrowed(pattern: str, names: list[bytes]) -> str:
    """Put a token's length in the place of <text>, so that no other family's keys fit."""
    if pattern.count("<text>") != 1 or len(names) < SUPPORT:
        return pattern
    split, index = splitter(pattern).fullmatch, variables(pattern).index("<text>") + 1
    values = [match[index] for match in map(split, names) if match]
    [(length, _)] = Counter(map(len, values)).most_common(1)
    tokens = sum(bool(re.fullmatch(rb"[\w+=-]{%d}" % length, value)) for value in values)
    # A bare <text> would be dropped, so there the tokens need not be all of its names.
    is_token = tokens == len(values) or (pattern == "<text>" and tokens >= SUPPORT)
    return (
        pattern.replace("<text>", f"<{length} chars>")
        if is_token and length >= TOKENS[0]
        else pattern
    )


def _without_accidents(groups: dict[str, list[bytes]]) -> list[str]:
    """Drop each pattern that has no fixed text, or whose names all fit a far larger one.

    Some hex ids are all digits by chance, for example, and are no family of their own.
    """
    kept: dict[str, re.Pattern[bytes]] = {}
    for pattern, names in sorted(groups.items(), key=lambda group: -len(group[1])):
        larger = (
            fits
            for other, fits in kept.items()
            if len(groups[other]) >= 5 * len(names)
            and (not WIDE.search(other) or _letters(other) == _letters(pattern))
        )
        says_something = re.sub(f"<text>|<any>|[{DELIMITERS}]", "", pattern)
        if says_something and not any(all(map(fits.fullmatch, names)) for fits in larger):
            kept[pattern] = splitter(pattern)
    return list(kept)
