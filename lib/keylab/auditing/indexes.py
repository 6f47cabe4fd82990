"""Sets and sorted sets that list keys, many of which are gone."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from keylab.auditing import cures
from keylab.auditing.inquiry import Inquiry
from keylab.auditing.patterns import OTHER, expression, literals, variables
from keylab.auditing.records import Cleanup
from keylab.auditing.sampling import Family
from keylab.auditing.weights import share_freed
from keylab.auditing.words import INDEX_WORDS, words_in

LEAST_EXISTING = 3  # keys of a pattern that members name, for the link to be believed
SHORTEST_ID = 9  # characters. A shorter member matches another family's ids by accident.
TRIED, PROBED = 50, 4_000  # members: against the patterns, and then against the keys
MEMBERS = {
    "set": ("r.sscan_iter(key, count=500)", "srem"),
    "zset": ("(member for member, _ in r.zscan_iter(key, count=500))", "zrem"),
}


class Link(NamedTuple):
    """Members name keys of `pattern`, once this text is put before and after them."""

    front: bytes
    back: bytes
    pattern: str
    named: set[bytes]  # the sampled members that fit
    alive: set[bytes]  # those of them whose key exists


def orphaned(inquiry: Inquiry, index: Family) -> Iterator[Cleanup]:
    """A member is gone if it names a key through some link, and no key that it names exists."""
    if index.id.type not in MEMBERS or not (links := list(_links(inquiry, index))):
        return
    named = set().union(*(link.named for link in links))
    gone = named.difference(*(link.alive for link in links))
    freed = 0.0
    for tier, size in inquiry.sizes[index].tiers.items():
        for item in tier.items:
            share = share_freed(item, [member for member in item.members if member[0] in gone])
            freed += size * share * item.weight * tier.scale / tier.weight
    if not any(_is_meant(index, link) for link in links):
        if len(gone) > len(named) / 2:
            inquiry.remarks[index] = (
                "few of its members have a key, but nothing shows that they should."
            )
        return
    targets = sorted({link.pattern for link in links})
    members, remove = MEMBERS[index.id.type]
    ends = [(link.front, link.back, expression(link.pattern)) for link in links]
    steps = cures.PRUNE.format(links=ends, members=members, remove=remove)
    library = index.library
    advice = f" In {library.name}, {library.advice}" if library and library.advice else ""
    yield Cleanup(
        *index.id,
        "an index of keys that are gone",
        f"Its members name keys of {', '.join(targets[:3])}, and ≈{len(gone) / len(named):.0%} of "
        "those keys no longer exist.",
        f"If a member means nothing without its key: prune them with {remove.upper()}, and from "
        f"now on remove each member with its key, or let the index expire.{advice}",
        round(freed),
        inquiry.command_for_each_key(index, steps),
        targets,
    )


def _is_meant(index: Family, link: Link) -> bool:
    """A set of followers is no index of who is online, though the two have the same ids.

    So members are whole names, or the index is a library's, or is named as one or after the keys.
    """
    words, last = words_in(index.id.pattern), words_in(link.pattern)[-1:]
    is_namesake = any(word[:4] == each[:4] for word in words for each in last)
    is_whole = not (link.front or link.back)
    return bool(is_whole or is_namesake or index.library or INDEX_WORDS.intersection(words))


def _links(inquiry: Inquiry, index: Family) -> Iterator[Link]:
    db, pattern_of = index.id.db, inquiry.patterns.of
    members = list(dict.fromkeys(member[0] for item in index.items for member in item.members))
    ids = [member for member in members if len(member) >= SHORTEST_ID]
    targets = {each.id.pattern for each in inquiry.sizes if each.id.db == db} - {
        OTHER,
        index.id.pattern,
    }
    targets = set(filter(variables, targets))
    for front, back in _ends_of(targets):
        # It is cheap to see that members fit no pattern, and dear to ask for all their keys.
        tried = ids[:: len(ids) // TRIED + 1]
        if not any(pattern_of(front + member + back) in targets for member in tried):
            continue
        probed = [front + member + back for member in ids[:: len(ids) // PROBED + 1]]
        if (front or back) and not inquiry.source.existing(db, probed):
            continue
        existing = inquiry.source.existing(db, [front + member + back for member in ids])
        named = defaultdict(set)
        for member in ids:
            named[pattern_of(front + member + back)].add(member)
        for pattern in sorted(named.keys() & targets):
            alive = {member for member in named[pattern] if front + member + back in existing}
            if len(alive) >= LEAST_EXISTING:
                yield Link(front, back, pattern, named[pattern], alive)


def _ends_of(patterns: set[str]) -> list[tuple[bytes, bytes]]:
    """No text, the fixed text around each pattern's variables, and its starts up to each colon."""
    ends = {(b"", b"")}
    for pattern in patterns:
        front, *_, back = (text.encode() for text in literals(pattern))
        ends |= {(front, back), *((front[: at.end()], b"") for at in re.finditer(b":", front))}
    return sorted(ends)
