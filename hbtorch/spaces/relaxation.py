"""Solvers for ``lower <= matrix @ x <= upper`` within a box, for ``k x d`` matrices."""

from __future__ import annotations

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Mapping

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy import sparse
from scipy.linalg import block_diag, null_space
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from hbtorch.spaces.parameters import Grid

INFEASIBLE = "The constraints are infeasible: no item within the bounds satisfies them all."
PROPAGATION_ROUNDS = 8
PROJECTION_ROUNDS = 4
MIN_STEPS, STEPS_PER_COLUMN = 200, 10  # Of hit-and-run.
MAX_HELD_INEQUALITIES = 4
MILP_NODE_LIMIT = 2000  # A time limit would make the result depend on the machine.


def find_inexact_rows(matrix: ndarray, grid: Grid) -> ndarray:
    """Return which sums have a rounding error: all except those of integers."""
    return np.where((grid.step > 0) & (grid.scale == 1), matrix % 1, matrix).any(1)


def tighten_bounds(
    matrix: ndarray, lower: ndarray, upper: ndarray, grid: Grid
) -> tuple[ndarray, ndarray]:
    """Return the bounds that interval propagation implies, which give thin regions their scale."""
    rows, limits = np.vstack([matrix, -matrix]), np.append(upper, -lower)
    low, high = grid.low, grid.high
    step = np.where(grid.step > 0, grid.step, 1)
    relative_error = 1e-15 * find_inexact_rows(rows, grid)
    for _ in range(PROPAGATION_ROUNDS):
        minima = np.minimum(rows * low, rows * high)
        slack, rounding = limits - minima.sum(1), relative_error * np.abs(minima).sum(1)
        if (slack < -rounding).any():
            raise ValueError(INFEASIBLE)
        widths = np.full(rows.shape, np.inf)
        slack[slack <= rounding] = 0
        np.divide(slack[:, None], np.abs(rows), out=widths, where=rows != 0)
        widths = np.where(grid.step > 0, np.floor(widths / step + 1e-6) * step, widths)
        low, high = (
            np.maximum(low, high - np.where(rows < 0, widths, np.inf).min(0)),
            np.minimum(high, low + np.where(rows > 0, widths, np.inf).min(0)),
        )
        high = np.maximum(low, high)
    return low, high


def solve_milp(
    costs: ndarray,
    matrix: ndarray,
    lower: ndarray,
    upper: ndarray,
    grid: Grid,
    choices: Mapping[int, ndarray],
) -> ndarray:
    """Return feasible points on ``grid`` of low cost, at most one for each row of ``costs``.

    A column in ``choices`` takes one of the given values, through one binary variable for each.
    """
    blocks, maxima, integrality, origin = [], [], [], grid.low.copy()
    for column, (step, span) in enumerate(zip(grid.step, grid.high - grid.low, strict=True)):
        if column in choices:
            block, maximum, origin[column] = choices[column], 1, 0
        else:
            block, maximum = np.array([step or 1]), round(span / step) if step else span
        blocks.append(block)
        maxima += [maximum] * len(block)
        integrality += [column in choices or step > 0] * len(block)
    expansion, offset = block_diag(*blocks), matrix @ origin
    constraints = [LinearConstraint(matrix @ expansion, lower - offset, upper - offset)]
    if choices:
        constraints.append(
            LinearConstraint(block_diag(*map(np.ones_like, blocks))[[*choices]], 1, 1)
        )
    options = {"node_limit": MILP_NODE_LIMIT, "mip_rel_gap": 0.1}
    points = []
    for cost in costs @ expansion:
        solution = milp(
            cost,
            integrality=integrality,
            bounds=Bounds(0, maxima),
            constraints=constraints,
            options=options,
        ).x
        if solution is not None:
            points.append(origin + expansion @ solution)
    return np.array(points).reshape(-1, len(origin))


class Relaxation:
    """The polytope of the constraints, with every column continuous.

    It computes in the unit cube, so that no unit of measurement outweighs another.

    Args:
        matrix: ``k x d``.
        lower: ``k``, may be infinite.
        upper: ``k``, may be infinite.
        low: ``d``, the lower corner of the box.
        high: ``d``, the upper corner of the box.
        margin: ``k``, the distance that projected points keep from each inequality.

    Attributes:
        is_equality: ``k``, including the inequalities that are tight at every feasible point.
    """

    def __init__(
        self,
        matrix: ndarray,
        lower: ndarray,
        upper: ndarray,
        low: ndarray,
        high: ndarray,
        margin: ndarray,
    ) -> None:
        self._origin, self._span = low, high - low
        offset, matrix = matrix @ low, matrix * self._span
        is_constant = ~matrix.any(1)  # ``tighten_bounds`` has checked these constraints.
        norms = np.where(is_constant, 1, np.abs(matrix).sum(1))
        self._matrix = matrix / norms[:, None]
        self._lower, self._upper = (
            np.where(is_constant, 0, (bound - offset) / norms) for bound in (lower, upper)
        )
        self._center, is_free, self.is_equality = self._find_interior_point()

        # A column that is at a bound in every feasible point becomes a constant.
        sums = self._matrix @ self._center
        self._origin = low + self._span * np.where(is_free, 0, self._center.round())
        offset = self._matrix @ np.where(is_free, 0, self._center.round())
        self._span, self._matrix = self._span * is_free, self._matrix * is_free
        self._center = np.where(is_free, self._center, 0.5)
        is_lower_nearer = np.abs(sums - self._lower) < np.abs(sums - self._upper)
        tight = np.where(is_lower_nearer, self._lower, self._upper)
        margin = np.minimum(margin / norms, (self._upper - self._lower) / 4)
        self._lower = np.where(self.is_equality, tight, self._lower + margin) - offset
        self._upper = np.where(self.is_equality, tight, self._upper - margin) - offset
        self._inverse = np.linalg.pinv(self._matrix[self.is_equality]).T
        self._center = self._project_onto_equalities(self._center)

    def _find_interior_point(self) -> tuple[ndarray, ndarray, ndarray]:
        """Return a relative interior point, which columns vary, and which constraints are tight.

        One linear program (Freund, Roundy and Todd, 1985) scales the polytope by ``s >= 1`` and
        maximises the sum of the slacks, each capped at 1. Only an implicit equality gets slack 0.
        """
        count, dim = self._matrix.shape
        rows = sparse.vstack([sparse.csr_array(self._matrix), sparse.eye_array(dim)])
        limits = np.concatenate([self._upper, np.ones(dim), -self._lower, np.zeros(dim)])
        finite = np.flatnonzero(np.isfinite(limits))
        rows = sparse.vstack([rows, -rows], format="csr")[finite]
        solution = linprog(
            np.append(np.zeros(dim + 1), -np.ones(len(finite))),
            sparse.hstack([rows, -limits[finite, None], sparse.eye_array(len(finite))]),
            np.zeros(len(finite)),
            bounds=[(0, None)] * dim + [(1, None)] + [(0, 1)] * len(finite),
        ).x
        if solution is None:
            raise ValueError(INFEASIBLE)
        has_slack = np.ones(len(limits), dtype=bool)
        has_slack[finite] = solution[dim + 1 :] > 0.5
        has_slack = has_slack.reshape(2, -1).all(0)
        is_free = has_slack[count:] & (self._span > 0)
        return solution[:dim] / solution[dim], is_free, ~has_slack[:count]

    def _normalize_points(self, points: ndarray) -> ndarray:
        return (points - self._origin) / np.where(self._span > 0, self._span, np.inf)

    def _project_onto_equalities(self, unit: ndarray) -> ndarray:
        residuals = self._lower[self.is_equality] - unit @ self._matrix[self.is_equality].T
        return unit + residuals @ self._inverse

    def sample_points(self, count: int, rng: Generator) -> ndarray:
        """Return ``count x d`` nearly uniform points, and center later projections on their mean.

        Each hit-and-run step moves as few columns as the equalities permit, which mixes in a
        number of steps nearly linear in ``d`` on a simplex. It also holds some inequalities
        constant, to move along thin slabs.
        """
        free = np.flatnonzero(self._span)
        inequalities = np.flatnonzero(~self.is_equality)
        matrix = self._matrix[inequalities]
        equalities = np.flatnonzero(self.is_equality)
        # The state has a row for each column and each inequality, and a column for each chain.
        state = np.tile(np.append(self._center, matrix @ self._center)[:, None], count)
        lower = np.append(np.zeros_like(self._span), self._lower[inequalities])[:, None]
        upper = np.append(np.ones_like(self._span), self._upper[inequalities])[:, None]
        for _ in range(max(MIN_STEPS, STEPS_PER_COLUMN * len(free)) if len(free) else 0):
            held_count = rng.integers(min(MAX_HELD_INEQUALITIES, len(inequalities)) + 1)
            held = np.append(equalities, rng.permutation(inequalities)[:held_count])
            columns = rng.permutation(free)[: len(held) + 1]
            basis = null_space(self._matrix[np.ix_(held, columns)], check_finite=False)
            direction = np.zeros_like(self._span)
            direction[columns] = basis @ rng.standard_normal(basis.shape[1])
            direction = np.append(direction, matrix @ direction)
            if len(moved := np.flatnonzero(np.abs(direction) > 1e-13)):
                slopes = direction[moved, None]
                ends = [(bound[moved] - state[moved]) / slopes for bound in (lower, upper)]
                start, stop = np.minimum(*ends).max(0), np.maximum(*ends).min(0)
                state[moved] += slopes * (start + (stop - start) * rng.random(count))
        unit = state[: len(self._span)].T
        self._center = unit.mean(0)
        return self._origin + self._span * unit

    def project_points(self, points: ndarray) -> ndarray:
        """Return feasible points near ``n x d`` points."""
        unit = self._normalize_points(points)
        normals = self._matrix / (self._matrix**2).sum(1, keepdims=True).clip(1e-300)
        for _ in range(PROJECTION_ROUNDS):
            excess = self._compute_excess(unit.clip(0, 1, out=unit))
            unit -= excess @ normals / (excess != 0).sum(1, keepdims=True).clip(1)
            unit = self._project_onto_equalities(unit)

        # The remaining violation ends on the line to the center.
        offset, is_inequality = (unit - self._center) * (self._span > 0), ~self.is_equality
        slopes = np.hstack([offset, offset @ self._matrix[is_inequality].T])
        sums = self._matrix @ self._center
        below = np.append(self._center, (sums - self._lower)[is_inequality])
        above = np.append(1 - self._center, (self._upper - sums)[is_inequality])
        overshoot = (np.abs(slopes) / np.where(slopes > 0, above, below).clip(1e-12)).max(1)
        return self._origin + self._span * (self._center + offset / overshoot.clip(1)[:, None])

    def reduce_violation(self, points: ndarray, is_movable: ndarray) -> ndarray:
        """Return ``n x d`` points with less violation, by changing only ``is_movable`` columns."""
        start, matrix = self._normalize_points(points), self._matrix * is_movable
        normals = matrix / (matrix**2).sum(1, keepdims=True).clip(1e-300)
        inverse, unit = np.linalg.pinv(matrix[self.is_equality]).T, start
        for _ in range(PROJECTION_ROUNDS):
            unit = unit - (self._compute_excess(unit) * ~self.is_equality) @ normals
            unit = np.where(is_movable, unit.clip(0, 1), start)
            unit -= self._compute_excess(unit)[:, self.is_equality] @ inverse
        return np.where(is_movable, self._origin + self._span * unit, points)

    def _compute_excess(self, unit: ndarray) -> ndarray:
        sums = unit @ self._matrix.T
        return sums - sums.clip(self._lower, self._upper)
