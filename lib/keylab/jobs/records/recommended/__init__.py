"""Ways to store a record: packed into a string, field by field, or in a shared HASH."""

from keylab.jobs.records.recommended.buckets import PER_BUCKET, Buckets, pack
from keylab.jobs.records.recommended.hash_per_record import UPDATE_HASH, HashPerRecord
from keylab.jobs.records.recommended.key_per_field import KeyPerField
from keylab.jobs.records.recommended.strings import (
    CompressedString,
    JsonString,
    MsgpackString,
    PlainValue,
)

__all__ = [
    "PER_BUCKET", "UPDATE_HASH", "Buckets", "CompressedString", "HashPerRecord", "JsonString",
    "KeyPerField", "MsgpackString", "PlainValue", "pack",
]  # fmt: skip
