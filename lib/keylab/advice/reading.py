"""Read a user's records one at a time, with every value as it was typed."""

import codecs
import gzip
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import ijson
import openpyxl
import pandas as pd

from keylab.advice.ids import canonical, key_columns
from keylab.advice.limits import MOST_BYTES, MOST_NESTING, too_deep, too_large
from keylab.advice.sheets import Rows, cells_of, distinct, records_of
from keylab.errors import FormatError, KeylabError, MissingExtra

NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
NOT_JSON = "with one record on each line, name it .jsonl"


@dataclass
class Reader:
    key: str | None
    encoding: str | None = None
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # on the parts of the input that were left out

    def rows(self, source: Any) -> Rows:
        if isinstance(source, str | os.PathLike):
            return self._file(Path(source).expanduser())
        if isinstance(source, pd.DataFrame):
            return _numbered("row", self._frame(source))
        if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            raise TypeError(f"records must be a path, a DataFrame or dicts, not {type(source)}")
        return _numbered("record", source)

    def _is_key(self, name: object) -> bool:
        return canonical(str(name)) in key_columns(self.key)

    def _frame(self, frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
        for level, name in enumerate(frame.index.names):
            if self._is_key(name or "index") and (name or "index") not in frame:
                frame = frame.assign(**{name or "index": frame.index.get_level_values(level)})
        names = distinct(list(map(str, frame.columns)))
        for values in frame.itertuples(index=False, name=None):
            # Missing values are NaN, NaT or NA, according to the column's type.
            plain = (None if pd.isna(value) is True else value for value in values)
            yield dict(zip(names, plain, strict=True))

    def _file(self, path: Path) -> Rows:
        if not path.exists():
            raise FileNotFoundError(f"there is no file {path}")
        if path.is_file() and not path.stat().st_size:
            return
        kind = "parquet" if path.is_dir() else path.name.lower().removesuffix(".gz").split(".")[-1]
        try:
            if kind == "parquet":
                yield from _numbered("row", self._parquet(path))
            elif kind == "xlsx":
                yield from self._workbook(path)
            else:
                yield from self._text(path, kind)
        except (KeylabError, PermissionError):
            raise
        except UnicodeError:
            raise FormatError(
                f"{path.name} is not {self.encoding or 'UTF-8'} text: save it as UTF-8, "
                "or name its encoding, such as cp1252 or utf-16"
            ) from None
        except Exception as error:  # each parser has many kinds of error for a damaged file
            fix = (
                f"remove any NaN, comment or stray comma, or {NOT_JSON}"
                if kind == "json"
                else "export it again"
            )
            detail = str(error).partition("\n")[0].partition("\\n")[0]
            raise FormatError(f"{path.name} is not valid {kind} ({detail}): {fix}") from None

    def _text(self, path: Path, kind: str) -> Rows:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding=_codec(self.encoding), newline="") as file:
            if kind == "json":
                yield from _numbered("record", _json(_BoundedReader(file)))
            elif kind in ("jsonl", "ndjson"):
                yield from _json_lines(_lines(file))
            elif kind in ("csv", "tsv", "txt"):
                cells = cells_of(_lines(file), self.key, self.delimiter)
                yield from records_of(cells, self.key, self.notes)
            else:
                kinds = ".csv, .tsv, .xlsx, .json, .jsonl or .parquet"
                raise FormatError(f"{path.name} is not a {kinds} file: save it as one")

    def _workbook(self, path: Path) -> Rows:
        with path.open("rb") as file:
            sheet, *others = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            if others:
                self.notes.append(f"Only the first of {1 + len(others)} sheets was read.")
            sheet.reset_dimensions()  # Some programs record too small a range of cells.
            rows = enumerate(map(list, sheet.values), 1)
            yield from records_of(rows, self.key, self.notes, padded=False)

    def _parquet(self, path: Path) -> Iterator[dict[str, Any]]:
        try:
            from pyarrow import dataset, parquet
        except ImportError as error:
            raise MissingExtra(
                "reading Parquet needs pyarrow, which comes with the extra 'parquet': "
                'run pip install ".[parquet]" in your checkout of keylab'
            ) from error
        for part in sorted(dataset.dataset(path.absolute()).files):
            folders = (
                name.partition("=") for name in Path(part).relative_to(path.absolute()).parts
            )
            partition = {name: unquote(value) for name, equals, value in folders if equals}
            file = parquet.ParquetFile(part)
            rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024))
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            for number, row in enumerate(rows):
                for index in indexes:
                    row |= self._pandas_index(index, row, number)
                yield row | partition

    def _pandas_index(self, index: Any, row: dict[str, Any], number: int) -> dict[str, Any]:
        """The row's index as a field, if it is the key and is not already a named column.

        pandas saves evenly spaced numbers as a range in the file's metadata, and any other unnamed
        index as the column __index_level_0__.
        """
        if isinstance(index, dict):
            name, value = index["name"] or "index", index["start"] + number * index["step"]
        elif index.startswith("__index_level_"):
            name, value = "index", row.pop(index)
        else:
            return {}
        return {name: value} if self._is_key(name) and name not in row else {}


def _numbered(noun: str, records: Iterable[Any]) -> Rows:
    return ((f"{noun} {number}", record) for number, record in enumerate(records, 1))


def _codec(encoding: str | None) -> str:
    try:
        name = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise FormatError(f"there is no encoding {encoding!r}: try cp1252 or utf-16") from None
    return "utf-8-sig" if name == "utf-8" else name


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MOST_BYTES + 1), ""), 1):
        if len(line) > MOST_BYTES:
            raise too_large(f"line {number}")
        if number == 1 and "\0" in line:  # UTF-16 with no BOM can pass for UTF-8
            raise UnicodeError
        yield line


def _json_lines(lines: Iterator[str]) -> Rows:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield f"line {number}", json.loads(line)
        except RecursionError:
            raise too_deep(f"line {number}") from None
        except ValueError as error:
            raise FormatError(
                f"line {number} is not valid JSON ({getattr(error, 'msg', error)}): "
                "put one record on each line, or if the file is one array, name it .json"
            ) from None


class _BoundedReader:
    """Feeds a file to the JSON parser, and raises TooBig as soon as one record is too large."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.since_last_record = file, 0

    def read(self, size: int) -> bytes:
        if self.since_last_record > MOST_BYTES:
            raise too_large("a record")
        self.since_last_record += size
        return self.file.read(size).encode()


def _json(feed: _BoundedReader) -> Iterator[Any]:
    """The records in the JSON's only array of objects, however deep that array lies."""
    events, lists = ijson.basic_parse(feed), 0
    for items in (_items(events, feed) for event, _ in events if event == "start_array"):
        if isinstance(first := next(items, None), dict):
            lists += 1
            if lists > 1:
                break
            yield from chain([first], items)
        deque(items, maxlen=0)  # Skip an array that holds no objects.
    if lists != 1:
        raise FormatError(
            f"the JSON holds {'several lists' if lists else 'no list'} of records: "
            f"save just one array of objects, or {NOT_JSON}"
        )


def _items(events: Iterator[tuple[str, Any]], feed: _BoundedReader) -> Iterator[Any]:
    """The items of the array that has just started."""
    builder, depth = ijson.ObjectBuilder(), 0
    for event, value in events:
        depth += NESTING.get(event, 0)
        if depth < 0:
            return
        if depth > MOST_NESTING:
            raise too_deep("a record")
        builder.event(event, float(value) if isinstance(value, Decimal) else value)
        if depth == 0:
            yield builder.value
            builder, feed.since_last_record = ijson.ObjectBuilder(), 0
