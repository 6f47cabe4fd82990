"""JSON string or hash? Records that are read and written by id. `keylab.advise` runs this job."""

from keylab.jobs.records.buckets import Buckets
from keylab.jobs.records.fields import HashPerRecord, KeyPerField
from keylab.jobs.records.job import Records
from keylab.jobs.records.store import Schema, Store
from keylab.jobs.records.strings import CompressedString, JsonString, MsgpackString, PlainValue

JOBS = (Records(),)

__all__ = [
    "Buckets", "CompressedString", "HashPerRecord", "JsonString", "KeyPerField", "MsgpackString",
    "PlainValue", "Records", "Schema", "Store",
]  # fmt: skip
