"""Input numbers as exact rationals. A float means the decimal that it prints as."""

from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from fractions import Fraction
from math import gcd, lcm
from operator import neg
from typing import Any

import numpy as np
import sympy
from gmpy2 import mpq

type Rational = Any
"""A Python int or a gmpy2 ``mpq``."""

type Row = tuple[int, ...]
"""The half-space ``row[:-1] · x + row[-1] >= 0``."""

_INT_ONLY = frozenset({int})


def parse_rational(value: Any, name: str) -> Rational:
    """Convert one finite number exactly. ``name`` identifies it in the error message."""
    kind = type(value)
    if kind is int or kind is mpq:
        return value
    try:
        if kind is Fraction:
            return mpq(value)
        if isinstance(value, float):
            return int(value) if value.is_integer() and abs(value) < 1e15 else mpq(str(value))
        if isinstance(value, str):
            return mpq(Fraction(value))
        if hasattr(value, "denominator"):  # numbers.Rational, and each ground type of SymPy
            return mpq(int(value.numerator), int(value.denominator))
        if isinstance(value, sympy.Float) and value == sympy.Float(float(value)):
            return parse_rational(float(value), name)
        if isinstance(value, np.floating | Decimal | sympy.Float):
            return mpq(Fraction(str(value)))
        if isinstance(value, np.bool):
            return int(value)
        if hasattr(value, "__array__") and np.ndim(value) == 0:
            return parse_rational(np.asarray(value)[()], name)
    except ValueError, ZeroDivisionError:
        pass
    description = "NaN" if str(value).lower() == "nan" else repr(value)
    raise ValueError(f"{name} must hold finite rational numbers, got {description}")


def parse_sequence(values: Any, name: str) -> list[Any]:
    """List the items of a sequence or the rows of an array, preserving their precision."""
    if isinstance(values, (list, tuple)):
        return list(values)
    if isinstance(values, sympy.MatrixBase):
        return values.tolist()
    if hasattr(values, "__array__") and (array := np.asarray(values)).ndim:
        # tolist() would widen the float32 0.1 to 0.10000000149.
        return list(array) if array.dtype.char in "ef" else array.tolist()
    if not np.iterable(values) or isinstance(values, str | bytes | Mapping | Set):
        raise ValueError(f"{name} must be a sequence, got {values!r}")
    return list(values)


def parse_vector(values: Any, name: str, length: int | None = None) -> tuple[Rational, ...]:
    """Convert a sequence of numbers exactly, and validate ``length`` unless it is None."""
    flat = values.flat() if isinstance(values, sympy.MatrixBase) else parse_sequence(values, name)
    if length is not None and len(flat) != length:
        raise ValueError(f"{name} must have length {length}, got length {len(flat)}")
    if _INT_ONLY.issuperset(map(type, flat)):
        return tuple(flat)
    return tuple([parse_rational(value, name) for value in flat])


def parse_matrix(values: Any, name: str, width: int | None = None) -> list[tuple[Rational, ...]]:
    """Convert rows of equal length exactly, and validate ``width`` unless it is None."""
    rows = []
    for index, row in enumerate(parse_sequence(values, name)):
        rows.append(parse_vector(row, f"{name}[{index}]", width))
        width = len(rows[-1])
    return rows


def make_primitive(values: Sequence[int]) -> Row:
    """Divide integers by their greatest common divisor."""
    divisor = gcd(*values)
    return tuple([value // divisor for value in values] if divisor > 1 else values)


def scale_to_integers(values: Sequence[Rational]) -> Row:
    """Scale rationals by a positive factor to coprime integers."""
    if _INT_ONLY.issuperset(map(type, values)):
        return make_primitive(values)
    scale = lcm(*[value.denominator for value in values])
    return make_primitive([int(value * scale) if value else 0 for value in values])


def negate_row(row: Iterable[int]) -> Row:
    """The closed half-space on the other side of a row's hyperplane."""
    return tuple(map(neg, row))


def clear_denominators(rows: Sequence[Sequence[Rational]]) -> tuple[int, list[list[int]]]:
    """The least common denominator of ``rows``, and the rows multiplied by it."""
    scale = lcm(*[value.denominator for row in rows for value in row])
    return scale, [[int(value * scale) for value in row] for row in rows]


def eliminate_column(row: Row, equality: Row, column: int) -> Row:
    """A positive multiple of ``row`` plus the multiple of ``equality`` that zeroes ``column``."""
    if not row[column]:
        return row
    scale = abs(equality[column])
    factor = row[column] if equality[column] > 0 else -row[column]
    return make_primitive([scale * a - factor * b for a, b in zip(row, equality, strict=True)])
