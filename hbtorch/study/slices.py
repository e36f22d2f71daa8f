"""The utility along a slice: a grid in some parameters of a box, through one item."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from scipy.optimize import milp, nnls

from hbtorch.spaces import Box, Categorical, Float, Item, Parameter
from hbtorch.study import DuelOptimizer

TOLERANCE = 1e-9  # As a fraction of a constraint's range over the box.


def get_step(parameter: Parameter) -> float:
    """The spacing of the parameter's coordinates, or 0 if it is continuous."""
    return parameter.step or float(type(parameter) is not Float)


def build_grid(parameter: Parameter, count: int) -> ndarray:
    """Every category, or up to ``count`` coordinates that are evenly spaced on their scale."""
    low, high, step = parameter.low, parameter.high, get_step(parameter)
    last_index = int((high - low) / step + 1e-9) if step else count
    if isinstance(parameter, Categorical) or last_index < count:
        return low + step * np.arange(last_index + 1.0)
    values = (np.geomspace if parameter.log else np.linspace)(low, high, count)
    if step:
        values = low + step * np.rint((values - low) / step).clip(max=last_index)
    return np.unique(values)


def build_slice(space: Box, anchor: Item, columns: list[int], count: int) -> ndarray:
    """The ``n x d`` keys of a grid through ``anchor``, with NaN in the infeasible rows.

    Each of ``columns`` takes the values of ``build_grid``, and the first one varies fastest.
    """
    parameters = [space.parameters[column] for column in columns]
    grids = [build_grid(parameter, count) for parameter in parameters]
    positions = np.array(np.meshgrid(*grids)).reshape(len(columns), -1).T
    X = np.tile(space.key(anchor, check_bounds=False), (len(positions), 1))
    X[:, columns] = positions
    half_widths = [(not get_step(p)) * (p.high - p.low) / count / 2 for p in parameters]
    return _rebalance_slice(space, X, columns, np.array(half_widths))


def estimate_utilities(
    optimizer: DuelOptimizer, keys: ndarray | Sequence[Sequence[float]], reference: Item | None
) -> ndarray:
    """The ``3 x n`` ``mean``, ``lower`` and ``upper`` of ``get_ranking``, in the order of ``keys``.

    Keys may repeat. One with NaN gives NaN.
    """
    space, rows = optimizer.space, np.asarray(keys)
    statistics, is_feasible = np.full((len(rows), 3), np.nan), ~np.isnan(rows).any(1)
    items = [space.item(tuple(row)) for row in rows[is_feasible].tolist()]
    by_key = {
        space.key(entry["item"], check_bounds=False): [entry[n] for n in ("mean", "lower", "upper")]
        for entry in optimizer.get_ranking(items, reference)
    }
    if items:  # An item's key differs from its row if the item is float32.
        statistics[is_feasible] = [by_key[space.key(item, check_bounds=False)] for item in items]
    return statistics.T


def _rebalance_slice(
    space: Box, X: ndarray, plotted_columns: list[int], half_cell_widths: ndarray
) -> ndarray:
    """Move the unplotted parameters of equality constraints to the nearest feasible values.

    Args:
        space: The parameters and constraints.
        X: ``n x d`` coordinates that differ only in ``plotted_columns``.
        plotted_columns: The indices of the parameters that must not move.
        half_cell_widths: One for each plotted column. An equality on those columns alone holds
            on a line, so it accepts every cell that the line crosses.

    Returns:
        ``n x d`` coordinates, with NaN in the rows that no such move makes feasible.
    """
    if not space.constraints:
        return X
    A, lower, upper = _build_constraint_matrix(space)
    low, high, step = np.array([(p.low, p.high, get_step(p)) for p in space.parameters], float).T
    is_equality, span, values = lower == upper, high - low, X.copy()
    movable = A[is_equality].any(0) & (span > 0)
    movable[plotted_columns] = False
    for column in np.flatnonzero(A.any(0)):
        if isinstance(parameter := space.parameters[column], Categorical):
            values[:, column] = np.array(parameter.choices)[X[:, column].astype(int)]
            movable[column] = False
    scale = (np.abs(A) @ span).clip(1e-300)
    is_line = is_equality & ~A[:, movable].any(1)
    slack = TOLERANCE * scale + is_line * (np.abs(A[:, plotted_columns]) @ half_cell_widths)
    fixed_terms = values[:, ~movable] @ A[:, ~movable].T + A[:, movable] @ low[movable]
    # Rows with equal fixed terms, such as a diagonal of a mixture's map, share their solution.
    keys = (fixed_terms / scale).round(12)
    _, first_rows, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)

    # From here on, the variables are the movable parameters' offsets from their lower bounds.
    A, low, span, step = A[:, movable], low[movable], span[movable], step[movable]
    unit, identity = np.where(step > 0, step, span), np.eye(len(span))
    G = np.vstack([A * span / scale[:, None], -A * span / scale[:, None], identity, -identity])
    x, solutions, is_feasible = X[0, movable] - low, [], []
    for terms in fixed_terms[first_rows]:
        row_lower, row_upper = lower - slack - terms, upper + slack - terms
        violations = (row_lower - A @ x) / scale, (A @ x - row_upper) / scale
        h = np.concatenate([*violations, -x / span, x / span - 1]).clip(-2, 2)
        z = (x + span * _solve_least_distance(G, h)) / unit
        if (np.abs(z - z.round())[step > 0] > 1e-4).any():
            z = _round_to_feasible(z, A * unit, row_lower, row_upper, span / unit, step > 0)
        solutions.append(low + (np.where(step > 0, z.round(), z) * unit).clip(0, span))
        is_feasible.append(np.isfinite(z).all() if len(z) else (h <= 0).all())
    result = X.copy()
    result[:, movable] = np.array(solutions)[inverse]
    result[~np.array(is_feasible)[inverse]] = np.nan
    return result


def _build_constraint_matrix(space: Box) -> tuple[ndarray, ndarray, ndarray]:
    """``A``, ``lower`` and ``upper`` of ``lower <= A @ x <= upper``."""
    A = np.zeros((len(space.constraints), len(space.names)))
    for row, constraint in zip(A, space.constraints, strict=True):
        for key, weight in constraint.weights.items():
            row[space.names.index(key) if isinstance(key, str) else key] = weight
    lower = [-np.inf if c.lower is None else c.lower for c in space.constraints]
    upper = [np.inf if c.upper is None else c.upper for c in space.constraints]
    return A, np.array(lower), np.array(upper)


def _solve_least_distance(G: ndarray, h: ndarray) -> ndarray:
    """The shortest ``x`` in [-1, 1]ᵈ with ``G @ x >= h``, or NaN, from the dual problem."""
    E, target = np.vstack([G.T, h]), np.append(np.zeros(G.shape[1]), 1)
    residual = E @ nnls(E, target)[0] - target
    # The last entry is -1 / (1 + |x|²), or 0 if the system is infeasible.
    x = -residual[:-1] / min(residual[-1], -0.5 / len(target))
    return x if (G @ x >= h - 10 * TOLERANCE).all() else x * np.nan


def _round_to_feasible(
    z: ndarray, A: ndarray, lower: ndarray, upper: ndarray, high: ndarray, is_integer: ndarray
) -> ndarray:
    """The integer point of ``[0, high]`` within the constraints nearest ``z`` in L1, or NaN."""
    identity, zeros = np.eye(len(z)), np.zeros(len(z))
    distances = np.block([[identity, identity], [-identity, identity]])
    solution = milp(
        np.append(zeros, zeros + 1),
        constraints=[(np.hstack([A, 0 * A]), lower, upper), (distances, np.append(z, -z), np.inf)],
        bounds=(0, np.append(high, zeros + np.inf)),
        integrality=np.append(is_integer, zeros),
    )
    return solution.x[: len(z)] if solution.success else z * np.nan
