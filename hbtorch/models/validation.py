"""Checks the models' arguments. Each error names the argument and the row."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from hbtorch.gp.answers import Ranking


def parse_points(value: Any, name: str) -> Tensor:
    """A private ``batch x n x d`` floating-point copy."""
    if value is None:
        raise ValueError(f"{name} must be n x d, got None. Without data, pass a 0 x d tensor.")
    points = (value if isinstance(value, Tensor) else torch.as_tensor(np.array(value))).detach()
    if points.ndim < 2 or not points.shape[-1] or not points.shape[:-2].numel():
        raise ValueError(f"{name} must be n x d or batch x n x d, got {tuple(points.shape)}.")
    if points.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} must be on the CPU or on CUDA, for float64, got {points.device}.")
    if not points.isfinite().all():
        raise ValueError(f"{name} row {int((~points.isfinite()).nonzero()[0, -2])} is not finite.")
    return points.clone() if points.is_floating_point() else points.double()


def parse_index_rows(value: Any, datapoints: Tensor, name: str) -> Tensor:
    """``batch x m x k`` indices into the ``batch x n x d`` datapoints, on their device."""
    rows = _convert(() if value is None else value, name)
    batch_shape = datapoints.shape[:-2]
    if not rows.size:
        rows = np.empty((*batch_shape, 0, 2))
    if rows.ndim < 2 or rows.shape[-1] < 2 or rows.shape[:-2] not in ((), batch_shape):
        raise ValueError(
            f"{name} must be m x k with k >= 2, after the datapoints' batch shape "
            f"{tuple(batch_shape)}, got {rows.shape}."
        )
    is_padding = (rows == -1).all(-1, keepdims=True) & bool(batch_shape)
    _check_indices(rows, datapoints.shape[-2], name, is_padding)
    indices = torch.tensor(rows.astype(np.int64), device=datapoints.device)
    return indices.expand(*batch_shape, -1, -1)


def parse_rankings(rankings: Sequence[Ranking] | None, size: int) -> tuple[Ranking, ...]:
    """Rankings of plain integers below ``size``."""
    result = []
    for row, ranking in enumerate(() if rankings is None else rankings):
        if not isinstance(ranking, Ranking):
            raise ValueError(f"rankings row {row} must be a hbtorch.Ranking, got {ranking!r}.")
        items = [float(item) for part in ranking for item in part]
        count = len(ranking.order)
        if not count or len(items) < 2:
            raise ValueError(
                f"rankings row {row} needs two items or more, at least one in `order`."
            )
        _check_indices(np.array([items]), size, "rankings", first_row=row)
        result.append(Ranking(tuple(map(int, items[:count])), tuple(map(int, items[count:]))))
    return tuple(result)


def parse_details(
    judges: Any,
    strengths: Any,
    winner_shown_first: Any,
    batch_shape: torch.Size,
    comparison_count: int,
    other_count: int,
) -> tuple[Tensor, tuple[Hashable, ...]]:
    """``DuelData.details`` and ``DuelData.judge_names``."""
    total = comparison_count + other_count

    def expand(values: ndarray, name: str, default: Any) -> ndarray:
        if values.shape[:-1] not in ((), batch_shape) or values.shape[-1:] not in (
            (comparison_count,),
            (total,),
        ):
            others = f", or for each of the {total} answers" if other_count else ""
            raise ValueError(
                f"{name} must have one entry for each of the {comparison_count} comparisons"
                f"{others}, got shape {values.shape}."
            )
        result = np.full((*batch_shape, total), default, dtype=values.dtype)
        result[..., : values.shape[-1]] = values
        return result

    table, names = np.zeros((*batch_shape, total, 3), dtype=np.int64), {}  # type: ignore[var-annotated]
    if judges is not None:
        given = np.array(judges.tolist() if hasattr(judges, "tolist") else judges, dtype=object)
        labels = expand(given, "judges", None).ravel().tolist()
        for label in labels:
            if not isinstance(label, str | int | float | np.integer | None) or label != label:
                raise ValueError(f"judges must hold text, numbers or None, got {label!r}.")
        table[..., 0].flat = [names.setdefault(label, len(names)) for label in labels]
    if strengths is not None:
        values = expand(_convert(strengths, "strengths"), "strengths", 1)
        _raise_if_any(~np.isin(values, (1, 2)), values, "strengths", "must be 1, or 2 if strong")
        table[..., 1] = values == 2
    if winner_shown_first is not None:
        name = "winner_shown_first"
        values = expand(_convert(winner_shown_first, name), name, np.nan)
        is_wrong = ~(np.isin(values, (0, 1)) | np.isnan(values))
        _raise_if_any(is_wrong, values, name, "must be True, False, or None if unknown")
        table[..., 2] = np.nan_to_num(2 * values - 1)
    return torch.from_numpy(table), tuple(names) or (None,)


def parse_measurements(
    X: Any,
    Y: Any,
    variance: Any,
    datapoints: Tensor,
    names: tuple[str, str, str] = ("train_X", "train_Y", "train_Yvar"),
) -> tuple[Tensor, Tensor]:
    """``DuelData.train_X`` and ``DuelData.train_Y``. Errors call the arguments ``names``."""
    batch_shape, dimension = datapoints.shape[:-2], datapoints.shape[-1]
    if X is None and Y is None and variance is None:
        return datapoints[..., :0, :], datapoints.new_empty(*batch_shape, 0, 2, dtype=torch.float64)
    if X is None or Y is None:
        raise ValueError(f"Measurements need both {names[0]} and {names[1]}.")
    X = parse_points(X, names[0]).to(datapoints)
    if X.shape[-1] != dimension or X.shape[:-2] not in ((), batch_shape):
        raise ValueError(
            f"{names[0]} must have the datapoints' {dimension} columns and batch shape "
            f"{tuple(batch_shape)}, got {tuple(X.shape)}."
        )
    columns = np.full((*batch_shape, X.shape[-2], 2), np.nan)
    for index, (given, name) in enumerate(((Y, names[1]), (variance, names[2]))):
        if given is None:
            continue
        values = _convert(given, name)
        values = values[..., 0] if values.shape[-2:] == (X.shape[-2], 1) else values
        if values.shape[-1:] != X.shape[-2:-1] or values.shape[:-1] not in ((), batch_shape):
            raise ValueError(
                f"{name} must be {X.shape[-2]} x 1, like {names[0]}, got {values.shape}."
            )
        _raise_if_any(~np.isfinite(values), values, name, "must be finite")
        _raise_if_any((values < 0) & bool(index), values, name, "must not be negative")
        columns[..., index] = values
    return X.expand(*batch_shape, -1, -1), torch.tensor(columns, device=datapoints.device)


def _convert(value: Any, name: str) -> ndarray:
    try:
        return np.array(
            value.detach().cpu().numpy() if isinstance(value, Tensor) else value, dtype=float
        )
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, in rows that are all of one length.") from None


def _raise_if_any(is_wrong: ndarray, values: ndarray, name: str, rule: str) -> None:
    if is_wrong.any():
        index = tuple(np.argwhere(is_wrong)[0])
        raise ValueError(f"{name} row {index[-1]} {rule}, got {values[index]:g}.")


def _check_indices(
    rows: ndarray, size: int, name: str, is_padding: Any = False, first_row: int = 0
) -> None:
    for is_wrong, problem in (
        (rows != np.round(rows), "holds NaN or a fraction"),
        ((rows < 0) | (rows >= size), f"is negative or out of range for {size} datapoints"),
        (np.diff(np.sort(rows)) == 0, "sets an index against itself"),
    ):
        if (is_wrong := is_wrong & np.logical_not(is_padding)).any():
            *entry, row, _ = np.argwhere(is_wrong)[0].tolist()
            shown = ", ".join(f"{index:g}" for index in rows[*entry, row])
            location = f" of batch entry {tuple(entry)}" if entry else ""
            raise ValueError(f"{name} row {first_row + row}{location}, ({shown}), {problem}.")
