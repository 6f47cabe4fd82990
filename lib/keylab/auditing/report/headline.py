"""The first paragraph of an audit: the server's state, and what to look at first."""

from collections.abc import Iterator

from keylab import units
from keylab.auditing.activity.sentences import leading_costs, stalls
from keylab.auditing.memory.siblings import Siblings, grown, leading, together, total
from keylab.auditing.records import LEAST_GAP, FamilyRow, Findings
from keylab.auditing.report.summary import as_one, label
from keylab.auditing.sources.settings import POLICY
from keylab.auditing.wording import moment, percent, size, why_it_stays

NOT_KEYS_SHARE = 0.02  # of the memory in use, for a part that is not keys to be named
MOST_TIED = 4
OLD_ADVICE = (
    "An earlier keylab saved this audit, in format 1, 2, 3 or 4, and some of its advice could cost "
    "work, data or time, so audit the source again before you act on it."
)


def sentences(found: Findings) -> list[str]:
    lines = [*leading_costs(found.activity), _use(found), _at_the_limit(found)]
    lines += [*found.setup.health, *stalls(found.activity)]
    lines += [sentence for _, sentence in sorted(_holders(found), key=lambda each: -each[0])]
    if found.cleanup_rows and found.setup.has_questions:
        causes = units.listing(list(dict.fromkeys(row.cause for row in found.cleanup_rows)))
        lines.append(f"Cleanups would free {size(found.cleanup_saving)}: {causes}.")
    return [*([] if found.setup.has_current_advice else [OLD_ADVICE]), *lines, *doubts(found)]


def doubts(found: Findings) -> Iterator[str]:
    """Why the sizes may not be the whole truth."""
    yield from found.setup.blind_spots
    if unpriced := sum(row.keys for row in found.family_rows if row.bytes is None):
        yield f"Of its keys, {unpriced:,} cannot be priced."
    if found.gap < 0:
        yield f"These figures come to {size(-found.gap)} more than it used, which is unexplained."


def _use(found: Findings) -> str:
    used, limit = found.setup.used_memory, int(found.setup.settings.get("maxmemory", 0))
    if used and (whole := found.setup.nodes * limit):
        return f"It uses {size(used)}, or ≈{used / whole:.0%} of its maxmemory of {size(whole)}."
    return f"It uses {size(used)}." if used else "It does not say how much memory it uses."


def _at_the_limit(found: Findings) -> str:
    """What happens at maxmemory, and to whose keys."""
    setup = found.setup
    policy, limit = setup.settings.get(POLICY), setup.settings.get("maxmemory")
    if limit == "0":
        return "It has no maxmemory, so it evicts nothing and can grow until the machine is full."
    if policy is None:
        return "Its eviction policy is not known."
    if policy.startswith("allkeys"):
        return f"At the limit it evicts any key ({policy}), jobs and sessions included."
    exposed = [row for row in found.family_rows if row.ttl_share and policy != "noeviction"]
    evictable = sum(row.expiring_bytes for row in exposed)
    is_over = limit and (setup.fullest or 0) - int(limit) > evictable / setup.nodes
    refuses = "It is refusing writes" if is_over else "At the limit it refuses writes"
    if not exposed:
        return f"{refuses}: under {policy} it has nothing that it may evict."
    most = max(together(found.family_rows), key=lambda each: total(each, "expiring_bytes"))
    return (
        f"{refuses} once it has evicted the {size(evictable)} in keys with a TTL ({policy}), "
        f"chiefly of {label(found, as_one(found, most))}."
    )


def _holders(found: Findings) -> Iterator[tuple[float, str]]:
    """The leading family and each large part that is not keys, with their bytes."""
    setup = found.setup
    for name, amount in setup.not_data.items():
        if (
            amount >= max(LEAST_GAP, NOT_KEYS_SHARE * (setup.used_memory or 0))
            and name != "the empty server"
        ):
            yield amount, f"{size(amount)} of it is not keys, but {name}."
    if found.gap > 0:
        hint = ": a dump does not hold cached scripts or buffers" if setup.source == "dump" else ""
        if found.activity and found.activity.entries is None:
            hint = ". It may be the unread part of the slow log: allow +slowlog|len to count that"
        yield found.gap, f"{size(found.gap)} of it is unexplained{hint}."
    if not found.family_rows:
        yield 0, "It holds no keys."
    if groups := leading(found.family_rows):
        yield from ((total(groups[0]), each) for each in _on_the_leaders(found, groups))


def _on_the_leaders(found: Findings, groups: list[Siblings]) -> Iterator[str]:
    leader, *tied = (as_one(found, siblings) for siblings in groups[: 1 + MOST_TIED])
    grew = ""
    if found.setup.since and grown(found.family_rows):
        grew = f"has grown most since {moment(found.setup.since)}, by {size(leader.growth)}. It "
    yield f"{label(found, leader)} {grew}{_holds(found, leader)}"
    if tied:
        yield f"Close behind: {', '.join(label(found, row) for row in tied)}."
    # Names cannot show that siblings belong together, so adding them up must not hide a family.
    if (largest := found.family_rows[0]) not in (leader, *tied):
        yield f"The largest single family, {label(found, largest)}, {_holds(found, largest)}"


def _holds(found: Findings, row: FamilyRow) -> str:
    share = percent(total([row]) / found.total_bytes)
    return f"holds {size(row.bytes)}, or ≈{share} of the keys' memory, and {why_it_stays(row)}."
