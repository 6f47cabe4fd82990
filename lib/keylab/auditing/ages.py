"""Streams and sorted sets that nothing trims, and entries that are never acknowledged."""

import math
from collections.abc import Iterator
from functools import partial

from keylab import units
from keylab.auditing import cures, finished_jobs
from keylab.auditing.inquiry import BACKLOG, Inquiry
from keylab.auditing.keys import ConsumerGroup, Item, Member
from keylab.auditing.records import Cleanup
from keylab.auditing.sampling import Family
from keylab.auditing.weights import share_freed

UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds"}
FINISHED = (":completed", ":failed")
LONG_BACKLOG = 0.1  # of a stream's entries


def outdated(inquiry: Inquiry, family: Family) -> Iterator[Cleanup]:
    """The command that trims a stream also acknowledges, so one serves both causes."""
    is_stream, steps = family.id.type == "stream", cures.ACKNOWLEDGE
    if (unit := _unit_of_time(inquiry, family)) and (
        share := _share_to_trim(inquiry, family, unit)
    ):
        steps = (cures.TRIM_STREAM if is_stream else cures.TRIM_SORTED_SET).format(unit=unit)
        cause, action = "nothing trims it", "trim with ZREMRANGEBYSCORE as you add."
        if is_stream:
            action = "give XADD a MINID or a MAXLEN, and trim what is there with XTRIM."
        elif family.library and family.library.holds == "jobs":
            cause, action = finished_jobs.CAUSE, family.library.advice
        yield Cleanup(
            *family.id,
            cause,
            f"Its {'ids' if is_stream else 'scores'} are past times in {UNITS[unit]}, and what is "
            f"over {inquiry.period} old is ≈{share:.0%} of it.",
            f"If it is a log, and you need only the last {inquiry.period}: {action}",
            round(share * sum(inquiry.sizes[family].tiers.values())),
            inquiry.command_for_each_key(family, steps),
        )
    pending = stale = 0.0
    for tier in family.tiers:
        for item in tier.items:
            for group in filter(lambda group: group.sample, item.groups):
                lost = len(group.sample) - len(_in_hand(item, group, inquiry.old))
                pending += tier.scale * group.pending
                stale += tier.scale * group.pending * lost / len(group.sample)
    if stale:
        yield Cleanup(
            *family.id,
            "never acknowledged",
            f"Its consumer groups have ≈{units.count(stale)} pending entries that were "
            f"delivered over {inquiry.period} ago, are trimmed away, or are far behind the rest.",
            "If nothing will retry them: XACK each entry once it is handled, or read with NOACK.",
            round(inquiry.sizes[family].pending * stale / pending),
            inquiry.command_for_each_key(family, steps),
        )


def _unit_of_time(inquiry: Inquiry, family: Family) -> int | None:
    """The parts of a second in which the sampled ids or scores are past times, if there is one."""
    # A queue's index of finished jobs may go only with those jobs.
    if family.id.type not in ("stream", "zset") or family.id.pattern.endswith(FINISHED):
        return None
    times = [_time_of(member) for item in family.items for member in item.members]
    for unit in UNITS:
        # North America's geohashes pass for microseconds, so those must still be arriving.
        is_recent = unit < 10**6 or max(times, default=0) > inquiry.old * unit
        if is_recent and _are_past(times, unit, inquiry.source.facts.now):
            return unit
    return None


def _are_past(times: list[float], unit: int, now: float) -> bool:
    """None may lie ahead, but a few may be markers such as 0 and infinity."""
    finite = [time for time in times if cures.EARLIEST * unit <= time < math.inf]
    is_most = len(finite) >= cures.MOST_ARE_TIMES * len(times)
    return is_most and max(finite, default=math.inf) <= (now + cures.CLOCK_SKEW) * unit


def _share_to_trim(inquiry: Inquiry, family: Family, unit: int) -> float:
    share_of = partial(_share_of_key, inquiry, unit)
    for item in family.items:
        delivered = min((group.delivered for group in item.groups), default=math.inf)
        waiting = sum(_time_of(member) > delivered for member in item.members)
        if waiting > LONG_BACKLOG * len(item.members):
            inquiry.remarks[family] = BACKLOG
    if not any(map(share_of, family.items)):
        return 0
    return sum(each.verdict * each.share for each in inquiry.survey(family, share_of))


def _share_of_key(inquiry: Inquiry, unit: int, item: Item) -> float:
    """What a group has not been given, or is still working on, stays."""
    times, old = list(map(_time_of, item.members)), inquiry.old
    if not _are_past(times, unit, inquiry.source.facts.now):
        return 0
    needed: list[float] = [group.delivered for group in item.groups]
    needed += [at for group in item.groups for at in _in_hand(item, group, old)]
    until = min([old * unit, *needed])
    return share_freed(item, [member for member in item.members if _time_of(member) < until])


def _in_hand(stream: Item, group: ConsumerGroup, old: float) -> list[float]:
    """The times in the ids of the sampled pending entries that a consumer may be working on."""
    first = _time_of(stream.members[0]) if stream.members else math.inf
    newest = len(group.sample) * (1 - cures.IN_HAND * group.consumers / max(group.pending, 1))
    entries = enumerate((_time_of((entry,)), delivered) for entry, delivered in group.sample)
    return [
        at
        for index, (at, delivered) in entries
        if at >= first and delivered >= old and (at >= old * 1_000 or index >= newest)
    ]


def _time_of(member: Member) -> float:
    """A score, or the first part of an id."""
    return member[-1] if type(member[-1]) is float else int(member[0].partition(b"-")[0])
