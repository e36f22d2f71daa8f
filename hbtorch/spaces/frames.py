"""Converts a pandas data frame to the arguments of a pool, without importing pandas."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray


class PoolTable(NamedTuple):
    """The arguments of ``Pool``."""

    choices: ndarray
    labels: list[str] | None
    names: list[str]
    categories: dict[str, list[str]]


def is_pandas_object(value: Any, ndim: int) -> bool:
    """Whether ``value`` is a series, for ``ndim=1``, or a data frame, for ``ndim=2``."""
    return hasattr(value, "iloc") and value.ndim == ndim


def convert_labels(labels: list[str]) -> PoolTable:
    """Return a pool without features: each item is its own category."""
    if len(set(labels)) < len(labels):
        duplicate = Counter(labels).most_common(1)[0][0]
        raise ValueError(f"choices must be distinct labels, got {duplicate!r} more than once.")
    return PoolTable(np.arange(len(labels))[:, None], labels, ["item"], {"item": labels})


def convert_frame(frame: Any) -> PoolTable:
    """Return the pool of a data frame.

    The labels are a named or text index, or else the first text column without duplicates, or
    else an index other than 0, 1, 2 and so on. Every other text column is categorical.

    Raises:
        ValueError: A cell is missing, or two columns have the same name.
    """
    frame = frame.infer_objects().rename(columns=str)
    if not frame.columns.is_unique:
        raise ValueError(f"choices must have distinct column names, got {list(frame.columns)}.")
    for row, column in np.argwhere(frame.isna().to_numpy())[:1]:
        raise ValueError(
            f"choices has no value in row {frame.index[row]}, column {frame.columns[column]!r}."
        )
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufmM"]
    index = [str(label) for label in frame.index]
    labels = None if index == [str(row) for row in range(len(frame))] else index
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        for name in [name for name in texts if frame[name].astype(str).is_unique][:1]:
            labels = frame.pop(name).astype(str).tolist()
    if frame.columns.empty:
        return convert_labels(labels or index)
    categories, columns = {}, []
    for name, column in frame.items():
        if name in texts:
            column, distinct = column.astype(str).factorize()
            categories[name] = list(distinct)
        elif column.dtype.kind in "mM":
            column = column.map(convert_cell)
        columns.append(np.asarray(column, dtype=float))
    return PoolTable(np.stack(columns, 1), labels, list(frame.columns), categories)


def convert_cell(cell: Any) -> float:
    """Return a cell as a number. Times and durations are in seconds."""
    if hasattr(cell, "timestamp"):
        return cell.timestamp()
    return cell.total_seconds() if hasattr(cell, "total_seconds") else float(cell)
