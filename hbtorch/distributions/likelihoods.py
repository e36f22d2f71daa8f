"""Factorised likelihoods of a Gaussian vector, as the tilted moments that EP matches.

Every tensor here is ``b x m``, or broadcasts to that: ``b`` problems of ``m`` coordinates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.special import erfcx, log_ndtr

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
LEGENDRE_NODE_COUNT = 40
HERMITE_NODE_COUNT = 64


class TiltedMoments(NamedTuple):
    """The moments of a cavity distribution times a likelihood, in the cavity's standard units.

    Attributes:
        log_mass: The log of the product's integral.
        mean: The tilted mean less the cavity's, over the cavity's standard deviation.
        variance: The tilted variance over the cavity's.
    """

    log_mass: Tensor
    mean: Tensor
    variance: Tensor


class Likelihood:
    """The probability of each coordinate's observation, given that coordinate's value.

    A smooth likelihood defines ``compute_log_prob``, and any other overrides ``compute_moments``.
    ``log_mass`` must be differentiable in the tensors that a fit should learn.
    """

    def compute_log_prob(self, values: Tensor) -> Tensor:
        """Map ``k x b x m`` values to their ``k x b x m`` log likelihoods."""
        raise NotImplementedError(f"{type(self).__name__} defines no compute_log_prob.")

    def compute_moments(self, mean: Tensor, std: Tensor) -> TiltedMoments:
        """Integrate the likelihood against ``N(mean, std²)`` by Gauss-Hermite quadrature.

        Args:
            mean: ``b x m`` cavity means.
            std: ``b x m`` cavity standard deviations.

        Returns:
            The ``b x m`` tilted moments.
        """
        nodes, log_weights = _get_hermite_rule(mean.device)
        log_terms = self.compute_log_prob(mean + std * nodes) + log_weights
        weights = log_terms.softmax(0)
        shift = (weights * nodes).sum(0)
        return TiltedMoments(log_terms.logsumexp(0), shift, (weights * (nodes - shift) ** 2).sum(0))


@dataclass(frozen=True)
class IntervalLikelihood(Likelihood):
    """1 where ``lower <= value <= upper``, and 0 elsewhere. ``upper=None`` is infinity."""

    lower: Tensor
    upper: Tensor | None = None

    def compute_moments(self, mean: Tensor, std: Tensor) -> TiltedMoments:
        lower = (self.lower - mean) / std
        if self.upper is None:
            return compute_tail_moments(lower)
        return compute_interval_moments(lower, (self.upper - mean) / std)


@dataclass(frozen=True)
class FlipLikelihood(Likelihood):
    """An interval that is sometimes misreported.

    Attributes:
        interval: What the observation says.
        inside: The likelihood of a value within ``interval``.
        outside: The likelihood of any other value. It is less than ``inside``.
    """

    interval: IntervalLikelihood
    inside: Tensor
    outside: Tensor

    @cached_property
    def _log_weights(self) -> tuple[Tensor, Tensor]:
        log_outside = self.outside.clamp_min(1e-300).log().where(self.outside > 0, -math.inf)
        return (self.inside - self.outside).log(), log_outside

    def compute_moments(self, mean: Tensor, std: Tensor) -> TiltedMoments:
        truncated = self.interval.compute_moments(mean, std)
        log_truncated = truncated.log_mass + self._log_weights[0]
        log_mass = torch.logaddexp(log_truncated, self._log_weights[1])
        # The tilted distribution is a mixture of the truncated cavity and the whole cavity.
        weight = (log_truncated - log_mass).exp()
        complement, shift = 1 - weight, weight * truncated.mean
        variance = torch.addcmul(
            weight * truncated.variance, complement, 1 + shift * truncated.mean
        )
        return TiltedMoments(log_mass, shift, variance)


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood):
    """``observed`` is ``scale`` times the sum of the value and noise of ``variance``."""

    observed: Tensor
    variance: Tensor
    scale: Tensor

    def compute_moments(self, mean: Tensor, std: Tensor) -> TiltedMoments:
        total_variance = std.square() + self.variance
        total_std = total_variance.sqrt()
        score = (self.observed / self.scale - mean) / total_std
        log_mass = -score.square() / 2 - (total_std * self.scale).log() - LOG_SQRT_2PI
        return TiltedMoments(log_mass, score * std / total_std, self.variance / total_variance)


@dataclass(frozen=True)
class SelectLikelihood(Likelihood):
    """``if_true`` for the coordinates where ``mask`` is set, and ``if_false`` for the others."""

    mask: Tensor
    if_true: Likelihood
    if_false: Likelihood

    def compute_moments(self, mean: Tensor, std: Tensor) -> TiltedMoments:
        options = (option.compute_moments(mean, std) for option in (self.if_true, self.if_false))
        return TiltedMoments(*(a.where(self.mask, b) for a, b in zip(*options, strict=True)))


def compute_tail_moments(lower: Tensor) -> TiltedMoments:
    """The moments of a standard normal above ``lower``, elementwise, in float64."""
    lower = lower.clamp_min(-30.0)
    mean = math.sqrt(2 / math.pi) / erfcx(lower * math.sqrt(0.5))
    variance = 1 - mean * (mean - lower)
    # That difference cancels in the far tail, where the distribution is exponential.
    variance = variance.where(lower < 500, mean.pow(-2))
    return TiltedMoments(log_ndtr(-lower), mean, variance)


def compute_interval_moments(lower: Tensor, upper: Tensor) -> TiltedMoments:
    """The moments of a standard normal between ``lower`` and ``upper``, elementwise, in float64.

    Closed forms cancel in far tails and narrow intervals. Quadrature around the mode does not.
    """
    nodes, weights = _get_legendre_rule(lower.device)
    mode = lower.clamp_min(0).minimum(upper).detach()
    cutoff = (mode.square() + 60).sqrt()  # The density is below e⁻³⁰ of its maximum beyond this.
    start = lower.maximum(-cutoff) - mode
    width = upper.minimum(cutoff) - mode - start
    offsets = torch.addcmul(start.unsqueeze(-1), width.unsqueeze(-1), nodes)
    density = (offsets * (offsets / -2 - mode.unsqueeze(-1))).exp()
    mass = density @ weights
    shift = (density * offsets) @ weights / mass
    variance = (density * (offsets - shift.unsqueeze(-1)).square()) @ weights / mass
    log_mass = (mass * width).log() - mode.square() / 2 - LOG_SQRT_2PI
    return TiltedMoments(log_mass, mode + shift, variance)


@cache
@torch.inference_mode(False)
def _get_legendre_rule(device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(LEGENDRE_NODE_COUNT)
    return torch.tensor((nodes + 1) / 2, device=device), torch.tensor(weights / 2, device=device)


@cache
@torch.inference_mode(False)
def _get_hermite_rule(device: torch.device) -> tuple[Tensor, Tensor]:
    """``k x 1 x 1`` nodes and log weights for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(HERMITE_NODE_COUNT)
    rule = torch.tensor(np.stack([nodes, np.log(weights) - LOG_SQRT_2PI]), device=device)
    return rule[0].view(-1, 1, 1), rule[1].view(-1, 1, 1)
