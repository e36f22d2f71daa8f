"""Splits a CSV file into named columns of text. It assumes nothing about what the rows describe."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

from hbtorch.spaces.csv_reader.columns import MISSING, Column, normalize_text, warn_user

MAX_BYTES = 10**8
DELIMITERS = "\t;,|"  # By priority: a comma is more often part of a cell than a semicolon is.
DIRECTIVE = re.compile(r"sep=.?|```\w*", re.IGNORECASE)
SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?")
COMMENT = re.compile(r"# .*|(source|notes?): .*")

Row = tuple[int, list[str]]  # A line number and its cells.


def read_columns(
    path: str | os.PathLike[str],
    *,
    header: bool = True,
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
    skip_annotations: bool = True,
) -> tuple[list[Column], str]:
    """Read the table in a CSV file, without titles, blank rows and empty unnamed columns.

    Args:
        path: The file.
        header: Whether a row names the columns. If not, they are ``field 1``, ``field 2``, ...
        delimiter: By default that of a ``sep=`` line, or the one that splits most rows alike.
        encoding: The file's text encoding.
        skip_annotations: Skip units, comments, totals and repeated headers, with a warning.

    Returns:
        The columns, all of one length, and the delimiter. An empty file has no columns.

    Raises:
        ValueError: The file is too large, undecodable or malformed. The message names the line.
    """
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, got {delimiter!r}.")
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"the file exceeds the limit of {MAX_BYTES // 10**6} MB.")
    try:
        text = Path(path).read_text(encoding=encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{error}. Save it as CSV UTF-8, or set the option 'encoding'.") from None
    delimiter = delimiter or _detect_delimiter(text[:65536])
    if not (rows := _split_rows(text, delimiter)):
        return [], delimiter
    if header:
        rows = rows[_find_header(rows) :]
    else:
        width = max(index for _, cells in rows for index, cell in enumerate(cells, 1) if cell)
        rows.insert(0, (rows[0][0] - 1, [f"field {index + 1}" for index in range(width)]))
    return _transpose_rows(_skip_annotations(rows) if skip_annotations else rows), delimiter


def _detect_delimiter(text: str) -> str:
    if declared := re.match(r'\s*"?sep=(.)', text, re.IGNORECASE):
        return declared[1]

    def count_equal_rows(delimiter: str) -> int:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(cells) for cells in rows if any(map(str.strip, cells)))
        return max((n for width, n in widths.items() if width > 1 and n > widths[1] / 4), default=0)

    return max(DELIMITERS, key=lambda delimiter: count_equal_rows(delimiter) or delimiter == ",")


def _split_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            cells = [unicodedata.normalize("NFC", cell).strip() for cell in cells]
            if any(cells) and not DIRECTIVE.fullmatch("".join(cells)):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}. Check its quotation marks.") from None
    return rows


def _find_header(rows: list[Row]) -> int:
    """The index of the first row that spans the table. An index column may have no name."""
    filled = [{index for index, cell in enumerate(cells) if cell} for _, cells in rows[:200]]
    counts = Counter(itertools.chain.from_iterable(filled))
    dense = {index for index, count in counts.items() if 2 * count > len(filled)}
    spans = (dense - row <= {0} or len(dense - row) == 1 < len(row) - 1 for row in filled)
    return next((index for index, spans_table in enumerate(spans) if spans_table), 0)


def _skip_annotations(rows: list[Row]) -> list[Row]:
    """``rows`` starts with the header, and so does the result."""
    (header_line, names), *body = rows
    if sum(map(bool, names)) < 2 or not body:
        return rows
    kept, reasons, single_spaced = rows[:1], {}, body[0][0] == header_line + 1
    for line, cells in body:
        first, *others = filter(None, cells)
        follows_gap = single_spaced and line > kept[-1][0] + 1
        if cells == names:
            reasons[line] = "a repeated header"
        elif all(map(MISSING.fullmatch, cells)):
            reasons[line] = "a row without values"
        elif not others and (follows_gap or COMMENT.fullmatch(first.lower())):
            reasons[line] = f"a comment, {first[:60]!r}"
        elif len(kept) == 1 and _holds_units(cells, body[-1][1]):
            reasons[line] = "a row of units"
        else:
            kept.append((line, cells))
    while kept[2:] and SUMMARY.fullmatch(normalize_text(first := next(filter(None, kept[-1][1])))):
        if any(first in cells for _, cells in kept[1:-1]):
            break  # A category, such as "average".
        reasons[kept.pop()[0]] = f"a summary, {first!r}. If it is data, move it up"
    for line, reason in sorted(reasons.items()):
        warn_user(f"line {line} is skipped as {reason}.")
    return kept


def _holds_units(cells: list[str], data_cells: list[str]) -> bool:
    """Whether each filled cell is text without digits, in a column where the data is numeric."""
    matches = [
        not re.search(r"\d", cell) and re.match(r"\W*\d", data)
        for cell, data in zip(cells, data_cells, strict=False)
        if not MISSING.fullmatch(cell) and normalize_text(cell) not in ("unit", "units")
    ]
    return bool(matches) and all(matches)


def _transpose_rows(rows: list[Row]) -> list[Column]:
    (header_line, *lines), table = zip(*rows, strict=True)
    columns: dict[str, Column] = {}
    for number, (name, *cells) in enumerate(itertools.zip_longest(*table, fillvalue=""), 1):
        column = Column(name or f"column {number}", cells, lines)
        if column.name in columns:
            raise ValueError(
                f"line {header_line}: two columns are called {name!r}. Rename one, or set the "
                "option 'no-header' (header=False) if the line is data."
            )
        if not name and number > 1 and any(cells):
            fix = f"Name it in line {header_line}, or put quotes around cells that hold a delimiter"
            column.raise_cell_error(max(cells, key=bool), f"is in a column with no name. {fix}")
        if name or any(cells):
            columns[column.name] = column
    return list(columns.values())
