"""Named hyperparameters, their prior, and the one map between them and a flat vector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Unconstrained values by name, each ``b x size``.
type Values = Mapping[str, Tensor]


class Hyperparameter(NamedTuple):
    """A vector of unconstrained numbers, with a normal or Student's t prior.

    Attributes:
        name: Its key in ``Values``.
        mean: Of the prior: one number, or one for each element.
        std: Of each element's own deviation from ``mean``. Infinity is a flat prior.
        lower: A bound for the fit, like ``mean``. Equal bounds fix an element.
        upper: The other bound.
        size: The number of elements.
        shared_std: Of a deviation that all the elements share.
        degrees_of_freedom: Of the prior. The default is a normal distribution in effect.
        information: Roughly the Fisher information of one observation about a shift of all the
            elements. It only scales the fit's steps.
    """

    name: str
    mean: float | tuple[float, ...]
    std: float
    lower: float | tuple[float, ...] = -math.inf
    upper: float | tuple[float, ...] = math.inf
    size: int = 1
    shared_std: float = 0.0
    degrees_of_freedom: float = 1e9
    information: float = 0.1


class Hyperprior:
    """The joint prior of some hyperparameters, as a function of ``b x p`` vectors.

    Attributes:
        hyperparameters: In the vector's order.
        mean: ``p``.
        lower: ``p``.
        upper: ``p``.
        scale: ``p``, each element's prior standard deviation, or 1 under a flat prior.
    """

    def __init__(self, hyperparameters: Sequence[Hyperparameter], device: torch.device) -> None:
        self.hyperparameters = tuple(hyperparameters)
        self._sizes = [h.size for h in hyperparameters]

        def collect(field: str) -> Tensor:
            parts = [np.broadcast_to(getattr(h, field), h.size) for h in hyperparameters]
            return torch.tensor(np.concatenate(parts), dtype=torch.float64, device=device)

        self.mean, self.lower, self.upper = map(collect, ("mean", "lower", "upper"))
        std, shared_std, size = map(collect, ("std", "shared_std", "size"))
        self._is_free = self.lower < self.upper
        self._inverse_std = self._is_free / std
        self._degrees_of_freedom = collect("degrees_of_freedom")
        self._information = collect("information") / size
        std = std.nan_to_num(posinf=1.0)
        self.scale, self._own_precision = std.hypot(shared_std), std**-2

        # A shared deviation adds a matrix of ones to a group's covariance. That changes its
        # precision, and its symmetric whitening matrix, by one outer product each.
        is_shared = np.array([h.shared_std > 0 for h in hyperparameters])
        groups = std.new_tensor(np.eye(len(is_shared))[:, is_shared].repeat(self._sizes, 0))
        ratio = std / (std.square() + size * shared_std.square()).sqrt()
        self._whitening_factor = groups * ((1 - ratio) / size).sqrt()[:, None]
        self._precision_factor = groups * (((1 - ratio.square()) / size).sqrt() / std)[:, None]

    def flatten(self, values: Values, batch_size: int) -> Tensor:
        """A ``b x p`` vector within the bounds. Absent values or elements take the prior's mean."""
        vector = self.mean.repeat(batch_size, 1)
        for name, part in self.unflatten(vector).items():
            if name in values:
                size = min(part.shape[1], values[name].shape[1])
                part[:, :size] = values[name][:, :size]
        return self.clamp(vector)

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """The named ``b x size`` views of a ``b x p`` vector."""
        parts = vector.split_with_sizes(self._sizes, 1)
        return {h.name: part for h, part in zip(self.hyperparameters, parts, strict=True)}

    def clamp(self, vector: Tensor) -> Tensor:
        return vector.clamp(self.lower, self.upper)

    def compute_log_prob(self, vector: Tensor) -> Tensor:
        """The ``b`` log densities of ``b x p`` vectors, up to a constant."""
        scores, factor = (vector - self.mean) * self._inverse_std, self._whitening_factor
        scores = torch.addmm(scores, scores @ factor, factor.T, alpha=-1)
        degrees = self._degrees_of_freedom
        return (scores.square() / degrees).log1p() @ ((degrees + 1) / -2)

    def _invert_diagonal(self, row_count: Tensor | int) -> Tensor:
        """The inverse of the approximate posterior precision, without its shared terms."""
        return (self._own_precision + self._information * row_count).reciprocal()

    def precondition(self, gradient: Tensor, row_count: Tensor | int) -> Tensor:
        """An approximate Newton step for a ``b x p`` gradient, after ``row_count`` observations."""
        inverse = self._invert_diagonal(row_count)
        step, factor = gradient * inverse, self._precision_factor
        return step + inverse * ((step @ factor / (1 - inverse @ factor.square())) @ factor.T)

    def draw_steps(self, count: int, row_count: Tensor | int, generator: torch.Generator) -> Tensor:
        """``count x p`` normal draws whose covariance is the matrix of ``precondition``."""
        inverse = self._invert_diagonal(row_count)
        factor = self._precision_factor
        normals = factor.new_empty(count, sum(factor.shape)).normal_(generator=generator)
        own, shared = normals.split(list(factor.shape), 1)
        shared = shared * (1 - inverse @ factor.square()).rsqrt()
        return inverse.sqrt() * own + inverse * (shared @ factor.T)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def get_hyperprior(hyperparameters: tuple[Hyperparameter, ...], device: torch.device) -> Hyperprior:
    """A cached ``Hyperprior``, because a study needs the same one for every duel."""
    return Hyperprior(hyperparameters, device)
