"""Sets and sorted sets whose members name keys, and how many of those keys do not exist."""

import re
from collections.abc import Iterator
from functools import partial

from keylab.auditing.families.patterns import literals, variables
from keylab.auditing.families.sampling import Family
from keylab.auditing.memory.accounting import Account
from keylab.auditing.questions.evidence import Evidence
from keylab.auditing.sources.keys import REMOVE, Item
from keylab.auditing.sources.weights import share_freed
from keylab.auditing.wording import percent

LEAST_EXISTING = 3  # keys of a pattern that members must name, for the link to be believed
SHORTEST_ID = 9  # characters. A shorter member matches another family's ids by accident.
TRIED, PROBED = 50, 4_000  # members: against the patterns, and then against the keys

# A pattern that sampled members name keys of, those members, and those of them that have a key.
Link = tuple[str, set[bytes], set[bytes]]


def missing_keys(account: Account, index: Family, links: list[Link]) -> Iterator[Evidence]:
    """A member counts if it names keys of some family, and no key that it names exists."""
    if not links:
        return
    patterns, named, alive = zip(*links, strict=True)
    missing = set().union(*named).difference(*alive)
    sample = list(index.survey(partial(_missing_in, missing)))
    absent = sum(share * part for (part, _), _, share in sample) / sum(e.share for e in sample)
    question = (
        "Is this an index of those keys, or the data itself? If it is an index, prune such members "
        f"with {REMOVE[index.id.type]}, and from now on remove each member with its key."
    )
    yield Evidence(
        f"Its members match the names of {', '.join(sorted(set(patterns))[:3])}, and "
        f"≈{percent(absent)} of them name no key that exists.",
        question if absent else "",
        sum(share * freed for (_, freed), _, share in sample) * account.sizes[index].bytes,
    )


def _missing_in(missing: set[bytes], item: Item) -> tuple[float, float]:
    """The share of the key's members that are among these, and the share of its bytes."""
    without = [member for member in item.members if member[0] in missing]
    return len(without) / len(item.members), share_freed(item, without)


def links_of(account: Account, index: Family) -> Iterator[Link]:
    if index.id.type not in ("set", "zset") or index.is_queue:
        return
    db, pattern_of = index.id.db, account.census.patterns.of
    members = dict.fromkeys(member[0] for item in index.items for member in item.members)
    ids = [member for member in members if len(member) >= SHORTEST_ID]
    others = {each.id.pattern for each in account.sizes if each.id.db == db} - {index.id.pattern}
    targets = set(filter(variables, others))
    tried, probed = (ids[:: len(ids) // most + 1] for most in (TRIED, PROBED))
    for front, back in _ends_of(targets):
        # It is cheap to see that members fit no pattern, and costly to ask for all their keys.
        if targets.isdisjoint(pattern_of(front + member + back) for member in tried) or (
            (front or back) and not account.source.existing(db, [front + m + back for m in probed])
        ):
            continue
        names = {front + member + back: member for member in ids}
        existing = account.source.existing(db, list(names))
        patterns = {name: pattern_of(name) for name in names}
        for pattern in sorted(targets & {patterns[name] for name in existing}):
            named = {name for name in names if patterns[name] == pattern}
            if len(named & existing) >= LEAST_EXISTING:
                yield pattern, {names[n] for n in named}, {names[n] for n in named & existing}


def _ends_of(patterns: set[str]) -> list[tuple[bytes, bytes]]:
    """What may stand before and after a member in a key's name.

    That is nothing, a pattern's text around its variables, or its start up to any colon.
    """
    ends = {(b"", b"")}
    for pattern in patterns:
        front, *_, back = (text.encode() for text in literals(pattern))
        ends |= {(front, back), *((front[: at.end()], b"") for at in re.finditer(b":", front))}
    return sorted(ends)
