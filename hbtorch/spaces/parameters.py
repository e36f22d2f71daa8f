"""The kinds of parameter. Each maps its values to one number, its coordinate."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

Choice = str | int | float | bool | None


@dataclass(frozen=True)
class Float:
    """A real number.

    Args:
        low: The lower bound.
        high: The upper bound.
        log: Use a log scale, where ratios matter and not differences.
        step: Propose only ``low``, ``low + step`` and so on. A told value may lie between them.
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high") if self.step is None else ("low", "high", "step"):
            object.__setattr__(self, name, self.value(self._parse_number(getattr(self, name))))
        if self.log not in (True, False):
            raise ValueError(f"log must be True or False, got {self}.")
        object.__setattr__(self, "log", bool(self.log))
        if self.low > self.high or not math.isfinite(self.high - self.low):
            raise ValueError(f"Expected a finite range with low <= high, got {self}.")
        if self.log and self.low <= 0:
            raise ValueError(f"A log scale needs low > 0, got {self}.")
        if self.step is not None and not self.step > 2**-53 * max(-self.low, self.high, 0):
            raise ValueError(f"step must be positive and above the bounds' precision, got {self}.")

    def _parse_number(self, value: Any) -> float:
        if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
            raise ValueError(f"expected a finite number, got {value!r}")
        return float(value)

    def coordinate(self, value: Any, check_bounds: bool = True) -> float:
        """Return the coordinate of ``value``, or raise a ``ValueError`` that names the cause."""
        number = self._parse_number(value)
        # A value that has been through float32 may have been rounded past its bound.
        rounding = min(2e-7 * max(abs(self.low), abs(self.high)), 1e-4 * (self.high - self.low))
        rounding *= type(self) is Float
        if self.low - rounding <= number <= self.high + rounding:
            return float(min(max(number, self.low), self.high))
        if check_bounds or (self.log and number <= 0):
            raise ValueError(f"{number:g} is outside the bounds [{self.low:g}, {self.high:g}]")
        return number

    def value(self, coordinate: float) -> Any:
        """Return the value at ``coordinate``."""
        return float(coordinate)


@dataclass(frozen=True)
class Integer(Float):
    """An integer from ``low`` to ``high``, both included. The arguments are those of ``Float``."""

    def _parse_number(self, value: Any) -> float:
        number = super()._parse_number(value)
        if not number.is_integer() or abs(number) >= 2**53:
            raise ValueError(f"expected an integer below 2**53, got {value!r}")
        return number

    def value(self, coordinate: float) -> int:
        return int(coordinate)


@dataclass(frozen=True)
class Categorical:
    """One of several unordered values.

    Args:
        choices: Distinct strings, numbers, booleans or None.
    """

    choices: Sequence[Choice]
    low = 0
    log = False
    step = None

    def __post_init__(self) -> None:
        if isinstance(self.choices, str | set | frozenset):
            raise ValueError(f"choices must be a list, got {self.choices!r}.")
        choices = tuple(c.item() if isinstance(c, np.generic) else c for c in self.choices)
        for choice in choices:
            finite = isinstance(choice, numbers.Real) and math.isfinite(choice)
            if not (finite or isinstance(choice, str | None)):
                raise ValueError(f"A choice must be text, a finite number or None, got {choice!r}.")
        if not choices or len(set(choices)) < len(choices):
            raise ValueError(f"choices must be one or more different values, got {choices!r}.")
        object.__setattr__(self, "choices", choices)

    @property
    def high(self) -> int:
        return len(self.choices) - 1

    def coordinate(self, value: Any, check_bounds: bool = True) -> float:
        """Return the index of ``value``, or raise a ``ValueError`` if it is not a choice."""
        if value not in self.choices:
            raise ValueError(f"{value!r} is not among {list(self.choices)}")
        return float(self.choices.index(value))

    def value(self, coordinate: float) -> Choice:
        return self.choices[int(coordinate)]


Parameter = Float | Integer | Categorical


def parse_fixed_values(fixed: Any, parameters: Mapping[Any, Parameter]) -> dict[Any, float]:
    """Return the coordinates of the argument ``fixed``, or raise a ``ValueError`` that names it."""
    if not isinstance(fixed, Mapping) or not fixed.keys() <= parameters.keys():
        raise ValueError(f"fixed must map some of {list(parameters)} to values, got {fixed!r}.")
    coordinates = {}
    for name, value in fixed.items():
        try:
            coordinates[name] = parameters[name].coordinate(value)
        except ValueError as error:
            raise ValueError(f"fixed[{name!r}]: {error}.") from None
    return coordinates


class Grid(NamedTuple):
    """The coordinates that ``d`` parameters may take. Each attribute has length ``d``.

    Attributes:
        low: The lowest coordinate.
        high: The highest coordinate, which is on the grid.
        step: The spacing, or 0 for a continuous parameter.
        scale: The power of ten that makes ``low`` and ``step`` integers.
    """

    low: ndarray
    high: ndarray
    step: ndarray
    scale: ndarray

    @classmethod
    def from_parameters(cls, parameters: Sequence[Parameter]) -> Grid:
        """Return the grid of ``parameters``, computed in decimal arithmetic."""
        columns = []
        for parameter in parameters:
            spacing = parameter.step or int(type(parameter) is not Float)
            low, high, step = (Decimal(str(x)) for x in (parameter.low, parameter.high, spacing))
            digits = 0
            if step:
                high = low + math.floor((high - low) / step + Decimal("1e-9")) * step
                digits = max(0, *(-int(x.normalize().as_tuple().exponent) for x in (low, step)))
            columns.append((low, min(float(high), parameter.high), step, 10.0 ** min(digits, 300)))
        return cls(*np.array(columns, dtype=float).T)

    def round_rows(self, rows: ndarray) -> ndarray:
        """Return the nearest grid points to ``... x d`` rows: 0.3, never 0.30000000000000004."""
        if self.step.any():
            counts = np.rint((rows - self.low) / np.where(self.step > 0, self.step, 1))
            scaled = np.rint(self.low * self.scale) + counts * np.rint(self.step * self.scale)
            rows = np.where(self.step > 0, scaled / self.scale, rows)
        return np.minimum(np.maximum(rows, self.low), self.high)
