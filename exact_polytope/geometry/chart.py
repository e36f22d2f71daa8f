"""Coordinates on an affine subspace, in which a flat region is full-dimensional."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import sympy
from gmpy2 import mpq

from exact_polytope.geometry.integers import solve_systems, to_integer_array
from exact_polytope.printing import to_sympy
from exact_polytope.rationals import Rational, Row, clear_denominators, eliminate_column


@dataclass(frozen=True, eq=False)
class Chart:
    """An affine subspace, parametrised by the first coordinates that are independent on it.

    Attributes:
        ambient_dimension: the number of coordinates.
        equalities: for each dependent coordinate, a row that vanishes on the subspace and has no
            other dependent coordinate.
    """

    ambient_dimension: int
    equalities: dict[int, Row]

    @classmethod
    def from_equalities(cls, rows: Iterable[Row], dimension: int) -> Self | None:
        """The subspace on which all ``rows`` vanish, or None if it is empty."""
        equalities: dict[int, Row] = {}
        for row in rows:
            for column, equality in equalities.items():
                row = eliminate_column(row, equality, column)
            if columns := [column for column in range(dimension) if row[column]]:
                pivot = columns[-1]
                equalities = {c: eliminate_column(e, row, pivot) for c, e in equalities.items()}
                equalities[pivot] = row
            elif row[-1]:
                return None
        return cls(dimension, equalities)

    @property
    def dimension(self) -> int:
        return self.ambient_dimension - len(self.equalities)

    @cached_property
    def free_columns(self) -> list[int]:
        """The indices of the independent coordinates, and of the homogeneous one."""
        return [i for i in range(self.ambient_dimension + 1) if i not in self.equalities]

    @cached_property
    def coordinates(self) -> list[list[Rational]]:
        """Each ambient coordinate as an affine form in the chart's coordinates."""
        return [
            [mpq(-row[column], row[index]) for column in self.free_columns]
            if (row := self.equalities.get(index))
            else [int(column == index) for column in self.free_columns]
            for index in range(self.ambient_dimension)
        ]

    def restrict_row(self, row: Row) -> Row:
        """Express an ambient half-space in the chart's coordinates."""
        if not self.equalities:
            return row
        for column, equality in self.equalities.items():
            row = eliminate_column(row, equality, column)
        return tuple([row[column] for column in self.free_columns])

    def restrict_form(self, form: Iterable[Rational]) -> list[Rational]:
        """Express an ambient affine form in the chart's coordinates, without rescaling it."""
        form = list(form)
        for index, row in self.equalities.items():
            factor = mpq(form[index]) / row[index]
            form = [value - factor * entry for value, entry in zip(form, row, strict=True)]
        return [form[column] for column in self.free_columns]

    def lift_row(self, row: Row) -> Row:
        """An ambient half-space that restricts to ``row``."""
        entries = dict(zip(self.free_columns, row, strict=True))
        return tuple([entries.get(column, 0) for column in range(self.ambient_dimension + 1)])

    def compute_jacobian(self) -> sympy.Expr:
        """The Euclidean volume of the image of the chart's unit cube."""
        if not self.equalities:
            return sympy.S.One
        # det(I + Bᵀ B) = det(I + B Bᵀ), for the dependent coordinates' slopes B.
        scale, slopes = clear_denominators([self.coordinates[i][:-1] for i in self.equalities])
        size, matrix = len(slopes), np.array(slopes, dtype=object)
        gram = to_integer_array(
            (matrix @ matrix.T + np.eye(size, dtype=object) * scale**2).tolist()
        )
        no_targets = np.empty((0, size), dtype=np.int64)
        (determinant,), _ = solve_systems(gram, np.arange(size)[None], no_targets)
        return sympy.sqrt(to_sympy(mpq(int(determinant), scale ** (2 * size))))
