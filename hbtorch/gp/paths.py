"""Whole functions from a posterior, by random features and Matheron's rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hbtorch.distributions.linear_algebra import add_diagonal, compute_psd_root
from hbtorch.gp.covariance import compute_row_covariance
from hbtorch.gp.posterior import ConditionalGP


@dataclass(frozen=True)
class PosteriorFeatures:
    """Features whose inner products estimate a posterior covariance.

    They are the prior's features less what the observations explain, and then their noise.

    Attributes:
        gp: The posterior.
        compute_prior_features: From ``... x b x q x e`` embeddings to ``k`` features.
        correction: ``b x r x (k + r)``, the whitened observations under each feature.
    """

    gp: ConditionalGP
    compute_prior_features: Callable[[Tensor], Tensor]
    correction: Tensor

    @classmethod
    def create(
        cls, gp: ConditionalGP, compute_prior_features: Callable[[Tensor], Tensor]
    ) -> PosteriorFeatures:
        observed = gp.whitening @ gp.operator.apply(compute_prior_features(gp.embedded))
        signal = compute_row_covariance(gp.prior, gp.embedded, gp.operator)
        noise = add_diagonal(-gp.whitening @ signal @ gp.whitening.mT, 1.0)
        return cls(gp, compute_prior_features, torch.cat([observed, compute_psd_root(noise)], 2))

    def compute_features(self, x: Tensor) -> Tensor:
        """``... x b x q x d`` to ``... x b x q x (k + r)``."""
        embedded, _, explained = self.gp.project(x)
        features = torch.constant_pad_nd(
            self.compute_prior_features(embedded), (0, explained.shape[-1])
        )
        return features - explained @ self.correction

    def draw_paths(self, count: int, generator: torch.Generator) -> Paths:
        """``count`` functions for each batch entry of a process with one mean."""
        gp, (batch_size, rank, size) = self.gp, self.correction.shape
        weights = self.correction.new_empty(batch_size, size, count).normal_(generator=generator)
        updates = replace(gp, weights=gp.weights - gp.whitening.mT @ (self.correction @ weights))
        return Paths(updates, self.compute_prior_features, weights[:, : size - rank])


@dataclass(frozen=True)
class Paths:
    """``b x s`` functions: each is a mean of ``updates`` plus a draw from the centred prior."""

    updates: ConditionalGP
    compute_prior_features: Callable[[Tensor], Tensor]
    prior_weights: Tensor

    def select(self, count: int) -> Paths:
        """The first ``count`` functions of each batch entry."""
        updates = replace(self.updates, weights=self.updates.weights[..., :count])
        return replace(self, updates=updates, prior_weights=self.prior_weights[..., :count])

    def evaluate(self, x: Tensor) -> Tensor:
        """All functions at all ``b x q x d`` points, as ``b x q x s``."""
        features = self.compute_prior_features(self.updates.prior.embed(x))
        return torch.baddbmm(self.updates.compute_means(x), features, self.prior_weights)

    def evaluate_each(self, x: Tensor) -> Tensor:
        """Function ``i`` at its own points, from ``b x s x q x d`` to ``b x s x q``."""
        gp, shape = self.updates, x.shape[1:3]
        embedded = gp.prior.embed(x.flatten(1, 2))
        terms = (
            (gp.prior.compute_covariance(embedded, gp.embedded), gp.point_weights),
            (self.compute_prior_features(embedded), self.prior_weights),
        )
        values = sum((a.unflatten(1, shape) * w.mT.unsqueeze(2)).sum(3) for a, w in terms)
        return values + gp.prior.compute_mean(embedded).reshape(x.shape[:3])
