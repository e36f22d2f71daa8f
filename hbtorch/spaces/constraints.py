"""Linear constraints on a box, in the user's units."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from hbtorch.spaces.parameters import Categorical, Grid, Parameter
from hbtorch.spaces.relaxation import (
    INFEASIBLE,
    Relaxation,
    find_inexact_rows,
    solve_milp,
    tighten_bounds,
)

RESERVOIR_SIZE = 1024
MIN_ROUNDED_ROWS = 16  # If rounding fails and leaves fewer rows, integer programs supply more.
MILP_COUNT = 12
EPSILON = np.finfo(float).eps


@dataclass(frozen=True)
class LinearConstraint:
    """``lower <= sum(weight * value) <= upper``. Equal bounds make an equality.

    Args:
        weights: By parameter name, or by column index for plain bounds. A ``Categorical`` may
            have a weight if all its choices are numbers.
        lower: None for no lower bound.
        upper: None for no upper bound.
    """

    weights: Mapping[str, float] | Mapping[int, float]
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping):
            raise ValueError(f"weights must map parameters to numbers, got {self.weights!r}.")
        object.__setattr__(self, "weights", {key: float(w) for key, w in self.weights.items()})
        for name, missing in (("lower", -math.inf), ("upper", math.inf)):
            bound = getattr(self, name)
            object.__setattr__(self, name, None if bound in (None, missing) else float(bound))
        bounds = [bound for bound in (self.lower, self.upper) if bound is not None]
        values = [*self.weights.values(), *bounds]
        if not (bounds and any(self.weights.values()) and all(map(math.isfinite, values))):
            raise ValueError(f"Expected a bound, a weight other than 0 and finite numbers: {self}.")
        if bounds != sorted(bounds):
            raise ValueError(f"The constraint's lower bound exceeds its upper bound: {self}.")


class Region:
    """The rows of a box that satisfy its constraints.

    The public methods take and return ``n x d`` coordinates. The private ones take the values of
    the constrained columns, where a category is its number and not its index.

    Args:
        constraints: One or more.
        parameters: All ``d`` parameters, by the identifiers that the constraints use.
        margin: The tolerance of an equality, and the distance that rows keep from an inequality,
            as a fraction of the range of the constraint's continuous terms.

    Attributes:
        columns: The indices of the constrained parameters.
        is_single_row: Whether those parameters have only one feasible combination.

    Raises:
        ValueError: A constraint names no numeric parameter, or no row is feasible.
    """

    def __init__(
        self,
        constraints: Sequence[LinearConstraint],
        parameters: Mapping[Any, Parameter],
        margin: float,
    ) -> None:
        matrix = _create_matrix(constraints, parameters)
        self.columns = np.flatnonzero(matrix.any(0))
        constrained = [
            p for p, used in zip(parameters.values(), matrix.any(0), strict=True) if used
        ]
        self._matrix = matrix[:, self.columns]
        self._lower = np.array([-math.inf if c.lower is None else c.lower for c in constraints])
        self._upper = np.array([math.inf if c.upper is None else c.upper for c in constraints])
        self._grid = Grid.from_parameters(constrained)
        self._is_discrete = self._grid.step > 0
        self._choices = {
            column: np.array(parameter.choices, dtype=float)
            for column, parameter in enumerate(constrained)
            if isinstance(parameter, Categorical)
        }
        for column, choices in self._choices.items():
            self._grid.low[column], self._grid.high[column] = choices.min(), choices.max()
            self._grid.step[column] = 0

        system = self._matrix, self._lower, self._upper
        low, high = tighten_bounds(*system, self._grid)
        continuous_range = np.abs(self._matrix) @ ((high - low) * ~self._is_discrete)
        self._relaxation = Relaxation(*system, low, high, margin * continuous_range)
        self._tolerance = np.where(self._relaxation.is_equality, margin, 1e-14) * continuous_range
        is_inexact = find_inexact_rows(self._matrix, self._grid)
        self._rounding = 8 * EPSILON * np.abs(self._matrix) * is_inexact[:, None]
        self._reservoir = self._create_reservoir()
        self.is_single_row = len(self._reservoir) == 1

    def test_rows(self, rows: ndarray) -> ndarray:
        """Return ``n`` booleans: whether each row satisfies every constraint."""
        return self._test_values(self._get_values(rows))

    def repair_rows(self, rows: ndarray) -> ndarray:
        """Return nearby rows on the grid. One with discrete values may still fail ``test_rows``."""
        return self._replace_values(rows, self._repair_values(self._get_values(rows)))

    def sample_rows(self, rows: ndarray, rng: Generator) -> ndarray:
        """Return ``rows``, a sample of the box, with random feasible values in infeasible rows."""
        size = len(self._reservoir)
        draws = self._reservoir[rng.choice(size, len(rows), replace=len(rows) > size)]
        return np.where(self.test_rows(rows)[:, None], rows, self._replace_values(rows, draws))

    def _get_values(self, rows: ndarray) -> ndarray:
        values = rows[:, self.columns]
        for column, choices in self._choices.items():
            values[:, column] = choices[values[:, column].astype(int)]
        return values

    def _replace_values(self, rows: ndarray, values: ndarray) -> ndarray:
        rows = rows.copy()
        rows[:, self.columns] = values
        for column, choices in self._choices.items():
            rows[:, self.columns[column]] = np.abs(values[:, [column]] - choices).argmin(1)
        return rows

    def _round_values(self, values: ndarray) -> ndarray:
        values = self._grid.round_rows(values)
        for column, choices in self._choices.items():
            values[:, column] = choices[np.abs(values[:, [column]] - choices).argmin(1)]
        return values

    def _test_values(self, values: ndarray) -> ndarray:
        sums = values @ self._matrix.T
        tolerance = self._tolerance + np.abs(values) @ self._rounding.T
        return (np.abs(sums - sums.clip(self._lower, self._upper)) <= tolerance).all(1)

    def _repair_values(self, values: ndarray) -> ndarray:
        targets = self._relaxation.project_points(values)
        values = self._round_values(targets)
        if not self._is_discrete.any():
            return values
        pending = np.arange(len(values))
        for _ in range(2 * self._is_discrete.sum() + 1):
            values[pending] = self._adjust_continuous(values[pending])
            pending = pending[~self._test_values(values[pending])]
            if not len(pending):
                break
            adjusted = self._adjust_discrete(values[pending], targets[pending])
            is_changed = (adjusted != values[pending]).any(1)
            values[pending], pending = adjusted, pending[is_changed]
        return values

    def _adjust_continuous(self, values: ndarray) -> ndarray:
        """Let the continuous columns absorb the error from rounding the discrete ones."""
        if self._is_discrete.all():
            return values
        return self._round_values(self._relaxation.reduce_violation(values, ~self._is_discrete))

    def _adjust_discrete(self, values: ndarray, targets: ndarray) -> ndarray:
        """In each row, change the one discrete column that reduces the violation most."""
        norms = np.abs(self._matrix).max(1)
        matrix, lower, upper = self._matrix / norms[:, None], self._lower, self._upper
        sums = values @ self._matrix.T
        excess = (sums - sums.clip(lower, upper)) / norms
        shifts = excess @ matrix / ((excess != 0) @ matrix**2).clip(1e-300)
        # A shift below half a step would round to no change.
        shifts = np.sign(shifts) * np.maximum(np.abs(shifts), self._grid.step)
        candidates = np.where(self._is_discrete, self._round_values(values - shifts), values)
        violations = np.zeros_like(values)
        for index, weights in enumerate(self._matrix):
            moved = sums[:, [index]] + (candidates - values) * weights
            violations += np.abs(moved - moved.clip(lower[index], upper[index])) / norms[index]
        is_best = violations <= violations.min(1, keepdims=True) * (1 + 1e-9)
        is_best &= violations < np.abs(excess).sum(1, keepdims=True) * (1 - 1e-9)
        # Among equally good columns, the one that ends nearest to its unrounded value wins.
        distances = np.abs(candidates - targets) / (self._grid.high - self._grid.low).clip(1e-300)
        chosen = np.where(is_best, distances, np.inf).argmin(1, keepdims=True)
        return np.where(is_best & (np.arange(values.shape[1]) == chosen), candidates, values)

    def _create_reservoir(self) -> ndarray:
        rng = np.random.default_rng(0)
        values = self._repair_values(self._relaxation.sample_points(RESERVOIR_SIZE, rng))
        is_feasible = self._test_values(values)
        values = np.unique(values[is_feasible], axis=0)
        min_count = 2 if is_feasible.all() else MIN_ROUNDED_ROWS
        if len(values) < min_count and self._is_discrete.any():
            costs = rng.standard_normal((MILP_COUNT // 2, len(self.columns)))
            system = self._matrix, self._lower, self._upper, self._grid, self._choices
            solutions = solve_milp(np.vstack([costs, -costs]), *system)
            solutions = self._adjust_continuous(self._round_values(solutions))
            values = np.unique(np.vstack([values, solutions[self._test_values(solutions)]]), axis=0)
        if not len(values):
            raise ValueError(INFEASIBLE)
        return values


def _create_matrix(
    constraints: Sequence[LinearConstraint], parameters: Mapping[Any, Parameter]
) -> ndarray:
    """Return the ``k x d`` weights."""
    columns = {
        name: column
        for column, (name, parameter) in enumerate(parameters.items())
        if all(isinstance(choice, numbers.Real) for choice in getattr(parameter, "choices", ()))
    }
    matrix = np.zeros((len(constraints), len(parameters)))
    for row, constraint in zip(matrix, constraints, strict=True):
        for name, weight in constraint.weights.items():
            if name not in columns:
                raise ValueError(
                    f"A constraint weighs {name!r}, but only {list(columns)} are numeric."
                )
            row[columns[name]] = weight
    return matrix
