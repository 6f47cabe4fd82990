"""Choose how far to raise the encoding limits: as far as it saves memory, and calls stay quick."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from keylab.auditing.keys import Item
from keylab.auditing.sampling import Family
from keylab.auditing.settings import LIMITS, fits, power_of_two
from keylab.auditing.slowdown import Slowdown, slowdown

HIGHEST = {"hash": (4_096, 1_024), "zset": (4_096, 1_024), "set": (4_096, 512), "intset": (32_768,)}
HURTS_US = 25  # added to the server's time for one call
ENOUGH = 0.97  # of the most that could be saved: the last of it is not worth a higher limit
MEMBER_BYTES = 50  # roughly what each saves. It only guides the choice: the saving is measured.


class Candidate(NamedTuple):
    item: Item
    needs: dict[str, int]
    gain: float


class Raised(NamedTuple):
    settings: dict[str, str]
    slowdown: Slowdown
    stopped: bool  # a higher limit would save more, and hurt


def raise_limits(
    kind: str, families: list[Family], settings: Mapping[str, str], program: str, least: float
) -> Raised | None:
    """Higher limits for a kind in LIMITS, if they may save `least` bytes."""
    names = LIMITS[kind]
    if names[0] not in settings:
        return None
    candidates = [
        Candidate(item, needed, tier.scale * MEMBER_BYTES * (len(item.value) + 2))
        for family in families
        if family.id.type == kind.removeprefix("int")
        for tier in family.tiers
        for item, needed in zip(tier.items, tier.needs, strict=True)
        if names[0] in needed and not fits(needed, settings)
    ]
    ladders = [
        _ladder(int(settings[name]), highest)
        for name, highest in zip(names, HIGHEST[kind], strict=True)
    ]
    options = [dict(zip(names, map(str, each), strict=True)) for each in product(*ladders)]
    helped = [[each for each in candidates if fits(each.needs, option)] for option in options]
    choices = [
        (option, keys, sum(each.gain for each in keys))
        for option, keys in zip(options, helped, strict=True)
    ]
    stopped = False
    while choices and (best := max(gain for _, _, gain in choices)) >= least:
        option, keys, _ = next(choice for choice in choices if choice[2] >= ENOUGH * best)
        longest = max((each.item for each in keys), key=lambda item: len(item.value))
        raised = {name: value for name, value in option.items() if value != settings[name]}
        slower = slowdown(longest, settings, raised, program)
        if slower.added_us <= HURTS_US:
            return Raised(raised, slower, stopped)
        # The time grows with the members, so skip the limits that would still hurt.
        most = len(longest.value) * min(1.5 * HURTS_US / slower.added_us, 0.99)
        choices = [c for c in choices if all(len(each.item.value) <= most for each in c[1])]
        stopped = True
    return None


def _ladder(today: int, highest: int) -> list[int]:
    steps = [today]
    while (step := power_of_two(steps[-1] + 1)) <= highest:
        steps.append(step)
    return steps
