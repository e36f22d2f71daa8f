"""Turns lists of answers and measurements into ``Observations`` on distinct points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from hbtorch.gp.covariance import uses_point_space
from hbtorch.gp.observations import NoiseBlocks, Observations
from hbtorch.gp.operators import RowOperator

# Personal utilities multiply the points by the judges. They are left out where that alone would
# take the factorised matrices past this size.
MAX_PERSONAL_RANK = 4000


class Ranking(NamedTuple):
    """One answer about several items, given as indices.

    Attributes:
        order: Best first.
        rest: Items that all of ``order`` beats, in no order.
    """

    order: Sequence[int]
    rest: Sequence[int] = ()


class Answer(NamedTuple):
    """One answer about ``k`` points, which makes ``k - 1`` rows.

    Attributes:
        items: Indices of points.
        ranked_count: This many of ``items`` are in order and beat the others. 0 means a tie.
        judge: The judge's index.
        is_strong: Whether the preference is a strong one.
        order_sign: 1 if ``items[0]`` was shown first, -1 if it was shown second, 0 if unknown.
    """

    items: tuple[int, ...]
    ranked_count: int
    judge: int = 0
    is_strong: bool = False
    order_sign: int = 0


class Measurement(NamedTuple):
    """The utility of point ``item``, seen through noise of ``variance`` (NaN if unknown)."""

    item: int
    value: float
    variance: float = math.nan


class DataSet(NamedTuple):
    """The evidence about one utility. Its indices refer to ``keys``, which may repeat."""

    keys: Sequence[tuple[float, ...]]
    answers: Sequence[Answer]
    measurements: Sequence[Measurement] = ()
    is_distinct: bool = False  # Whether the keys all differ, and are all mentioned.


def build_observations(
    data_sets: Sequence[DataSet],
    dimension: int,
    device: torch.device,
    judge_count: int = 1,
    is_personal: bool | None = None,
) -> Observations:
    """Make rows of each data set's answers, in order, followed by its measurements.

    Args:
        data_sets: Those with fewer rows or points are padded. All have equally many measurements.
        dimension: The length of a key.
        device: Of the result, whose points are the distinct keys that the data mentions.
        judge_count: Above the highest judge index.
        is_personal: Whether judges have personal utilities. By default they do, if there are
            several and that is affordable.
    """
    merged = [_merge_points(data, False) for data in data_sets]
    if is_personal or (is_personal is None and judge_count > 1):
        personal = [_merge_points(data, True) for data in data_sets]
        row_count = max(sum(len(a.items) - 1 for a in data.answers) for data in data_sets)
        is_personal = is_personal or (
            min(row_count, max(len(data.keys) for data in personal)) <= MAX_PERSONAL_RANK
            or not uses_point_space(row_count, max(len(data.keys) for data in merged))
        )
        merged = personal if is_personal else merged
    # Padding repeats a real point, at which any input transform is defined.
    size, width = max(len(data.keys) for data in merged), dimension + bool(is_personal)
    padding = next((data.keys[0] for data in merged if data.keys), None)
    keys = [[*data.keys, *[padding] * (size - len(data.keys))] for data in merged]
    coordinates = np.array(keys, dtype=float).reshape(len(keys), size, width)
    points = torch.from_numpy(coordinates).to(device)

    tables = [_tabulate_answers(data.answers) for data in merged]
    count, measurement_count = max(map(len, tables)), len(merged[0].measurements)
    table = np.zeros((len(tables), count + measurement_count, 10), dtype=np.int64)
    for entry, rows in zip(table, tables, strict=True):
        entry[: len(rows), :-1] = rows
        entry[len(rows) : count, -1] = 1
    weights = values = variances = None
    if measurement_count:
        measured = np.array([data.measurements for data in merged], dtype=float)
        table[:, count:, :2] = measured[..., :1]
        values, variances = torch.tensor(measured[..., 1:], device=device).unbind(2)
        weights = values.new_tensor([1.0, -1.0]).repeat(*table.shape[:2], 1)
        weights[:, count:, 1] = 0
    columns = np.moveaxis(table, 2, 0)
    is_tie, judges, is_strong, signs, offsets, sizes, better, is_padding = columns[2:]

    def convert(column: ndarray, dtype: torch.dtype) -> Tensor | None:
        return torch.tensor(column, dtype=dtype, device=device) if column.any() else None

    return Observations(
        points[..., :dimension],
        RowOperator(torch.tensor(table[..., :2], device=device), size, weights),
        is_padding=convert(is_padding, torch.bool),
        is_tie=convert(is_tie, torch.bool),
        is_strong=convert(is_strong, torch.bool),
        answer_offsets=convert(offsets, torch.long),
        is_in_ranking=convert(sizes > 1, torch.bool),
        order_signs=convert(signs, torch.float64),
        judges=torch.tensor(judges, device=device) if judge_count > 1 else None,
        judge_count=judge_count,
        noise_blocks=_group_noise(offsets.ravel(), sizes.ravel(), better.ravel(), device),
        point_judges=points[..., -1] if is_personal else None,
        values=values,
        value_variances=variances,
    )


def _merge_points(data: DataSet, is_personal: bool) -> DataSet:
    """The same data on the distinct keys that it mentions, which may gain the judge's index."""
    keys, answers, measurements = data[:3]
    if data.is_distinct and not is_personal:
        return data
    used = {
        (item, answer.judge if is_personal else -1) for answer in answers for item in answer.items
    }
    distinct: dict[tuple[float, ...], int] = {}
    indices = {
        (item, judge): distinct.setdefault(
            (*keys[item], judge) if is_personal else keys[item], len(distinct)
        )
        for item, judge in sorted(used.union((item, -1) for item, *_ in measurements))
    }
    return DataSet(
        list(distinct),
        [
            Answer(
                tuple([indices[item, a.judge if is_personal else -1] for item in a.items]), *a[1:]
            )
            for a in answers
        ],
        [Measurement(indices[item, -1], *rest) for item, *rest in measurements],
    )


def _tabulate_answers(answers: Sequence[Answer]) -> ndarray:
    """One row for each margin: the item at ``offset + 1`` loses to the one at ``better``."""
    rows = []
    for items, ranked_count, judge, is_strong, sign in answers:
        size, is_tie = len(items) - 1, not ranked_count
        if is_tie and items[0] > items[1]:  # The sides of a tie must not matter.
            items, sign = items[::-1], -sign
        for offset in range(size):
            better = min(offset, ranked_count - 1) if ranked_count else 0
            points = items[better], items[offset + 1]
            rows.append((*points, is_tie, judge, is_strong, sign, offset, size, better))
    return np.array(rows, dtype=np.int64).reshape(-1, 9)


def _group_noise(
    offsets: ndarray, sizes: ndarray, better: ndarray, device: torch.device
) -> tuple[NoiseBlocks, ...]:
    blocks = []
    for size in sorted(set(sizes[sizes > 1].tolist())):
        rows = np.flatnonzero((sizes == size) & (offsets == 0))[:, None] + np.arange(size)
        identity = np.eye(size + 1)
        signs = identity[better[rows]] - identity[1:]
        parts = rows, signs @ signs.swapaxes(1, 2) / 2
        blocks.append(NoiseBlocks(*(torch.tensor(part, device=device) for part in parts)))
    return tuple(blocks)
