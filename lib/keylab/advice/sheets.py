"""Turn the lines of a CSV, or the rows of a spreadsheet, into records."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise, repeat, tee
from statistics import median_high
from typing import Any

from keylab.advice.ids import canonical, key_columns
from keylab.advice.limits import MOST_BYTES
from keylab.errors import FormatError

Rows = Iterator[tuple[str, Any]]  # a place, such as "line 7", and the record there
Cells = tuple[int, list[Any]]  # the number of a line, and what it holds
DELIMITERS = ",;\t|"
HEAD = 30  # how many lines are examined to find the delimiter and the header
TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum)\b[\d\W]*", re.IGNORECASE)
VALUE = re.compile(r"[-+]?\d[\d\W]*|\S+@\S+")  # a number, date or email, so not a column name


def cells_of(lines: Iterator[str], key: str | None, delimiter: str | None) -> Iterator[Cells]:
    head = list(islice(lines, HEAD))
    delimiter = delimiter or max(DELIMITERS, key=lambda each: _fit(head, each, key))
    split = [line for line in head if delimiter in line and line.strip(DELIMITERS + ' "\r\n')]
    header = next((line for line in split if _fit([line], delimiter, key)[0]), "".join(split[:1]))
    spaced = header.count(delimiter) == header.count(delimiter + " ")  # as in "id, name"
    parsed, as_typed = tee(chain(head, lines))
    reader = csv.reader(parsed, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    limit = csv.field_size_limit(MOST_BYTES)
    try:
        while True:
            number, error = reader.line_num + 1, None
            try:
                cells = next(reader, None)
            except csv.Error as raised:
                error = raised
            taken = list(islice(as_typed, reader.line_num + 1 - number))
            if (error or len(taken) > 1) and delimiter == "\t" and _are_rows(taken, header):
                yield from enumerate((line.rstrip("\r\n").split("\t") for line in taken), number)
            elif error:
                raise FormatError(f"line {number} is not valid CSV ({error}): check its quotes")
            elif cells is None:
                return
            else:
                yield number, cells
    finally:
        csv.field_size_limit(limit)


def _fit(head: list[str], delimiter: str, key: str | None) -> tuple[bool, int]:
    """Score a delimiter: whether it reveals the key's column, then the cells in a usual line."""
    lines = (line[:100_000] for line in head if line.strip())
    rows = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]
    return any(_has_key(row, key) for row in rows), median_high(list(map(len, rows)) or [0])


def _are_rows(lines: list[str], header: str) -> bool:
    """Whether each line is a complete row. If so, the TSV is unquoted and a quote is just text."""
    return all(line.count("\t") == header.count("\t") for line in lines if line.strip())


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _texts(cells: list[Any]) -> list[str]:
    """The cells as text, up to the last one that has any."""
    texts = list(map(_text, cells))
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _has_key(cells: list[Any], key: str | None) -> bool:
    return not key_columns(key).isdisjoint(map(canonical, _texts(cells)))


def _header_at(head: list[Cells], key: str | None) -> int:
    """The index of the header. A title above it has fewer cells, or ends with an empty line."""
    widths = [len(list(filter(_text, cells))) for _, cells in head]
    for at, (number, cells) in enumerate(head):
        if _has_key(cells, key) and (
            max(widths[:at], default=0) < widths[at] or head[at - 1][0] < number - 1
        ):
            return at
    at = next(at for at, width in enumerate(widths) if width >= min(median_high(widths), 2))
    (number, names), below = head[at], (cells for _, cells in head[at + 1 :])
    repeated = any(
        name == cell for row in below for name, cell in zip(names, row, strict=False) if name
    )
    if not key and (repeated or any(map(VALUE.fullmatch, _texts(names)))):
        raise FormatError(
            f"there seems to be no header, as line {number} holds values: "
            "add a line of column names, or name the key column if that line is the header"
        )
    return at


def records_of(
    lines: Iterator[Cells], key: str | None, notes: list[str], padded: bool = True
) -> Rows:
    """The records below the header. If `padded`, a row must have even its empty last cells."""
    lines = (line for line in lines if any(map(_text, line[1])))
    if not (head := list(islice(lines, HEAD))):
        return
    if at := _header_at(head, key):
        notes.append(f"Line {head[at][0]} is taken as the header, and what is above as a title.")
    names = list(map(canonical, _texts(head[at][1])))
    distinct([name for name in names if name])
    width = len(head[at][1]) if padded else 0
    for (number, cells), following in pairwise(chain(head[at + 1 :], lines, [(0, [])])):
        if not following[0] and len(names) > 1 and TOTAL.fullmatch(" ".join(_texts(cells))):
            notes.append(f"Line {number} is taken to hold totals, and left out.")
            return
        if len(cells) < width or _texts(cells[len(names) :]):
            raise FormatError(
                f"line {number} has {len(cells)} values and the header {len(names)}: delete any "
                "notes, put quotes round values that hold the delimiter, or give delimiter="
            )
        record = dict(zip(names, chain(cells, repeat(None)), strict=False))
        if "" in record:  # spreadsheets pad with empty columns, and pandas numbers its rows
            for column, (name, text) in enumerate(zip(names, _texts(cells), strict=False), 1):
                if text and not name and not (column == 1 and text.isdigit()):
                    raise FormatError(
                        f"column {column} has values but no name: name it in the header"
                    )
            del record[""]
        yield f"line {number}", record


def distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise FormatError(f"two columns are named {repeated[0]!r}: rename one")
    return names
