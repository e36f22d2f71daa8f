"""Gaussian process priors with fixed hyperparameters, and wrappers around them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class Prior(Protocol):
    """``b`` Gaussian processes. Points are ``... x b x q x d``.

    They are embedded first, so that work on each point is shared by all its covariances.
    """

    def embed(self, x: Tensor) -> Tensor:
        """``... x b x q x d`` to ``... x b x q x e``."""

    def compute_mean(self, embedded: Tensor) -> Tensor:
        """``... x b x q x e`` to ``... x b x q x 1``."""

    def compute_variance(self, embedded: Tensor) -> Tensor:
        """``... x b x q x e`` to ``... x b x q``."""

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        """``... x b x p x e`` and ``... x b x q x e`` to ``... x b x p x q``."""


@dataclass(frozen=True)
class ScaledPrior:
    """``base`` with its deviations from the mean stretched, and the mean mapped affinely.

    Attributes:
        base: The prior to transform.
        variance_scale: ``b x 1 x 1``, the factor on covariances.
        mean_scale: ``b x 1 x 1``, the factor on the mean.
        mean_shift: ``b x 1 x 1``, added to the scaled mean.
    """

    base: Prior
    variance_scale: Tensor
    mean_scale: Tensor
    mean_shift: Tensor

    def embed(self, x: Tensor) -> Tensor:
        return self.base.embed(x)

    def compute_mean(self, embedded: Tensor) -> Tensor:
        return torch.addcmul(self.mean_shift, self.mean_scale, self.base.compute_mean(embedded))

    def compute_variance(self, embedded: Tensor) -> Tensor:
        return self.variance_scale[..., 0] * self.base.compute_variance(embedded)

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        return self.variance_scale * self.base.compute_covariance(first, second)


@dataclass(frozen=True)
class PersonalPrior:
    """A shared utility plus an independent deviation for each judge, with the same kernel.

    A point's last coordinate is its judge's index, or -1 for the shared utility alone.

    Attributes:
        base: The shared utility's prior.
        variance_ratio: ``b x 1 x 1``, a deviation's variance over the shared utility's.
    """

    base: Prior
    variance_ratio: Tensor

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat([self.base.embed(x[..., :-1]), x[..., -1:]], -1)

    def compute_mean(self, embedded: Tensor) -> Tensor:
        return self.base.compute_mean(embedded[..., :-1])

    def compute_variance(self, embedded: Tensor) -> Tensor:
        factor = 1 + self.variance_ratio[..., 0] * (embedded[..., -1] >= 0)
        return factor * self.base.compute_variance(embedded[..., :-1])

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        is_same = (first[..., -1:] == second[..., -1:].mT) & (first[..., -1:] >= 0)
        shared = self.base.compute_covariance(first[..., :-1], second[..., :-1])
        return shared * (1 + self.variance_ratio * is_same)
