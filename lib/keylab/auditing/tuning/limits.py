"""Choose which settings to try: no higher than saves memory, and no higher than a fixed ceiling.

A command searches or moves the whole of a compact key. The ceilings keep that to microseconds.
"""

from collections.abc import Iterator, Mapping
from itertools import product

from keylab.auditing.families.sampling import Family
from keylab.auditing.sources.settings import LIMITS, fits

CEILINGS = {"hash": (1_024, 256), "zset": (256, 128), "set": (256, 128), "intset": (8_192,)}
ENOUGH = 0.97  # of the most that could be saved. The rest is not worth a higher limit.
MEMBER_BYTES = 50  # roughly what a member saves. It only guides the choice of a limit.
GEOHASH = 1e14  # scores from here up may be GEO coordinates
SEARCHED_WHOLE = "server time: each command searches a compact key from its start"
GIVES_UP = {
    **dict.fromkeys(("hash", "zset", "set"), SEARCHED_WHOLE),
    "intset": "server time: each write moves the members after it",
}


def settings_to_try(
    families: list[Family], settings: Mapping[str, str], least: float
) -> Iterator[tuple[str, dict[str, str]]]:
    """For each kind in GIVES_UP, the settings that may save `least` bytes."""
    sorted_sets = (item for each in families if each.id.type == "zset" for item in each.items)
    has_places = any(item.members[0][1] >= GEOHASH for item in sorted_sets)
    for kind, names in LIMITS.items():
        # GEOSEARCH reads a compact key several times over, and takes tens of times as long.
        if names[0] in settings and not (kind == "zset" and has_places):
            yield kind, _higher_limits(kind, families, settings, least)


def _higher_limits(
    kind: str, families: list[Family], settings: Mapping[str, str], least: float
) -> dict[str, str]:
    names = LIMITS[kind]
    gains = [
        (needed, tier.scale * MEMBER_BYTES * (item.length + 2))
        for family in families
        for tier in family.tiers
        for item, needed in zip(tier.items, tier.needs, strict=True)
        if names[0] in needed and not fits(needed, settings)
    ]
    ladders = map(_ladder, (int(settings[name]) for name in names), CEILINGS[kind])
    options = [dict(zip(names, map(str, each), strict=True)) for each in product(*ladders)]
    totals = [sum(gain for needed, gain in gains if fits(needed, option)) for option in options]
    if max(totals) < least:
        return {}
    enough = (each for each, n in zip(options, totals, strict=True) if n >= ENOUGH * max(totals))
    return {name: value for name, value in next(enough).items() if value != settings[name]}


def _ladder(today: int, ceiling: int) -> list[int]:
    """Today's limit, and the powers of two from there to the ceiling."""
    return [today, *(2**n for n in range(ceiling.bit_length()) if 2**n > today)]
