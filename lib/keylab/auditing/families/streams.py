"""What a stream's consumer groups have done with its entries."""

from keylab.auditing.sources.keys import ConsumerGroup, Item, Member, id_order


def gone(stream: Item, group: ConsumerGroup) -> float:
    """How many of the group's pending entries are no longer in the stream.

    Entries deleted with XDEL are noticed only when the group has more pending entries than the
    stream has entries.
    """
    trimmed = (len(group.sample) - len(_still_pending(stream, group))) / max(len(group.sample), 1)
    return max(trimmed * group.pending, group.pending - stream.length)


def unread(stream: Item) -> float:
    """How many entries its groups, added together, have yet to read."""
    later = (
        id_order(entry[0]) > id_order(group.delivered)
        for group in stream.groups
        for entry in stream.members
    )
    return stream.length * sum(later) / max(len(stream.members), 1)


def done_with(stream: Item) -> list[Member]:
    """The sampled entries before the first that a group has yet to read or acknowledge."""
    # A partial sample may skip the oldest one that is left, so there the oldest of all counts.
    oldest = [
        each
        for group in stream.groups
        for each in (
            _still_pending(stream, group)[:1]
            if len(group.sample) == group.pending
            else map(id_order, group.sample[:1])
        )
    ]
    return [
        entry
        for entry in stream.members
        if all(id_order(entry[0]) <= id_order(group.delivered) for group in stream.groups)
        if all(id_order(entry[0]) < pending for pending in oldest)
    ]


def _still_pending(stream: Item, group: ConsumerGroup) -> list[tuple[int, ...]]:
    """The sampled ids of its pending entries, without those that have been trimmed away."""
    first = id_order(stream.members[0][0]) if stream.members else (0, 0)
    return [each for each in map(id_order, group.sample) if each >= first]
