"""Find the patterns in a list of key names, with no hint of their delimiters.

Numbers, UUIDs, dates and addresses are variables on sight. Names are then cut at `:/|{}` and
followed from the left. At each place, a part that takes few values is a word, and one that takes
many is a variable, which may have a word joined to its front or back. Doubt makes a variable,
because a word is shown to whoever reads the report.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from keylab.auditing.patterns import (
    DELIMITERS,
    OTHER,
    VARIABLE,
    VARIABLES,
    WIDE,
    Patterns,
    splitter,
    variables,
)
from keylab.auditing.words import SLUG, announces_a_name, is_common, is_wordlike, names_a_person

SUPPORT = 20  # keys that must share an uncommon part before it is taken for a word
FEW, FEW_AT_FIRST = 20, 64  # uncommon words at one place; at the first place of a name
TENANTS = 2  # more uncommon first parts than this, with the same word after them, are a variable
STRAYS, STRAYS_AT_FIRST = 6, 12  # more parts seen just once or twice betray a variable
GAP = 10  # a word beside a variable has this many times the keys of any of its values
AFFIX_SHARE, AFFIX_VALUES = 0.15, 8  # of the values at one place, that share a front or back
TOKEN = 16  # characters, at least
DEEPEST, LONGEST, MOST_PATHS = 16, 400, 48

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
JOINTS = "-_.=#,;~$!+"
FIRST_WORD = re.compile(f"^[{JOINTS}]*[^{JOINTS}]+[{JOINTS}]")
LAST_WORD = re.compile(f"[{JOINTS}][^{JOINTS}]+$")
BASE64 = re.compile(r"(?:<text>|<\d+ chars>|<n>|<hex>|[A-Za-z0-9+/=])+")

Shapes = Counter[str]  # what is left of names, with the variables known on sight put in


class Part(NamedTuple):
    text: str
    delimiter: str  # empty at the end of a name


def learn(names: list[bytes]) -> Counter[str]:
    """Patterns, and how many of the names fall under each. Names that fit none are left out."""
    shapes = Counter(map(_shape, names))
    groups = _grouped(names, Patterns(found=filter(_says_something, _follow(shapes, 0))))
    groups = {_narrowed(pattern, members): members for pattern, members in groups.items()}
    groups = _grouped(names, Patterns(found=_across_slashes(_without_accidents(groups))))
    return Counter({pattern: len(members) for pattern, members in groups.items()})


def _grouped(names: list[bytes], patterns: Patterns) -> dict[str, list[bytes]]:
    groups = defaultdict(list)
    for name in names:
        groups[patterns.of(name)].append(name)
    groups.pop(OTHER, None)
    return groups


def _shape(name: bytes) -> str:
    text = VARIABLE.sub("<text>", name[:LONGEST].decode(errors="surrogateescape"))
    if len(name) > LONGEST:
        text = text[: LONGEST // 2] + "\0"  # the rest is taken as it comes, like binary
    return ON_SIGHT.sub(_variable, text)


def _variable(match: re.Match[str]) -> str:
    if match.lastgroup == "version":
        return match[0]
    if match.lastgroup == "front":
        return f"{match['front']}<n>"
    if match.lastgroup == "back":
        return f"<n>{match['back']}"
    if match.lastgroup == "email" and match.start() == 0:  # otp_<email> reads as one address
        words = re.findall(r"[^-_.]*[-_.]", match[0].partition("@")[0])
        return "".join(takewhile(is_common, words)) + "<email>"
    return f"<{match.lastgroup}>"


def _follow(shapes: Shapes, depth: int, is_a_name: bool = False) -> list[str]:
    """The patterns for what is left of some names that have been alike so far."""
    if depth == DEEPEST:
        return ["<any>"]
    tails: dict[Part, Shapes] = defaultdict(Counter)
    for shape, keys in shapes.items():
        text, delimiter, tail = [*CUT.split(shape, maxsplit=1), "", ""][:3]
        tails[Part(text, delimiter)][tail] += keys
    counts = Counter({part: tail.total() for part, tail in tails.items()})
    words = _first_words(tails) if depth == 0 else _later_words(counts, is_a_name)
    patterns = [each for part in words for each in _continued(part, tails[part], depth)]
    values = [part for part in counts if part not in words]
    for front, back, parts in _affixed(values, depth):
        patterns += _around_variable(front, back, {part: tails[part] for part in parts}, depth)
    return patterns


def _continued(part: Part, tails: Shapes, depth: int) -> list[str]:
    if not part.delimiter:
        return [part.text]
    announced = announces_a_name(part.text) and not VARIABLE.search(part.text)
    endings = _follow(tails, depth + 1, is_a_name=announced or part.delimiter == "{")
    if part.delimiter == "/" and len(endings) > MOST_PATHS:
        endings = ["<any>"]
    return [part.text + part.delimiter + ending for ending in endings]


def _around_variable(front: str, back: str, tails: dict[Part, Shapes], depth: int) -> list[str]:
    whole = [part.text + part.delimiter + tail for part in tails for tail in tails[part]]
    binary = [shape for shape in whole if not shape.isprintable()]
    at_start = depth == 0 and not front
    if len(binary) > len(whole) / 3 and not at_start:  # bytes may hold any delimiter
        return [f"{front}<any>{ending}" for ending in _endings(whole)]
    merged: dict[str, Shapes] = defaultdict(Counter)
    for part, tail in tails.items():
        if part.text.isprintable() or not at_start:
            merged[part.delimiter].update(tail)
    patterns = [
        pattern
        for delimiter, tail in merged.items()
        for pattern in _continued(Part(f"{front}<text>{back}", delimiter), tail, depth)
    ]
    start = f"{front}<text>{back}"
    wordless = [each for each in patterns if not _has_word(each.removeprefix(start))]
    # The variable may hold delimiters itself, as base64 and paths do.
    if not at_start and (len(wordless) > 2 or f"{start}/<any>" in wordless):
        patterns = [each for each in patterns if each not in wordless] + [f"{front}<any>"]
    if at_start and not back:
        lengths = Counter(len(part.text) for part in tails if not part.delimiter)
        often = max(SUPPORT, AFFIX_SHARE * lengths.total())
        patterns += [f"<{n} chars>" for n, keys in lengths.items() if n >= TOKEN and keys >= often]
    if binary and at_start:
        patterns += [f"<bytes>{ending}" for ending in _endings(binary)]
    return patterns


def _endings(shapes: list[str]) -> list[str]:
    """The words that often end these binary names, and no ending for the others."""
    found = Counter(end[0] for shape in shapes if (end := re.search(r"[:/|_.][a-z_]{2,}$", shape)))
    often = max(SUPPORT, AFFIX_SHARE * len(shapes))
    return ["", *(end for end, count in found.items() if count >= often and is_wordlike(end))]


def _first_words(tails: dict[Part, Shapes]) -> set[Part]:
    """A name starts with a word, as a rule. A variable shows by many values with one sequel."""
    sequels: dict[tuple[str, str], Counter[Part]] = defaultdict(Counter)
    for part, shapes in tails.items():
        for tail, keys in shapes.items():
            sequels[part.delimiter, CUT.split(tail, maxsplit=1)[0]][part] += keys
    groups: dict[tuple[str, str | None], Counter[Part]] = defaultdict(Counter)
    for (delimiter, sequel), parts in sequels.items():
        groups[delimiter, sequel if parts.total() >= SUPPORT else None].update(parts)
    values, doubtful = set(), set()
    for (delimiter, after), parts in groups.items():
        # Many families go on with a number, but few with the same word.
        few, strays = (FEW // 2, 2) if _has_word(after or "") else (FEW_AT_FIRST, STRAYS_AT_FIRST)
        if _takes_many_values(parts, few, strays):
            doubtful.add(delimiter)
            typical = {part for part, keys in parts.items() if keys > tails[part].total() / 4}
            values |= typical - _beside_a_variable(parts, few)
        uncommon = [part for part in parts if not is_plain(part.text)]
        if len(uncommon) > TENANTS and _could_follow_a_tenant(after or ""):
            values |= {part for part in uncommon if parts[part] > tails[part].total() / 4}

    def is_word(part: Part) -> bool:
        fixed, keys = _fixed(part.text), tails[part].total()
        # A few keys make a family only if they are numbered. Otherwise they may be one person's.
        numbered = keys > 2 and all(VARIABLE.search(part.text + tail) for tail in tails[part])
        if part in values or (keys < SUPPORT and (part.delimiter in doubtful or not numbered)):
            return is_common(fixed) or (part not in values and is_plain(part.text))
        return is_wordlike(fixed)

    return set(filter(is_word, tails))


def _could_follow_a_tenant(text: str) -> bool:
    """`v2`, `id` and `user` follow the names of many features."""
    return len(_letters(text)) > 2 and not announces_a_name(_fixed(text))


def _later_words(counts: Counter[Part], is_a_name: bool) -> set[Part]:
    # Among a few parts, one person shows what the other uncommon ones are.
    if len(counts) <= FEW and any(names_a_person(part.text) for part in counts):
        is_a_name = True
    return {
        part
        for part in _frequent_parts(counts)
        if is_plain(part.text) or not (is_a_name or SLUG.fullmatch(part.text))
    }


def _frequent_parts(counts: Counter[Part]) -> set[Part]:
    if _takes_many_values(counts, FEW, STRAYS):
        [(usual, _)] = Counter(part.delimiter for part in counts).most_common(1)
        leading_on = {
            part
            for part, keys in counts.items()
            if part.delimiter not in (usual, "", "/") and keys > 2 and is_common(_fixed(part.text))
        }
        return leading_on | _beside_a_variable(counts, FEW)
    return {
        part
        for part, keys in counts.items()
        if is_plain(part.text) or (keys >= SUPPORT and is_wordlike(_fixed(part.text)))
    }


def _takes_many_values(counts: Counter[Part], few: int, strays: int) -> bool:
    if len(counts) > 10 * few:
        return True
    uncommon = [part for part in counts if not is_plain(part.text)]
    people = sum(names_a_person(part.text) for part in uncommon)
    rare = sum(counts[part] <= 2 for part in uncommon)
    return len({part.text for part in uncommon}) > few or rare > strays or people > 1


def _beside_a_variable(counts: Counter[Part], few: int) -> set[Part]:
    """The parts that have far more keys than the many values at the same place."""
    ranked = counts.most_common(few + 1)
    words = set()
    for index, (_, keys) in enumerate(ranked[1:]):
        if ranked[index][1] >= max(GAP * keys, SUPPORT):
            # Past a gap that ends high, an uncommon word may be the busiest of the customers.
            sure = keys <= 3 or few == FEW_AT_FIRST
            words |= {part for part, _ in ranked[: index + 1] if sure or is_plain(part.text)}
    # Beside tokens, which are each seen once, any part that many keys share stands out.
    repeated = [part for part, keys in counts.items() if keys > 2]
    middling = sum(counts[part] < SUPPORT for part in repeated)
    if len(repeated) <= few and len(counts) - len(repeated) >= max(GAP * middling, SUPPORT):
        words |= {part for part in repeated if counts[part] >= SUPPORT}
    others = counts.total() - sum(counts[part] for part in words)
    return {
        part
        for part in words
        # Some random tokens are all digits by chance.
        if is_wordlike(_fixed(part.text)) and (_has_word(part.text) or counts[part] > others / 50)
    }


def _affixed(parts: list[Part], depth: int) -> Iterator[tuple[str, str, list[Part]]]:
    """Groups of a variable's values, with the fixed text at the front and back of each."""
    for front, fronted in _by_affix({part: part.text for part in parts}, depth, backwards=False):
        rests = {part: part.text.removeprefix(front) for part in fronted}
        for back, members in _by_affix(rests, depth, backwards=True):
            yield front, back, members


def _by_affix(
    texts: dict[Part, str], depth: int, backwards: bool
) -> Iterator[tuple[str, list[Part]]]:
    while affix := _affix(set(texts.values()), depth, backwards):
        has, without = (str.endswith, str.removesuffix)
        if not backwards:
            has, without = (str.startswith, str.removeprefix)
        inner = {part: without(text, affix) for part, text in texts.items() if has(text, affix)}
        texts = {part: text for part, text in texts.items() if part not in inner}
        for more, members in _by_affix(inner, depth + 1, backwards):
            yield (more + affix if backwards else affix + more), members
    if texts:
        yield "", list(texts)


def _affix(values: set[str], depth: int, backwards: bool) -> str:
    """A word that many of the values start with, or end with."""
    often = max(AFFIX_VALUES, AFFIX_SHARE * len(values))
    edge = LAST_WORD if backwards else FIRST_WORD
    ranked = Counter(found[0] for value in values if (found := edge.search(value))).most_common(FEW)
    if depth == 0:  # the values of several families meet here, so a small share may stand out
        often = min(often, max(SUPPORT, GAP * ranked[-1][1] if len(ranked) == FEW else 0))
    for affix, count in ranked:
        known = depth == 0 and count >= AFFIX_VALUES and is_common(_fixed(affix))
        least = often if is_plain(affix) else max(often, SUPPORT)
        if known or (count >= least and _has_word(affix) and is_wordlike(_fixed(affix))):
            return affix
    return "" if backwards else _before_a_token(values)


def _before_a_token(values: set[str]) -> str:
    """A word that runs straight into a token of one length, as in sess<32 chars>."""
    starts = Counter((value[:3], len(value)) for value in values if len(value) > 10)
    for (word, length), count in starts.most_common(FEW):
        if count < AFFIX_VALUES:
            break
        alike = [value for value in values if len(value) == length and value.startswith(word)]
        while True:
            following = Counter(value[len(word) : len(word) + 1] for value in alike)
            [(letter, sharing)] = following.most_common(1)
            if not letter or sharing < 0.9 * count:
                break
            word += letter
        if len(following) >= 6 and length - len(word) >= 8 and _is_whole_word(word):
            lengths = Counter(len(value) for value in values if value.startswith(word))
            uniform = length - len(word) >= 12 and lengths[length] > 0.7 * lengths.total()
            if (uniform and count >= SUPPORT) or is_common(word):
                return word
    return ""


def _is_whole_word(text: str) -> bool:
    if not re.fullmatch("[A-Za-z_]{3,}", text):
        return False
    return is_common(text) or (len(text) > 3 and text.islower() and is_wordlike(text))


def _fixed(shape: str) -> str:
    return VARIABLE.sub(" ", shape)


def _has_word(shape: str) -> bool:
    return any(map(str.isalpha, _fixed(shape)))


def is_plain(shape: str) -> bool:
    """Whether it gives nothing away: it holds variables, punctuation and common words alone."""
    fixed = re.sub(r"\bv\d\d?\b", " ", _fixed(shape))
    return is_common(fixed) or not re.search(r"[^ -/:-?\[-`{-~]", fixed)


def _narrowed(pattern: str, names: list[bytes]) -> str:
    """Give the length of a token, so that its pattern takes in no other family's keys."""
    if pattern.count("<text>") != 1 or len(names) < AFFIX_VALUES:
        return pattern
    split, index = splitter(pattern).fullmatch, variables(pattern).index("<text>") + 1
    values = [match[index] for match in map(split, names) if match]
    length = len(values[0])
    token = re.compile(rb"[\w+=-]{%d}" % length).fullmatch
    if TOKEN <= length <= LONGEST and all(map(token, values)):
        return pattern.replace("<text>", f"<{length} chars>")
    return pattern


def _without_accidents(groups: dict[str, list[bytes]]) -> list[str]:
    """Drop patterns that a far larger one explains: a few hex ids are all digits, say."""
    kept: list[str] = []
    matchers: dict[str, Patterns] = {}
    for pattern, names in sorted(groups.items(), key=lambda group: -len(group[1])):
        larger = [
            other
            for other in kept
            if len(groups[other]) >= 5 * len(names)
            and (
                not WIDE.search(other)
                or (len(names) < SUPPORT and not is_plain(pattern))
                or (" chars>" in other and _letters(other) == _letters(pattern))  # sess_<31 chars>
            )
        ]
        if not any(all(matchers[other].of(name) == other for name in names) for other in larger):
            kept.append(pattern)
            matchers[pattern] = Patterns([pattern])
    return kept


def _across_slashes(patterns: list[str]) -> list[str]:
    """Join the patterns of a base64 token, which its slashes have cut in several ways."""
    alike = defaultdict(list)
    for pattern in patterns:
        alike[BASE64.sub(_any_if_wordless, pattern)].append(pattern)
    joined = []
    for wide, narrow in alike.items():
        is_cut = len({each.count("/") for each in narrow}) > 1
        is_token = is_cut and any(" chars>" in each for each in narrow)
        joined += [wide] if is_token and _says_something(wide) else narrow
    return joined


def _any_if_wordless(match: re.Match[str]) -> str:
    fixed = _fixed(match[0])
    has_a_word = re.search(r"\b[a-z]{3,}\b", fixed) or is_common(fixed)
    return "<any>" if WIDE.search(match[0]) and not has_a_word else match[0]


def _letters(pattern: str) -> str:
    return "".join(filter(str.isalpha, _fixed(pattern)))


def _says_something(pattern: str) -> bool:
    return bool(re.sub(f"<text>|<any>|[{DELIMITERS}]", "", pattern))
