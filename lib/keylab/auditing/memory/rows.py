"""The rows that say where the memory is: one for each family and for each large key."""

from collections import Counter

from keylab.auditing.families.sampling import Family, weighted_median
from keylab.auditing.memory.accounting import UNPRICED, Account
from keylab.auditing.records import FamilyRow, LargeKey
from keylab.auditing.sources.keys import REBUILT, Key, Source


def family_rows(account: Account) -> list[FamilyRow]:
    """The largest first."""
    rows = [_row(account, family) for family in account.families]
    return sorted(rows, key=lambda row: -(row.bytes or 0))


def largest_keys(account: Account) -> list[LargeKey]:
    families = {tuple(family.id): family for family in account.sizes}
    rows = []
    for key in (key for key in account.census.largest if key.type not in UNPRICED):
        identity = (account.census.patterns.of(key.name), key.place.db, key.type)
        # A key has no family if it was counted before its pattern was found.
        size = _bytes_of(account, key, families[identity]) if identity in families else key.weight
        rows.append(LargeKey(key.name.decode(errors="backslashreplace"), *identity, size))
    return sorted(rows, key=lambda row: (-row.bytes, row.key))


def _row(account: Account, family: Family) -> FamilyRow:
    whole, expiring = family.whole, family.expiring
    if family not in account.sizes:
        return FamilyRow(*family.id, whole.keys, remark=UNPRICED[family.id.type])
    size = account.sizes[family]
    encodings = Counter(item.encoding for item in family.items if item.encoding)
    ttls = [
        (max(key.expiry - account.source.facts.now, 0), stratum.weight / len(stratum.kept))
        for stratum in expiring.strata.values()
        for key in stratum.kept
    ]
    return FamilyRow(
        *family.id,
        keys=whole.keys,
        bytes=round(size.bytes),
        encodings=", ".join(name for name, _ in encodings.most_common()),
        ttl_share=expiring.keys / whole.keys,
        largest_bytes=_bytes_of(account, family.heaviest, family),
        largest_members=_members_of_the_largest(account.source, family),
        owner=family.library.name if family.library else "",
        basis=size.basis,
        lasting_bytes=round(size.bytes * (1 - expiring.weight / whole.weight)),
        median_ttl=weighted_median(ttls) if ttls else None,
        has_field_ttls=any(item.expiring_fields for item in family.items),
    )


def _members_of_the_largest(source: Source, family: Family) -> int | None:
    """The sample may have missed one huge key among many small ones, which is then read now."""
    key, items = family.heaviest, family.tiers[-1].items
    if key.type == "string" or key.type not in REBUILT:
        return None
    if all(item.name != key.name for item in items):
        is_readable = key.idle <= source.facts.readable_within
        items = [*items, *source.read([key])] if is_readable else []
    return max((item.length for item in items), default=None)


def _bytes_of(account: Account, key: Key, family: Family) -> int:
    """The key's part of its family's size. If it was sampled, that counts and not its weight."""
    whole = sum(tier.estimate for tier in family.tiers)
    read = (item.size / whole for item in family.items if item.name == key.name)
    return round(account.sizes[family].bytes * next(read, key.weight / family.whole.weight))
