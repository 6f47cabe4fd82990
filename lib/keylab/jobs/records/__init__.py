"""JSON string or hash? Records that are read and written by id. `keylab.advise` runs this job."""

from keylab.jobs.records.base import Schema, Store
from keylab.jobs.records.job import Records
from keylab.jobs.records.recommended import (
    Buckets,
    CompressedString,
    HashPerRecord,
    JsonString,
    KeyPerField,
    MsgpackString,
    PlainValue,
)

JOBS = (Records(),)

__all__ = [
    "Buckets", "CompressedString", "HashPerRecord", "JsonString", "KeyPerField", "MsgpackString",
    "PlainValue", "Records", "Schema", "Store",
]  # fmt: skip
