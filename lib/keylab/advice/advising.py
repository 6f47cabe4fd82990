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
from keylab.lab.memory import STRINGS
from keylab.results.verdicts import Constraints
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
    key: the column of ids, in any letter case; several, as in "title,year", which are joined by
        ":"; or a nested field, as in "_id.$oid". By default `id`, or row numbers if there is none.
        A DataFrame's index, or that in its Parquet file, goes by its name, or else as `index`.
        The id goes in the key's name, and not in the record.
    size: how many records to plan for; by default, as many as there are.
    prefix: how keys start, which counts towards memory.
    ttl: counts a TTL's memory. It rules out Buckets on a server without HEXPIRE, which came in
        Redis 7.4 and Valkey 9. For ids with no fields it leaves KeyPerId, and Buckets with HSETEX.
    encoding, delimiter: for a file that is not UTF-8, or a CSV not split by , ; | or a tab.
    layouts, config, binary, seed: as for `compare`.
    constraints: as for `Result.verdict`. With no `goal`, the smallest ordinary layout wins, unless
        an awkward one saves a quarter.

    .csv, .tsv, .txt: every value is text, as typed, so 007, NA and an empty cell stay as they are.
        Column names are lower-cased, with _ for spaces. If the header has a space after each
        delimiter, such spaces are dropped. A BOM, any line ending, empty rows and empty columns are
        fine. Between tabs, a quote that is never closed, or would join whole rows, is a character.
        A title above the header and a last row of totals are left out, with a note; so is pandas'
        unnamed column of row numbers, without one. With no `key`, a missing header is noticed only
        if the first line has a number, a date, an email address, or a cell that comes again below.
    .xlsx: the first sheet, like a CSV but with its types. A formula gives its saved result.
    .jsonl, .ndjson: an object on each line.
    .json: one array of objects, alone or inside an object. JSON Lines reads faster.
    .parquet, or a folder: its rows. Subfolders such as year=2025 add a field, as text.

    Text files may end in .gz. Typed input keeps its types, but dates, decimals and UUIDs become
    text, with a note, and missing values become null.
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
        raise ValueError("these ids have no fields, which a record layout needs: leave out layouts")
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
    read = f"{sample.count:,} ids and no fields, which is a question of membership"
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
            "If one holds the ids, give it as key; if several were read as one, give delimiter."
        )
    for field, kind in sample.as_text.items():
        notes.append(f"{field!r} holds {kind} values, which are stored as text.")
    if question.size is None:
        notes.append(
            "No size was given, so the input is taken to be all the data. "
            "If it is a sample or will grow, give size: the first write fixes the number of "
            f"buckets, and the commands guess at {units.count(question.capacity)} records."
        )
    error = max((run.memory.sampling_error for run in result.runs if run.memory), default=0)
    if error > NOTABLE_ERROR and question.target > sample.count:
        notes.append(
            f"From {sample.count:,} records, memory may be off by up to ≈{units.share(error)} (95% "
            "bound, if they were drawn at random). Give more rows: four times as many halve it."
        )
    return notes


def _period(ttl: timedelta) -> str:
    seconds = ttl.total_seconds()
    return str(ttl).removesuffix(", 0:00:00") if ttl.days else f"{seconds:,g} seconds"


def _encodings(result: Result) -> list[str]:
    """These shares hold at any size, since the number of buckets grows with the capacity."""
    described = []
    for run in result.runs:
        counts = run.memory.encodings if run.memory else {}
        if collections := {name: keys for name, keys in counts.items() if name not in STRINGS}:
            total = sum(collections.values())
            shares = [f"≈{units.share(keys / total)} {name}" for name, keys in collections.items()]
            described.append(f"{run.layout} {units.listing(shares)}")
    return [f"Encodings, by share of keys: {'; '.join(described)}."] if described else []
