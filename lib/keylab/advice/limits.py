"""The limits on a record. `advise` stops at the first record that passes one."""

from keylab.errors import TooBig

MOST_BYTES = 16_000_000
MOST_FIELDS = 1_000
MOST_NESTING = 32


def too_large(where: str) -> TooBig:
    return TooBig(f"{where} is over the limit of 16 MB for a record: store such a value elsewhere")


def too_deep(where: str) -> TooBig:
    return TooBig(
        f"{where} is nested more than {MOST_NESTING} deep: flatten it, or pass it as text"
    )
