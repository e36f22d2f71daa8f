"""Reads answers from CSV, and writes answers and rankings as CSV that is safe in spreadsheets."""

import csv
import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hbtorch.spaces import Box, Categorical, Pool, Space
from hbtorch.spaces.csv_reader.columns import OPTION_HINT, Column, normalize_text, warn_user
from hbtorch.spaces.csv_reader.items import detect_decimal_mark
from hbtorch.spaces.csv_reader.rows import read_columns
from hbtorch.study import DuelOptimizer
from hbtorch.study.tables import ROLES, Row, export_events, import_events

Parser = Callable[[str], Any]
NUMERIC_COLUMNS = ("answer_index", "strength", "value", "std")
INTEGER = re.compile(r"(0|-?[1-9]\d*)([.,]0+)?")  # pandas writes 1.0 in a column with gaps.
NUMERIC_LABEL = re.compile(r"-?\d{1,15}([.,](\d\d?|\d{4,}))?")  # 1,000 is ambiguous.
# A spreadsheet may convert any other text to a formula, a number, a date or a boolean.
PLAIN_TEXT = re.compile(
    r"(?!(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)[^\W\d_]",
    re.IGNORECASE,
)


def escape_cell(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet might interpret."""
    return f"'{value}" if isinstance(value, str) and not PLAIN_TEXT.match(value) else value


def unescape_cell(cell: str) -> str:
    """The inverse of ``escape_cell``. It keeps an apostrophe that belongs to the text."""
    return cell[1:] if cell.startswith("'") and not PLAIN_TEXT.match(cell[1:]) else cell


def write_answers(optimizer: DuelOptimizer, path: Path) -> None:
    """Write the rows of ``get_answers``."""
    rows = optimizer.get_answers()
    _write_rows(rows, list(rows[0] if rows else ROLES[:2]), path)


def write_ranking(optimizer: DuelOptimizer, path: Path) -> None:
    """Write the rows of ``get_ranking``, with a column for each parameter of bounds."""
    space = optimizer.space
    rows = [
        {"rank": rank, **space.flatten_key(space.key(entry["item"], False), "item")}
        | {name: entry[name] for name in ("mean", "lower", "upper", "probability_best")}
        for rank, entry in enumerate(optimizer.get_ranking(), 1)
    ]
    _write_rows(rows, list(rows[0]), path)


def _write_rows(rows: list[Row], names: list[str], path: Path) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with open(path, "w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, names, quoting=csv.QUOTE_STRINGS)
        writer.writeheader()
        writer.writerows(
            {name: cell if name == "time" else escape_cell(cell) for name, cell in row.items()}
            for row in rows
        )


def read_answers(path: Path, space: Space, decimal: str | None = None, **options: Any) -> list[Row]:
    """Read and validate a table for ``import_answers``. An unused column issues a ``CsvWarning``.

    Args:
        path: The CSV file.
        space: The study's space.
        decimal: The decimal mark. By default it is detected.
        options: ``delimiter`` and ``encoding``, as in ``read_columns``.

    Returns:
        One dict for each row.

    Raises:
        ValueError: A column is missing, or a row is invalid. The message names the line.
    """
    try:
        columns, delimiter = read_columns(path, skip_annotations=False, **options)
        rows = _parse_columns(columns, space, delimiter, decimal)
        for line, row in zip(columns[0].lines, rows, strict=True):
            try:
                import_events([row], space)
            except ValueError as error:
                raise ValueError(f"line {line}: {error.__context__}") from None
    except ValueError as error:
        message = str(error).replace(f", {OPTION_HINT}", "")  # Those options are for items.
        raise ValueError(f"{path}: {message} Nothing was imported.") from None
    return rows


def has_answers(optimizer: DuelOptimizer, rows: list[Row]) -> bool:
    """Whether the study's history holds the answers of ``rows`` consecutively, in their order."""

    def serialize(table: list[Row]) -> str:
        ignored = "answer_index", "time"
        cells = (
            sorted(c for c in r.items() if c[0] not in ignored and c[1] is not None) for r in table
        )
        return "".join(f"{row}\n" for row in cells)

    if not 0 < len(rows) <= len(known := optimizer.get_answers()):
        return False
    imported = export_events(import_events(rows, optimizer.space), optimizer.space)
    return serialize(imported) in serialize(known)


def _parse_columns(
    columns: list[Column], space: Space, delimiter: str, decimal: str | None
) -> list[Row]:
    present = {normalize_text(column.name) for column in columns}
    parsers = _create_parsers(space, present)
    find_names = _create_finder(parsers)
    named: dict[str, Column] = {}
    for column in columns:
        if len(names := find_names(column.name)) != 1:
            warn_user(f"column {column.name!r} of the answers is not imported.")
        elif named.setdefault(names[0], column) is not column:
            raise ValueError(f"two columns are called {names[0]!r}. Rename one.")
    suffixes = [f"_{name}" for name in space.names] if isinstance(space, Box) else [""]
    if not any(name.startswith(ROLES) for name in named):
        expected = [role + suffix for role in ROLES[:2] for suffix in suffixes]
        raise ValueError(f"expected the columns {expected}, got {[c.name for c in columns]}.")

    numeric = [column for name, column in named.items() if parsers[name] is None]
    marks = decimal, detect_decimal_mark(numeric, delimiter)
    values: dict[str, list[Any]] = {}
    for name, column in named.items():
        if (parse := parsers[name]) is None:
            parsed: dict[str, Any] = column.parse_quantities(*marks)
        else:
            parsed = {}
            for cell in filter(None, dict.fromkeys(column.cells)):
                try:
                    parsed[cell] = parse(cell)
                except ValueError as error:
                    column.raise_cell_error(cell, str(error))
        values[name] = list(map(parsed.get, column.cells))
    return [dict(zip(values, cells, strict=True)) for cells in zip(*values.values(), strict=True)]


def _create_parsers(space: Space, present: set[str]) -> dict[str, Parser | None]:
    """The parser of each column that can be imported, or None if it holds numbers."""
    spellings: dict[str, str] = {}

    def parse_judge(cell: str) -> str | int:
        if match := INTEGER.fullmatch(cell):
            return int(match[1])
        # In a typed table, the spellings of a name are one judge. An exported one is exact.
        if "answer index" in present:
            return unescape_cell(cell)
        return spellings.setdefault(normalize_text(cell), " ".join(unescape_cell(cell).split()))

    parsers: dict[str, Parser | None] = dict.fromkeys(NUMERIC_COLUMNS)
    parsers |= dict.fromkeys(("tie", "is_winner_shown_first"), lambda cell: cell.removesuffix(".0"))
    parsers |= {"kind": normalize_text, "judge": parse_judge, "time": str}
    if isinstance(space, Pool):
        parse_label = _create_choice_parser(map(space.label, range(len(space.choices))))
        for role in ROLES:  # Beside a label is its row index, which tells equal labels apart.
            parsers[f"{role}_label"] = parse_label
            parsers[role] = None if f"{role} label" in present else parse_label
    else:
        assert isinstance(space, Box)
        for name, parameter in zip(space.names, space.parameters, strict=True):
            is_categorical = isinstance(parameter, Categorical)
            parse = _create_choice_parser(parameter.choices) if is_categorical else None  # type: ignore[union-attr]
            parsers |= {f"{role}_{name}": parse for role in ROLES}
    return parsers


def _create_finder(values: Iterable[Any]) -> Callable[[str], Sequence[Any]]:
    """A function from a cell to the values that it spells exactly, or else approximately."""

    def create_key(text: str) -> str:
        key = normalize_text(text)
        return repr(float(key.replace(",", "."))) if NUMERIC_LABEL.fullmatch(key) else key

    distinct, by_key = list(dict.fromkeys(values)), defaultdict(list)
    exact = {str(value): value for value in distinct}
    exact |= {str(escape_cell(value)): value for value in distinct}
    for value in distinct:
        by_key[create_key(str(value))].append(value)
    return lambda cell: [exact[cell]] if cell in exact else by_key[create_key(unescape_cell(cell))]


def _create_choice_parser(choices: Iterable[Any]) -> Parser:
    known = list(choices)
    find_choices = _create_finder(known)

    def parse_choice(cell: str) -> Any:
        if len(found := find_choices(cell)) > 1:
            raise ValueError(f"may be any of {found[:10]}")
        if not found:
            similar = difflib.get_close_matches(cell, list(map(str, known)), 1)
            raise ValueError("is not in the study" + "".join(f", which has {s!r}" for s in similar))
        return found[0]

    return parse_choice
