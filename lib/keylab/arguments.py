"""Check the ids, times and counts that callers pass, and convert them to what Redis is sent."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND, CENTURY = timedelta(milliseconds=1), timedelta(days=36_525)


def as_text(value: str, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    # A str Enum formats as its name but is sent as its value, so take the plain value.
    return str.__str__(value)


def as_id(value: str | int) -> str:
    if isinstance(value, str):
        return as_text(value, "an id")
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(int(value))
    raise TypeError(f"an id must be a str or an int, not {value!r}")


def as_list(values: Any) -> list[Any]:
    """The values as a list. A lone value counts as a list of one, so a string is never split."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def listed(values: Any, name: str) -> list[Any]:
    """Like `as_list`, for an argument that needs at least one value."""
    if not (found := as_list(values)):
        raise ValueError(f"{name} is empty: give at least one value")
    return found


def as_utc(moment: datetime) -> datetime:
    if not isinstance(moment, datetime):
        raise TypeError(f"expected an aware datetime, not {moment!r}")
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} is a naive datetime: give it a time zone, as in now(UTC)")
    return moment.astimezone(UTC)


def unix_ms(moment: datetime | None) -> int:
    """Convert a moment to Unix time in milliseconds. None stands for the present."""
    return (as_utc(datetime.now(UTC) if moment is None else moment) - EPOCH) // MILLISECOND


def from_unix_ms(milliseconds: Any) -> datetime:
    return EPOCH + int(milliseconds) * MILLISECOND


def as_ms(period: timedelta, name: str, least: int = 1) -> int:
    if not isinstance(period, timedelta):
        raise TypeError(f"{name} must be a timedelta, not {period!r}")
    if not least * MILLISECOND <= period <= CENTURY:
        raise ValueError(f"{name} must be from {least} ms to 100 years, not {period}")
    return round(period / MILLISECOND)


def positive(value: int, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)
