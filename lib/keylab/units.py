"""Format counts, sizes and times for people to read, and parse the ones that people type."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from keylab.arguments import positive

COUNTS = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9}
BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
BINARY_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
MICROSECONDS = {" µs": 1, " ms": 10**3, " s": 10**6}


def number(value: float) -> str:
    """Format a number with three significant digits and no exponent."""
    return f"{float(f'{value:.3g}'):,f}".rstrip("0").rstrip(".")


def _scaled(value: float, scales: dict[str, int], gap: str = "") -> str:
    fitting = [unit for unit, scale in scales.items() if abs(value) >= scale * 0.9995]
    unit = fitting[-1] if fitting else next(iter(scales))
    return f"{number(value / scales[unit])}{gap}{unit}"


def count(value: float) -> str:
    return _scaled(value, COUNTS)


def exact_count(value: int) -> str:
    """Format as `count` does, but write the number in full if `count` would round it."""
    return count(value) if parse_count(count(value)) == value else f"{value:,}"


def memory(value: float) -> str:
    return _scaled(value, BYTES, " ")


def duration(microseconds: float) -> str:
    return _scaled(microseconds, MICROSECONDS)


def share(fraction: float) -> str:
    return f"{number(fraction * 100)}%" if math.isfinite(fraction) else "∞%"


FORMATS = {"count": count, "memory": memory, "duration": duration, "share": share}


def times(ratio: float) -> str:
    rounded = ratio if ratio < 1.2 else float(f"{ratio:.2g}")
    return f"{number(rounded)}×" if math.isfinite(ratio) else "∞×"


def listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def parse_count(value: int | float | str) -> int:
    """Read a count such as 1000, 1e3, "1k", "2.5M" or "1B"."""
    if isinstance(value, str):
        value = _parse(value, {**COUNTS, "G": 10**9}, "a size such as 5000, 100k or 2.5M")
    if isinstance(value, float):
        if not value.is_integer():
            raise ValueError(f"a size must be a whole number, not {value}")
        value = int(value)
    return positive(value, "a size")


def parse_memory(value: float | str) -> float:
    """Read bytes from a number, or from text: "512MB" or "25G" (decimal), "32Gi" (binary)."""
    if isinstance(value, str):
        scales = BYTES | BINARY_BYTES
        scales |= {unit.removesuffix("B"): scale for unit, scale in scales.items()}
        value = _parse(value, scales, "an amount such as 512MB, 25G or 2GiB")
    if not value > 0:
        raise ValueError(f"an amount of memory must be above zero, not {value}")
    return value


def parse_milliseconds(text: str) -> float:
    scales = {"": 1, "us": 0.001, "µs": 0.001, "ms": 1, "s": 1000}
    return _parse(text, scales, "a time such as 0.5 ms, 200 us or 1 s")


def parse_share(text: str) -> float:
    """A percentage, with or without its sign."""
    share = _parse(text, {"%": 0.01, "": 0.01}, "a share such as 25%")
    if share > 1:
        raise ValueError(f"{text!r} is over 100%")
    if 0 < share < 0.01 and "%" not in text:
        raise ValueError(f"{text!r} could mean {share * 10_000:g}% or {text}%: add the % sign")
    return share


def _parse(text: str, scales: Mapping[str, float], example: str) -> float:
    lowered = {unit.lower(): scale for unit, scale in scales.items()}
    match = re.fullmatch(r"(\d+(?:[_,]\d{3})*(?:\.\d+)?|\.\d+)\s*([a-zµ%]*)", text.strip().lower())
    if not match or match[2] not in lowered:
        raise ValueError(f"{text!r} is not {example}")
    return float(Decimal(match[1].replace(",", "")) * Decimal(str(lowered[match[2]])))
