"""Exact feasibility for regions that may be open, flat or unbounded."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import sumprod
from typing import cast

from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.integers import (
    find_maximal_sets,
    multiply_transposed,
    to_bitsets,
    to_integer_array,
)
from exact_polytope.rationals import Row, negate_row

_dot = cast("Callable[[Row, Row], int]", sumprod)
_NO_LIMIT = sys.maxsize // 4  # Callers charge the rays to their own budget.


@dataclass(eq=False)
class Polyhedron:
    """A convex region with strict and non-strict bounds. Its generators are computed on demand.

    Attributes:
        rows: its half-spaces, in homogeneous coordinates ``(x t, t)``. The first is t > 0.
        strict: the bitset of the rows that exclude their own boundary.
        parent_cells: the closure of the region without its last row, if it is known.
        has_interior: whether the region is known to be neither flat nor empty.
    """

    rows: tuple[Row, ...]
    strict: int
    parent_cells: Cells | None = None
    has_interior: bool = False

    @staticmethod
    def from_rows(rows: Sequence[Row], dimension: int) -> Polyhedron:
        """The intersection of closed half-spaces."""
        return Polyhedron(((0,) * dimension + (1,), *rows), 1)

    @staticmethod
    @cache
    def create_space(dimension: int) -> Polyhedron:
        return Polyhedron.from_rows([], dimension)

    @cached_property
    def cells(self) -> Cells:
        if self.parent_cells is None:
            return Cells.from_rows(self.rows, len(self.rows[0]), _NO_LIMIT)
        return self.parent_cells.cut(self.rows[-1])

    @cached_property
    def lines(self) -> list[Row]:
        return self.cells.generators[: self.cells.line_count].tolist()

    @cached_property
    def rays(self) -> list[Row]:
        return self.cells.generators[self.cells.line_count :].tolist()

    @cached_property
    def incidence(self) -> list[int]:
        """For each row, the bitset of the rays that lie on it."""
        rays = self.cells.generators[self.cells.line_count :]
        return to_bitsets(multiply_transposed(to_integer_array(self.rows), rays) == 0)

    @cached_property
    def equalities(self) -> int:
        """The bitset of the rows whose boundary contains the whole region."""
        return 0 if self.has_interior else self._find_rows_containing((1 << len(self.rays)) - 1)

    @property
    def is_empty(self) -> bool:
        return bool(self.equalities & self.strict)

    @cached_property
    def facets(self) -> dict[Row, int]:
        """The irredundant rows of a full-dimensional region, and the rays on each."""
        return {self.rows[i]: self.incidence[i] for i in find_maximal_sets(self.incidence) if i}

    def split(self, row: Row, strict: bool = False) -> tuple[Polyhedron, Polyhedron] | bool:
        """The parts inside and outside a half-space; or, if one is empty, whether all is inside."""
        is_crossed = any(_dot(row, line) for line in self.lines)
        if self.is_empty:
            return True
        if not is_crossed:
            slacks = [_dot(row, ray) for ray in self.rays]
            has_positive, has_negative = max(slacks) > 0, min(slacks) < 0
            if not has_positive and not has_negative:
                return not strict
            is_crossed = has_positive and has_negative
            if not is_crossed and (has_positive != strict or not self._meets_boundary(slacks)):
                return has_positive
        has_interior = is_crossed and not self.equalities
        inside = self.cut(row, strict, has_interior)
        return inside, self.cut(negate_row(row), not strict, has_interior)

    def cut(self, row: Row, strict: bool = False, has_interior: bool = False) -> Polyhedron:
        """The part where ``row · (x, 1)`` is at least 0 or, if ``strict``, greater than 0."""
        strict_rows = self.strict | strict << len(self.rows)
        return Polyhedron((*self.rows, row), strict_rows, self.cells, has_interior)

    def _meets_boundary(self, slacks: Sequence[int]) -> bool:
        """Whether the region includes a point of the face spanned by the rays of slack 0."""
        rays = sum([1 << index for index, slack in enumerate(slacks) if not slack])
        return bool(rays) and not self._find_rows_containing(rays) & self.strict

    def _find_rows_containing(self, rays: int) -> int:
        return sum([1 << row for row, on_row in enumerate(self.incidence) if not rays & ~on_row])
