"""Expectation propagation (EP) for a batch of Gaussians under factorised likelihoods.

EP replaces each coordinate's likelihood by a site: a noisy Gaussian observation of that coordinate.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.likelihoods import Likelihood, TiltedMoments
from hbtorch.distributions.linear_algebra import Covariance, Factorization

MAX_ITERATIONS = 300
# A site's precision relative to its cavity's. Without a floor, rounding would swamp the cavity.
MIN_RELATIVE_PRECISION = 1e-7
INITIAL_STEP, MIN_STEP = 0.8, 0.02
UNDAMPED_ITERATIONS = 30  # After these, the largest step shrinks, which ends limit cycles.


class Sites(NamedTuple):
    """``b x m`` natural parameters, for the coordinates less their prior means.

    Zeros stand for a site that is not initialised.
    """

    precision: Tensor
    natural_mean: Tensor

    def resize(self, size: int) -> Sites:
        """Drop the last sites, or append uninitialised ones, so that there are ``size``."""
        padding = (0, size - self.precision.shape[1])
        return Sites(*(torch.constant_pad_nd(part, padding) for part in self))


@dataclass(frozen=True)
class EPResult[F: Factorization]:
    """EP's approximation. Its tensors are ``b x m`` unless noted, and NaN for a failed entry.

    Attributes:
        mean: The prior means.
        variance: The prior variances.
        likelihood: What the sites stand for.
        sites: The sites.
        site_variance: The noise of each site.
        site_mean: What each site observes.
        factorization: Of C, the prior covariance plus the sites' variances.
        alpha: ``C⁻¹ site_mean``. The posterior mean exceeds the prior's by ``Σ alpha``.
        tolerance: Of ``is_converged``.
    """

    mean: Tensor
    variance: Tensor
    likelihood: Likelihood
    sites: Sites
    site_variance: Tensor
    site_mean: Tensor
    factorization: F
    alpha: Tensor
    tolerance: float

    @cached_property
    def cavity_variance(self) -> Tensor:
        """Each coordinate's variance without its own site."""
        variance = self.factorization.inverse_diagonal.reciprocal() - self.site_variance
        return variance.clamp_(1e-14 * self.site_variance, self.variance)

    @cached_property
    def cavity_std(self) -> Tensor:
        return self.cavity_variance.sqrt()

    @cached_property
    def total_variance(self) -> Tensor:
        """Of each site's observation, given the other sites."""
        return self.cavity_variance + self.site_variance

    @cached_property
    def cavity_mean(self) -> Tensor:
        """Each coordinate's mean without its own site, less its prior mean."""
        return torch.addcmul(self.site_mean, self.alpha, self.total_variance, value=-1)

    @cached_property
    def tilted(self) -> TiltedMoments:
        """Of each cavity times its likelihood. ``log_mass`` is a leave-one-out probability."""
        return self.likelihood.compute_moments(self.mean + self.cavity_mean, self.cavity_std)

    @cached_property
    def target_variance(self) -> Tensor:
        """``tilted.variance``, capped, because no site can widen its cavity as a flip can."""
        return self.tilted.variance.clamp_max(1 - MIN_RELATIVE_PRECISION)

    @cached_property
    def mean_error(self) -> Tensor:
        """The tilted mean less the approximation's, in standard deviations of the cavity."""
        return torch.addcmul(self.tilted.mean, self.alpha, self.cavity_std, value=-1)

    @cached_property
    def mismatch(self) -> Tensor:
        """``b``, the norm of the relative errors in the means and standard deviations."""
        current = self.site_variance / self.total_variance
        scale = self.target_variance.maximum(current)
        std_error = (self.target_variance - current) / (scale + scale)
        return (self.mean_error * scale.rsqrt()).hypot(std_error).norm(dim=1)

    @property
    def is_converged(self) -> Tensor:
        """``b``."""
        return self.mismatch < self.tolerance

    @property
    def tilted_mean(self) -> Tensor:
        """The posterior means less the prior's. They satisfy any hard bounds."""
        return torch.addcmul(self.cavity_mean, self.cavity_std, self.tilted.mean)

    @property
    def log_normalizer(self) -> Tensor:
        """``b``, the log of the likelihood's integral under the prior.

        At convergence the sites count as constants in its gradient, which is therefore
        ``(alpha alphaᵀ - C⁻¹) / 2`` in Σ, and that of ``tilted.log_mass`` in all else.
        """
        terms = (
            self.tilted.log_mass + (self.total_variance.log() - self.alpha * self.cavity_mean) / 2
        )
        return terms.sum(1) - self.factorization.log_determinant / 2


@torch.no_grad()
def run_ep[F: Factorization](
    mean: Tensor,
    covariance: Covariance[F],
    likelihood: Likelihood,
    sites: Sites | None = None,
    *,
    tolerance: float = 1e-2,
    max_iterations: int = MAX_ITERATIONS,
    stops_early: bool = True,
) -> EPResult[F]:
    """Update all sites in parallel, so that a factorisation does the heavy work.

    The result for one batch entry does not depend on the others.

    Args:
        mean: ``b x m`` prior means, in float64.
        covariance: The ``b x m x m`` prior covariance.
        likelihood: Of the ``b x m`` coordinates.
        sites: A warm start for the first coordinates.
        tolerance: On the norm of the mismatches between the tilted and the approximate marginals'
            means and standard deviations, each in units of that standard deviation.
        max_iterations: The most updates. With 0, the result is that of ``sites``.
        stops_early: Whether to freeze entries that have converged, and to stop once all have. The
            host then waits for the device once in each iteration.

    Returns:
        The approximation. The caller must check ``is_converged``.
    """
    variance, zeros = covariance.variance, torch.zeros_like(mean)
    precision, natural_mean = (zeros, zeros) if sites is None else sites.resize(mean.shape[1])
    precision = precision.where(precision > 0, MIN_RELATIVE_PRECISION / variance)
    step, previous_error = zeros + INITIAL_STEP, None
    iteration = 0
    while True:
        site_variance = precision.reciprocal()
        site_mean = natural_mean * site_variance
        factorization = covariance.factorize(site_variance)
        alpha = factorization.solve(site_mean.unsqueeze(2)).squeeze(2)
        parts = Sites(precision, natural_mean), site_variance, site_mean, factorization, alpha
        state = EPResult(mean, variance, likelihood, *parts, tolerance)
        if iteration == max_iterations:
            return state
        if previous_error is not None:
            step = _adapt_step(step, state.mean_error / previous_error, iteration)
        previous_error, active_step = state.mean_error, step
        if stops_early:
            is_active = state.mismatch >= tolerance
            if not is_active.any():
                return state
            active_step = step * is_active.unsqueeze(1)
        marginal_precision = (state.target_variance * state.cavity_variance).reciprocal()
        new_precision = marginal_precision - state.cavity_variance.reciprocal()
        shift = state.tilted.mean * state.cavity_std
        new_natural_mean = torch.addcmul(
            new_precision * state.cavity_mean, marginal_precision, shift
        )
        precision = precision.lerp(new_precision, active_step)
        natural_mean = natural_mean.lerp(new_natural_mean, active_step)
        iteration += 1
        del state, factorization, parts  # Frees the matrices before the next ones are made.


def _adapt_step(step: Tensor, error_ratio: Tensor, iteration: int) -> Tensor:
    """Correlated sites overshoot together, so a site whose error changed sign slows down."""
    slower = step / (1 - error_ratio.clamp_min(-1.5))
    max_step = min(UNDAMPED_ITERATIONS / iteration, 1.0)
    return slower.where(error_ratio < 0, 1.3 * step).clamp(MIN_STEP, max_step)
