"""Parses a column of cells as numbers, dates, durations or categories."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, reduce
from typing import NoReturn

import numpy as np
from numpy import ndarray

MAX_CATEGORIES = 200
MISSING = re.compile(
    r"|[-–—?.]+|n[/.]?a\.?|na[nt]|<na>|null|none|missing|unknown|#[a-z/0]+[!?]?", re.IGNORECASE
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](?:\d\d){1,2}")
DATE = re.compile(
    rf"({DAY_AND_MONTH.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-(0\d|1[012])"
    rf"|(\d\d?[ -])?{_MONTH}[ -](\d\d?(st|nd|rd|th)?,? )?(\d\d){{1,2}})(,?[ T]\d\d?:.*)?"
    r"|\d\d?:\d\d(:\d\d)? ?[ap]m",
    re.IGNORECASE,
)
DURATION = re.compile(r"\d{1,9}(:[0-5]\d){1,2}([.,]\d+)?")
DATE_OR_DURATION = re.compile(f"{DATE.pattern}|{DURATION.pattern}", re.IGNORECASE)
ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.*\d)-$")
QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?"
    r"(?P<digits>[-+]?[.,]?\d(?:[\d.,' ]*[\d.])?(?:[eE][-+]?\d+)?) ?"
    r"(?P<unit>[%$€£¥₹]|°?[^\W\d_]{1,8}(?:/[^\W\d_]{1,3})?)?"
)
NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
OPTION_HINT = "or name the column in the option 'categorical' or 'ignore'"


class CsvWarning(UserWarning):
    """A cell of a CSV file is missing, or a row or a column is not used."""


def warn_user(message: str) -> None:
    """Issue a ``CsvWarning`` that points at the reader's caller."""
    warnings.warn(message, CsvWarning, skip_file_prefixes=(os.path.dirname(__file__),))


def normalize_text(text: str) -> str:
    """The key under which names and categories match: no case, spacing or final full stop."""
    words = unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split()
    return " ".join(words).removesuffix(".")


def match_quantity(cell: str) -> re.Match[str] | None:
    """Split a cell into the groups of ``QUANTITY``, or return None if it is not a number."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
    if text.endswith((")", "-")):
        text = ACCOUNTING_NEGATIVE.sub(r"-\1\2", text)
    return QUANTITY.fullmatch(text)


@dataclass
class Column:
    """The cells below one column name, as stripped text, and the line number of each."""

    name: str
    cells: list[str]
    lines: list[int]

    @cached_property
    def quantities(self) -> dict[str, re.Match[str] | None]:
        """``match_quantity`` of each distinct cell that is not missing, in order of appearance."""
        distinct = dict.fromkeys(self.cells)
        return {cell: match_quantity(cell) for cell in distinct if not MISSING.fullmatch(cell)}

    @cached_property
    def is_numeric(self) -> bool:
        """Whether numbers, dates and durations are at least half of the cells not missing."""
        cells = filter(self.quantities.__contains__, self.cells)
        parsable = [bool(self.quantities[c] or DATE_OR_DURATION.fullmatch(c)) for c in cells]
        return 2 * sum(parsable) >= len(parsable) > 0

    @cached_property
    def categories(self) -> dict[str, str]:
        """The first spelling of each category, by its normalised text."""
        return {normalize_text(cell): cell for cell in reversed(dict.fromkeys(self.cells))}

    @cached_property
    def values_by_mark(self) -> dict[str, dict[str, float]]:
        """For each decimal mark, the values of the cells that are numbers under it."""
        result: dict[str, dict[str, float]] = {mark: {} for mark in NUMBER_BY_DECIMAL_MARK}
        for mark, pattern in NUMBER_BY_DECIMAL_MARK.items():
            to_python = str.maketrans(dict.fromkeys(".,' ") | {mark: "."})
            for cell, match in self.quantities.items():
                if match and pattern.fullmatch(number := match["sign"] + match["digits"]):
                    result[mark][cell] = float(number.translate(to_python))
        return result

    @cached_property
    def valid_marks(self) -> list[str]:
        """The decimal marks under which every cell is a number or missing."""
        count = len(self.quantities)
        return [mark for mark, values in self.values_by_mark.items() if len(values) == count]

    def raise_cell_error(self, cell: str, problem: str) -> NoReturn:
        """Raise a ``ValueError`` that names the line, the column, ``cell`` and ``problem``."""
        line = self.lines[self.cells.index(cell)]
        raise ValueError(f"line {line}, column {self.name!r}: {cell[:60]!r} {problem}.")

    def parse_numbers(self, decimal: str | None = None, file_mark: str | None = None) -> ndarray:
        """``n`` floats. Dates are days since 1970. A missing cell is the median, with a warning.

        Every cell must use the mark ``decimal``. ``file_mark`` decides cells such as ``1,234``.
        A ``ValueError`` names a cell that is ambiguous, or has another type or unit than the rest.
        """
        if not self.valid_marks and any(map(DATE.fullmatch, self.quantities)):
            values = self._parse_dates()
        elif not self.valid_marks and any(map(DURATION.fullmatch, self.quantities)):
            values = {cell: self._parse_duration(cell) for cell in self.quantities}
        else:
            values = self.parse_quantities(decimal, file_mark)
        if not values:
            self.raise_cell_error(self.cells[0], "is not a number, and neither is any cell below")
        numbers = np.array([values.get(cell, np.nan) for cell in self.cells])
        missing, median = np.isnan(numbers), np.nanmedian(numbers)
        self._warn_missing(missing, f"the column's median, {median:g}")
        return np.where(missing, median, numbers)

    def encode_categories(self) -> dict[str, ndarray]:
        """One indicator for each category, by feature name. Two categories need only one."""
        if len(self.categories) > MAX_CATEGORIES:
            raise ValueError(
                f"column {self.name!r} has {len(self.categories):,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Name it in the option 'label' or 'ignore'."
            )
        keys = sorted(self.categories)
        cells = np.array(list(map(normalize_text, self.cells)), dtype=object)
        self._warn_missing(np.isin(cells, ["", "n/a", "#n/a"]), "a category of its own")
        return {f"{self.name}={self.categories[k]}": cells == k for k in keys[len(keys) == 2 :]}

    def _warn_missing(self, missing: ndarray, replacement: str) -> None:
        if lines := np.array(self.lines)[missing].tolist():
            rest = f", and {len(lines) - 10:,} more" * (len(lines) > 10)
            location = f"line {', '.join(map(str, lines[:10]))}{rest}, column {self.name!r}"
            warn_user(f"{location}: the value is missing, and is read as {replacement}.")

    def parse_quantities(self, decimal: str | None, file_mark: str | None) -> dict[str, float]:
        """The value of each cell that is not missing. The rest is as in ``parse_numbers``."""
        point, comma = self.values_by_mark.values()
        if len(self.valid_marks) == 2 and not (decimal or file_mark):
            for cell in (cell for cell in point if point[cell] != comma[cell]):
                ambiguity = f"may be {point[cell]:g} or {comma[cell]:g}"
                self.raise_cell_error(cell, f"{ambiguity}. Set the option 'decimal' to '.' or ','")
        marks = [decimal] if decimal else [file_mark or ".", *NUMBER_BY_DECIMAL_MARK]
        values = max((self.values_by_mark[mark] for mark in marks), key=len)
        units = {c: m["currency"] + (m["unit"] or "") for c, m in self.quantities.items() if m}
        unit_counts = Counter(units[cell] for cell in self.cells if cell in units)
        common_unit = max(unit_counts, key=unit_counts.__getitem__, default="")
        for cell in self.quantities:
            if not abs(values.get(cell, np.inf)) < 1e300:
                self._raise_type_error(cell, "a number")
            if units[cell] != common_unit:
                problem = f"has another unit than the others. Convert it, {OPTION_HINT}"
                self.raise_cell_error(cell, problem)
        return values

    def _parse_duration(self, cell: str) -> float:
        if not DURATION.fullmatch(cell):
            self._raise_type_error(cell, "a duration")
        fields = map(float, cell.replace(",", ".").split(":"))
        return reduce(lambda total, field: 60 * total + field, fields)

    def _parse_dates(self) -> dict[str, float]:
        from dateutil.parser import parse

        matches = {cell: m for cell in self.quantities if (m := DAY_AND_MONTH.match(cell))}
        day_first = any(int(m[1]) > 12 for m in matches.values())
        month_first = any(int(m[2]) > 12 for m in matches.values())
        for cell, match in matches.items():
            if day_first == month_first and int(match[1]) != int(match[2]):
                problem = "may have the day or the month first. Write the dates as YYYY-MM-DD"
                self.raise_cell_error(cell, f"{problem}, {OPTION_HINT}")
        epoch, days = datetime(1970, 1, 1, tzinfo=UTC), {}
        for cell in self.quantities:
            try:
                text = cell if DATE.fullmatch(cell) else ""  # dateutil takes "5" for a date.
                date = parse(text, default=epoch, dayfirst=day_first and cell in matches)
            except (ValueError, OverflowError):
                self._raise_type_error(cell, "a date")
            days[cell] = date.timestamp() / 86400
        return days

    def _raise_type_error(self, cell: str, expected: str) -> NoReturn:
        self.raise_cell_error(cell, f"is not {expected} like the others. Correct it, {OPTION_HINT}")
