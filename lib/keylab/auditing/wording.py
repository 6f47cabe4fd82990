"""Figures as an audit's sentences give them. The sign ≈ marks one that was measured or sampled."""

from datetime import UTC, datetime

from keylab import units
from keylab.auditing.records import FamilyRow

PERIODS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def size(amount: float | None) -> str:
    return "" if amount is None else f"≈{units.memory(amount)}"


def count(amount: float) -> str:
    return f"≈{units.count(amount)}"


def duration(ms: float) -> str:
    return f"≈{units.duration(ms * 1_000)}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float) -> str:
    """Only none is 0%, and only all is 100%."""
    exact = round(fraction, 9)  # shares that are added up must still come to all
    return units.share(exact) if exact < 0.01 or exact == 1 else f"{min(exact, 0.99):.0%}"


def period(seconds: float) -> str:
    name = next((name for name, length in PERIODS.items() if seconds >= length), "second")
    number = units.number(max(seconds, 1) / PERIODS[name])
    return f"{number} {name}{'' if number == '1' else 's'}"


def moment(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M} UTC"


def why_it_stays(row: FamilyRow) -> str:
    """What a family's TTLs say, as a clause."""
    if not row.ttl_share:
        return "only fields of it have a TTL" if row.has_field_ttls else "none of it expires"
    # Audits of formats 1 and 2 did not record how long the TTLs are.
    typical = "" if row.median_ttl is None else f", with typically ≈{period(row.median_ttl)} to go"
    if row.ttl_share == 1:
        return f"all of it has a TTL{typical}"
    share, keys = 1 - row.expiring_bytes / (row.bytes or 1), round(row.keys * (1 - row.ttl_share))
    return f"≈{percent(share)} of it, in {keys:,} keys, has no TTL; the rest has one{typical}"
