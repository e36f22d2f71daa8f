"""From the user's coordinates to the kernel's features, which lie in the unit cube."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy.special import ndtr, ndtri

from hbtorch.spaces.parameters import Categorical, Parameter

MAX_FEATURES = 4096
MAX_SEGMENTS = 32
# A column is warped if its range over its interquartile range exceeds a Gaussian's by this factor.
MAX_TAIL_RATIO = 1.4


class Warp(NamedTuple):
    """Increasing piecewise linear maps of ``w`` features. The outer segments extrapolate.

    Attributes:
        features: ``w`` feature indices.
        segments: ``s x 3 x w``, each segment's first coordinate, its output there, and its slope.
    """

    features: ndarray
    segments: ndarray


def fit_segments(values: ndarray) -> ndarray | None:
    """Map a column with outliers or heavy tails to its normal scores, scaled to [0, 1].

    Only distinct values count, so that binary and sparse columns have no outliers.

    Returns:
        ``MAX_SEGMENTS x 3``, as in ``Warp``, or None if an affine map suits the column.
    """
    values = np.unique(values)
    if (count := len(values)) < 4:
        return None
    max_score = -ndtri(0.5 / count)
    quartiles = np.interp([0.25 * count - 0.5, 0.75 * count - 0.5], np.arange(count), values)
    if np.ptp(values) <= MAX_TAIL_RATIO * max_score / ndtri(0.75) * np.ptp(quartiles):
        return None
    levels = ndtr(np.linspace(-max_score, max_score, MAX_SEGMENTS + 1))
    ranks = np.unique(np.rint(levels * count - 0.5).astype(int))
    inputs = values[ranks]
    outputs = 0.5 + ndtri((ranks + 0.5) / count) / (2 * max_score)
    segments = np.stack([inputs[:-1], outputs[:-1], np.diff(outputs) / np.diff(inputs)], 1)
    return np.pad(segments, ((0, MAX_SEGMENTS - len(segments)), (0, 0)), mode="edge")


class Encoding:
    """Scales each number to [0, 1], and spreads each category over indicator features.

    Two categories lie as far apart as the two ends of a range.

    Args:
        parameters: ``d`` parameters.
        rows: A pool's ``n x d`` coordinates, to warp the columns with outliers or heavy tails.

    Attributes:
        warp: Replaces the affine map of those columns. None if there are none.
        source: For each feature, the index of its parameter.
        category: For each feature, the coordinate that it indicates, or -1 for a number.
    """

    def __init__(self, parameters: Sequence[Parameter], rows: ndarray | None = None) -> None:
        columns = []
        for index, parameter in enumerate(parameters):
            if isinstance(parameter, Categorical):
                columns += [(index, c, False, 0.0, math.sqrt(2)) for c in range(parameter.high + 1)]
            else:
                scale = math.log if parameter.log else float
                low, high = scale(parameter.low), scale(parameter.high)
                columns.append((index, -1, bool(parameter.log), low, high - low or 1.0))
        if len(columns) > MAX_FEATURES:
            raise ValueError(
                f"The limit is {MAX_FEATURES:,} numbers plus categories, got {len(columns):,}."
            )
        self.source, self.category, self.logged, self.offset, self.span = map(
            np.array, zip(*columns, strict=True)
        )
        self.only_scales = not (self.logged.any() or (self.category >= 0).any())
        self.warp = None if rows is None else self._fit_warp(rows)

    def _fit_warp(self, rows: ndarray) -> Warp | None:
        fitted = {
            feature: segments
            for feature in np.flatnonzero(self.category < 0)
            if (segments := fit_segments(rows[:, self.source[feature]])) is not None
        }
        return Warp(np.array([*fitted]), np.stack([*fitted.values()], -1)) if fitted else None

    def transform(self, X: Any) -> Any:
        """``... x parameters`` to ``... x features``, for a tensor or an array.

        Any further columns of a tensor pass through.
        """
        if X.shape[-1] > (size := self.source[-1] + 1):
            return torch.cat([self.transform(X[..., :size]), X[..., size:]], -1)
        xp: Any = torch if isinstance(X, torch.Tensor) else np

        def like_x(array: ndarray) -> Any:
            return xp.asarray(array, device=X.device)

        if not self.only_scales:
            X, logged, category = (
                X[..., like_x(self.source)],
                *map(like_x, (self.logged, self.category)),
            )
            X = xp.where(logged, xp.log(xp.where(logged, X, 1.0)), X)
            X = xp.where(category >= 0, xp.round(X) == category, X)
        features = (X - like_x(self.offset)) / like_x(self.span)
        if self.warp is not None:
            indices, segments = map(like_x, self.warp)
            inputs, (start, output, slope) = X[..., indices], segments[0]
            warped = output + slope * (inputs - start)
            for start, output, slope in segments[1:]:
                warped = xp.where(inputs >= start, output + slope * (inputs - start), warped)
            features[..., indices] = warped
        return features

    def decode_numbers(self, features: ndarray) -> ndarray:
        """The coordinates of the numeric parameters, from ``n x features``."""
        numeric = self.category < 0
        values = (features * self.span + self.offset)[:, numeric]
        return np.exp(values, out=values, where=self.logged[numeric])
