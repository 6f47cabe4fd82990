"""How old the entries of streams and sorted sets are, and what trimming them would free."""

from collections.abc import Iterator
from functools import partial

from keylab.auditing.families import streams
from keylab.auditing.families.sampling import WIDER_KEYS, Family, weighted_median
from keylab.auditing.memory.accounting import Account
from keylab.auditing.questions.evidence import WAITING_WORK, Evidence
from keylab.auditing.sources.keys import Item, Member
from keylab.auditing.sources.weights import share_freed
from keylab.auditing.wording import period

UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds"}
EARLIEST = 1_262_304_000  # the start of 2010: no smaller number is taken for a time
CLOCK_SKEW = 60  # seconds by which a writer's clock may run ahead
MOST_ARE_TIMES = 0.99  # the others may be markers, such as 0 and infinity
AGES_KEPT = 100  # of each sampled key
LEVERS = {
    "stream": "trim it with XTRIM, or with XADD's MINID or MAXLEN",
    "zset": "trim it by score with ZREMRANGEBYSCORE as you add",
}


def ages(account: Account, family: Family) -> Iterator[Evidence]:
    kind, library = family.id.type, family.library
    # A library's scores may be priorities, due times or markers, so only it may trim its keys.
    if kind not in LEVERS or (library and not library.trims):
        return
    lever = "shorten its library's retention" if library else LEVERS[kind]
    question = f"Is this a log, or the data itself? If it is a log, {lever}, keeping"
    unit, size = unit_of_time(account, family), account.sizes[family]
    # There may be hundreds of small siblings, whose samples together are wide enough.
    is_thin = size.bytes >= account.total / 50 and len(family.items) < WIDER_KEYS
    source = account.source if is_thin else None
    keys = list(family.survey(partial(_aged, account, unit), source)) if unit else []
    if weighed := [(age, share / len(each)) for (each, _), _, share in keys for age in each]:
        freed = sum(part * share for (_, part), _, share in keys) * (size.bytes - size.pending)
        yield Evidence(
            f"Its {'ids' if kind == 'stream' else 'scores'} read as past times in {UNITS[unit]}: "
            f"half of it is over ≈{period(weighted_median(weighed))} old, and the oldest in the "
            f"sample is ≈{period(max(weighed)[0])} old.",
            f"{question} the last {period(account.census.keep)} and {WAITING_WORK}.",
            freed,
        )
    elif kind == "stream":
        yield Evidence("", f"{question} {WAITING_WORK}.")


def unit_of_time(account: Account, family: Family) -> int:
    """The parts of a second in which the sampled ids or scores are past times, or else 0."""
    items = family.items if family.id.type in LEVERS else []
    numbers = [_number(member) for item in items for member in item.members]
    for unit in UNITS:
        times = [number for number in numbers if _is_past(account, number / unit)]
        # GEO scores in North America pass for microseconds, so some of those must be recent.
        is_recent = unit < 10**6 or max(times, default=0) > account.old * unit
        if times and is_recent and len(times) >= MOST_ARE_TIMES * len(numbers):
            return unit
    return 0


def _aged(account: Account, unit: int, item: Item) -> tuple[list[float], float]:
    """An even sample of the entries' ages, and the share of the key that trimming would free.

    Trimming stops at the first entry that a consumer group has not read or acknowledged.
    """
    times = sorted(at for each in item.members if _is_past(account, at := _number(each) / unit))
    old = [
        each for each in streams.done_with(item) if EARLIEST <= _number(each) / unit < account.old
    ]
    ages = [account.source.facts.now - at for at in times[:: len(times) // AGES_KEPT + 1]]
    return ages, share_freed(item, old)


def _is_past(account: Account, time: float) -> bool:
    return EARLIEST <= time <= account.source.facts.now + CLOCK_SKEW


def _number(member: Member) -> float:
    """A score, or the first part of an id."""
    return member[-1] if type(member[-1]) is float else int(member[0].partition(b"-")[0])
