"""JSON string or hash? Records that are read and written by id. `keylab.advise` runs this job."""

from keylab.jobs.records import pitfalls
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
from keylab.jobs.records.rivals import OneHash

JOBS = (Records(),)

__all__ = [
    "Buckets", "CompressedString", "HashPerRecord", "JsonString", "KeyPerField", "MsgpackString",
    "OneHash", "PlainValue", "Records", "Schema", "Store", "pitfalls",
]  # fmt: skip
