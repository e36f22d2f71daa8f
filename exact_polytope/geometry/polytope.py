"""`Polytope`: the exact volume, centroid, vertices and integrals of ``A x <= b``."""

from collections.abc import Iterable
from functools import cached_property
from operator import mul
from typing import Any, Self

import numpy as np
import sympy
from numpy.typing import NDArray

from exact_polytope.budget import MAX_TERMS, parse_integer, resolve_max_vertices
from exact_polytope.geometry.integers import (
    find_maximal_sets,
    multiply_transposed,
    to_bitsets,
    to_integer_array,
)
from exact_polytope.geometry.integrals import compute_moments, compute_volumes
from exact_polytope.geometry.integrands import Integrand
from exact_polytope.geometry.polyhedron import Polyhedron
from exact_polytope.geometry.regions import Region
from exact_polytope.geometry.sampling import UniformSampler, parse_sample_arguments
from exact_polytope.polynomials import parse_expression, parse_symbols, to_affine_form
from exact_polytope.printing import to_sympy
from exact_polytope.rationals import (
    Rational,
    Row,
    negate_row,
    parse_matrix,
    parse_rational,
    parse_vector,
    scale_to_integers,
)


class Polytope:
    """The region ``A x <= b``, in any dimension.

    Numbers may be ints, fractions, decimal strings or floats, from Python, NumPy or SymPy. A float
    denotes the decimal that it prints as. A region is *flat* if it lies in a hyperplane; methods
    that take ``relative=True`` then measure it within its affine hull.

    Args:
        A: m x dimension.
        b: m.
        max_vertices: the limit on vertices, past which any method raises ``BudgetExceededError``;
            by default 1,000,000 / dimension.

    Raises:
        ValueError: if an entry is not a finite rational number, or the shapes disagree.
    """

    def __init__(self, A: Any, b: Any, *, max_vertices: int | None = None) -> None:
        normals = parse_matrix(A, "A")
        if not normals:
            raise ValueError("A has no rows, so the region is unbounded")
        if not normals[0]:
            raise ValueError("A must have at least one column")
        offsets = parse_vector(b, "b, which has an entry for each row of A,", len(normals))
        self.dimension = len(normals[0])
        self.symbols: tuple[sympy.Symbol, ...] | None = None
        self.max_vertices = resolve_max_vertices(max_vertices, self.dimension)
        self._rows = list(map(_to_row, normals, offsets, strict=True))

    @classmethod
    def from_inequalities(
        cls, inequalities: Any, symbols: Any, *, max_vertices: int | None = None
    ) -> Self:
        """Build the closure of the region where linear SymPy relations all hold.

        Args:
            inequalities: one relation or several. An ``And`` counts as its arguments, and an ``Eq``
                as two inequalities.
            symbols: one for each coordinate.
            max_vertices: as for the constructor.

        Returns:
            The polytope, which records ``symbols`` for ``integrate``.

        Raises:
            ValueError: if a relation is not linear in ``symbols`` with rational coefficients.
        """
        symbols = parse_symbols(symbols)
        is_single = isinstance(inequalities, sympy.logic.boolalg.Boolean | bool)
        rows = [
            row
            for inequality in ([inequalities] if is_single else inequalities)
            for row in _parse_relation(parse_expression(inequality, "an inequality"), symbols)
        ]
        return cls._from_rows(rows, max_vertices, symbols)

    @classmethod
    def from_vertices(cls, points: Any, *, max_vertices: int | None = None) -> Self:
        """Build the exact convex hull of some points.

        Args:
            points: n x dimension. Duplicate, interior and coplanar points are allowed.
            max_vertices: as for the constructor. It limits the number of facets too.

        Returns:
            The hull, with one constraint for each facet and two for each equality.

        Raises:
            ValueError: if ``points`` is empty, ragged or not rational.
        """
        parsed = parse_matrix(points, "points")
        if not parsed or not parsed[0]:
            raise ValueError("points must have at least one row and one column")
        max_vertices = resolve_max_vertices(max_vertices, len(parsed[0]))
        rays = [scale_to_integers((*point, 1)) for point in parsed]
        region, rows = Region.from_points(rays, max_vertices)
        polytope = cls._from_rows(rows, max_vertices)
        polytope._region = region
        return polytope

    @classmethod
    def create_simplex(cls, dimension: int, *, max_vertices: int | None = None) -> Self:
        """Build the flat region of non-negative weights that sum to 1.

        Args:
            dimension: the number of weights.
            max_vertices: as for the constructor.

        Returns:
            The standard simplex.

        Raises:
            ValueError: if ``dimension`` is not a positive integer.
        """
        size = parse_integer(dimension, "dimension")
        A = [*(-np.eye(size, dtype=int)).tolist(), [1] * size, [-1] * size]
        return cls(A, [0] * size + [1, -1], max_vertices=max_vertices)

    @classmethod
    def _from_rows(cls, rows: list[Row], max_vertices: int | None, symbols: Any = None) -> Self:
        if not rows or len(rows[0]) == 1:
            raise ValueError("there are no constraints or no symbols, so the region is unbounded")
        polytope = object.__new__(cls)
        polytope.dimension = len(rows[0]) - 1
        polytope.symbols = symbols
        polytope._rows = rows
        polytope.max_vertices = resolve_max_vertices(max_vertices, polytope.dimension)
        return polytope

    def __repr__(self) -> str:
        return f"<Polytope: dimension {self.dimension}, {len(self._rows)} constraints>"

    def __contains__(self, point: Any) -> bool:
        """Whether ``point`` satisfies every constraint exactly. The boundary is included."""
        ray = scale_to_integers((*parse_vector(point, "point", self.dimension), 1))
        return all(sum(map(mul, row, ray, strict=True)) >= 0 for row in self._rows)

    def __and__(self, other: Polytope) -> Self:
        """The intersection. Coordinates are matched by symbol if both have the same symbols."""
        if not isinstance(other, Polytope):
            return NotImplemented
        if other.dimension != self.dimension:
            raise ValueError(
                f"cannot intersect polytopes of dimensions {self.dimension} and {other.dimension}"
            )
        rows = other._rows
        if self.symbols and other.symbols:
            if set(self.symbols) != set(other.symbols):
                raise ValueError(
                    f"cannot intersect polytopes in {self.symbols} and {other.symbols}"
                )
            columns = [*map(other.symbols.index, self.symbols), -1]
            rows = [tuple([row[column] for column in columns]) for row in rows]
        max_vertices = max(self.max_vertices, other.max_vertices)
        return self._from_rows([*self._rows, *rows], max_vertices, self.symbols or other.symbols)

    def cut(self, a: Any, b: Any) -> Self:
        """Add the constraint ``a · x <= b``, reusing the vertices.

        Args:
            a: dimension.
            b: a number.

        Returns:
            A new polytope.

        Raises:
            ValueError: if ``a`` has the wrong length, or an entry is not rational.
        """
        row = _to_row(parse_vector(a, "a", self.dimension), parse_rational(b, "b"))
        polytope = self._from_rows([*self._rows, row], self.max_vertices, self.symbols)
        if (region := vars(self).get("_region")) and region.is_bounded:
            row = region.chart.restrict_row(row)
            if region.cells.compute_slacks(row).max() > 0:  # The affine hull is unchanged.
                polytope._region = Region(region.chart, region.cells.cut(row))
        return polytope

    def get_inequalities(self) -> tuple[list[list[int]], list[int]]:
        """Get the constraints, each scaled to coprime integers.

        Returns:
            A, m x dimension, and b, m, of ``A x <= b``.
        """
        return [list(negate_row(row[:-1])) for row in self._rows], [row[-1] for row in self._rows]

    def is_empty(self) -> bool:
        """Test for emptiness.

        Returns:
            Whether no point satisfies all the constraints. A flat region is not empty.
        """
        return self._region is None

    def volume(self, relative: bool = False) -> sympy.Expr:
        """Compute the volume.

        Args:
            relative: whether to measure a flat region within its affine hull. A point measures 1.

        Returns:
            A rational number, times a square root if ``relative``. It is 0 for an empty region,
            and for a flat one unless ``relative``.

        Raises:
            ValueError: if the region is unbounded.
        """
        if (region := self._get_measurable_region(relative)) is None:
            return sympy.S.Zero
        return _scale_by_jacobian(to_sympy(self._chart_volume), region)

    def centroid(self, relative: bool = False) -> tuple[sympy.Rational, ...]:
        """Compute the centre of mass.

        Args:
            relative: whether to measure a flat region within its affine hull.

        Returns:
            Its ``dimension`` coordinates.

        Raises:
            ValueError: if the region is unbounded or empty, or flat unless ``relative``.
        """
        if (region := self._get_measurable_region(relative)) is None:
            raise ValueError(
                "the region is empty or flat, so it has no centroid; "
                "relative=True measures a flat region within its affine hull"
            )
        moments = compute_moments(region.cells, region.chart.coordinates, 1)
        return tuple(to_sympy(moment / self._chart_volume) for moment in moments)

    def vertices(self) -> list[tuple[sympy.Rational, ...]]:
        """Compute the vertices.

        Returns:
            The vertices in lexicographic order; none if the region is empty.

        Raises:
            ValueError: if the region is unbounded.
        """
        if (region := self._get_measurable_region(relative=True)) is None:
            return []
        return [tuple(map(to_sympy, vertex)) for vertex in sorted(region.compute_vertices())]

    def redundant_constraints(self) -> list[int]:
        """Find constraints that can all be removed together. Of duplicates, the first is kept.

        Returns:
            Their indices, in increasing order.
        """
        rows, region = self._rows, self._region
        required = list(range(len(rows)))
        if region and region.is_bounded and not region.chart.equalities:
            matrix = to_integer_array(rows)
            is_incident = multiply_transposed(matrix, region.cells.generators) == 0
            sets = to_bitsets(is_incident & matrix.any(axis=1, keepdims=True))
            required = find_maximal_sets(sets)
        else:
            # The facets do not determine the result, so each constraint is tested in turn.
            for index in reversed(range(len(rows))):
                others = [rows[other] for other in required if other != index]
                if Polyhedron.from_rows(others, self.dimension).split(rows[index]) is True:
                    required.remove(index)
        return sorted(set(range(len(rows))).difference(required))

    def integrate(
        self,
        expression: Any,
        symbols: Any = None,
        *,
        relative: bool = False,
        max_terms: int = MAX_TERMS,
    ) -> sympy.Expr:
        """Integrate a polynomial, plus any multiples of exponentials of linear forms.

        A term that is a multiple of a power of a linear form is not expanded.

        Args:
            expression: the integrand. Its coefficients may be any SymPy expressions.
            symbols: one for each coordinate; by default those given to ``from_inequalities``.
            relative: whether to measure a flat region within its affine hull.
            max_terms: the limit on the monomials that divide some term of the expanded polynomial.

        Returns:
            The integral. It is 0 over an empty region, and over a flat one unless ``relative``.

        Raises:
            ValueError: if the region is unbounded, or the integrand has another kind of term.
            BudgetExceededError: if the integrand exceeds ``max_terms``.
        """
        symbols = parse_symbols(self.symbols if symbols is None else symbols)
        if len(symbols) != self.dimension:
            raise ValueError(f"symbols must have length {self.dimension}, got {len(symbols)}")
        expression = parse_expression(expression, "the integrand")
        integrand = Integrand(expression, symbols, parse_integer(max_terms, "max_terms"))
        if (region := self._get_measurable_region(relative)) is None:
            return sympy.S.Zero
        return _scale_by_jacobian(integrand.integrate(region), region)

    def sample_points(self, count: int, seed: Any = None) -> NDArray[np.float64]:
        """Draw independent uniform points, within the affine hull if the region is flat.

        Args:
            count: the number of points.
            seed: an int or a ``numpy.random.Generator``.

        Returns:
            count x dimension floats, which satisfy the constraints up to rounding.

        Raises:
            ValueError: if the region is empty or unbounded, or ``count`` or ``seed`` is invalid.
        """
        count, rng = parse_sample_arguments(count, seed)
        return self._sampler.sample(count, rng)

    @cached_property
    def _region(self) -> Region | None:
        return Region.from_rows(self._rows, self.dimension, self.max_vertices)

    @cached_property
    def _chart_volume(self) -> Rational:
        assert self._region is not None
        return compute_volumes(self._region.cells)[0]

    @cached_property
    def _sampler(self) -> UniformSampler:
        if (region := self._get_measurable_region(relative=True)) is None:
            raise ValueError("the region is empty, so it has no points to sample")
        return UniformSampler(region, np.ones(1))

    def _get_measurable_region(self, relative: bool) -> Region | None:
        """The region, or None if it is empty, or flat and not ``relative``."""
        if (region := self._region) is None:
            return None
        if not region.is_bounded:
            raise ValueError("the region is unbounded: add constraints that bound it")
        return region if relative or not region.chart.equalities else None


def _scale_by_jacobian(value: sympy.Expr, region: Region) -> sympy.Expr:
    return value * region.chart.compute_jacobian() if region.chart.equalities else value


def _to_row(normal: Iterable[Rational], offset: Rational) -> Row:
    return scale_to_integers((*negate_row(normal), offset))


def _parse_relation(relation: sympy.Basic, symbols: tuple[sympy.Symbol, ...]) -> list[Row]:
    if isinstance(relation, sympy.And):
        return [row for part in relation.args for row in _parse_relation(part, symbols)]
    if relation in (sympy.true, sympy.false):
        return [(0,) * len(symbols) + (1 if relation else -1,)]
    if not relation.is_Relational or relation.rel_op == "!=":
        raise ValueError(f"expected a linear inequality, got {relation}")
    if (form := to_affine_form(relation.lhs - relation.rhs, symbols)) is None:
        raise ValueError(
            f"{relation} must be linear in {symbols} with rational coefficients, "
            f"but it is non-linear or has other symbols"
        )
    row = scale_to_integers(form)
    return {">": [row], "<": [negate_row(row)], "=": [row, negate_row(row)]}[relation.rel_op[0]]
