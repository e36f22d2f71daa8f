"""The Gaussian process that remains once the margins are known, or approximated by EP."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.linear_algebra import (
    compute_cholesky,
    compute_psd_root,
    invert_triangular,
)
from hbtorch.gp.covariance import compute_cross_covariance, get_chunk_width
from hbtorch.gp.matern import multiply
from hbtorch.gp.operators import PairOperator, RowOperator
from hbtorch.gp.priors import PersonalPrior, Prior, ScaledPrior


class Projection(NamedTuple):
    """Points ``... x b x q x d``, with what their posterior moments share.

    Attributes:
        embedded: ``... x b x q x e``.
        cross_covariance: ``... x b x q x r``, the prior covariance with the observed rows.
        explained: ``... x b x q x r``. The covariance falls by its Gram matrix.
    """

    embedded: Tensor
    cross_covariance: Tensor
    explained: Tensor


class RowPrediction(NamedTuple):
    """The posterior of ``k`` rows that are not observed yet.

    Attributes:
        means: ``b x k x s``.
        covariance: ``b x k x k``, without noise.
        embedded: The rows' points.
        operator: From those points to the rows.
        explained: ``b x k x r``.
    """

    means: Tensor
    covariance: Tensor
    embedded: Tensor
    operator: RowOperator
    explained: Tensor


@dataclass(frozen=True)
class ConditionalGP:
    """``b x s`` Gaussian processes, where the ``s`` of a batch entry share their covariance.

    A batch entry is a study or a setting of the hyperparameters, and ``s`` counts hallucinations.
    With ``c(x)`` the prior covariance of x with the ``r`` observed rows, the means exceed the
    prior's by ``c(x) @ weights``, and the covariance falls by the Gram matrix of
    ``whitening @ c(x)``.

    Attributes:
        prior: Before any observation.
        embedded: ``b x n x e``, the observed points.
        operator: From those points to the rows.
        weights: ``b x r x s``.
        whitening: ``b x r x r``.
    """

    prior: Prior
    embedded: Tensor
    operator: RowOperator
    weights: Tensor
    whitening: Tensor

    @cached_property
    def point_weights(self) -> Tensor:
        """``b x n x s``, the weights of the kernel at the observed points in the means."""
        return self.operator.apply_transpose(self.weights)

    def average_draws(self) -> ConditionalGP:
        """One process with the mean of the ``s`` means."""
        return replace(self, weights=self.weights.mean(2, keepdim=True))

    def project(self, x: Tensor) -> Projection:
        """The shared work for the moments at ``... x b x q x d`` points."""
        embedded = self.prior.embed(x)
        flat = _flatten_batches(embedded)
        cross = compute_cross_covariance(self.prior, self.embedded, self.operator, flat)
        explained = cross.bmm(self.whitening.mT)
        return Projection(embedded, *(_restore_batches(part, x) for part in (cross, explained)))

    def get_means(self, projection: Projection) -> Tensor:
        """``... x b x q x s``."""
        shifts = _flatten_batches(projection.cross_covariance).bmm(self.weights)
        embedded = projection.embedded
        return _restore_batches(shifts, embedded) + self.prior.compute_mean(embedded)

    def get_variance(self, projection: Projection) -> Tensor:
        """``... x b x q``."""
        explained = projection.explained
        return self.prior.compute_variance(projection.embedded) - (explained * explained).sum(-1)

    def get_covariance(self, first: Projection, second: Projection) -> Tensor:
        """``... x b x p x q``."""
        if first is second and first.embedded.shape[-2] == 1:
            return self.get_variance(first).unsqueeze(-1)
        prior_covariance = self.prior.compute_covariance(first.embedded, second.embedded)
        return prior_covariance - multiply(first.explained, second.explained.mT)

    def get_difference_moments(self, pairs: Projection) -> tuple[Tensor, Tensor]:
        """The ``... x b x 1 x s`` means and ``... x b x 1 x 1`` variance of first less second."""
        means, covariance = self.get_means(pairs), self.get_covariance(pairs, pairs)
        return -means.diff(dim=-2), covariance.diff(dim=-1).diff(dim=-2).clamp_min(0)

    def compute_means(self, x: Tensor) -> Tensor:
        """``... x b x q x d`` to ``... x b x q x s``, without the cost of the covariance."""
        means = self._compute_embedded_means(_flatten_batches(self.prior.embed(x)))
        return _restore_batches(means, x)

    def compute_point_means(self) -> Tensor:
        """``b x n x s``, the means at the observed points."""
        return self._compute_embedded_means(self.embedded)

    def _compute_embedded_means(self, embedded: Tensor) -> Tensor:
        if embedded.shape[1] > (width := get_chunk_width(self.embedded)):
            return torch.cat([self._compute_embedded_means(x) for x in embedded.split(width, 1)], 1)
        covariance = self.prior.compute_covariance(self.embedded, embedded)
        return torch.baddbmm(self.prior.compute_mean(embedded), covariance.mT, self.point_weights)

    def draw_values(self, x: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """``b x q x count`` joint draws at ``b x q x d`` points, for a process with one mean."""
        projection = self.project(x)
        root = compute_psd_root(self.get_covariance(projection, projection))
        normals = root.new_empty(*root.shape[:2], count).normal_(generator=generator)
        return torch.baddbmm(self.get_means(projection), root, normals)

    def predict_rows(self, points: Tensor, operator: RowOperator) -> RowPrediction:
        """The posterior of ``operator`` applied to the utilities of ``b x n x d`` points."""
        projection = self.project(points)
        covariance = operator.apply(operator.apply(self.get_covariance(projection, projection)).mT)
        means, explained = map(operator.apply, (self.get_means(projection), projection.explained))
        return RowPrediction(means, covariance, projection.embedded, operator, explained)

    def extend(self, rows: RowPrediction, whitening: Tensor, scores: Tensor) -> ConditionalGP:
        """Condition on ``k`` more rows, by appending to the factorisation.

        Args:
            rows: From ``predict_rows``.
            whitening: ``b x k x k``, the inverse Cholesky factor of their noisy covariance.
            scores: ``b x k x s`` or ``b x k x 1``, ``whitening`` times their residuals.
        """
        count = whitening.shape[1]
        block = torch.cat([-whitening.bmm(rows.explained).bmm(self.whitening), whitening], 2)
        new_whitening = torch.constant_pad_nd(self.whitening, (0, count, 0, count))
        new_whitening[:, -count:] = block
        return ConditionalGP(
            self.prior,
            torch.cat([self.embedded, rows.embedded], 1),
            self.operator.concatenate(rows.operator),
            torch.constant_pad_nd(self.weights, (0, 0, 0, count)) + block.mT.bmm(scores),
            new_whitening,
        )

    def condition_on_rows(
        self,
        points: Tensor,
        operator: RowOperator,
        noise_variance: Tensor,
        scores: Tensor | None = None,
    ) -> ConditionalGP:
        """Condition on noisy values of ``k`` rows.

        Args:
            points: ``b x n x d``.
            operator: From those points to the rows.
            noise_variance: ``b x k`` or ``b x 1``.
            scores: ``b x k x 1`` standardized residuals. None leaves the means as they are, which
                suits observations that are pending.
        """
        rows = self.predict_rows(points, operator)
        noise = noise_variance.expand(rows.covariance.shape[:2]).diag_embed()
        whitening = invert_triangular(compute_cholesky(rows.covariance + noise))
        return self.extend(rows, whitening, 0 * whitening[..., :1] if scores is None else scores)

    def condition_on_pending(self, duels: Tensor, noise_std: Tensor) -> ConditionalGP:
        """As if ``b x k x 2 x d`` duels had been answered without moving the means."""
        operator = PairOperator.create(len(duels), duels.shape[1], duels.device)
        return self.condition_on_rows(
            duels.transpose(1, 2).flatten(1, 2), operator, 2 * noise_std.square()
        )

    def rescale(self, scale: Tensor, shift: Tensor) -> ConditionalGP:
        """The processes times ``scale`` plus ``shift``, which are ``b x 1``."""
        scale, shift = scale.unsqueeze(2), shift.unsqueeze(2)
        prior = ScaledPrior(self.prior, scale.square(), scale, shift)
        return replace(
            self, prior=prior, weights=self.weights / scale, whitening=self.whitening / scale
        )

    def select_judge(self, judge: int | None) -> ConditionalGP:
        """One judge's utility, as a process on plain points.

        Args:
            judge: None gives the shared utility, and an unused index that of a new judge.
        """
        if not isinstance(self.prior, PersonalPrior):
            return self
        base, ratio = self.prior.base, self.prior.variance_ratio
        if judge is None:
            return replace(self, prior=base, embedded=self.embedded[..., :-1])
        operator, row_count = self.operator, self.operator.row_count
        judges = self.embedded[..., -1].gather(1, operator.indices.flatten(1))
        factors = (1 + ratio * (judges == judge).view(len(ratio), row_count, 2)) / (1 + ratio)
        return replace(
            self,
            prior=ScaledPrior(base, 1 + ratio, torch.ones_like(ratio), torch.zeros_like(ratio)),
            embedded=self.embedded[..., :-1],
            operator=RowOperator(
                operator.indices, operator.point_count, operator.get_weights() * factors
            ),
        )


def _flatten_batches(x: Tensor) -> Tensor:
    """``... x b x q x k`` to ``b x (... q) x k``."""
    return x if x.ndim == 3 else x.movedim(-3, 0).flatten(1, -2)


def _restore_batches(flat: Tensor, like: Tensor) -> Tensor:
    """The inverse of ``_flatten_batches(like)``, for any size of the last dimension."""
    if like.ndim == 3:
        return flat
    return flat.unflatten(1, (*like.shape[:-3], like.shape[-2])).movedim(0, -3)
