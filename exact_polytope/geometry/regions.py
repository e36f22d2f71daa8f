"""A convex region as a chart of its affine hull and a full-dimensional cell in that chart."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from gmpy2 import mpq

from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.chart import Chart
from exact_polytope.geometry.integers import find_maximal_sets, to_integer_array
from exact_polytope.rationals import Rational, Row, make_primitive, negate_row


class Region(NamedTuple):
    """A nonempty convex region."""

    chart: Chart
    cells: Cells

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dimension: int, max_vertices: int) -> Self | None:
        """The intersection of half-spaces, or None if it is empty."""
        row_set = set(rows)
        equalities = [row for row in rows if negate_row(row) in row_set]
        if (chart := Chart.from_equalities(equalities, dimension)) is None:
            return None
        finite_points = (0,) * chart.dimension + (1,)
        restricted = [finite_points, *map(chart.restrict_row, row_set)]
        cells = Cells.from_rows(restricted, chart.dimension + 1, max_vertices)
        if not np.count_nonzero(cells.generators[:, -1]):
            return None
        if implicit := [chart.lift_row(row) for row in cells.find_equalities()]:
            return cls.from_rows(
                [*rows, *implicit, *map(negate_row, implicit)], dimension, max_vertices
            )
        return cls(chart, cells)

    @classmethod
    def from_points(cls, points: Sequence[Row], max_vertices: int) -> tuple[Self, list[Row]]:
        """The convex hull of homogeneous points, and its irredundant rows."""
        # The rows that hold at every point form the dual cone: its rays are the facets.
        dual = Cells.from_rows(points, len(points[0]), max_vertices)
        rows = [tuple(map(int, generator)) for generator in dual.generators.tolist()]
        equalities, facets = rows[: dual.line_count], rows[dual.line_count :]
        chart = Chart.from_equalities(equalities, dual.dimension)
        assert chart is not None
        incidence = dual.transpose_incidence()
        extreme = find_maximal_sets([int.from_bytes(words.tobytes()) for words in incidence])
        vertices = dual.rows[extreme][:, chart.free_columns].tolist()
        cells = Cells(
            to_integer_array(list(map(chart.restrict_row, facets))),
            to_integer_array(list(map(make_primitive, vertices))),
            incidence[extreme],
            np.array([0, len(extreme)]),
            max_vertices,
        )
        return cls(chart, cells), [*facets, *equalities, *map(negate_row, equalities)]

    @property
    def is_bounded(self) -> bool:
        return np.count_nonzero(self.cells.generators[:, -1]) == len(self.cells)

    def compute_vertices(self) -> list[list[Rational]]:
        """The ambient coordinates of each ray of a bounded region."""
        points = self.cells.generators.tolist()
        if not self.chart.equalities:
            return [[mpq(value, point[-1]) for value in point[:-1]] for point in points]
        values = np.array(points, dtype=object) @ np.array(self.chart.coordinates, dtype=object).T
        return [
            [mpq(value) / point[-1] for value in row]
            for row, point in zip(values.tolist(), points, strict=True)
        ]
