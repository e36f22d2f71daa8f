"""Bounded cells as sums of simplices, or of simplicial cones at their vertices.

A polytope with more facets than vertices is cheaper to triangulate. One with fewer is cheaper as
the sum of its vertices' tangent cones (Brion's theorem), each of which is the sum of the duals of a
triangulation of its normal cone, up to cones that contain a line and so add nothing to an integral.
"""

import random
from itertools import count
from typing import NamedTuple

import numpy as np

from exact_polytope.budget import create_budget_error
from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.integers import (
    Indices,
    Integers,
    multiply_elementwise,
    multiply_transposed,
    solve_systems,
    sum_groups,
    to_integer_array,
    to_objects,
)
lazy from exact_polytope.kernels import triangulation

SIMPLICES_PER_VERTEX = 4
"""A triangulation may have this many times ``max_vertices`` simplices."""

_CONE_COST = 3  # The time to integrate over a cone, relative to a simplex.
_SMALL_SIMPLEX_RATIO = 24  # A triangulation with so many simplices for each vertex is small.


class Simplices(NamedTuple):
    """Simplices in D dimensions.

    Attributes:
        vertices: count x (D + 1), indices of rays.
        weights: count x k, the absolute determinant of the rays times the cell's weights.
    """

    vertices: Indices
    weights: Integers


class NormalCones(NamedTuple):
    """Simplicial cones, each given by a vertex, the D rows that meet there, and signed weights."""

    vertices: Indices
    bases: Indices
    weights: Integers


class TangentCones(NamedTuple):
    """Simplicial cones, under a generic linear form followed by some given affine forms.

    A cone at the ray ``(x, t)`` adds ``weight · t^(D-1) F(c·x / t) / Π(-c·edge)`` to the integral
    of ``f(c·x)``, where F is the D-th antiderivative of f.

    Attributes:
        scales: count, the homogeneous coordinate t of each apex.
        values: count x forms, the forms at the apex's ray.
        edges: count x D x forms, the forms along each edge. The first form is never 0 there.
        weights: count x k.
    """

    scales: Integers
    values: Integers
    edges: Integers
    weights: Integers


def decompose_cells(
    cells: Cells, weights: Integers | None, skip_origin: bool
) -> Simplices | NormalCones:
    """Decompose bounded cells into simplices or cones, whichever is likely to be cheaper.

    Args:
        cells: full-dimensional, bounded cells.
        weights: cells x k integers, or None for one weight of 1.
        skip_origin: whether to omit the cones at the origin, where many duels' boundaries meet.
    """
    if weights is None:
        weights = np.ones((cells.cell_count, 1), dtype=np.int64)
    max_count = SIMPLICES_PER_VERTEX * cells.max_vertices
    row_count = np.bitwise_count(np.bitwise_or.reduceat(cells.incidence, cells.offsets[:-1])).sum()
    has_many_facets = row_count >= len(cells) or not cells.dimension
    # A vertex on two extra facets has several cones, so a small triangulation is cheaper.
    has_extra_facets = np.bitwise_count(cells.incidence).sum(axis=1) > cells.dimension + 1
    is_degenerate = 2 * np.count_nonzero(has_extra_facets) > len(cells)
    if has_many_facets or is_degenerate:
        limit = max_count if has_many_facets else _SMALL_SIMPLEX_RATIO * len(cells)
        if simplices := _triangulate(cells, weights, min(limit, max_count)):
            return simplices
    cones = _find_normal_cones(cells, weights, skip_origin, max_count)
    limit = _CONE_COST * len(cones.vertices) if cones else max_count
    if not has_many_facets and (not cones or limit > _SMALL_SIMPLEX_RATIO * len(cells)):
        simplices = _triangulate(cells, weights, min(limit, max_count))
        if simplices:
            return simplices
    if not cones:
        raise create_budget_error(cells.max_vertices, "vertices")
    return cones


def compute_tangent_cones(
    cells: Cells, pieces: Simplices | NormalCones, forms: list[list[int]]
) -> TangentCones:
    """Evaluate a generic linear form and the affine ``forms`` on the cones of a decomposition."""
    compute = _compute_simplex_cones if isinstance(pieces, Simplices) else _compute_dual_cones
    for attempt in count():
        # Small entries keep the sum short, and larger ones are less often orthogonal to an edge.
        bound = (len(pieces.vertices) + 16) << 4 * attempt + 2
        rng = random.Random(attempt)
        direction = [rng.randint(-bound, bound) for _ in range(cells.dimension)]
        cones = compute(cells, pieces, to_integer_array([[*direction, 0], *forms]))  # type: ignore[arg-type]
        if cones.edges[:, :, 0].all():
            break
    return cones


def _triangulate(cells: Cells, weights: Integers, max_count: int) -> Simplices | None:
    vertices = triangulation.triangulate_cells(
        cells.incidence, cells.offsets, cells.dimension, max_count
    )
    if len(vertices) > max_count:
        return None
    no_targets = np.empty((0, cells.dimension + 1), dtype=np.int64)
    determinants, _ = solve_systems(cells.generators, vertices, no_targets)
    weights = weights[cells.find_cells(vertices[:, 0])]
    return Simplices(vertices, multiply_elementwise(determinants[:, None], weights))


def _find_normal_cones(
    cells: Cells, weights: Integers, skip_origin: bool, max_count: int
) -> NormalCones | None:
    is_selected = cells.generators[:, :-1].any(axis=1) | (not skip_origin)
    bases, vertices = triangulation.triangulate_normal_cones(
        cells.incidence, cells.offsets, is_selected, cells.dimension, max_count
    )
    if len(vertices) > max_count:
        return None
    # The two ends of an edge cancel its factor of the denominator, so they should be added early.
    order = np.lexsort(bases.T[::-1])
    bases, vertices = bases[order], vertices[order]
    cell_indices = cells.find_cells(vertices)
    weights = weights[cell_indices]
    if cells.is_negated is None:
        return NormalCones(vertices, bases, weights)
    # Negating a row negates a cone's term, so the cells around a vertex share one term.
    weights[cells.is_negated[cell_indices[:, None], bases].sum(axis=1) % 2 == 1] *= -1
    (starts,) = np.diff(bases, axis=0, prepend=-1).any(axis=1).nonzero()
    weights = sum_groups(weights, starts)
    is_nonzero = weights.any(axis=1)
    starts = starts[is_nonzero]
    return NormalCones(vertices[starts], bases[starts], weights[is_nonzero])


def _compute_dual_cones(cells: Cells, cones: NormalCones, forms: Integers) -> TangentCones:
    """The edges are the columns of ``|det A| A⁻¹``, for the matrix A of a cone's normals."""
    determinants, edges = solve_systems(cells.rows, cones.bases, forms[:, :-1].copy())
    rays = cells.generators[cones.vertices]
    ratios = to_objects(determinants // rays[:, -1]) ** (cells.dimension - 1)
    values = multiply_transposed(rays, forms)
    return TangentCones(rays[:, -1], values, edges, ratios[:, None] * cones.weights)


def _compute_simplex_cones(cells: Cells, simplices: Simplices, forms: Integers) -> TangentCones:
    """The edges from the ray ``(x, t)`` to the rays ``(x', t')`` are ``x' t - x t'``."""
    size = cells.dimension + 1
    rotations = (np.arange(size)[:, None] + np.arange(size)) % size
    vertices = simplices.vertices[:, rotations].reshape(-1, size)
    values = to_objects(multiply_transposed(cells.generators, forms))[vertices]
    scales = to_objects(cells.generators[:, -1:])[vertices]
    edges = values[:, 1:] * scales[:, :1] - values[:, :1] * scales[:, 1:]
    weights = simplices.weights.repeat(size, axis=0)
    return TangentCones(scales[:, 0, 0], values[:, 0], edges, weights)
