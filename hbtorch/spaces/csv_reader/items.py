"""Assigns a role to each column of a table of items, and builds the pool."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from hbtorch.spaces.csv_reader.columns import (
    DATE,
    Column,
    match_quantity,
    normalize_text,
    warn_user,
)
from hbtorch.spaces.csv_reader.rows import read_columns
from hbtorch.spaces.pool import Pool

LABEL_NAME = re.compile(r"name|label|title|item")
CODE_NAME = re.compile(
    r"(.* |blind|sample)?(code|sample|batch|lot)( ?(id|no|nr|number|#))?"
    r"|(item|product|recipe) ?(code|no|nr|number|#)"
)
ID_NAME = re.compile(r"(.* )?(id|uuid|sku)|index|row|no|nr|#|unnamed: 0|column 1")
ZERO_PADDED = re.compile(r"0\d\d+")
LABEL_PRIORITY = ("label", "names", "codes", "notes", "ids")


class ItemTable(NamedTuple):
    """The items of a CSV file.

    Attributes:
        pool: The labels, and the features sorted by name.
        scores: The ``n`` values of the ``judge`` column, or None.
        details: The cells of the columns to display beside a label, by column name.
        roles: The column names, by role.
    """

    pool: Pool
    scores: ndarray | None
    details: dict[str, list[str]]
    roles: dict[str, list[str]]


def read_pool(path: str | os.PathLike[str], **options: Any) -> Pool:
    """Return ``read_table(path, **options).pool``, the ``choices`` for an optimiser."""
    return read_table(path, **options).pool


def read_table(
    path: str | os.PathLike[str],
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    judge: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> ItemTable:
    """Read items from a CSV file. Missing cells and skipped rows each issue a ``CsvWarning``.

    Args:
        path: The file, with one item in each row.
        label: The column that names the items. By default it is detected.
        ignore: Columns to exclude.
        categorical: Columns to read as categories, even if they hold numbers.
        judge: A numeric column to exclude from the features and to return as ``scores``.
        header: Whether a row names the columns. None expects one, and raises if it may be an item.
        delimiter: The character between cells. By default it is detected.
        decimal: The decimal mark, ``"."`` or ``","``. By default it is detected.
        encoding: The file's text encoding.

    Returns:
        The pool, with a feature for each numeric column and an indicator for each category, and
        the role of each column.

    Raises:
        ValueError: The file is malformed or ambiguous. The message names the line and the fix.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    try:
        columns, delimiter = read_columns(
            path, header=header is not False, delimiter=delimiter, encoding=encoding
        )
        if header is None and not label:
            _raise_if_header_is_ambiguous(columns, Path(path).stem)
        given = {"label": label, "ignored": ignore, "categories": categorical, "judge": judge}
        return build_table(columns, _assign_roles(columns, given), delimiter, decimal)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _raise_if_header_is_ambiguous(columns: list[Column], file_stem: str) -> None:
    columns = [column for column in columns if any(column.cells)]
    numeric_names = [column.name for column in columns if column.is_numeric]
    keys = [normalize_text(column.name) for column in columns]
    if numeric_names:
        matches = {name: match_quantity(name) for name in numeric_names}
        ambiguous = all(DATE.fullmatch(n) or (m and not m["unit"]) for n, m in matches.items())
    elif len(columns) == 1:
        singular = keys[0].removesuffix("s")
        stem = normalize_text(file_stem).removesuffix("s")
        ambiguous = singular != stem and not (
            LABEL_NAME.fullmatch(singular) or CODE_NAME.fullmatch(singular)
        )
    else:
        ambiguous = any(key in column.categories for key, column in zip(keys, columns, strict=True))
    if ambiguous:
        raise ValueError(
            f"the row that starts with {columns[0].name[:60]!r} may be the column names or the "
            "first item. Set the option 'header' (header=True) or 'no-header' (header=False)."
        )


def _infer_role(column: Column) -> str:
    count, distinct_count = len(column.cells), len(column.categories)
    if distinct_count == 1:
        return "constant"
    key = normalize_text(column.name)
    is_code = CODE_NAME.fullmatch(key) or any(map(ZERO_PADDED.fullmatch, column.quantities))
    values = (value for values in column.values_by_mark.values() for value in values.values())
    is_identifier = (is_code or ID_NAME.fullmatch(key)) and all(map(float.is_integer, values))
    if is_identifier and (2 * distinct_count > count if is_code else distinct_count == count):
        return "codes" if is_code else "ids"
    if LABEL_NAME.fullmatch(key) and 2 * distinct_count > count:
        return "names"
    if column.is_numeric and not is_identifier:
        # One value among blanks is a check mark, which the median would erase.
        return "numbers" if len(column.quantities) > 1 else "categories"
    is_free_text = distinct_count == count or distinct_count > max(20, count / 2)
    return "notes" if is_free_text else "categories"


def _assign_roles(
    columns: list[Column], given: Mapping[str, str | Sequence[str] | None]
) -> list[str]:
    """The role of each column. ``given`` has the column names that the options fix, by role."""
    if not columns or len(columns[0].cells) < 2:
        raise ValueError("expected a row of column names and two items or more below it.")
    keys, fixed = [normalize_text(column.name) for column in columns], dict[str, str]()
    for key in (key for key, count in Counter(keys).items() if count > 1):
        raise ValueError(
            f"two columns are called {key!r}, apart from case and spacing. Rename one."
        )
    for role, names in given.items():
        for name in [names] if isinstance(names, str) else names or ():
            if normalize_text(name) not in keys:
                known = ", ".join(repr(column.name) for column in columns)
                raise ValueError(f"there is no column {name!r}. The columns are {known}.")
            if fixed.setdefault(normalize_text(name), role) != role:
                raise ValueError(f"column {name!r} is named in two options. Keep one of them.")
    roles = [fixed.get(k) or _infer_role(column) for k, column in zip(keys, columns, strict=True)]
    if label_role := next((role for role in LABEL_PRIORITY if role in roles), None):
        roles[roles.index(label_role)] = "label"
    for column, role in zip(columns, roles, strict=True):
        if role == "notes" and all(cell[0].isdigit() for cell in column.quantities):
            warn_user(
                f"column {column.name!r} is not modelled: cells such as "
                f"{max(column.cells, key=bool)[:60]!r} are not numbers, dates or durations."
            )
    return ["notes" if role in ("names", "codes") else role for role in roles]


def detect_decimal_mark(columns: list[Column], delimiter: str) -> str | None:
    """The decimal mark that the numeric ``columns`` imply, or None if they are ambiguous."""
    marks = {column.valid_marks[0] for column in columns if len(column.valid_marks) == 1}
    if len(marks) == 1:
        return marks.pop()
    has_commas = any("," in c for column in columns for c, m in column.quantities.items() if m)
    return "." if delimiter == "," and not has_commas else None


def build_table(
    columns: list[Column], roles: list[str], delimiter: str, decimal: str | None
) -> ItemTable:
    """Parse the result of ``read_columns``, given each column's role.

    Only ``label``, ``numbers``, ``categories``, ``notes`` and ``judge`` columns are used. Without
    any feature, each item is its own category. ``decimal=None`` detects the decimal mark.
    """

    def select_columns(*selected: str) -> list[Column]:
        return [column for column, role in zip(columns, roles, strict=True) if role in selected]

    marks = decimal, detect_decimal_mark(select_columns("numbers", "judge"), delimiter)
    scores = next((column.parse_numbers(*marks) for column in select_columns("judge")), None)
    features = {column.name: column.parse_numbers(*marks) for column in select_columns("numbers")}
    for column in select_columns("categories"):
        features |= column.encode_categories()
    labels = [f"item {index + 1}" for index in range(len(columns[0].cells))]
    for column in select_columns("label"):
        labels = [cell or default for cell, default in zip(column.cells, labels, strict=True)]
    if names := sorted(features, key=normalize_text):
        pool = Pool(np.column_stack([features[n] for n in names]).astype(float), labels, names)
    elif "label" in roles:
        distinct = len(set(labels)) == len(labels)
        pool = Pool(labels if distinct else list(map(str, range(len(labels)))), labels)
    else:
        raise ValueError("no column describes the items. Add names, numbers or categories.")
    return ItemTable(
        pool,
        scores,
        {column.name: column.cells for column in select_columns("notes", "categories", "numbers")},
        {role: [column.name for column in select_columns(role)] for role in roles},
    )
