"""Read a user's records one at a time, with every value as it was typed."""

import codecs
import csv
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import ijson
import pandas as pd
import pyarrow
import pyarrow.parquet

from keylab.advice.limits import MOST_BYTES, MOST_NESTING, too_deep, too_large
from keylab.advice.sampling import canonical
from keylab.errors import FormatError

Rows = Iterator[tuple[str, Any]]  # where it stands, and the record with its id
DELIMITERS = ",;\t|"
NOT_UTF8 = "save it as UTF-8, or name its encoding, as in encoding='cp1252' or --encoding utf-16"


def rows_of(
    source: Any, key: str, encoding: str | None = None, delimiter: str | None = None
) -> Rows:
    if isinstance(source, str | os.PathLike):
        return _file(Path(source).expanduser(), key, encoding, delimiter)
    if isinstance(source, pd.DataFrame):
        return _numbered("row", _frame(source, key))
    if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise TypeError(
            f"records must be a path, a DataFrame or a list of dicts, not a {type(source).__name__}"
        )
    return _numbered("record", source)


def _numbered(noun: str, records: Iterable[Any]) -> Rows:
    return ((f"{noun} {number}", record) for number, record in enumerate(records, 1))


def _frame(frame: pd.DataFrame, key: str) -> Iterator[dict[str, Any]]:
    if (
        frame.index.name is not None
        and canonical(key) == canonical(str(frame.index.name))
        and frame.index.name not in frame
    ):
        frame = frame.reset_index()
    names = _distinct(list(map(str, frame.columns)))
    for values in frame.itertuples(index=False, name=None):
        # Missing values are NaN, NaT or NA, according to the column's type.
        yield {
            name: None if pd.isna(value) is True else value
            for name, value in zip(names, values, strict=True)
        }


def _file(path: Path, key: str, encoding: str | None, delimiter: str | None) -> Rows:
    kind = path.suffix.lower()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        if kind == ".parquet":
            parquet = pyarrow.parquet.ParquetFile(path)
            # pandas saves the row numbers of a filtered frame, which are no part of a record.
            columns = [
                name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")
            ]
            batches = parquet.iter_batches(1024, columns=columns)
            yield from _numbered("row", chain.from_iterable(batch.to_pylist() for batch in batches))
            return
        if kind not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
            raise FormatError(
                f"{path.name} is not a .csv, .tsv, .json, .jsonl or .parquet file: save it as one"
            )
        with path.open(encoding=_codec(encoding), newline="") as file:
            if kind == ".json":
                yield from _numbered("record", _json_array(file))
            elif kind in (".jsonl", ".ndjson"):
                yield from _json_lines(file)
            else:
                yield from _csv(file, key, delimiter)
    except UnicodeError:
        raise FormatError(f"{path.name} is not {encoding or 'UTF-8'} text: {NOT_UTF8}") from None
    except (pyarrow.ArrowException, ijson.JSONError) as error:
        fix = "; with one record on each line, name it .jsonl" if kind == ".json" else ""
        detail = (
            error.args[0].decode(errors="replace")
            if isinstance(error.args[0], bytes)
            else str(error)
        )
        raise FormatError(
            f"{path.name} is not valid {kind[1:]} ({detail.splitlines()[0].strip()}){fix}"
        ) from None


def _codec(encoding: str | None) -> str:
    try:
        name = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise ValueError(
            f"there is no encoding {encoding!r}: try cp1252, latin-1 or utf-16"
        ) from None
    return "utf-8-sig" if name == "utf-8" else name


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MOST_BYTES + 1), ""), 1):
        if len(line) > MOST_BYTES:
            raise too_large(f"line {number}")
        if number == 1 and "\0" in line:
            raise UnicodeError
        yield line


def _csv(file: IO[str], key: str, delimiter: str | None) -> Rows:
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}")
    lines = _lines(file)
    head = list(islice(lines, 20))
    first = next((line for line in head if line.strip(DELIMITERS + ' "\r\n')), "")
    limit = csv.field_size_limit(MOST_BYTES)
    delimiter = delimiter or _delimiter(first, key) or max(DELIMITERS, key=first.count)
    spaced = first.count(delimiter) == first.count(delimiter + " ")  # as in "id, name"
    reader = csv.reader(
        chain(head, lines), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    try:
        rows = (row for row in reader if "".join(row).strip())
        names = list(map(canonical, next(rows, [])))
        if names and canonical(key) not in names:
            raise _no_key_column(key, names, head)
        unnamed = [index for index, name in enumerate(names) if not name]
        _distinct([name for name in names if name])
        for row in rows:
            if len(row) < len(names) or any(row[len(names) :]):
                raise FormatError(
                    f"line {reader.line_num} has {len(row)} values and the header {len(names)}: "
                    "put quotes round values that hold the delimiter, or give delimiter="
                )
            record = dict(zip(names, row, strict=False))
            if unnamed:  # spreadsheets pad with empty columns
                if filled := [index + 1 for index in unnamed if row[index].strip()]:
                    raise FormatError(
                        f"column {filled[0]} has values but no name: name it in the header"
                    )
                del record[""]
            yield f"line {reader.line_num}", record
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_large(f"line {reader.line_num}") from None
        raise FormatError(
            f"line {reader.line_num} is not valid CSV ({error}): check its quotes"
        ) from None
    finally:
        csv.field_size_limit(limit)


def _delimiter(line: str, key: str) -> str | None:
    """The one under which this line has the key as a column. A name may hold any of the others."""
    cells = {
        each: next(csv.reader([line], delimiter=each, skipinitialspace=True), [])
        for each in DELIMITERS
    }
    return next((each for each in cells if canonical(key) in map(canonical, cells[each])), None)


def _no_key_column(key: str, names: list[str], head: list[str]) -> FormatError:
    for number, line in enumerate(head[1:], 2):
        if _delimiter(line, key):
            return FormatError(
                f"the header seems to be line {number}: delete the title or notes above it"
            )
    return FormatError(
        f"there is no column {key!r}, only {', '.join(names)[:200]}: choose one of these as the key"
    )


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise FormatError(f"two columns are named {repeated[0]!r}: rename one")
    return names


def _json_lines(file: IO[str]) -> Rows:
    for number, line in enumerate(_lines(file), 1):
        try:
            if line.strip():
                yield f"line {number}", json.loads(line)
        except RecursionError:
            raise too_deep(f"line {number}") from None
        except ValueError as error:
            raise FormatError(
                f"line {number} is not valid JSON ({getattr(error, 'msg', error)}): "
                "put one record on each line"
            ) from None


class _Metered:
    """Feeds the JSON parser, and stops one record from pulling in the whole file."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.since_last_record, self.blank = file, 0, True

    def read(self, size: int) -> bytes:
        if self.since_last_record > MOST_BYTES:
            raise too_large("a record")
        text = self.file.read(size)
        self.since_last_record += len(text)
        self.blank = self.blank and not text.strip()
        return text.encode()


def _json_array(file: IO[str]) -> Iterator[Any]:
    feed = _Metered(file)
    events = ijson.basic_parse(feed)
    try:
        first, _ = next(events)
    except ijson.JSONError:
        if feed.blank:
            return
        raise
    if first != "start_array":
        raise FormatError(
            "the JSON is not an array of records: make it one, or with one record on each line, "
            "name it .jsonl"
        )
    builder, depth = ijson.ObjectBuilder(), 0
    for event, value in events:
        depth += event.startswith("start_") - event.startswith("end_")
        if depth > MOST_NESTING:
            raise too_deep("a record")
        if depth >= 0:
            builder.event(event, float(value) if isinstance(value, Decimal) else value)
        if depth == 0:
            yield builder.value
            builder, feed.since_last_record = ijson.ObjectBuilder(), 0
