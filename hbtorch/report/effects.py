"""How the utility depends on each parameter."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from hbtorch.spaces import Box, Categorical, Parameter, Pool
from hbtorch.study import DuelOptimizer
from hbtorch.study.slices import build_slice, estimate_utilities

MAX_SLICE_POINTS, MIN_SLICE_POINTS, MAX_SLICE_COORDINATES = 41, 3, 200_000
BIN_COUNT = 5


class Effect(NamedTuple):
    """The utility at ``n`` values of one parameter, less that of the recommendation.

    Attributes:
        name: The parameter's name.
        labels: The ``n`` values as text.
        statistics: The ``3 x n`` means, lower ends and upper ends.
        positions: For a curve, the ``n`` values from 0 to 1 along its axis. Otherwise None.
    """

    name: str
    labels: list[str]
    statistics: ndarray
    positions: ndarray | None = None

    @property
    def size(self) -> float:
        """The range of the means."""
        return float(np.ptp(self.statistics[0]))


def compute_slice_effects(optimizer: DuelOptimizer, space: Box) -> list[Effect]:
    """The feasible part of each parameter's slice through the recommendation."""
    dimension, best = len(space.names), optimizer.best()
    count = min(max(MAX_SLICE_COORDINATES // dimension**2, MIN_SLICE_POINTS), MAX_SLICE_POINTS)
    slices = [build_slice(space, best, [column], count) for column in range(dimension)]
    slices = [keys[~np.isnan(keys).any(1)] for keys in slices]
    ends = np.cumsum([len(keys) for keys in slices])[:-1]
    statistics = np.hsplit(estimate_utilities(optimizer, np.vstack(slices), best), ends)
    effects = []
    for column, (name, parameter) in enumerate(zip(space.names, space.parameters, strict=True)):
        if len(values := slices[column][:, column]) > 1:
            x = np.log(values) if parameter.log else values
            is_curve = len(values) > BIN_COUNT and not isinstance(parameter, Categorical)
            # Enough digits to tell the values of a narrow range apart.
            digit_count = 3 + int(np.log10(np.abs(values).max() / np.diff(values).max() + 1))
            labels = [
                _format_value(parameter, x, 12 if parameter.step else digit_count) for x in values
            ]
            positions = (x - x[0]) / np.ptp(x) if is_curve else None
            effects.append(Effect(name, labels, statistics[column], positions))
    return effects


def compute_pool_effects(pool: Pool, ranking: list[dict[str, Any]]) -> list[Effect]:
    """The average and the 5th and 95th percentiles of the items' means, by bin of each column."""
    if not pool.has_features:
        return []
    ranking = ranking[::-1]  # Ascending, so that each bin's means are sorted.
    items, means = (np.array([entry[name] for entry in ranking]) for name in ("item", "mean"))
    effects = []
    for name, parameter, column in _iterate_columns(pool):
        values, edges = column[items], np.unique(column)
        if len(edges) > BIN_COUNT and not isinstance(parameter, Categorical):
            edges = edges[np.arange(BIN_COUNT) * len(edges) // BIN_COUNT]
        bins, labels, statistics = edges.searchsorted(values, "right") - 1, [], []
        for index, edge in enumerate(edges):
            members, ends = means[bins == index], (edge, values[bins == index].max())
            labels.append(" to ".join(dict.fromkeys(_format_value(parameter, x, 6) for x in ends)))
            margin = len(members) // 20
            statistics.append([members.mean(), members[margin], members[-1 - margin]])
        if len(labels) > 1:
            effects.append(Effect(name, labels, np.array(statistics).T))
    return effects


def _iterate_columns(pool: Pool) -> Iterator[tuple[str, Parameter, ndarray]]:
    """Each column's name, parameter and values. A CSV file's ``name=category`` indicators merge."""
    groups = defaultdict(list)
    for index, name in enumerate(pool.names):
        groups[name.partition("=")[0]].append(index)
    for prefix, indices in groups.items():
        block, names = pool.choices[:, indices], [pool.names[index] for index in indices]
        is_named = len(set(names) - {prefix}) == len(names)
        if is_named and np.isin(block, (0, 1)).all() and block.sum(1).max() == 1:
            choices = [name.partition("=")[2] for name in names]
            column = np.column_stack([block, 1 - block.sum(1)]).argmax(1)
            yield prefix, Categorical([*choices, f"not {' or '.join(choices)}"]), column
        else:
            yield from ((pool.names[i], pool.parameters[i], pool.choices[:, i]) for i in indices)


def _format_value(parameter: Parameter, coordinate: float, digit_count: int) -> str:
    value = parameter.value(coordinate)
    if isinstance(parameter, Categorical) or not isinstance(value, float):
        return str(value)
    return f"{float(f'{value:.{digit_count}g}'):.15g}"  # 12000, not 1.2e+04.
