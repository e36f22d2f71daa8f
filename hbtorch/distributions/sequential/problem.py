"""A centred Gaussian between bounds, and the order in which to draw its coordinates."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.likelihoods import IntervalLikelihood
from hbtorch.distributions.mcmc.target import INFINITY

MIN_PIVOT = 1e-12  # A row whose conditional variance is below this depends on the earlier rows.


class Basis(NamedTuple):
    """The linearly independent bounded rows, in the order of drawing.

    Attributes:
        indices: ``b x r`` row indices.
        is_used: ``b x r``. False marks padding: an independent coordinate without bounds.
    """

    indices: Tensor
    is_used: Tensor

    def gather(self, values: Tensor, padding: float = 0.0) -> Tensor:
        """Map ``b x k`` values of the rows to ``b x r``."""
        return values.gather(1, self.indices).where(self.is_used, padding)

    def scatter(self, values: Tensor, row_count: int) -> Tensor:
        """Map ``b x r`` values to ``b x row_count``, with zero for the other rows."""
        zeros = values.new_zeros(len(values), row_count)
        return zeros.scatter_add(1, self.indices, values.where(self.is_used, 0))

    def gather_rows(self, matrix: Tensor) -> Tensor:
        """Map ``b x k x n`` to ``b x r x n``, with zero for the padding."""
        return matrix.take_along_dim(self.indices[..., None], 1) * self.is_used[..., None]


class Problem(NamedTuple):
    """``N(0, correlation)`` between ``lower`` and ``upper``.

    Attributes:
        correlation: ``b x k x k``, may be singular. Rows without bounds may hold anything finite.
        lower: ``b x k``, may be infinite.
        upper: ``b x k``, may be infinite.
    """

    correlation: Tensor
    lower: Tensor
    upper: Tensor

    @property
    def is_bounded(self) -> Tensor:
        return (self.lower > -INFINITY) | (self.upper < INFINITY)

    def get_natural_basis(self) -> Basis:
        """Return the rows in their given order, assuming that they are independent."""
        indices = torch.arange(self.lower.shape[1], device=self.lower.device)
        return Basis(indices.expand_as(self.lower), self.is_bounded)

    @torch.no_grad()
    def choose_basis(self, rank: int) -> Basis:
        """Pivot a Cholesky factorisation of up to ``rank`` steps on the least probable interval.

        Earlier coordinates stand at their truncated means, as in Genz and Bretz's heuristic.
        """
        correlation, lower, upper = self
        likelihood = create_likelihood(lower, upper)
        columns = lower.new_zeros(len(lower), rank, lower.shape[1])
        mean, variance = torch.zeros_like(lower), self.is_bounded.to(lower)
        indices, is_used = [], []
        for step in range(rank):
            std = variance.clamp_min(MIN_PIVOT).sqrt()
            moments = likelihood.compute_moments(mean, std)
            is_free = variance > MIN_PIVOT
            index = moments.log_mass.nan_to_num(0).where(is_free, 1).argmin(1, keepdim=True)
            indices.append(index)
            is_used.append(is_free.gather(1, index))
            earlier = columns[:, :step].take_along_dim(index[:, None], 2).mT @ columns[:, :step]
            column = (correlation.take_along_dim(index[:, None], 1) - earlier)[:, 0]
            columns[:, step] = column = column * (is_used[-1] / std.gather(1, index))
            mean = torch.addcmul(mean, column, moments.mean.gather(1, index))
            variance = (variance - column.square()).scatter_(1, index, 0)
        return Basis(torch.cat(indices, 1), torch.cat(is_used, 1))

    def factorize(self, basis: Basis) -> Tensor:
        """Return the ``b x r x r`` Cholesky factor of ``basis``, with NaN if it is dependent."""
        block = basis.gather_rows(basis.gather_rows(self.correlation).mT)
        return factorize_if_regular(block + (~basis.is_used).diag_embed())

    def find_dependent_rows(self, basis: Basis) -> Tensor:
        """Return ``b x k``: whether a row has bounds but is not in ``basis``."""
        return self.is_bounded & (basis.scatter(basis.is_used.long(), self.lower.shape[1]) == 0)


def factorize_if_regular(matrix: Tensor) -> Tensor:
    """Return differentiable ``b x r x r`` Cholesky factors, with NaN where a pivot vanishes."""
    root, failure = torch.linalg.cholesky_ex(matrix)
    is_regular = (failure == 0) & (root.diagonal(dim1=1, dim2=2).square() > MIN_PIVOT / 2).all(1)
    return root.where(is_regular[:, None, None], torch.nan)


def create_likelihood(lower: Tensor, upper: Tensor) -> IntervalLikelihood:
    """Return the intervals' indicator, in its cheaper one-sided form if possible."""
    return IntervalLikelihood(lower, upper if (upper < INFINITY).any() else None)
