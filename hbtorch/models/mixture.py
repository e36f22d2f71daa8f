"""BoTorch's Gaussian mixture, which computes only the components that are asked for."""

from __future__ import annotations

from functools import cached_property

import torch
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator, LinearOperator
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

MAX_SAMPLED_COMPONENTS = 128  # Of more components, each Monte Carlo sample takes two.
COMPONENT_STRIDE = 7919  # A prime, so that consecutive samples are far apart in the chains.


class SharedCovarianceMixture(GaussianMixturePosterior):
    """``s`` components with one covariance, and the means ``prior_mean + basis @ weights``.

    If ``s`` is large, a Monte Carlo sampler gets two components in each sample, and other ones in
    the next, so its memory does not grow with ``s``. Averages over its samples are the mixture's.

    Args:
        prior_mean: ``... x q x 1``, in float64 like the next two.
        basis: ``... x q x r``.
        weights: ``batch x r x s``.
        covariance: ``... x q x q``, in the dtype of the results.
    """

    _is_mt = False

    def __init__(
        self, prior_mean: Tensor, basis: Tensor, weights: Tensor, covariance: LinearOperator
    ) -> None:
        self._prior_mean, self._basis, self._weights = prior_mean, basis, weights
        self._covariance = covariance

    def _compute_means(self, weights: Tensor) -> Tensor:
        """``... x q x k`` for ``... x r x k`` weights."""
        shifts = torch.einsum("...qr,...rk->...qk", self._basis, weights)
        return (self._prior_mean + shifts).to(self.dtype)

    @cached_property
    def distribution(self) -> MultivariateNormal:  # type: ignore[override]
        means = self._compute_means(self._weights).mT
        each = self._covariance.unsqueeze(-3)
        if isinstance(each, DenseLinearOperator):
            each = DenseLinearOperator(each.tensor.expand(*means.shape, -1))
        return MultivariateNormal(means, each)

    @property
    def device(self) -> torch.device:
        return self._basis.device

    @property
    def dtype(self) -> torch.dtype:
        return self._covariance.dtype

    @property
    def batch_shape(self) -> torch.Size:
        return self._basis.shape[:-2] + self._weights.shape[-1:]

    @property
    def mixture_mean(self) -> Tensor:
        """``... x q x 1``."""
        return self._compute_means(self._weights.mean(-1, keepdim=True))

    def _compute_deviations(self) -> Tensor:
        """``... x q x k``, whose Gram matrix is the covariance of the components' means."""
        weights = self._weights - self._weights.mean(-1, keepdim=True)
        weights = weights / weights.shape[-1] ** 0.5
        if weights.shape[-2] < min(weights.shape[-1], self._basis.shape[:-1].numel()):
            weights = torch.linalg.qr(weights.mT, mode="r").R.mT
        return torch.einsum("...qr,...rk->...qk", self._basis, weights).to(self.dtype)

    @property
    def mixture_variance(self) -> Tensor:
        """``... x q x 1``."""
        within = self._covariance.diagonal(dim1=-2, dim2=-1).clamp_min(0).unsqueeze(-1)
        return within + self._compute_deviations().square().sum(-1, keepdim=True)

    @property
    def mixture_covariance_matrix(self) -> Tensor:
        """``... x q x q``."""
        deviations = self._compute_deviations()
        return self._covariance.to_dense() + deviations @ deviations.mT

    @property
    def base_sample_shape(self) -> torch.Size:
        """``... x k x q``, for the ``k`` components of one sample."""
        count = self.batch_shape[-1]
        count = count if 1 < count <= MAX_SAMPLED_COMPONENTS else 2
        return torch.Size([*self._basis.shape[:-2], count, self._basis.shape[-2]])

    @property
    def batch_range(self) -> tuple[int, int]:
        return (0, -2)

    def _extended_shape(self, sample_shape: torch.Size = torch.Size()) -> torch.Size:  # noqa: B008
        return torch.Size([*sample_shape, *self.batch_shape, self._basis.shape[-2], 1])

    def _draw_deviations(self, normals: Tensor) -> Tensor:
        root = psd_safe_cholesky(self._covariance.to_dense())
        return torch.einsum("...kj,...ij->...ki", normals, root)

    def _select_weights(self, *shape: int) -> Tensor:
        """``batch x r x shape``, of components that are spread over all ``s``."""
        indices = torch.arange(torch.Size(shape).numel(), device=self.device).view(shape)
        return self._weights[..., indices * COMPONENT_STRIDE % self.batch_shape[-1]]

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        """``sample_shape x ... x k x q x 1``, from standard normals without the last dimension.

        ``LearnedObjective`` knows of no components, and so shares its base samples among them. It
        gets ``sample_shape x ... x q x 1``, with other components for each of its outcome samples.
        """
        count, component_count = sample_shape.numel(), base_samples.shape[-2]
        if base_samples.stride(-2) == 0 and self._basis.ndim > self._weights.ndim:
            base_samples = base_samples[..., :1, :]
            weights = self._select_weights(len(self._basis), count).movedim(-2, 0)
            weights = weights[(slice(None), *[None] * (self._basis.ndim - weights.ndim))]
            means = self._compute_means(weights).movedim(-1, 0).unflatten(0, sample_shape)
            return (means + self._draw_deviations(base_samples).squeeze(-2)).unsqueeze(-1)
        if component_count == self.batch_shape[-1]:
            means = self._compute_means(self._weights).mT
        else:
            means = self._compute_means(self._select_weights(count * component_count))
            means = means.unflatten(-1, (count, component_count)).movedim(-2, 0).mT
            means = means.reshape(base_samples.shape)
        return (means + self._draw_deviations(base_samples)).unsqueeze(-1)

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        """``sample_shape x ... x s x q x 1``. Pooled over ``s``, these follow the skew GP."""
        shape = self._extended_shape(torch.Size([1] if sample_shape is None else sample_shape))
        normals = self.mean.new_empty(shape[:-1]).normal_()
        return self.mean + self._draw_deviations(normals).unsqueeze(-1)

    @property
    def mean(self) -> Tensor:
        """``... x s x q x 1``."""
        return self.distribution.mean.unsqueeze(-1)

    @property
    def variance(self) -> Tensor:
        """``... x s x q x 1``."""
        return self.distribution.variance.unsqueeze(-1)
