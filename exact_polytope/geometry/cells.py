"""Convex cells under incremental cuts: the double description method.

A cell is a cone in homogeneous coordinates. Its ray ``(x t, t)`` with t > 0 is the vertex x, and
rays with t = 0 and lines are directions in which it is unbounded. A degenerate vertex is one ray.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import gmpy2
import numpy as np
from numpy.typing import NDArray

from exact_polytope.budget import check_limit
from exact_polytope.geometry.integers import (
    Indices,
    Integers,
    divide_exactly,
    is_int64,
    multiply_transposed,
    to_integer_array,
    to_objects,
    to_row_matrix,
    to_unit_vectors,
)
from exact_polytope.rationals import Row
lazy from exact_polytope.kernels import bitsets, double_description

type Mask = NDArray[np.bool]

_NO_NORMALS = np.empty((0, 1))  # One row needs no order.


@dataclass(eq=False)
class Cells:
    """One or more convex cells with disjoint interiors. Only a single cell may have lines.

    Attributes:
        rows: the half-spaces ``row · (x, 1) >= 0`` that have cut some cell.
        generators: the lines, then the rays of each cell, as primitive integer vectors.
        incidence: for each generator, the bitset of the rows that cut its cell and contain it.
        offsets: cell i has the rays ``offsets[i]:offsets[i + 1]``.
        max_vertices: the limit on the number of generators.
        is_negated: cells x rows, whether a cell is on the negative side; None before any split.
    """

    rows: Integers
    generators: Integers
    incidence: NDArray[np.uint64]
    offsets: Indices
    max_vertices: int
    is_negated: Mask | None = None

    @classmethod
    def from_rows(cls, rows: Iterable[Row], size: int, max_vertices: int) -> Self:
        """The cone of the vectors of length ``size`` on which every row is non-negative."""
        no_rows = np.empty((0, size), np.int64)
        no_incidence = np.empty((size, 0), np.uint64)
        lines = np.eye(size, dtype=np.int64)
        cells = cls(no_rows, lines, no_incidence, np.array([size, size]), max_vertices)
        # Sparse rows through the origin make the initial simplicial cone.
        unique = sorted(set(filter(any, rows)), key=lambda row: (row[-1] != 0, -row.count(0), row))
        if not unique:
            return cells
        new_rows = to_integer_array(unique)
        normals = np.ascontiguousarray(to_unit_vectors(new_rows).T)
        is_pending = np.ones(len(unique), dtype=bool)
        while is_pending.any():
            cells = cells._cut_int64(new_rows, normals, is_pending, keep_flat=True)
            if is_pending.any():
                index = cells._select_row(normals, is_pending)
                cells, is_pending[index] = cells.cut(unique[index]), False
        return cells

    def __len__(self) -> int:
        return len(self.generators)

    @property
    def dimension(self) -> int:
        return self.generators.shape[1] - 1

    @property
    def line_count(self) -> int:
        return int(self.offsets[0])

    @property
    def cell_count(self) -> int:
        return len(self.offsets) - 1

    def find_cells(self, rays: Indices) -> Indices:
        """The index of each given ray's cell."""
        return self.offsets.searchsorted(rays, side="right") - 1

    def find_equalities(self) -> list[Row]:
        """The rows that contain every generator of a single cell."""
        common = int.from_bytes(np.bitwise_and.reduce(self.incidence).tobytes(), "little")
        indices = [index for index in range(common.bit_length()) if common >> index & 1]
        return [tuple(map(int, self.rows[index])) for index in indices]

    def compute_slacks(self, row: Row) -> Integers:
        """``row · generator``: positive inside the half-space, negative outside."""
        return multiply_transposed(self.generators, to_row_matrix(row))[:, 0]

    def cut(self, row: Row, keep_flat: bool = True) -> Self:
        """Intersect a single cell with a half-space. A flat result is kept if ``keep_flat``."""
        new_row, is_pending = to_row_matrix(row), np.array([True])
        cells = self._cut_int64(new_row, _NO_NORMALS, is_pending, keep_flat)
        if not is_pending[0]:
            return cells
        slacks = multiply_transposed(self.generators, new_row)[:, 0]
        signs, line_count = _to_signs(slacks), self.line_count
        if line_count and np.count_nonzero(signs[:line_count]):
            plan, incidence = double_description.plan_line_cut(
                signs, self.incidence, len(self.rows)
            )
            line_count -= 1
        elif np.count_nonzero(signs < 0):
            plan, incidence, _ = self._plan_cut(signs, np.zeros(1, dtype=bool), keep_flat)
        else:
            return self
        offsets = np.array([line_count, len(plan)])
        return self._apply_plan(plan, slacks, new_row, incidence, offsets)

    def split(self, row: Row, keep_outside: Mask) -> tuple[Self, Indices, Mask]:
        """Divide bounded cells by a hyperplane, dropping flat parts.

        Args:
            row: the half-space, which must not be constant.
            keep_outside: for each cell, whether to keep its part outside the half-space.

        Returns:
            The new cells; for each, the index of its parent, and whether it is in the half-space.
        """
        new_row = to_row_matrix(row)
        slacks = multiply_transposed(self.generators, new_row)[:, 0]
        signs = _to_signs(slacks)
        if not np.count_nonzero(signs < 0):
            return self, np.arange(self.cell_count), np.ones(self.cell_count, dtype=bool)
        plan, incidence, table = self._plan_cut(signs, keep_outside, keep_flat=False)
        offsets = np.zeros(len(table) + 1, dtype=np.int64)
        offsets[1:], parents, is_inside = table[:, 0], table[:, 1], table[:, 2] > 0
        cells = self._apply_plan(plan, slacks, new_row, incidence, offsets)
        if self.is_negated is not None or np.count_nonzero(is_inside) < len(table):
            cells.is_negated = np.zeros((len(table), len(cells.rows)), dtype=bool)
            cells.is_negated[:, -1] = ~is_inside
            if self.is_negated is not None:
                cells.is_negated[:, :-1] = self.is_negated[parents]
        return cells, parents, is_inside

    def transpose_incidence(self, cell: int = 0) -> NDArray[np.uint64]:
        """For each row, the bitset of a cell's rays that lie on it."""
        start, stop = self.offsets[cell : cell + 2].tolist()
        return bitsets.transpose_bits(self.incidence, start, stop)[: len(self.rows)]

    def _cut_int64(
        self, new_rows: Integers, normals: NDArray[np.float64], is_pending: Mask, keep_flat: bool
    ) -> Self:
        """Apply as many pending rows as one call of the compiled loop can."""
        if not is_int64(self.rows, self.generators, new_rows):
            return self
        rows, generators, incidence, line_count = double_description.cut_rows(
            self.rows,
            self.generators,
            self.incidence,
            self.line_count,
            new_rows,
            normals,
            is_pending,
            keep_flat,
            self.max_vertices,
        )
        if len(rows) == len(self.rows):
            return self
        offsets = np.array([line_count, len(generators)])
        return type(self)(rows, generators, incidence, offsets, self.max_vertices)

    def _select_row(self, normals: NDArray[np.float64], is_pending: Mask) -> int:
        if self.line_count or not len(self):
            return int(is_pending.argmax())
        sample = self.generators[:: len(self) // double_description.SAMPLE_SIZE + 1]
        return double_description.select_row(normals, to_unit_vectors(sample), is_pending)

    def _plan_cut(
        self, signs: Integers, keep_outside: Mask, keep_flat: bool
    ) -> tuple[Indices, NDArray[np.uint64], Indices]:
        min_shared = self.dimension - 1 - self.line_count
        return double_description.plan_cut(
            signs,
            self.incidence,
            self.offsets,
            len(self.rows),
            min_shared,
            keep_outside,
            keep_flat,
            self.max_vertices,
        )

    def _apply_plan(
        self,
        plan: Indices,
        slacks: Integers,
        new_row: Integers,
        incidence: NDArray[np.uint64],
        offsets: Indices,
    ) -> Self:
        check_limit(len(plan), self.max_vertices, "vertices")
        generators = np.empty((len(plan), self.dimension + 1), dtype=np.int64)
        if not (
            is_int64(self.generators, slacks, self.rows)
            and double_description.apply_plan(plan, self.generators, slacks, self.rows, generators)
        ):
            generators = _apply_plan_to_objects(plan, self.generators, to_objects(slacks))
        parts = [self.rows, new_row]
        rows = np.concatenate(parts if is_int64(*parts) else list(map(to_objects, parts)))
        return type(self)(rows, generators, incidence, offsets, self.max_vertices)


def _to_signs(slacks: Integers) -> Integers:
    """An int64 array with the signs of ``slacks``."""
    if is_int64(slacks):
        return slacks
    return np.fromiter(map(gmpy2.sign, slacks.tolist()), np.int64, len(slacks))


def _apply_plan_to_objects(plan: Indices, generators: Integers, slacks: Integers) -> Integers:
    """``apply_plan`` for integers of any length."""
    result = generators[plan[:, 0]]
    result[plan[:, 1] == double_description.NEGATE] *= -1
    if len(mixed := (plan[:, 1] >= 0).nonzero()[0]):
        sources, partners = plan[mixed, 0], plan[mixed, 1]
        crossings = slacks[partners, None] * result[mixed]
        crossings -= slacks[sources, None] * generators[partners]
        divisors = np.fromiter((gmpy2.gcd(*row) for row in crossings.tolist()), object, len(mixed))
        divisors[slacks[partners] < 0] *= -1
        crossings = to_integer_array(divide_exactly(crossings, divisors[:, None]))
        if not is_int64(result, crossings):
            result, crossings = to_objects(result), to_objects(crossings)
        result[mixed] = crossings
    return to_integer_array(result)
