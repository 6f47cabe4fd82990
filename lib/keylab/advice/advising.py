"""`advise`: from a user's records to a layout decision at their scale."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from keylab import units
from keylab.advice.advice import Advice, with_plain_goal
from keylab.advice.membership import price_membership
from keylab.advice.question import Question
from keylab.advice.reading import Reader
from keylab.advice.sampling import RecordSample
from keylab.advice.stores import price_stores
from keylab.arguments import as_ms
from keylab.jobs.records import Records, Store
from keylab.lab.memory.readings import STRINGS
from keylab.results.constraints import Constraints
from keylab.servers.processes import Binary
from keylab.show.result import Result

MIN_SAVING = 0.25  # the share of memory that an awkward layout has to save
NOTABLE_ERROR = 0.02  # A larger sampling error gets a note.


def advise(
    records: Any,
    key: str | Sequence[str] | None = None,
    size: int | str | None = None,
    prefix: str = "record:",
    *,
    ttl: timedelta | None = None,
    layouts: Iterable[type[Store]] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    seed: int = 0,
    **constraints: Any,
) -> Advice:
    """Measure a sample of `records` in each layout, and forecast `size` of them.

    records: a DataFrame, an iterable of dicts, or the path of a file of one of the kinds below.
    key: the column that holds the ids, in any letter case. It may also be several columns, as in
        "title,year", whose values are joined by ":", or a nested field, as in "_id.$oid". The
        default is the column `id`, or row numbers if there is no such column. To use the index of
        a DataFrame or of its Parquet file, give the index's name, or "index" if it has none.
        The id is stored in the key's name, and not in the record.
    size: how many records to plan for. The default is the number in the input.
    prefix: how each key starts. A longer prefix takes more memory.
    ttl: how long each record lives. The memory then includes the TTLs. Buckets is left out on a
        server without HEXPIRE, which came in Redis 7.4 and Valkey 9. For ids with no fields, only
        KeyPerId is measured, and Buckets too if the server has HSETEX.
    encoding: needed for a text file that is not UTF-8.
    delimiter: needed for a CSV whose delimiter is not a comma, semicolon, vertical bar or tab.
    layouts, config, binary, seed: as for `compare`.
    constraints: as for `Result.verdict`. With no `goal`, the smallest ordinary layout wins, unless
        an awkward one saves a quarter of the memory.

    .csv, .tsv, .txt: every value is read as text, so 007, NA and an empty cell stay as they are.
        Column names are lower-cased, and their spaces become underscores. If the header has a space
        after each delimiter, such spaces are dropped in every row. A BOM, any line ending, empty
        rows and empty columns are accepted. In a tab-separated file, a quote is an ordinary
        character if it is never closed, or if it would join complete rows. A title above the header
        and a last row of totals are left out, and a note says so. The unnamed column of row numbers
        that pandas writes is left out silently. With no `key`, a missing header is noticed only if
        the first line has a number, a date, an email address, or a value that recurs in its column.
    .xlsx: the first sheet is read like a CSV, but values keep their types. A formula gives the
        result that was saved with it.
    .jsonl, .ndjson: one object on each line.
    .json: one array of objects, alone or inside an object. JSON Lines is quicker to read.
    .parquet, or a folder of such files: a subfolder such as year=2025 adds a field, as text.

    A text file may be compressed, with a name that ends in .gz. Typed input keeps its types, with
    two exceptions: dates, decimals and UUIDs become text, and missing values become null.
    """
    constraints = {"goal": "memory", "min_saving": MIN_SAVING, **with_plain_goal(constraints)}
    Constraints.of(Records.operations, **constraints)
    if isinstance(key, list | tuple):
        key = ",".join(key)
    if not isinstance(key, str | None) or not isinstance(prefix, str):
        raise TypeError(f"key and prefix must be text, not {key!r} and {prefix!r}")
    if ttl is not None:
        as_ms(ttl, "ttl")
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}")
    asked = None if size is None else units.parse_count(size)
    reader = Reader(key, encoding, delimiter)
    sample = RecordSample(reader.rows(records), key, seed)
    question = Question(sample, asked, prefix, ttl, config or {}, binary, seed)
    if sample.schema.fields:
        result = price_stores(question, layouts)
    elif layouts is None:
        result = price_membership(question)
    else:
        raise ValueError("the input has only ids, and a record layout needs fields: omit layouts=")
    result.setup["constant_time"] = True
    result = result.forecast(question.target)
    result.setup["notes"] = [
        *reader.notes,
        *_about_the_input(question, records, result),
        *_encodings(result),
        *result.setup["notes"],
    ]
    return Advice(result.setup, result.runs, result.forecast_sizes, constraints)


def _about_the_input(question: Question, records: Any, result: Result) -> list[str]:
    sample = question.sample
    read = f"{sample.count:,} ids and no other fields"
    if sample.schema.fields:
        read = (
            f"{sample.count:,} records of {len(sample.schema.fields):,} fields besides the id, "
            f"with {units.memory(sample.mean_bytes)} of values on average"
        )
    source = Path(records).name if isinstance(records, str | os.PathLike) else "The input"
    expiry = f"a TTL of {_period(question.ttl)}" if question.ttl else "no TTL"
    notes = [
        f"{source} has {read}. A set of {question.measured:,} like them was measured.",
        f"The figures assume {expiry}, and keys that start with {question.prefix!r}.",
    ]
    if not sample.key_names:
        notes.append(
            "No key was given and no column is named id, so the ids are row numbers. "
            "If a column holds the ids, name it as the key. If several columns were read as one, "
            "give the delimiter."
        )
    for field, kind in sample.as_text.items():
        notes.append(f"{field!r} holds {kind} values, which are stored as text.")
    if question.size is None:
        notes.append(
            "No size was given, so the input is taken to be all the data. "
            "If it is a sample or will grow, give a size. The number of buckets cannot change "
            f"later, and the commands assume {units.count(question.capacity)} records."
        )
    error = max((run.memory.sampling_error for run in result.runs if run.memory), default=0)
    if error > NOTABLE_ERROR and question.target > sample.count:
        notes.append(
            f"With only {sample.count:,} records to go by, the memory may be off by up to "
            f"≈{units.share(error)} (a 95% bound, if they were drawn at random). Give more rows: "
            "four times as many halve the error."
        )
    return notes


def _period(ttl: timedelta) -> str:
    seconds = ttl.total_seconds()
    return str(ttl).removesuffix(", 0:00:00") if ttl.days else f"{seconds:,g} seconds"


def _encodings(result: Result) -> list[str]:
    """A note on the encodings. It holds at any size, since a larger size has more buckets."""
    described = []
    for run in result.runs:
        counts = run.memory.encodings if run.memory else {}
        if collections := {name: keys for name, keys in counts.items() if name not in STRINGS}:
            total = sum(collections.values())
            shares = [f"≈{units.share(keys / total)} {name}" for name, keys in collections.items()]
            described.append(f"{run.layout} {units.listing(shares)}")
    return [f"Encodings, by share of keys: {'; '.join(described)}."] if described else []
